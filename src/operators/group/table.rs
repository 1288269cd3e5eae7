//! Groups and their running aggregates, for one thread at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::GroupsAccumulatorAdapter;
use itertools::Itertools;

use crate::lazy::{LazyBatch, LazyColumn};
use crate::operators::keys::Keys;

/// One aggregate of a SELECT list.
#[derive(Clone)]
pub(crate) struct Call {
    pub function: Arc<AggregateFunctionExpr>,
    /// The places of its arguments and of its FILTER, among the columns after the keys.
    pub arguments: Vec<usize>,
    pub filter: Option<usize>,
}

impl Call {
    pub(in crate::operators) fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        let function = self.function.clone();
        match function.groups_accumulator_supported() {
            true => function.create_groups_accumulator(),
            false => Ok(Box::new(GroupsAccumulatorAdapter::new(move || {
                function.create_accumulator()
            }))),
        }
    }

    pub(in crate::operators) fn update(
        &self,
        accumulator: &mut dyn GroupsAccumulator,
        columns: &[ArrayRef],
        groups: &[usize],
        count: usize,
    ) -> Result<()> {
        let arguments = self
            .arguments
            .iter()
            .map(|&place| columns[place].clone())
            .collect_vec();
        accumulator.update_batch(
            &arguments,
            groups,
            self.filter.map(|place| columns[place].as_boolean()),
            count,
        )
    }

    /// The value of each row's state on its own.
    pub(in crate::operators) fn finish(&self, state: &[ArrayRef]) -> Result<ArrayRef> {
        let (mut accumulator, rows) = (self.accumulator()?, state[0].len());
        accumulator.merge_batch(state, &(0..rows).collect_vec(), rows)?;
        accumulator.evaluate(EmitTo::All)
    }
}

/// What follows the keys in a batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Arguments,
    /// What accumulators pass on, for others to go on from.
    States,
    Results,
}

pub(super) struct Shape {
    pub keys: usize,
    pub calls: Vec<Call>,
    /// How many columns each call's state has.
    pub state_widths: Vec<usize>,
    /// Of the keys and the states.
    pub schema: SchemaRef,
}

impl Shape {
    fn after_keys(&self, batch: &LazyBatch) -> Result<Vec<ArrayRef>> {
        batch.columns[self.keys..]
            .iter()
            .map(LazyColumn::gathered)
            .collect()
    }

    fn states<'a>(&'a self, mut columns: &'a [ArrayRef]) -> impl Iterator<Item = &'a [ArrayRef]> {
        self.state_widths
            .iter()
            .map(move |&width| columns.split_off(..width).expect("it has every state"))
    }

    /// The aggregates' values, from a batch of states.
    pub fn results(&self, batch: &LazyBatch) -> Result<Vec<ArrayRef>> {
        self.calls
            .iter()
            .zip(self.states(&self.after_keys(batch)?))
            .map(|(call, state)| call.finish(state))
            .collect()
    }
}

pub(super) struct GroupTable {
    shape: Arc<Shape>,
    keys: Keys,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

impl GroupTable {
    /// `example` is like the batches that it will get.
    pub fn new(shape: &Arc<Shape>, example: &LazyBatch) -> Result<Self> {
        Ok(Self {
            shape: shape.clone(),
            keys: Keys::new(&example.projected(&(0..shape.keys).collect_vec()))?,
            accumulators: shape.calls.iter().map(Call::accumulator).try_collect()?,
        })
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes()
            + self
                .accumulators
                .iter()
                .map(|accumulator| accumulator.size())
                .sum::<usize>()
    }

    pub fn add(&mut self, batch: &LazyBatch, content: Content) -> Result<()> {
        let groups = self
            .keys
            .number(batch)?
            .into_iter()
            .map(|number| number as usize)
            .collect_vec();
        let (columns, count) = (self.shape.after_keys(batch)?, self.keys.len());
        let accumulators = self.accumulators.iter_mut();
        match content {
            Content::Arguments => {
                accumulators
                    .zip(&self.shape.calls)
                    .try_for_each(|(accumulator, call)| {
                        call.update(&mut **accumulator, &columns, &groups, count)
                    })
            }
            _ => accumulators.zip(self.shape.states(&columns)).try_for_each(
                |(accumulator, state)| accumulator.merge_batch(state, &groups, count),
            ),
        }
    }

    pub fn into_batch(self, content: Content) -> Result<LazyBatch> {
        let mut batch = self.keys.into_batch()?;
        for mut accumulator in self.accumulators {
            match content {
                Content::Results => batch
                    .columns
                    .push(accumulator.evaluate(EmitTo::All)?.into()),
                _ => batch.columns.extend(
                    accumulator
                        .state(EmitTo::All)?
                        .into_iter()
                        .map(LazyColumn::from),
                ),
            }
        }
        Ok(batch)
    }
}
