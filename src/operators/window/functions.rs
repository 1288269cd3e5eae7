//! The window functions that are computed a column at a time.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, PrimitiveBuilder, UInt64Array,
    make_comparator, new_null_array,
};
use arrow::compute::{SortOptions, concat};
use arrow::datatypes::*;
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use itertools::Itertools;

use super::order::Order;
use super::sliding::Reach;
use crate::error::refuse;
use crate::lazy::{LazyBatch, LazyColumn};
use crate::operators::Call;

#[derive(Clone, Copy)]
pub(crate) enum Frame {
    /// It starts with its partition.
    Growing(FrameEnd),
    Sliding(Reach),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FrameEnd {
    Row,
    Peers,
    Partition,
}

pub(crate) enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    /// Unless the frame is the whole partition, the aggregate's states must merge by addition.
    Aggregate(Call, Frame),
    /// The least or the greatest value of the column at this place.
    Extreme {
        place: usize,
        is_greatest: bool,
        frame: Frame,
    },
    /// The value of the column at this place so many rows on, or else the default, which is one value.
    Shifted {
        place: usize,
        rows: i64,
        default: ArrayRef,
    },
}

/// Divides the rows in order into runs that have the same frame.
struct Frames {
    /// The run of each row.
    runs: Vec<usize>,
    /// For each run, whether it starts a partition.
    is_first: Vec<bool>,
}

impl Frames {
    fn new(order: &Order, end: FrameEnd) -> Self {
        let mut frames = Self {
            runs: Vec::with_capacity(order.keys.len()),
            is_first: Vec::new(),
        };
        for partition in order.partitions() {
            for row in partition.clone() {
                if row == partition.start
                    || end == FrameEnd::Row
                    || end == FrameEnd::Peers && order.keys[row] != order.keys[row - 1]
                {
                    frames.is_first.push(row == partition.start);
                }
                frames.runs.push(frames.is_first.len() - 1);
            }
        }
        frames
    }

    /// Adds to each run's state those of the earlier runs of its partition.
    fn accumulated<T: ArrowPrimitiveType>(&self, state: &ArrayRef) -> Result<ArrayRef> {
        let (mut total, mut overflowed) = (None::<T::Native>, false);
        let totals =
            state
                .as_primitive::<T>()
                .iter()
                .zip(&self.is_first)
                .map(|(own, &is_first)| {
                    total = match (total.filter(|_| !is_first), own) {
                        (Some(before), Some(own)) => before
                            .add_checked(own)
                            .inspect_err(|_| overflowed = true)
                            .ok(),
                        (before, own) => before.or(own),
                    };
                    total
                });
        let totals = totals
            .collect::<PrimitiveArray<T>>()
            .with_data_type(state.data_type().clone());
        if overflowed {
            refuse!(OutOfRange, "a running sum is out of range");
        }
        Ok(Arc::new(totals))
    }

    fn spread(&self, values: ArrayRef) -> LazyColumn {
        match values.len() == self.runs.len() {
            true => values.into(),
            false => LazyColumn::lasting(values, self.runs.iter().map(|&run| run as u32).collect()),
        }
    }
}

impl WindowFunction {
    /// `arguments` and the result are in the window's order.
    pub(super) fn evaluate(&self, order: &Order, arguments: &[ArrayRef]) -> Result<LazyColumn> {
        match self {
            Self::Aggregate(call, Frame::Growing(end)) => {
                aggregate(call, &Frames::new(order, *end), arguments)
            }
            Self::Aggregate(call, Frame::Sliding(reach)) => {
                sliding_aggregate(call, *reach, order, arguments)
            }
            Self::Extreme {
                place,
                is_greatest,
                frame,
            } => extreme(&arguments[*place], *is_greatest, *frame, order),
            &Self::Shifted {
                place,
                rows,
                ref default,
            } => {
                let (first, last) = (rows, rows);
                let frames = Reach { first, last }.frames(order);
                picked_or(
                    &arguments[place],
                    frames.map(|mut frame| frame.next()),
                    default,
                )
            }
            _ => Ok((Arc::new(UInt64Array::from(self.ranks(order))) as ArrayRef).into()),
        }
    }

    fn ranks(&self, order: &Order) -> Vec<u64> {
        let mut ranks = Vec::with_capacity(order.keys.len());
        for partition in order.partitions() {
            let first = ranks.len();
            for (number, peers) in (1..).zip(order.keys[partition].chunk_by(u64::eq)) {
                let rank = (ranks.len() - first) as u64 + 1;
                match self {
                    Self::RowNumber => ranks.extend(rank..rank + peers.len() as u64),
                    Self::Rank => ranks.extend(peers.iter().map(|_| rank)),
                    _ => ranks.extend(peers.iter().map(|_| number)),
                }
            }
        }
        ranks
    }
}

fn aggregate(call: &Call, frames: &Frames, arguments: &[ArrayRef]) -> Result<LazyColumn> {
    let mut accumulator = call.accumulator()?;
    call.update(
        &mut *accumulator,
        arguments,
        &frames.runs,
        frames.is_first.len(),
    )?;
    if !frames.is_first.contains(&false) {
        return Ok(frames.spread(accumulator.evaluate(EmitTo::All)?));
    }
    let accumulated = |state: &ArrayRef| match state.data_type() {
        DataType::Int64 => frames.accumulated::<Int64Type>(state),
        DataType::UInt64 => frames.accumulated::<UInt64Type>(state),
        DataType::Float64 => frames.accumulated::<Float64Type>(state),
        _ => frames.accumulated::<Decimal128Type>(state),
    };
    let states: Vec<_> = accumulator
        .state(EmitTo::All)?
        .iter()
        .map(accumulated)
        .try_collect()?;
    Ok(frames.spread(call.finish(&states)?))
}

fn sliding_aggregate(
    call: &Call,
    reach: Reach,
    order: &Order,
    arguments: &[ArrayRef],
) -> Result<LazyColumn> {
    let each_rows_state = |arguments: &[ArrayRef], rows: usize| {
        let mut accumulator = call.accumulator()?;
        call.update(&mut *accumulator, arguments, &(0..rows).collect_vec(), rows)?;
        accumulator.state(EmitTo::All)
    };
    let nulls = arguments
        .iter()
        .map(|values| new_null_array(values.data_type(), 1));
    let empty = each_rows_state(&nulls.collect_vec(), 1)?;
    let summed = |(state, empty): (&ArrayRef, &ArrayRef)| match state.data_type() {
        DataType::Int64 => sliding_sums::<Int64Type>(state, empty, reach, order),
        DataType::UInt64 => sliding_sums::<UInt64Type>(state, empty, reach, order),
        DataType::Float64 => sliding_sums::<Float64Type>(state, empty, reach, order),
        _ => sliding_sums::<Decimal128Type>(state, empty, reach, order),
    };
    let states = each_rows_state(arguments, order.keys.len())?;
    let states: Vec<_> = states.iter().zip(&empty).map(summed).try_collect()?;
    Ok(call.finish(&states)?.into())
}

/// `empty` has the state of a frame with no values.
fn sliding_sums<T: ArrowPrimitiveType>(
    state: &ArrayRef,
    empty: &ArrayRef,
    reach: Reach,
    order: &Order,
) -> Result<ArrayRef> {
    let (values, mut overflowed) = (state.as_primitive::<T>(), false);
    let value = |row| values.is_valid(row).then(|| values.value(row));
    let add = |a: T::Native, b| {
        let sum = a.add_checked(b);
        sum.inspect_err(|_| overflowed = true).unwrap_or(a)
    };
    let (mut sums, of_nothing) = (
        PrimitiveBuilder::<T>::with_capacity(values.len()),
        empty.as_primitive::<T>().iter().next().flatten(),
    );
    (reach.folded(order, value, add)).for_each(|sum| sums.append_option(sum.or(of_nothing)));
    if overflowed {
        refuse!(OutOfRange, "a moving sum is out of range");
    }
    Ok(Arc::new(
        sums.finish().with_data_type(state.data_type().clone()),
    ))
}

fn extreme(
    values: &ArrayRef,
    is_greatest: bool,
    frame: Frame,
    order: &Order,
) -> Result<LazyColumn> {
    let options = SortOptions {
        descending: is_greatest,
        nulls_first: false,
    };
    let compare = make_comparator(values, values, options)?;
    let better = |a, b| if compare(b, a).is_lt() { b } else { a };
    let null = new_null_array(values.data_type(), 1);
    let frames = match frame {
        Frame::Growing(end) => Frames::new(order, end),
        Frame::Sliding(reach) => {
            return picked_or(values, reach.folded(order, Some, better), &null);
        }
    };
    let (mut best, mut of_run) = (0, vec![0; frames.is_first.len()]);
    for (row, &run) in frames.runs.iter().enumerate() {
        let starts_partition = frames.is_first[run] && (row == 0 || frames.runs[row - 1] != run);
        best = if starts_partition {
            row
        } else {
            better(best, row)
        };
        of_run[run] = best;
    }
    picked_or(
        values,
        frames.runs.iter().map(|&run| Some(of_run[run])),
        &null,
    )
}

/// The values at these rows, and the one of `default` where there is no row.
fn picked_or(
    values: &ArrayRef,
    rows: impl Iterator<Item = Option<usize>>,
    default: &ArrayRef,
) -> Result<LazyColumn> {
    let mut picks = Vec::with_capacity(values.len());
    rows.for_each(|row| picks.push(row.unwrap_or(values.len()) as u32));
    let all = LazyBatch::of(values.len() + 1, [concat(&[values, default])?]);
    Ok(all.picked(&picks.into()).columns.swap_remove(0))
}
