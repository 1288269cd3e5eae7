//! The changes that write new segments: new rows, and the table's own rows sorted or divided into tiles.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlparser::ast::{Expr, OrderByExpr};
use terrane_spatial::{SpatialType, Tiles};
use terrane_sql::{Migrate, Spellings};
use terrane_store::{Definition, Loader, OnConflict, SortKey, TableId, TableReader, Tiling};

use super::Method;
use super::errands::{Rows, addresses_in};
use super::spread::{Source, Spread};
use crate::error::refuse;
use crate::history::{Migrating, Trace};
use crate::migrate::{Divide, Merge, Plan};
use crate::plan::Planned;
use crate::session::dispatch::Execution;
use crate::table::{StoredTable, find_column, folded};
use crate::{Result, types};

/// SORT BY and DIVIDE BY, with columns given by place.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Arrangement {
    /// With whether each descends, and has its NULLs first.
    sort_by: Vec<(usize, bool, bool)>,
    pub divide_by: Option<usize>,
}

impl Arrangement {
    pub fn new(migrate: &Migrate, after: &Definition, spellings: &Spellings) -> Result<Self> {
        let key = |key: &OrderByExpr| {
            let Expr::Identifier(name) = &key.expr else {
                refuse!(
                    Invalid,
                    "SORT BY takes columns, not {}; compute it in FROM first",
                    key.expr
                );
            };
            let is_descending = key.options.asc == Some(false);
            Ok((
                find_column(after, &spellings.of(name))?,
                is_descending,
                key.options.nulls_first.unwrap_or(is_descending),
            ))
        };
        let divide_by = migrate
            .divide_by
            .as_ref()
            .map(|name| find_column(after, &spellings.of(name)))
            .transpose()?;
        if let Some(field) = divide_by
            .map(|place| after.columns[place].field())
            .filter(|field| SpatialType::of(field).is_none())
        {
            refuse!(
                Invalid,
                "DIVIDE BY takes a geometry or a geography, and \"{}\" is {}",
                field.name(),
                types::column_type_name(&field)
            );
        }
        Ok(Self {
            sort_by: migrate.sort_by.iter().map(key).collect::<Result<_>>()?,
            divide_by,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.sort_by.is_empty() && self.divide_by.is_none()
    }

    /// With DIVIDE BY, the plan has one more column, last, with each row's tile.
    fn plan(&self, plan: Plan, execution: &Execution) -> (Plan, Option<Arc<Divide>>) {
        self.plan_with(plan, None, execution.engine.chunk_bytes)
    }

    /// The same, on a worker, which is told the tiles.
    pub fn plan_with(
        &self,
        mut plan: Plan,
        tiles: Option<Tiles>,
        chunk_bytes: usize,
    ) -> (Plan, Option<Arc<Divide>>) {
        let (mut keys, mut divide) = (self.sort_by.clone(), None);
        if let Some(place) = self.divide_by {
            keys.insert(0, (plan.schema().fields().len(), false, true));
            let (operator, divided) = Divide::plan(plan, place, tiles, chunk_bytes);
            (divide, plan) = (Some(operator), divided);
        }
        let schema = plan.schema();
        let keys = keys
            .into_iter()
            .map(|(place, is_descending, has_nulls_first)| {
                PhysicalSortExpr::new(
                    Arc::new(Column::new(schema.field(place).name(), place)),
                    SortOptions::new(is_descending, has_nulls_first),
                )
            });
        let is_parallel = plan.output_partitioning().partition_count() > 1;
        if let Some(order) = LexOrdering::new(keys).filter(|_| !self.sort_by.is_empty()) {
            plan = Arc::new(SortExec::new(order.clone(), plan).with_preserve_partitioning(true));
            if is_parallel {
                plan = Arc::new(SortPreservingMergeExec::new(order, plan));
            }
        } else if is_parallel {
            plan = Arc::new(CoalescePartitionsExec::new(plan));
        }
        (plan, divide)
    }

    /// Notes it in the table's definition, for the rows that are written later.
    fn remember(
        &self,
        execution: &mut Execution,
        table: TableId,
        tiles: Option<Tiles>,
    ) -> Result<()> {
        let mut definition = execution
            .transaction
            .reader(table)
            .table()
            .definition()
            .edited();
        let ids = definition.column_ids();
        let key = |&(place, is_descending, has_nulls_first): &(usize, bool, bool)| SortKey {
            column: ids[place],
            is_descending,
            has_nulls_first,
        };
        definition.sort_by = self.sort_by.iter().map(key).collect();
        definition.tiling = self.divide_by.zip(tiles).map(|(place, tiles)| Tiling {
            column: ids[place],
            extent: tiles.extent,
            cuts: tiles.cuts,
        });
        Ok(execution.transaction.redefine_table(table, definition)?)
    }

    pub async fn push(
        &self,
        loader: &mut Loader,
        rows: RecordBatch,
        tiles: Option<&[u32]>,
    ) -> Result<()> {
        Ok(match self.is_empty() {
            true => loader.push(rows).await,
            false => loader.push_arranged(rows, tiles).await,
        }?)
    }

    pub fn take_tiles(&self, batch: &mut RecordBatch) -> Option<arrow::buffer::ScalarBuffer<u32>> {
        self.divide_by.map(|_| {
            batch
                .remove_column(batch.num_columns() - 1)
                .as_primitive::<UInt32Type>()
                .values()
                .clone()
        })
    }
}

/// Rows that make a new table, or replace those of one that exists.
pub(super) struct NewRows {
    pub table: Option<TableId>,
    pub after: Definition,
    pub plan: Plan,
    /// For workers: the query that `plan` starts from, with the names that it gives its columns, and the merges.
    pub source: (Planned, Vec<String>),
    pub merges: Vec<(Arc<Merge>, Plan)>,
    /// How many of the columns, at the end, come from merges.
    pub merged: usize,
}

impl NewRows {
    pub fn explain(&self, execution: &Execution, arrangement: &Arrangement) -> Result<String> {
        let detail = if self.table.is_some() {
            ", writers=held"
        } else {
            ""
        };
        Ok(Method::Segments.explain(
            &self.after.name,
            detail,
            Some(&arrangement.plan(self.plan.clone(), execution).0),
        ))
    }

    pub async fn run(
        self,
        execution: &mut Execution<'_>,
        arrangement: &Arrangement,
        spread: Option<&Spread>,
        migrating: &Migrating,
    ) -> Result<()> {
        let table = match self.table {
            Some(table) => {
                execution.transaction.truncate(table)?;
                execution
                    .transaction
                    .migrate(table, self.after, None)
                    .await
                    .map(|()| table)?
            }
            None => execution.transaction.create_table(self.after)?,
        };
        let target = execution.target(table)?;
        target.check_defaults(execution.planner())?;
        let source = Source {
            planned: self.source.0,
            names: self.source.1,
            merges: &self.merges,
            rows: Rows::New(self.merged),
        };
        let (staged, tiles) =
            match Spread::write(spread, execution, source, &target.reader, arrangement).await? {
                Some(written) => {
                    let mut deliveries = Vec::new();
                    for (part, _) in written.parts {
                        migrating.rows.fetch_add(part.rows, Ordering::Relaxed);
                        execution
                            .adoptions
                            .note_all(table, target.definition(), &part.srids)?;
                        deliveries.push(part.delivery);
                    }
                    let staged = target.reader.accept(deliveries).await?;
                    written.outwork.finish();
                    (staged, written.tiles)
                }
                None => {
                    let (mut feed, mut loader) = (
                        target.feed(execution.planner(), target.all_columns())?,
                        target.reader.loader().in_bulk(),
                    );
                    feed.fitted = self.merged;
                    let (plan, divide) = arrangement.plan(self.plan, execution);
                    let mut batches = execute_stream(plan, execution.task_context())?;
                    while let Some(mut batch) = batches.try_next().await? {
                        migrating
                            .rows
                            .fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                        let tiles = arrangement.take_tiles(&mut batch);
                        arrangement
                            .push(&mut loader, feed.fit(&batch)?, tiles.as_deref())
                            .await?;
                    }
                    (loader.finish().await?, divide.map(|divide| divide.tiles()))
                }
            };
        execution
            .transaction
            .insert(staged, OnConflict::Fail)
            .await?;
        if !arrangement.is_empty() {
            arrangement.remember(execution, table, tiles)?;
        }
        Ok(())
    }
}

/// All of a table's columns, and then the rows' addresses.
fn everything_in(reader: TableReader) -> Result<Planned> {
    let definition = reader.table().definition();
    let (name, schema) = (
        TableReference::bare(&*definition.name),
        folded(definition.schema()),
    );
    // With a trace of its own, so that the scan does not count toward the table's layout.
    let table = StoredTable::new(reader, schema, Trace::new(Arc::default())).with_addresses();
    Ok(
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)?
            .build()?
            .into(),
    )
}

impl Execution<'_> {
    async fn scan_of(&self, reader: TableReader) -> Result<Plan> {
        let planned = everything_in(reader)?;
        let names = planned.names.clone();
        self.planner().physical(planned, names).await
    }

    pub(super) async fn explain_rewrite(
        &self,
        table: TableId,
        after: Definition,
        arrangement: &Arrangement,
    ) -> Result<Option<String>> {
        if arrangement.is_empty() {
            return Ok(None);
        }
        let name = after.name.clone();
        let (plan, _) = arrangement.plan(
            self.scan_of(self.transaction.preview(table, after)?.reader(table))
                .await?,
            self,
        );
        Ok(Some(Method::Segments.explain(&name, "", Some(&plan))))
    }

    /// Writes the table's own rows again, if they are to have an order. Rows that arrive meanwhile get it when
    /// they are compacted.
    pub(super) async fn rewrite(
        &mut self,
        table: TableId,
        arrangement: &Arrangement,
        spread: Option<&Spread>,
        migrating: &Migrating,
    ) -> Result<Option<Method>> {
        if arrangement.is_empty() {
            return Ok(None);
        }
        let mut rewrite = self.transaction.begin_rewrite(table).await?;
        let reader = rewrite.reader().clone();
        migrating
            .total_rows
            .fetch_add(reader.table().undeleted_rows() as u64, Ordering::Relaxed);
        let planned = everything_in(reader.clone())?;
        let source = Source {
            names: planned.names.clone(),
            planned,
            merges: &[],
            rows: Rows::Own,
        };
        let tiles = match Spread::write(spread, self, source, &reader, arrangement).await? {
            Some(written) => {
                for (part, report) in written.parts {
                    migrating.rows.fetch_add(part.rows, Ordering::Relaxed);
                    rewrite.accept(part.delivery, addresses_in(&report)).await?;
                }
                written.outwork.finish();
                written.tiles
            }
            None => {
                let schema = reader.table().definition().schema().clone();
                let (plan, divide) = arrangement.plan(self.scan_of(reader).await?, self);
                let mut batches = execute_stream(plan, self.task_context())?;
                while let Some(mut batch) = batches.try_next().await? {
                    migrating
                        .rows
                        .fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                    let (tiles, addresses) = (
                        arrangement.take_tiles(&mut batch),
                        batch.remove_column(schema.fields().len()),
                    );
                    let rows = RecordBatch::try_new(schema.clone(), batch.columns().to_vec())?;
                    rewrite
                        .push(
                            rows,
                            addresses.as_primitive::<UInt64Type>().values(),
                            tiles.as_deref(),
                        )
                        .await?;
                }
                divide.map(|divide| divide.tiles())
            }
        };
        arrangement.remember(self, table, tiles)?;
        self.transaction.finish_rewrite(rewrite).await?;
        Ok(Some(Method::Segments))
    }
}
