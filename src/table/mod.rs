//! The store's tables as DataFusion sees them.

pub(crate) mod changes;
mod key_filter;
mod key_set;
mod places;
mod prune;
mod rows;
mod sample;
mod scan;
mod share;
mod source;
mod statistics;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraint, Constraints, DFSchema, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use terrane_store::{
    ColumnId, Definition, HIDDEN, RowGroup, Snapshot, Table, TableId, TableReader, View,
};

pub(crate) use self::key_filter::{KeyPromise, PromisedKeys, is_key_type};
pub(crate) use self::key_set::KeySet;
pub(crate) use self::places::SpatialLocator;
pub(crate) use self::rows::{read_all, rows_of};
pub(crate) use self::sample::{Sample, Samples};
pub(crate) use self::scan::ScanExec;
use self::scan::Selection;
pub(crate) use self::share::{Share, TableRead};
use crate::error::refuse;
use crate::history::Trace;
use crate::types;

/// The column through which UPDATE and DELETE learn where rows are.
pub(crate) const ADDRESS_COLUMN: &str = "terrane row address";

/// The name under which a table or view is kept, given that name in any letter case.
pub(crate) fn stored_name<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a str> {
    if let Some(table) = snapshot.table(name).filter(|_| !name.starts_with(HIDDEN)) {
        return Some(&table.definition().name);
    }
    let name = name.to_lowercase();
    snapshot.names().find(|stored| match stored.is_ascii() {
        true => stored.eq_ignore_ascii_case(&name),
        false => stored.to_lowercase() == name,
    })
}

pub(crate) fn find_table<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a Arc<Table>> {
    snapshot.table(stored_name(snapshot, name)?)
}

pub(crate) fn find_view<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a Arc<View>> {
    snapshot.view(stored_name(snapshot, name)?)
}

/// The place of the column that `name` means, in any letter case.
pub(crate) fn find_column(definition: &Definition, name: &str) -> crate::Result<usize> {
    let (columns, folded) = (&definition.columns, name.to_lowercase());
    let exact = columns.iter().position(|column| column.name == name);
    match exact.or_else(|| columns.iter().position(|c| c.name.to_lowercase() == folded)) {
        Some(place) => Ok(place),
        None => refuse!(
            UndefinedColumn,
            "table \"{}\" has no column \"{name}\"",
            definition.name
        ),
    }
}

/// The schema with its names in lower case, which is how statements are planned.
pub(crate) fn folded(schema: &SchemaRef) -> SchemaRef {
    let fields = schema.fields().iter();
    if !(fields.clone()).any(|field| field.name().chars().any(char::is_uppercase)) {
        return schema.clone();
    }
    let fields = fields.map(|field| {
        field
            .as_ref()
            .clone()
            .with_name(field.name().to_lowercase())
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A table function's table, under a name that has its arguments. DataFusion calls it `name()` and tells scans
/// apart by name alone, so it would answer two subqueries on different calls with the first.
pub(crate) fn called(
    function: &str,
    arguments: &[Expr],
    table: Arc<dyn TableProvider>,
) -> Result<Arc<dyn TableProvider>> {
    let name = TableReference::bare(format!("{function}({})", itertools::join(arguments, ", ")));
    Ok(Arc::new(ViewTable::new(
        LogicalPlanBuilder::scan(name, provider_as_source(table), None)?.build()?,
        None,
    )))
}

/// What a scan of a stored table reads.
#[derive(Clone)]
pub(crate) struct Scanned {
    pub table: TableId,
    pub name: String,
    /// The interval of `recent`.
    pub window: Option<i64>,
    pub columns: Vec<ColumnId>,
}

impl Scanned {
    pub fn of(scan: &TableScan) -> Option<Self> {
        Some(Self::with_reader(scan)?.0)
    }

    /// Its columns leave out the address.
    pub fn with_reader(scan: &TableScan) -> Option<(Self, TableReader)> {
        let provider = source_as_provider(&scan.source).ok()?;
        let stored = provider.downcast_ref::<StoredTable>()?;
        let ids = &stored.columns;
        let columns = scan.projection.as_ref().map_or_else(
            || ids.clone(),
            |places| {
                places
                    .iter()
                    .filter_map(|&place| ids.get(place).copied())
                    .collect()
            },
        );
        let scanned = Self {
            table: stored.table().id(),
            name: stored.table().definition().name.clone(),
            window: stored.window,
            columns,
        };
        Some((scanned, stored.reader.clone()))
    }
}

/// A table at one snapshot. It leaves DataFusion's hooks for writing unimplemented on purpose: those
/// for DELETE and UPDATE are given only the filters that survive optimizing, and can empty a table.
#[derive(Debug)]
pub(crate) struct StoredTable {
    reader: TableReader,
    columns: Vec<ColumnId>,
    /// Of those columns, and after them perhaps the address.
    schema: SchemaRef,
    constraints: Constraints,
    trace: Arc<Trace>,
    /// The interval of `recent`.
    window: Option<i64>,
    /// On a worker, the only row groups that it reads.
    share: Option<Vec<RowGroup>>,
}

fn key_among(table: &Table, columns: &[ColumnId]) -> Constraints {
    let key = table
        .definition()
        .key
        .iter()
        .map(|id| columns.iter().position(|column| column == id));
    let key = key
        .collect::<Option<Vec<_>>>()
        .filter(|key| !key.is_empty());
    Constraints::new_unverified(Vec::from_iter(key.map(Constraint::PrimaryKey)))
}

impl StoredTable {
    /// The table with its columns named as in `schema`.
    pub fn new(reader: TableReader, schema: SchemaRef, trace: Arc<Trace>) -> Self {
        let columns = reader.table().definition().column_ids();
        Self {
            constraints: key_among(reader.table(), &columns),
            reader,
            columns,
            schema,
            trace,
            window: None,
            share: None,
        }
    }

    /// The table with only some columns, which are chosen by id and name.
    pub fn keeping(self, mut is_kept: impl FnMut(ColumnId, &str) -> bool) -> Self {
        let all = self
            .columns
            .iter()
            .copied()
            .zip(self.schema.fields().iter().cloned());
        let (columns, fields): (Vec<_>, Vec<_>) =
            all.filter(|(id, field)| is_kept(*id, field.name())).unzip();
        Self {
            constraints: key_among(self.table(), &columns),
            schema: Arc::new(Schema::new_with_metadata(
                fields,
                self.schema.metadata().clone(),
            )),
            columns,
            ..self
        }
    }

    pub fn with_addresses(mut self) -> Self {
        let mut fields = self.schema.fields().to_vec();
        fields.push(Arc::new(Field::new(
            ADDRESS_COLUMN,
            DataType::UInt64,
            false,
        )));
        self.schema = Arc::new(Schema::new(fields));
        self
    }

    /// `recent('table', interval)`, given a way to open a table.
    pub fn recent(
        arguments: &[Expr],
        open: impl FnOnce(&str) -> crate::Result<Self>,
    ) -> Result<Self> {
        let usage = "recent() takes a table's name in quotes and an interval";
        let [Expr::Literal(name, _), Expr::Literal(interval, _)] = arguments else {
            refuse!(Invalid, "{usage}");
        };
        let Some(Some(name)) = name.try_as_str() else {
            refuse!(Invalid, "{usage}");
        };
        let stored = open(name)?;
        if stored.table().definition().event_time.is_none() {
            refuse!(
                Invalid,
                "recent() needs a table with an event_time, and \"{name}\" has none"
            );
        }
        let window = types::positive_micros(interval)?;
        Ok(Self {
            reader: stored.reader.within(window),
            window: Some(window),
            ..stored
        })
    }

    pub fn table(&self) -> &Arc<Table> {
        self.reader.table()
    }

    /// The keys that the filters ask for, if they do, and a way to find the row groups that may match them.
    fn choose(
        &self,
        session: &dyn Session,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<(Option<Vec<ArrayRef>>, impl FnOnce() -> Vec<RowGroup>)> {
        let (table, columns) = (self.reader.table(), (&self.schema, &self.columns[..]));
        // A filter that cannot be planned alone, such as one with a subquery, just prunes nothing.
        let schema = DFSchema::try_from(self.schema.clone())?;
        let plannable = |filter: &Expr| session.create_physical_expr(filter.clone(), &schema).ok();
        let predicate = conjunction(filters.iter().cloned()).and_then(|all| {
            plannable(&all).or_else(|| {
                plannable(&conjunction(
                    filters.iter().filter(|f| plannable(f).is_some()).cloned(),
                )?)
            })
        });
        let keys = (predicate.as_ref()).and_then(|p| prune::wanted_keys(table, columns, p));
        let limit = limit.filter(|_| filters.is_empty());
        Ok((keys, move || {
            let all = self.share.clone().unwrap_or_else(|| table.row_groups());
            match predicate {
                Some(predicate) => prune::row_groups(table, columns, predicate, all),
                None => prune::first_rows(all, limit),
            }
        }))
    }

    /// A scan of the rows that the filters may match.
    pub async fn exec(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<ScanExec> {
        let selection = match self.choose(session, filters, limit)? {
            (Some(keys), _) => {
                let found = self.reader.locate(&keys).await;
                let mut found: Vec<_> = found
                    .map_err(crate::Error::from)?
                    .into_iter()
                    .flatten()
                    .collect();
                found.sort_unstable();
                found.dedup();
                Selection::Rows(found.into())
            }
            (None, row_groups) => Selection::RowGroups(row_groups()),
        };
        let all = || (0..self.schema.fields().len()).collect();
        let projection = projection.cloned().unwrap_or_else(all);
        ScanExec::try_new(
            self,
            &projection,
            selection,
            session.config().target_partitions(),
        )
    }
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn constraints(&self) -> Option<&Constraints> {
        Some(&self.constraints)
    }

    fn supports_filters_pushdown(&self, all: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; all.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(
            self.exec(session, projection, filters, limit).await?,
        ))
    }
}
