//! The table that a statement writes to, with its rules: types, NOT NULL, defaults and checks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, TableReference};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use futures::TryStreamExt;
use itertools::Itertools;
use sqlparser::ast::{Assignment, AssignmentTarget, Expr, ObjectName, Value};
use terrane_store::{Column, Definition, RowAddress, Staged, TableId, TableReader};

use super::Adoptions;
use super::select::is_default;
use crate::error::refuse;
use crate::plan::Planner;
use crate::session::dispatch::Execution;
use crate::table::{find_column, folded, rows_of};
use crate::{Result, types};

/// Columns are given by their places in the table throughout.
pub(in crate::session) struct Target {
    /// The table from before the statement.
    pub reader: TableReader,
    checks: Vec<Arc<dyn PhysicalExpr>>,
    adoptions: Arc<Adoptions>,
}

impl Execution<'_> {
    pub(in crate::session) fn target(&self, table: TableId) -> Result<Target> {
        Target::new(
            self.transaction.reader(table),
            self.planner(),
            &self.adoptions,
        )
    }
}

impl Target {
    pub fn new(
        reader: TableReader,
        planner: Planner<'_>,
        adoptions: &Arc<Adoptions>,
    ) -> Result<Self> {
        let mut target = Target {
            reader,
            checks: Vec::new(),
            adoptions: adoptions.clone(),
        };
        let definition = target.definition().clone();
        for check in &definition.checks {
            let schema = target.planning_schema(&definition.name)?;
            let condition = terrane_sql::parse_expression(&check.condition)?;
            let condition = planner.expression(condition, &schema)?;
            if condition.data_type(schema.as_arrow())? != DataType::Boolean {
                refuse!(Invalid, "CHECK ({}) is not a condition", check.condition);
            }
            target.checks.push(condition);
        }
        Ok(target)
    }

    pub fn id(&self) -> TableId {
        self.reader.table().id()
    }

    pub fn definition(&self) -> &Arc<Definition> {
        self.reader.table().definition()
    }

    /// The columns as expressions name them.
    pub fn planning_schema(&self, alias: &str) -> Result<DFSchema> {
        let (alias, schema) = (alias.to_lowercase(), folded(self.definition().schema()));
        Ok(DFSchema::try_from_qualified_schema(
            TableReference::bare(alias),
            &schema,
        )?)
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.definition().columns.len()).collect()
    }

    /// The named columns, none of which may repeat.
    pub fn places<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> Result<Vec<usize>> {
        let definition = self.definition();
        let places = names
            .into_iter()
            .map(|name| find_column(definition, name.as_ref()));
        let places: Vec<_> = places.try_collect()?;
        if let Some(&repeated) = places.iter().duplicates().next() {
            refuse!(
                Invalid,
                "column \"{}\" is given twice",
                definition.columns[repeated].name
            );
        }
        Ok(places)
    }

    /// The columns of a column list; all of them if it is empty.
    pub fn listed(&self, names: &[String]) -> Result<Vec<usize>> {
        if names.is_empty() {
            Ok(self.all_columns())
        } else {
            self.places(names)
        }
    }

    /// The columns and values of a SET list.
    pub fn assignments(&self, assignments: &[Assignment]) -> Result<(Vec<usize>, Vec<Expr>)> {
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for Assignment { target, value } in assignments {
            let (targets, given) = match (target, value) {
                (AssignmentTarget::ColumnName(name), value) => (vec![name], vec![value]),
                (AssignmentTarget::Tuple(names), Expr::Tuple(row)) if names.len() == row.len() => {
                    (names.iter().collect(), row.iter().collect())
                }
                _ => refuse!(Unsupported, "SET {target} needs a list of as many values"),
            };
            for name in targets {
                names.push(column_name(name)?);
            }
            values.extend(given.into_iter().cloned());
        }
        let places = self.places(names)?;
        self.expand_defaults(&places, &mut values)?;
        Ok((places, values))
    }

    /// Replaces the word DEFAULT with its column's default.
    pub fn expand_defaults(&self, places: &[usize], values: &mut [Expr]) -> Result<()> {
        for (&place, value) in places.iter().zip(values).filter(|(_, v)| is_default(v)) {
            *value = default_of(&self.definition().columns[place])?;
        }
        Ok(())
    }

    /// Fits values, which have the field `from`, to a column.
    pub fn assign(&self, place: usize, values: &ArrayRef, from: &Field) -> Result<ArrayRef> {
        let definition = self.definition();
        let column = (&definition.columns[place], definition.schema().field(place));
        let (values, srid) = types::assign(values, from, column, &definition.name)?;
        if srid != 0 && values.null_count() < values.len() {
            self.adoptions.note((self.id(), place), column.1, srid)?;
        }
        Ok(values)
    }

    /// Tries each default once, so that a bad one is refused with the table and not with its first row.
    pub fn check_defaults(&self, planner: Planner<'_>) -> Result<()> {
        for (place, default) in self.defaults(planner, &[])? {
            let value = evaluate(&default, &rows_of(Vec::new(), 1)?)?;
            if value.logical_null_count() == 0 {
                self.assign(place, &value, &*default.return_field(&Schema::empty())?)
                    .map_err(|error| error.kind().because(format!("{error}, in its DEFAULT")))?;
            }
        }
        Ok(())
    }

    fn defaults(
        &self,
        planner: Planner<'_>,
        given: &[usize],
    ) -> Result<Vec<(usize, Arc<dyn PhysicalExpr>)>> {
        let columns = self.definition().columns.iter().enumerate();
        columns
            .filter(|(place, column)| column.default.is_some() && !given.contains(place))
            .map(|(place, c)| {
                Ok((
                    place,
                    planner.expression(default_of(c)?, &DFSchema::empty())?,
                ))
            })
            .collect()
    }

    /// Prepares for input whose columns are those at `places`.
    pub fn feed(&self, planner: Planner<'_>, places: Vec<usize>) -> Result<Feed<'_>> {
        Ok(Feed {
            defaults: self.defaults(planner, &places)?,
            target: self,
            places,
            fitted: 0,
        })
    }

    /// The columns that the checks read, if they read any of `changed`.
    pub fn checked_columns(&self, changed: &[usize]) -> Option<Vec<usize>> {
        let columns = columns_in(&self.checks);
        changed
            .iter()
            .any(|place| columns.contains(place))
            .then_some(columns)
    }

    /// Refuses the first row that makes a check false. NULL passes, as SQL says.
    pub fn check(&self, rows: &RecordBatch) -> Result<()> {
        let definition = self.definition();
        for (condition, check) in self.checks.iter().zip(&definition.checks) {
            let passes = evaluate(condition, rows)?;
            let Some(row) = passes.as_boolean().iter().position(|p| p == Some(false)) else {
                continue;
            };
            let mut values = Vec::new();
            for place in columns_in(std::slice::from_ref(condition)) {
                let value = terrane_spatial::as_text(
                    &rows.column(place).slice(row, 1),
                    definition.schema().field(place),
                )?;
                let value = types::formatter(&value)?.value(0).try_to_string()?;
                values.push(format!("{} = {value}", definition.columns[place].name));
            }
            let (table, values) = (&definition.name, values.join(", "));
            refuse!(
                Check,
                "a row of table \"{table}\" with {values} breaks the check \"{}\": {}",
                check.name,
                check.condition
            );
        }
        Ok(())
    }

    /// Stored rows with every column in its place. Only those that are `needed` are read, and the others
    /// are NULL, unless `changed` has values for them.
    pub async fn fetch(
        &self,
        addresses: &[RowAddress],
        needed: &[usize],
        changed: &[(usize, ArrayRef)],
    ) -> Result<Vec<ArrayRef>> {
        let columns = &self.definition().columns;
        let unchanged = |place: &usize| changed.iter().all(|(other, _)| other != place);
        let read = needed.iter().copied().filter(unchanged).collect_vec();
        let ids = read.iter().map(|&place| columns[place].id).collect_vec();
        let stored = self.reader.take(addresses, &ids).await?;

        let mut arrays = vec![new_null_array(&DataType::Null, addresses.len()); columns.len()];
        for (place, values) in read.into_iter().zip(stored).chain(changed.iter().cloned()) {
            arrays[place] = values;
        }
        Ok(arrays)
    }
}

/// Turns input with some of a table's columns into whole rows that keep its rules.
pub(in crate::session) struct Feed<'a> {
    target: &'a Target,
    places: Vec<usize>,
    defaults: Vec<(usize, Arc<dyn PhysicalExpr>)>,
    /// How many of the table's last columns come with the right types and values already.
    pub fitted: usize,
}

impl Feed<'_> {
    pub fn fit(&self, input: &RecordBatch) -> Result<RecordBatch> {
        self.expect_columns(input.num_columns())?;
        let definition = self.target.definition();
        let mut given = vec![None; definition.columns.len()];
        for ((&place, values), field) in self
            .places
            .iter()
            .zip(input.columns())
            .zip(input.schema_ref().fields())
        {
            given[place] = Some((values.clone(), field.clone()));
        }
        for (place, default) in &self.defaults {
            given[*place] = Some((
                evaluate(default, input)?,
                default.return_field(input.schema_ref())?,
            ));
        }
        let columns = given.into_iter().enumerate().map(|(place, values)| {
            let own = &definition.schema().fields()[place];
            let (values, field) = values.unwrap_or_else(|| {
                (
                    new_null_array(own.data_type(), input.num_rows()),
                    own.clone(),
                )
            });
            match place + self.fitted >= definition.columns.len()
                && own.is_nullable()
                && definition.columns[place].max_length.is_none()
            {
                true => Ok(values),
                false => self.target.assign(place, &values, &field),
            }
        });
        let rows = RecordBatch::try_new(definition.schema().clone(), columns.try_collect()?)?;
        self.target.check(&rows)?;
        Ok(rows)
    }

    pub fn expect_columns(&self, count: usize) -> Result<()> {
        let (table, expected) = (&self.target.definition().name, self.places.len());
        if count != expected {
            refuse!(
                Invalid,
                "the rows have {count} values, for {expected} columns of table \"{table}\""
            );
        }
        Ok(())
    }

    /// Fits all the input. Rows loaded in `bulk` go to data files unless they are very few.
    pub async fn stage(&self, mut input: SendableRecordBatchStream, bulk: bool) -> Result<Staged> {
        self.expect_columns(input.schema().fields().len())?;
        let loader = self.target.reader.loader();
        let mut loader = if bulk { loader.in_bulk() } else { loader };
        while let Some(batch) = input.try_next().await? {
            loader.push(self.fit(&batch)?).await?;
        }
        Ok(loader.finish().await?)
    }
}

fn default_of(column: &Column) -> Result<Expr> {
    match &column.default {
        Some(sql) => Ok(terrane_sql::parse_expression(sql)?),
        None => Ok(Expr::value(Value::Null)),
    }
}

pub(super) fn column_name(name: &ObjectName) -> Result<String> {
    match &name.0[..] {
        [part] if part.as_ident().is_some() => Ok(part.as_ident().expect("checked").value.clone()),
        _ => refuse!(Invalid, "name the column alone, not as {name}"),
    }
}

pub(in crate::session) fn evaluate(
    expression: &Arc<dyn PhysicalExpr>,
    rows: &RecordBatch,
) -> Result<ArrayRef> {
    Ok(expression.evaluate(rows)?.into_array(rows.num_rows())?)
}

/// The places of the columns that any of the expressions reads.
pub(in crate::session) fn columns_in(expressions: &[Arc<dyn PhysicalExpr>]) -> Vec<usize> {
    let columns = expressions.iter().flat_map(collect_columns);
    columns
        .map(|column| column.index())
        .sorted()
        .dedup()
        .collect()
}
