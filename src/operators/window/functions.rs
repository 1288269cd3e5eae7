//! The window functions that are computed a column at a time.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, UInt64Array, make_comparator,
};
use arrow::compute::SortOptions;
use arrow::datatypes::*;
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use itertools::Itertools;

use super::order::Order;
use crate::error::refuse;
use crate::lazy::{LazyBatch, LazyColumn};
use crate::operators::Call;

/// Where a frame that starts with its partition ends.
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
    Aggregate(Call, FrameEnd),
    /// The least or the greatest value so far of the column at this place.
    Extreme {
        place: usize,
        is_greatest: bool,
        end: FrameEnd,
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
            Self::Aggregate(call, end) => aggregate(call, &Frames::new(order, *end), arguments),
            Self::Extreme {
                place,
                is_greatest,
                end,
            } => extreme(&arguments[*place], *is_greatest, &Frames::new(order, *end)),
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

fn extreme(values: &ArrayRef, is_greatest: bool, frames: &Frames) -> Result<LazyColumn> {
    let compare = make_comparator(
        values,
        values,
        SortOptions {
            descending: is_greatest,
            nulls_first: false,
        },
    )?;
    let (mut best, mut of_run) = (0, vec![0; frames.is_first.len()]);
    for (row, &run) in frames.runs.iter().enumerate() {
        let starts_partition = frames.is_first[run] && (row == 0 || frames.runs[row - 1] != run);
        if starts_partition || compare(row, best).is_lt() {
            best = row;
        }
        of_run[run] = best as u32;
    }
    let picks = frames.runs.iter().map(|&run| of_run[run]).collect();
    Ok(LazyBatch::of(values.len(), [values.clone()])
        .picked(&picks)
        .columns
        .swap_remove(0))
}
