//! Runs a plan on one segment after another, for a change that keeps the rows where they are.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use terrane_store::AddressedRows;

use super::Plan;
use super::operator::{Batches, Operator, plan_of};
use crate::{Error, Result, stack};

/// The leaf of such a plan: some columns of a segment's rows, and last their addresses.
pub(crate) struct SegmentRows {
    table: String,
    schema: SchemaRef,
    rows: Mutex<Option<AddressedRows>>,
}

impl SegmentRows {
    /// It has no rows until [`converter`] gives it a segment's.
    pub fn plan(table: &str, schema: SchemaRef) -> Plan {
        Self::with_rows(table, schema, None)
    }

    fn with_rows(table: &str, schema: SchemaRef, rows: Option<AddressedRows>) -> Plan {
        plan_of(
            Arc::new(Self {
                table: table.to_owned(),
                schema: schema.clone(),
                rows: rows.into(),
            }),
            Vec::new(),
            schema,
        )
    }
}

impl fmt::Display for SegmentRows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let columns = self
            .schema
            .fields()
            .iter()
            .dropping_back(1)
            .map(|field| field.name());
        write!(
            f,
            "SegmentExec: table={}, columns=[{}]",
            self.table,
            columns.format(", ")
        )
    }
}

impl Operator for SegmentRows {
    fn run(
        self: Arc<Self>,
        _: &[Plan],
        schema: SchemaRef,
        _: Arc<TaskContext>,
    ) -> datafusion::error::Result<Batches> {
        let rows = stream::iter(self.rows.lock().take()).flatten();
        Ok(rows
            .map(move |columns| Ok(RecordBatch::try_new(schema.clone(), columns?)?))
            .boxed())
    }
}

/// The plan with other rows at its leaf, which is under the last input of each node.
fn reading(plan: &Plan, rows: AddressedRows) -> Result<Plan> {
    let mut inputs = plan.children().into_iter().cloned().collect_vec();
    let Some(last) = inputs.last_mut() else {
        return Ok(SegmentRows::with_rows("", plan.schema(), Some(rows)));
    };
    *last = reading(last, rows)?;
    Ok(datafusion::physical_plan::replace_children_if_necessary(
        plan.clone(),
        inputs,
    )?)
}

/// The store's form of a plan over [`SegmentRows`]. `finish` turns each batch into the conversion's outputs.
pub(crate) fn converter(
    plan: Plan,
    context: Arc<TaskContext>,
    stack_bytes: usize,
    finish: impl Fn(RecordBatch) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
) -> Arc<dyn Fn(AddressedRows) -> AddressedRows + Send + Sync> {
    let finish = Arc::new(finish);
    Arc::new(move |rows| {
        let (started, finish) = (
            reading(&plan, rows).and_then(|plan| Ok(plan.execute(0, context.clone())?)),
            finish.clone(),
        );
        let converted = stream::iter([started.map(|batches| batches.map_err(Error::from))])
            .try_flatten()
            .map(move |batch| finish(batch?));
        stack::guarded_stream(stack_bytes, converted)
            .map_err(|error| terrane_store::Error::Derived(Arc::new(error)))
            .boxed()
    })
}
