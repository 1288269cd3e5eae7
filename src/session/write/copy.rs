//! COPY, from a file and to one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::Field;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use itertools::Itertools;
use sqlparser::ast::{Expr, Ident, ObjectName, Query, SelectItem};
use terrane_sql::{Copy, CopyDirection};
use terrane_store::OnConflict;

use super::Target;
use super::select::{everything_from, select};
use crate::Result;
use crate::error::refuse;
use crate::files::{FileOptions, Input, export};
use crate::session::Rows;
use crate::session::dispatch::Execution;

impl Execution<'_> {
    pub(in crate::session) async fn copy(&mut self, copy: &Copy) -> Result<Rows> {
        let query = match &copy.direction {
            CopyDirection::From(table, columns) => {
                let Some(path) = &copy.path else {
                    refuse!(
                        Unsupported,
                        "COPY FROM STDIN is for PostgreSQL clients; name a file"
                    );
                };
                let options = FileOptions::new(path, &copy.options)?;
                return self.copy_from(table, columns, path, options).await;
            }
            CopyDirection::SubscriptionTo(subscribe) => return self.continuous(subscribe).await,
            CopyDirection::QueryTo(query) => *query.clone(),
            CopyDirection::TableTo(table, all) if all.is_empty() => everything_from(table.clone()),
            CopyDirection::TableTo(table, columns) => {
                let items = columns
                    .iter()
                    .cloned()
                    .map(Expr::Identifier)
                    .map(SelectItem::UnnamedExpr);
                select(items.collect(), (table.clone(), None), &[], None)
            }
        };
        match &copy.path {
            Some(path) => {
                self.copy_to(query, path, FileOptions::for_writing(path, &copy.options)?)
                    .await
            }
            None => self.query(&query).await,
        }
    }

    /// The columns that COPY FROM fills.
    pub(in crate::session) fn copied_columns(
        &self,
        table: &ObjectName,
        columns: &[Ident],
    ) -> Result<Vec<Field>> {
        let target = self.target(self.table(table)?.id())?;
        let listed = target.listed(&columns.iter().map(|name| name.value.clone()).collect_vec())?;
        Ok(listed
            .into_iter()
            .map(|place| target.definition().schema().field(place).clone())
            .collect())
    }

    async fn copy_to(&self, query: Query, path: &str, options: FileOptions) -> Result<Rows> {
        let rows = self
            .planner()
            .execute(self.planner().query(query).await?)
            .await?;
        let count = Arc::new(AtomicUsize::new(0));
        let (schema, counter) = (rows.schema(), count.clone());
        let rows = rows
            .inspect_ok(move |batch| _ = counter.fetch_add(batch.num_rows(), Ordering::Relaxed));
        let rows = Box::pin(RecordBatchStreamAdapter::new(schema, rows));
        export(self.state, path, options, rows, &self.trace.urgency).await?;
        Ok(Rows::none().affecting(count.load(Ordering::Relaxed)))
    }

    async fn copy_from(
        &mut self,
        table: &ObjectName,
        columns: &[Ident],
        path: &str,
        options: FileOptions,
    ) -> Result<Rows> {
        let target = self.target(self.table(table)?.id())?;
        let listed = target.listed(&columns.iter().map(|name| name.value.clone()).collect_vec())?;
        let wanted = listed
            .iter()
            .map(|&place| &target.definition().columns[place]);
        let input = Input::find(self.state, path, options).await?;
        let (file, has_names) = input.source_for(&wanted.collect_vec()).await?;

        let load = async {
            let places = if has_names {
                match_columns(&target, file.as_ref(), listed)?
            } else {
                listed
            };
            let scan = LogicalPlanBuilder::scan(
                TableReference::bare(path),
                provider_as_source(file),
                None,
            );
            let rows = self.planner().execute(scan?.build()?.into()).await?;
            target.feed(self.planner(), places)?.stage(rows, true).await
        };
        let staged = load
            .await
            .map_err(|error| error.within(format_args!("cannot load '{path}'")))?;
        self.store_rows(staged, OnConflict::Fail).await
    }
}

/// Where a file's columns go. By name if the table has all of them; otherwise by position, unless that
/// would put a column under another one's name.
fn match_columns(
    target: &Target,
    file: &dyn TableProvider,
    listed: Vec<usize>,
) -> Result<Vec<usize>> {
    let schema = file.schema();
    let named =
        |name: &String| Some(target.places([name]).ok()?[0]).filter(|place| listed.contains(place));
    let by_name = schema
        .fields()
        .iter()
        .map(|field| named(field.name()))
        .collect_vec();
    if by_name.iter().all(Option::is_some) {
        return Ok(by_name.into_iter().flatten().collect());
    }
    let misplaced = by_name
        .iter()
        .zip(&listed)
        .any(|(found, place)| found.is_some_and(|f| f != *place));
    if misplaced || by_name.len() != listed.len() {
        let unknown = schema
            .field(by_name.iter().position(Option::is_none).unwrap_or(0))
            .name();
        refuse!(
            UndefinedColumn,
            "the file's column \"{unknown}\" is not one to load; choose columns with INSERT INTO … SELECT … FROM 'file'"
        );
    }
    Ok(listed)
}
