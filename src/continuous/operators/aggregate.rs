//! `GROUP BY` and `DISTINCT`. A group that changes gives its old row back, and a new one.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, new_null_array,
};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use hashbrown::HashMap;
use itertools::Itertools;

use super::exact_sum::ExactSum;
use super::top::tally;
use super::{Node, Operator};
use crate::Result;
use crate::continuous::delta::{Codec, Delta, Expression};
use crate::error::refuse;
use crate::types;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::continuous) enum Kind {
    Count,
    CountDistinct,
    Sum,
    Average,
    Min,
    Max,
}

/// One aggregate function.
pub(in crate::continuous) struct Call {
    pub kind: Kind,
    pub argument: Expression,
    pub filter: Option<Expression>,
    pub input: DataType,
    pub result: DataType,
}

#[derive(Clone, Default)]
struct State {
    /// Of the values that are not NULL.
    count: i64,
    /// It may wrap on the way, since values come and go in any order.
    integer: i128,
    wraps: i64,
    float: Option<Box<ExactSum>>,
    values: BTreeMap<Box<[u8]>, i64>,
}

/// As much of a state as its result needs.
#[derive(Default)]
struct Outcome {
    count: i64,
    integer: Option<i128>,
    float: f64,
    value: Option<Box<[u8]>>,
}

impl Call {
    fn add(
        &self,
        input: &Delta,
        groups: &[usize],
        states: &mut [Vec<State>],
        place: usize,
    ) -> Result<()> {
        let argument = std::slice::from_ref(&self.argument);
        let mut values = match self.kind {
            Kind::CountDistinct => input.evaluate_keys(argument),
            _ => input.evaluate(argument),
        }?
        .remove(0);
        if let Some(filter) = &self.filter {
            values = nullif(&values, &arrow::compute::not(&input.test(filter)?)?)?;
        }
        let nulls = values.logical_nulls();
        let mut each = |add: &mut dyn FnMut(&mut State, usize, i64)| {
            for row in (0..input.len())
                .filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
            {
                let state = &mut states[groups[row]][place];
                state.count += input.weights[row];
                add(state, row, input.weights[row]);
            }
        };
        match self.kind {
            Kind::Count => each(&mut |_, _, _| {}),
            Kind::Sum | Kind::Average if self.input.is_floating() => {
                let values = cast(&values, &DataType::Float64)?;
                let values = values.as_primitive::<Float64Type>();
                each(&mut |state, row, weight| {
                    state
                        .float
                        .get_or_insert_default()
                        .add(values.value(row), weight)
                });
            }
            Kind::Sum | Kind::Average => {
                let values = cast(&values, &DataType::Decimal128(38, self.scale()))?;
                let (values, mut fits) = (values.as_primitive::<Decimal128Type>(), true);
                each(&mut |state, row, weight| {
                    let term = values.value(row).checked_mul(weight.into());
                    let (sum, wrapped) = state.integer.overflowing_add(term.unwrap_or(0));
                    (state.integer, state.wraps) = (
                        sum,
                        state.wraps + i64::from(wrapped) * if sum < 0 { 1 } else { -1 },
                    );
                    fits &= term.is_some();
                });
                self.refuse_unless(fits)?;
            }
            Kind::CountDistinct | Kind::Min | Kind::Max => {
                let values = Codec::new([self.input.clone()])?.encode(&[values])?;
                each(&mut |state, row, weight| tally(&mut state.values, values.get(row), weight));
            }
        }
        Ok(())
    }

    fn scale(&self) -> i8 {
        if let DataType::Decimal128(_, scale) = self.input {
            scale
        } else {
            0
        }
    }

    fn refuse_unless(&self, fits: bool) -> Result<()> {
        if !fits {
            refuse!(
                OutOfRange,
                "the sum is out of range for {}",
                types::type_name(&self.result)
            );
        }
        Ok(())
    }

    fn outcome(&self, state: &State) -> Outcome {
        let value = match self.kind {
            Kind::Min => state.values.keys().next(),
            Kind::Max => state.values.keys().next_back(),
            _ => None,
        };
        Outcome {
            count: if self.kind == Kind::CountDistinct {
                state.values.len() as i64
            } else {
                state.count
            },
            integer: (state.wraps == 0).then_some(state.integer),
            float: state.float.as_ref().map_or(0.0, |sum| sum.total()),
            value: value.cloned(),
        }
    }

    fn results(&self, outcomes: &[Outcome]) -> Result<ArrayRef> {
        self.refuse_unless(outcomes.iter().all(|outcome| outcome.integer.is_some()))?;
        let present = outcomes
            .iter()
            .map(|outcome| (outcome.count > 0).then_some(outcome));
        let floats = |value: &dyn Fn(&Outcome) -> f64| -> ArrayRef {
            Arc::new(
                present
                    .clone()
                    .map(|outcome| outcome.map(value))
                    .collect::<Float64Array>(),
            )
        };
        let results = match self.kind {
            Kind::Count | Kind::CountDistinct => Arc::new(
                outcomes
                    .iter()
                    .map(|outcome| outcome.count)
                    .collect::<Int64Array>(),
            ),
            Kind::Sum if self.input.is_floating() => floats(&|outcome| outcome.float),
            Kind::Average if self.input.is_floating() => {
                floats(&|outcome| outcome.float / outcome.count as f64)
            }
            Kind::Average => floats(&|outcome| {
                outcome.integer.unwrap_or(0) as f64
                    / (outcome.count as f64 * 10f64.powi(self.scale().into()))
            }),
            Kind::Sum => {
                let sums = present
                    .map(|outcome| outcome?.integer)
                    .collect::<Decimal128Array>()
                    .with_precision_and_scale(38, self.scale())?;
                self.refuse_unless(sums.validate_decimal_precision(38).is_ok())?;
                let narrowed = cast(&sums, &self.result)?;
                self.refuse_unless(narrowed.null_count() == sums.null_count())?;
                narrowed
            }
            Kind::Min | Kind::Max => {
                let codec = Codec::new([self.input.clone()])?;
                let null = codec.encode(&[new_null_array(&self.input, 1)])?;
                codec
                    .decode(
                        outcomes
                            .iter()
                            .map(|outcome| outcome.value.as_deref().unwrap_or(null.get(0))),
                    )?
                    .remove(0)
            }
        };
        Ok(cast(&results, &self.result)?)
    }
}

pub(in crate::continuous) struct Aggregate {
    input: Node,
    keys: Vec<Expression>,
    codec: Codec,
    calls: Vec<Call>,
    /// Each with its number of rows. Without keys, the one group stays when it has none.
    groups: HashMap<Box<[u8]>, (i64, Vec<State>)>,
}

impl Aggregate {
    pub fn new(input: Node, keys: Vec<Expression>, codec: Codec, calls: Vec<Call>) -> Self {
        Self {
            input,
            keys,
            codec,
            calls,
            groups: HashMap::new(),
        }
    }
}

impl Operator for Aggregate {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        let input = self.input.step(tables)?;
        if input.is_empty() && !(self.keys.is_empty() && self.groups.is_empty()) {
            return Ok(Delta::default());
        }
        let keys = self.codec.encode(&input.evaluate_keys(&self.keys)?)?;
        let (mut numbers, mut touched) = (HashMap::new(), Vec::new());
        let groups = (0..input.len().max(1)).map(|row| {
            *numbers.entry(keys.get(row)).or_insert_with(|| {
                touched.push(keys.get(row));
                touched.len() - 1
            })
        });
        let groups = groups.collect_vec();

        let (mut rows, mut weights, mut outcomes) = (
            Vec::new(),
            Vec::new(),
            self.calls.iter().map(|_| Vec::new()).collect_vec(),
        );
        let mut emit = |key, states: &[State], weight| {
            rows.push(key);
            weights.push(weight);
            for ((outcomes, call), state) in outcomes.iter_mut().zip(&self.calls).zip(states) {
                outcomes.push(call.outcome(state));
            }
        };
        let (mut counts, mut states) = (Vec::new(), Vec::new());
        for &key in &touched {
            let group = self
                .groups
                .remove(key)
                .inspect(|(_, states)| emit(key, states, -1));
            let (count, own) =
                group.unwrap_or_else(|| (0, vec![State::default(); self.calls.len()]));
            counts.push(count);
            states.push(own);
        }
        groups
            .iter()
            .zip(&input.weights)
            .for_each(|(&group, weight)| counts[group] += weight);
        for (place, call) in self.calls.iter().enumerate().filter(|_| !input.is_empty()) {
            call.add(&input, &groups, &mut states, place)?;
        }
        for (key, group) in touched.into_iter().zip(counts.into_iter().zip(states)) {
            if group.0 != 0 || self.keys.is_empty() {
                emit(key, &group.1, 1);
                self.groups.insert(key.into(), group);
            }
        }

        let mut columns = self.codec.decode(rows.into_iter())?;
        for (call, outcomes) in self.calls.iter().zip(&outcomes) {
            columns.push(call.results(outcomes)?);
        }
        Delta { columns, weights }.consolidated()
    }
}
