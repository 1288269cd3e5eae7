//! INSERT … ON CONFLICT DO UPDATE: look the keys up, update the rows that exist, insert the others.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::kernels::cmp::gt_eq;
use arrow::compute::{and, filter_record_batch, not};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::DFSchema;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;
use sqlparser::ast::{DoUpdate, Expr, Ident};
use terrane_store::{OnConflict, RowAddress};

use super::returning::Returning;
use super::select::quoted;
use super::target::{Feed, columns_in, evaluate};
use super::{Target, next_chunk};
use crate::error::refuse;
use crate::plan::Planner;
use crate::session::dispatch::Execution;
use crate::table::rows_of;
use crate::{Result, types};

impl Execution<'_> {
    /// Returns how many rows were inserted or updated.
    pub(super) async fn insert_or_update(
        &mut self,
        target: &Target,
        feed: &Feed<'_>,
        mut source: SendableRecordBatchStream,
        alias: &Ident,
        update: &DoUpdate,
        returning: &mut Option<Returning>,
    ) -> Result<usize> {
        let action = Action::new(self.planner(), target, alias, update)?;
        let definition = target.definition();
        let (mut seen, mut count) = (HashSet::new(), 0);
        while let Some(chunk) = next_chunk(&mut source, self.engine.chunk_bytes).await? {
            let rows = feed.fit(&chunk)?;
            let key = definition
                .key
                .iter()
                .map(|&id| rows.column(definition.position(id)).clone());
            let key = key.collect_vec();
            refuse_repeats(&key, &mut seen)?;
            let found = target.reader.locate(&key).await?;
            let exists = BooleanArray::from(found.iter().map(Option::is_some).collect_vec());

            let addresses = found.into_iter().flatten().collect_vec();
            let excluded = filter_record_batch(&rows, &exists)?;
            let (addresses, changes) = action.changes(target, addresses, &excluded).await?;
            count += self
                .change_rows(target, &addresses, changes, returning, &[])
                .await?;

            let mut loader = target.reader.loader();
            loader
                .push(filter_record_batch(&rows, &not(&exists)?)?)
                .await?;
            let staged = loader.finish().await?;
            count += self
                .insert_now(target, staged, OnConflict::Fail, returning)
                .await?;
        }
        Ok(count)
    }
}

/// As in PostgreSQL, a key may come only once, since otherwise the result would hang on the order.
fn refuse_repeats(key: &[ArrayRef], seen: &mut HashSet<Box<[u8]>>) -> Result<()> {
    let fields = key
        .iter()
        .map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(key)?;
    seen.reserve(rows.num_rows());
    if let Some(row) = rows.iter().position(|row| !seen.insert(row.data().into())) {
        let values = key
            .iter()
            .map(|c| Result::<_>::Ok(types::formatter(c)?.value(row).to_string()));
        let values: Vec<_> = values.try_collect()?;
        refuse!(
            Cardinality,
            "ON CONFLICT DO UPDATE cannot change a row twice, and the key ({}) repeats; INSERT OR REPLACE lets the last one win",
            values.join(", ")
        );
    }
    Ok(())
}

/// SET and WHERE, as expressions over the stored row's columns followed by the proposed row's.
struct Action {
    places: Vec<usize>,
    values: Vec<Arc<dyn PhysicalExpr>>,
    /// What the expressions were planned on.
    schema: SchemaRef,
    condition: Option<Arc<dyn PhysicalExpr>>,
}

impl Action {
    fn new(
        planner: Planner<'_>,
        target: &Target,
        alias: &Ident,
        update: &DoUpdate,
    ) -> Result<Self> {
        // The proposed row's columns get names of their own, so that a bare name means the stored row's.
        let excluded = |name: &str| format!("excluded.{}", name.to_lowercase());
        let stored = target.planning_schema(&alias.value)?;
        let proposed = stored
            .fields()
            .iter()
            .map(|f| f.as_ref().clone().with_name(excluded(f.name())));
        let schema = stored.join(&DFSchema::try_from(Schema::new(proposed.collect_vec()))?)?;
        let plan = |mut expression: Expr| {
            terrane_sql::for_each_expression(&mut expression, |part| {
                if let Expr::CompoundIdentifier(parts) = part
                    && let [table, column] = &parts[..]
                    && table.value.eq_ignore_ascii_case("excluded")
                {
                    *part = Expr::Identifier(quoted(excluded(&column.value)));
                }
            });
            planner.expression(expression, &schema)
        };
        let (places, values) = target.assignments(&update.assignments)?;
        let condition = update
            .selection
            .clone()
            .map(|test| Expr::IsTrue(Box::new(test)));
        Ok(Self {
            places,
            values: values.into_iter().map(plan).try_collect()?,
            condition: condition.map(plan).transpose()?,
            schema: schema.inner().clone(),
        })
    }

    /// The rows to update, and their new values. A proposed row that is late changes nothing.
    async fn changes(
        &self,
        target: &Target,
        addresses: Vec<RowAddress>,
        excluded: &RecordBatch,
    ) -> Result<(Vec<RowAddress>, Vec<(usize, ArrayRef)>)> {
        let (definition, width) = (target.definition(), excluded.num_columns());
        let time = definition
            .event_time
            .map(|time| definition.position(time.column));
        let expressions = self
            .values
            .iter()
            .chain(&self.condition)
            .cloned()
            .collect_vec();
        let needed = columns_in(&expressions)
            .into_iter()
            .filter(|&place| place < width);
        let mut columns = target
            .fetch(&addresses, &needed.chain(time).unique().collect_vec(), &[])
            .await?;
        columns.extend_from_slice(excluded.columns());
        let both = rows_of(columns, addresses.len())?;

        let mut keep = BooleanArray::from(vec![true; addresses.len()]);
        if let Some(time) = time {
            keep = gt_eq(both.column(width + time), both.column(time))?;
        }
        if let Some(condition) = &self.condition {
            keep = and(&keep, evaluate(condition, &both)?.as_boolean())?;
        }
        let both = filter_record_batch(&both, &keep)?;
        let changes = self.places.iter().zip(&self.values);
        let changes = changes.map(|(&place, value)| {
            let field = value.return_field(&self.schema)?;
            Result::<_>::Ok((
                place,
                target.assign(place, &evaluate(value, &both)?, &field)?,
            ))
        });
        let addresses = keep.values().set_indices().map(|row| addresses[row]);
        Ok((addresses.collect(), changes.try_collect()?))
    }
}
