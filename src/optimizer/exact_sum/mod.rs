//! `sum` and `avg` that cannot wrap around.
//!
//! Integers and decimals add up in 128 bits, and only the total has to fit the result, so the answer
//! does not depend on the order of the rows. The average of decimals is that exact total divided as a
//! double. Most other types go to DataFusion's own functions.

mod few_groups;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::binary;
use arrow::datatypes::*;
use datafusion::error::Result;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, EmitTo, GroupsAccumulator,
    ReversedUDAF, Signature,
};
use datafusion::scalar::ScalarValue;

use super::sliding_sum::SlidingFloats;
use crate::error::refuse;
use crate::types::type_name;

/// Totals travel between stages as this, whatever their scale.
const TOTAL: DataType = DataType::Decimal128(38, 0);

pub(super) fn functions() -> [AggregateUDF; 2] {
    [(sum_udaf(), false), (avg_udaf(), true)]
        .map(|(stock, average)| AggregateUDF::from(ExactSum { stock, average }))
}

/// Whether it is one of these, which add up a decimal's digits in whatever type they come.
pub(super) fn takes_digits(function: &AggregateUDF, input: &DataType) -> bool {
    function
        .inner()
        .downcast_ref::<ExactSum>()
        .is_some_and(|own| own.handles(input))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum {
    stock: Arc<AggregateUDF>,
    average: bool,
}

impl ExactSum {
    fn handles(&self, input: &DataType) -> bool {
        matches!(input, DataType::Decimal128(..)) || !self.average && input.is_integer()
    }

    fn totals(&self, call: &AccumulatorArgs) -> Option<Totals> {
        let input = call.expr_fields[0].data_type();
        self.handles(input).then(|| Totals {
            input: input.clone(),
            result: call.return_type().clone(),
            groups: Vec::new(),
        })
    }

    fn one_group(&self, call: &AccumulatorArgs) -> Option<Box<dyn Accumulator>> {
        let mut totals = self.totals(call)?;
        totals.grow(1);
        let distinct = call.is_distinct.then(HashMap::new);
        Some(Box::new(OneGroup { totals, distinct }))
    }
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.stock.documentation()
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn return_type(&self, inputs: &[DataType]) -> Result<DataType> {
        match self.average && self.handles(&inputs[0]) {
            true => Ok(DataType::Float64),
            false => self.stock.return_type(inputs),
        }
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |part, data_type| {
            Arc::new(Field::new(
                format_state_name(call.name, part),
                data_type,
                true,
            ))
        };
        match (
            self.handles(call.input_fields[0].data_type()),
            call.is_distinct,
        ) {
            (false, _) => self.stock.state_fields(call),
            (true, true) => Ok(vec![field("values", DataType::new_list(TOTAL, true))]),
            (true, false) => Ok(vec![field("sum", TOTAL), field("count", DataType::Int64)]),
        }
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        (self.one_group(&call)).map_or_else(|| self.stock.accumulator(call), Ok)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if *call.expr_fields[0].data_type() == DataType::Float64 && !call.is_distinct {
            return Ok(Box::new(SlidingFloats::new(self.average)));
        }
        (self.one_group(&call)).map_or_else(|| self.stock.create_sliding_accumulator(call), Ok)
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        match self.totals(&call) {
            Some(_) => !call.is_distinct,
            None => self.stock.groups_accumulator_supported(call),
        }
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        match self.totals(&call) {
            Some(totals) => Ok(Box::new(totals)),
            None => self.stock.create_groups_accumulator(call),
        }
    }
}

/// The rows that count: not NULL, and passing the aggregate's FILTER.
fn counted(values: &dyn Array, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passing = filter.map(|filter| match filter.nulls() {
        Some(nulls) => NullBuffer::new(filter.values() & nulls.inner()),
        None => NullBuffer::new(filter.values().clone()),
    });
    NullBuffer::union(values.nulls(), passing.as_ref()).filter(|rows| rows.null_count() > 0)
}

/// Calls `visit` with the place and the value of each row that counts.
#[inline(always)]
fn for_each(values: &dyn Array, filter: Option<&BooleanArray>, visit: impl FnMut(usize, i128)) {
    #[inline(always)]
    fn each<T: ArrowPrimitiveType<Native: Into<i128>>>(
        values: &dyn Array,
        rows: Option<NullBuffer>,
        mut visit: impl FnMut(usize, i128),
    ) {
        let values = values.as_primitive::<T>().values();
        match rows {
            Some(rows) => {
                for (mut word, start) in rows
                    .inner()
                    .bit_chunks()
                    .iter_padded()
                    .zip((0..).step_by(64))
                {
                    while word != 0 {
                        let row = start + word.trailing_zeros() as usize;
                        visit(row, values[row].into());
                        word &= word - 1;
                    }
                }
            }
            None => (values.iter().enumerate()).for_each(|(row, &v)| visit(row, v.into())),
        }
    }
    let rows = counted(values, filter);
    match values.data_type() {
        DataType::Int32 => each::<Int32Type>(values, rows, visit),
        DataType::Int64 => each::<Int64Type>(values, rows, visit),
        DataType::UInt64 => each::<UInt64Type>(values, rows, visit),
        _ => each::<Decimal128Type>(values, rows, visit),
    }
}

/// Side by side, so that a row waits for memory once.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(8))]
struct Tally {
    sum: i128,
    count: i64,
}

impl Tally {
    /// An overflow is noted for later, to keep branches out of the loop.
    #[inline]
    fn add(&mut self, value: i128, count: i64, overflowed: &mut bool) {
        let (sum, wrapped) = self.sum.overflowing_add(value);
        *self = Self {
            sum,
            count: self.count + count,
        };
        *overflowed |= wrapped;
    }
}

fn apart(tallies: &[Tally]) -> (Vec<i128>, Vec<i64>) {
    (
        tallies.iter().map(|tally| tally.sum).collect(),
        tallies.iter().map(|tally| tally.count).collect(),
    )
}

/// A sum and a count for each group.
#[derive(Debug)]
struct Totals {
    input: DataType,
    result: DataType,
    groups: Vec<Tally>,
}

impl Totals {
    fn grow(&mut self, groups: usize) {
        self.groups.resize(groups, Tally::default());
    }

    fn refuse_if(&self, overflowed: bool) -> Result<()> {
        if overflowed {
            refuse!(
                OutOfRange,
                "the sum is out of range for {}",
                type_name(&self.result)
            );
        }
        Ok(())
    }

    fn results(&self, tallies: &[Tally]) -> Result<ArrayRef> {
        let (sums, counts) = apart(tallies);
        let present = NullBuffer::new(BooleanBuffer::collect_bool(counts.len(), |row| {
            counts[row] > 0
        }));
        let sums = Decimal128Array::new(sums.into(), Some(present));
        Ok(match self.result {
            DataType::Float64 => {
                let DataType::Decimal128(_, scale) = self.input else {
                    unreachable!("only the average of decimals is a double");
                };
                // One division, so one rounding: the average of 0.1, 0.2 and 0.3 is 0.2.
                let unit = 10f64.powi(scale.into());
                let mean = |sum, count| sum as f64 / (count as f64 * unit);
                Arc::new(binary::<_, _, _, Float64Type>(
                    &sums,
                    &Int64Array::from(counts),
                    mean,
                )?)
            }
            DataType::Int64 => self.narrowed::<Int64Type>(&sums)?,
            DataType::UInt64 => self.narrowed::<UInt64Type>(&sums)?,
            _ => {
                let sums = sums.with_data_type(self.result.clone());
                let most = 10_u128.pow(sums.precision().into());
                self.refuse_if(sums.values().iter().any(|sum| sum.unsigned_abs() >= most))?;
                Arc::new(sums)
            }
        })
    }

    fn narrowed<T>(&self, sums: &Decimal128Array) -> Result<ArrayRef>
    where
        T: ArrowPrimitiveType<Native: TryFrom<i128>>,
    {
        let narrowed = sums.unary_opt::<_, T>(|sum| sum.try_into().ok());
        self.refuse_if(narrowed.null_count() > sums.null_count())?;
        Ok(Arc::new(narrowed))
    }
}

fn state_of((sums, counts): (Vec<i128>, Vec<i64>)) -> Vec<ArrayRef> {
    let sums = Decimal128Array::from(sums).with_data_type(TOTAL);
    vec![Arc::new(sums), Arc::new(Int64Array::from(counts))]
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.grow(group_count);
        let (tallies, mut overflowed) = (&mut self.groups[..], false);
        let rows = counted(&values[0], filter);
        match few_groups::subtotals(&values[0], rows.as_ref(), groups, group_count) {
            Some(subtotals) => (tallies.iter_mut().zip(subtotals))
                .for_each(|(tally, [sum, count])| tally.add(sum.into(), count, &mut overflowed)),
            None => for_each(&values[0], filter, |row, value| {
                tallies[groups[row]].add(value, 1, &mut overflowed)
            }),
        }
        self.refuse_if(overflowed)
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.grow(count);
        let counts = state[1].as_primitive::<Int64Type>().values();
        let (tallies, mut overflowed) = (&mut self.groups[..], false);
        for_each(&state[0], None, |row, sum| {
            tallies[groups[row]].add(sum, counts[row], &mut overflowed)
        });
        self.refuse_if(overflowed)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let tallies = emit.take_needed(&mut self.groups);
        self.results(&tallies)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(state_of(apart(&emit.take_needed(&mut self.groups))))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut sums, mut counts) = (vec![0; values[0].len()], vec![0; values[0].len()]);
        for_each(&values[0], filter, |row, value| {
            (sums[row], counts[row]) = (value, 1)
        });
        Ok(state_of((sums, counts)))
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Tally>()
    }
}

/// For an aggregate with no GROUP BY, a window frame, or DISTINCT.
#[derive(Debug)]
struct OneGroup {
    totals: Totals,
    /// How often each value is present, if repeats count once.
    distinct: Option<HashMap<i128, i64>>,
}

impl OneGroup {
    /// Adds the values if `SIGN` is 1, and takes them away if it is -1.
    fn change<const SIGN: i64>(&mut self, values: &dyn Array) -> Result<()> {
        let (mut tally, mut overflowed) = (self.totals.groups[0], false);
        let mut apply = |value: i128| tally.add(value * i128::from(SIGN), SIGN, &mut overflowed);
        match &mut self.distinct {
            None => for_each(values, None, |_, value| apply(value)),
            Some(present) => for_each(values, None, |_, value| {
                let times = present.entry(value).or_default();
                *times += SIGN;
                if *times == SIGN.max(0) {
                    apply(value);
                }
                if *times == 0 {
                    present.remove(&value);
                }
            }),
        }
        self.totals.groups[0] = tally;
        self.totals.refuse_if(overflowed)
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.change::<1>(&values[0])
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.change::<-1>(&values[0])
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        match state[0].as_list_opt::<i32>() {
            Some(lists) => (lists.iter().flatten()).try_for_each(|list| self.change::<1>(&list)),
            None => self.totals.merge_batch(state, &vec![0; state[0].len()], 1),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let total = |value: &i128| ScalarValue::Decimal128(Some(*value), 38, 0);
        Ok(match &self.distinct {
            Some(present) => {
                let values: Vec<_> = present.keys().map(total).collect();
                vec![ScalarValue::List(ScalarValue::new_list_nullable(
                    &values, &TOTAL,
                ))]
            }
            None => vec![
                total(&{ self.totals.groups[0].sum }),
                { self.totals.groups[0].count }.into(),
            ],
        })
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let totals = &self.totals;
        ScalarValue::try_from_array(&totals.results(&totals.groups)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.distinct.as_ref().map_or(0, |d| d.capacity() * 32)
    }
}
