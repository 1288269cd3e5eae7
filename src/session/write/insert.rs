//! INSERT, and the writing of Arrow batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::execution::SendableRecordBatchStream;
use itertools::Itertools;
use sqlparser::ast::{
    self, ConflictTarget, DoUpdate, Insert, OnConflictAction, OnInsert, Query, SetExpr,
    SqliteOnConflict, TableObject, With,
};
use terrane_spatial::SpatialType;
use terrane_store::{OnConflict, Staged};

use super::returning::Returning;
use super::stream_of;
use super::target::column_name;
use super::{Target, literals};
use crate::Result;
use crate::error::refuse;
use crate::plan::{Supplied, plain_name};
use crate::session::Rows;
use crate::session::dispatch::Execution;
use crate::table::rows_of;

enum Resolution<'a> {
    Simple(OnConflict),
    Update(&'a DoUpdate),
}

/// The rows to insert.
struct Source {
    /// Those of their columns in the table.
    places: Vec<usize>,
    rows: SendableRecordBatchStream,
    /// Whether they may come from the table itself.
    reads_target: bool,
}

impl Source {
    fn of(places: Vec<usize>, batch: RecordBatch) -> Self {
        Self {
            places,
            rows: stream_of(vec![batch]),
            reads_target: false,
        }
    }
}

impl Execution<'_> {
    pub(in crate::session) async fn insert(
        &mut self,
        insert: &Insert,
        with: Option<&With>,
    ) -> Result<Rows> {
        let TableObject::TableName(name) = &insert.table else {
            refuse!(Unsupported, "INSERT needs the name of a table");
        };
        if insert.overwrite
            || insert.partitioned.is_some()
            || insert.output.is_some()
            || !insert.assignments.is_empty()
        {
            refuse!(
                Unsupported,
                "INSERT takes columns, VALUES or a query, ON CONFLICT and RETURNING"
            );
        }
        let target = self.target(self.table(name)?.id())?;
        let resolution = resolution(insert, &target)?;
        let alias = match &insert.table_alias {
            Some(alias) => &alias.alias,
            None => plain_name(name)?,
        };
        let mut returning = Returning::new(insert.returning.as_deref(), alias, &target, false);
        let Source {
            places,
            rows: source,
            reads_target,
        } = self.insert_source(insert, with, &target).await?;
        let feed = target.feed(self.planner(), places)?;

        let count = match resolution {
            Resolution::Update(update) => {
                feed.expect_columns(source.schema().fields().len())?;
                self.insert_or_update(&target, &feed, source, alias, update, &mut returning)
                    .await?
            }
            Resolution::Simple(on_conflict) => {
                let staged = feed.stage(source, false).await?;
                // Rows made from the table's own must conflict if those have changed since.
                if returning.is_none() && !(reads_target && on_conflict == OnConflict::Replace) {
                    return self.store_rows(staged, on_conflict).await;
                }
                self.insert_now(&target, staged, on_conflict, &mut returning)
                    .await?
            }
        };
        Returning::finish(returning, self.planner(), count).await
    }

    pub(in crate::session) async fn write_batches(
        &mut self,
        table: &str,
        batches: &[RecordBatch],
        on_conflict: OnConflict,
    ) -> Result<Rows> {
        let Some(schema) = batches.first().map(RecordBatch::schema) else {
            return self.table_called(table).map(|_| Rows::none().affecting(0));
        };
        if batches
            .iter()
            .any(|batch| batch.schema_ref().fields() != schema.fields())
        {
            refuse!(Invalid, "the batches do not all have the same columns");
        }
        self.write_stream(table, stream_of(batches.to_vec()), on_conflict)
            .await
    }

    pub(in crate::session) async fn write_stream(
        &mut self,
        table: &str,
        rows: SendableRecordBatchStream,
        on_conflict: OnConflict,
    ) -> Result<Rows> {
        let target = self.target(self.table_called(table)?.id())?;
        let places = target.places(rows.schema().fields().iter().map(|field| field.name()))?;
        let feed = target.feed(self.planner(), places)?;
        // Rows that replace others go through the log, since they may soon be replaced in turn.
        let bulk = on_conflict != OnConflict::Replace;
        let staged = feed.stage(rows, bulk).await?;
        self.store_rows(staged, on_conflict).await
    }

    /// Inserts rows as the last thing that the statement does.
    pub(in crate::session) async fn store_rows(
        &mut self,
        staged: Staged,
        on_conflict: OnConflict,
    ) -> Result<Rows> {
        if self.alone {
            self.deferred = Some((staged, on_conflict));
            return Ok(Rows::none());
        }
        let admitted = self.transaction.insert(staged, on_conflict).await?;
        Ok(Rows::none().affecting(admitted.count()))
    }

    /// Inserts rows, gives those that stay to `returning`, and counts them.
    pub(super) async fn insert_now(
        &mut self,
        target: &Target,
        staged: Staged,
        on_conflict: OnConflict,
        returning: &mut Option<Returning>,
    ) -> Result<usize> {
        let admitted = self.transaction.insert(staged, on_conflict).await?;
        if let Some(returning) = returning {
            let after = self.transaction.reader(target.id());
            let (addresses, columns) = (
                admitted.addresses(after.table()),
                target.definition().column_ids(),
            );
            returning.push(after.take(&addresses, &columns).await?, &[]);
        }
        Ok(admitted.count())
    }

    async fn insert_source(
        &self,
        insert: &Insert,
        with: Option<&With>,
        target: &Target,
    ) -> Result<Source> {
        let Some(source) = &insert.source else {
            // DEFAULT VALUES: one row, with no column given.
            return Ok(Source::of(Vec::new(), rows_of(Vec::new(), 1)?));
        };
        let names: Vec<_> = insert.columns.iter().map(column_name).try_collect()?;
        let places = target.listed(&names)?;
        let columns = places
            .iter()
            .map(|&place| &target.definition().columns[place]);
        let fields = places
            .iter()
            .map(|&place| target.definition().schema().field(place));
        let spatial = fields.map(SpatialType::of).collect_vec();
        // A geometry stays text until it is fitted to its column.
        let types = columns
            .clone()
            .zip(&spatial)
            .map(|(column, spatial)| spatial.map_or(&column.data_type, |_| &DataType::Utf8View));
        let types = types.collect_vec();
        if let SetExpr::Values(values) = &*source.body
            && source.order_by.is_none()
            && source.limit_clause.is_none()
            && source.fetch.is_none()
            && let Some(batch) = literals::batch(self.planner(), values, &types)
        {
            return Ok(Source::of(places, batch));
        }

        let (mut query, mut supplied) = (source_of(insert, with)?, Supplied::default());
        if let SetExpr::Values(values) = &mut *query.body {
            let feed = target.feed(self.planner(), places.clone())?;
            for row in &mut values.rows {
                feed.expect_columns(row.content.len())?;
                target.expand_defaults(&places, &mut row.content)?;
                for (cell, spatial) in row.content.iter_mut().zip(&spatial) {
                    if let Some(spatial) = *spatial {
                        *cell = as_spatial(
                            std::mem::replace(cell, ast::Expr::value(ast::Value::Null)),
                            spatial,
                        );
                    }
                }
            }
            // Each value is cast to its column, and not first to a type that its rows have in common.
            if values.rows.len() > 1 && query.with.is_none() {
                let fields = columns.map(|c| Field::new(&c.name, c.data_type.clone(), true));
                let schema = DFSchema::try_from(Schema::new(fields.collect_vec()))?;
                supplied.values_schema = Some(Arc::new(schema));
            }
        }
        let planned = self.planner().query_with(query, supplied).await?;
        let (snapshot, own) = (self.transaction.snapshot(), &target.definition().name);
        let may_be_own = |name: &String| name == own || snapshot.view(name).is_some();
        Ok(Source {
            places,
            reads_target: planned.depends_on.iter().any(may_be_own),
            rows: self.planner().execute(planned).await?,
        })
    }
}

pub(super) fn source_of(insert: &Insert, with: Option<&With>) -> Result<Query> {
    let Some(mut query) = insert.source.clone() else {
        refuse!(Unsupported, "DEFAULT VALUES has no query");
    };
    if with.is_some() && query.with.is_some() {
        refuse!(
            Unsupported,
            "give WITH either before INSERT or in its query, not both"
        );
    }
    query.with = query.with.or_else(|| with.cloned());
    Ok(*query)
}

fn resolution<'a>(insert: &'a Insert, target: &Target) -> Result<Resolution<'a>> {
    let simple = match insert.or {
        Some(SqliteOnConflict::Replace) => OnConflict::Replace,
        Some(SqliteOnConflict::Ignore) => OnConflict::Ignore,
        _ if insert.replace_into => OnConflict::Replace,
        _ if insert.ignore => OnConflict::Ignore,
        _ => OnConflict::Fail,
    };
    let ast::OnConflict {
        conflict_target,
        action,
    } = match &insert.on {
        None => return Ok(Resolution::Simple(simple)),
        Some(OnInsert::OnConflict(clause)) if simple == OnConflict::Fail => clause,
        Some(_) => refuse!(
            Unsupported,
            "give one of OR REPLACE, OR IGNORE and ON CONFLICT"
        ),
    };
    let definition = target.definition();
    let key = definition
        .key
        .iter()
        .map(|&id| definition.position(id))
        .sorted();
    let names_the_key = match conflict_target {
        None => *action == OnConflictAction::DoNothing || !definition.key.is_empty(),
        Some(ConflictTarget::Columns(names)) => key.eq(target
            .places(names.iter().map(|name| &name.value))?
            .into_iter()
            .sorted()),
        Some(ConflictTarget::OnConstraint(_)) => false,
    };
    if !names_the_key {
        refuse!(
            Invalid,
            "ON CONFLICT needs the columns of the primary key of table \"{}\"",
            definition.name
        );
    }
    Ok(match action {
        OnConflictAction::DoNothing => Resolution::Simple(OnConflict::Ignore),
        OnConflictAction::DoUpdate(update) => Resolution::Update(update),
    })
}

/// Without this cast, VALUES would copy a geometry's text as bytes.
fn as_spatial(value: ast::Expr, spatial: SpatialType) -> ast::Expr {
    let name = if spatial.is_geography {
        "geography"
    } else {
        "geometry"
    };
    ast::Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: Box::new(value),
        data_type: ast::DataType::Custom(ast::Ident::new(name).into(), Vec::new()),
        array: false,
        format: None,
    }
}
