//! `SELECT columns FROM table WHERE key = value` is answered without being planned. Planning would be nearly all
//! of its time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, Query, SelectItem, SetExpr, TableFactor, Value,
    WildcardAdditionalOptions,
};
use terrane_store::{ColumnId, Definition, RowAddress, Table, TableReader};

use super::Rows;
use super::dispatch::Execution;
use super::write::select::select;
use crate::Result;
use crate::history::{Access, Extent};
use crate::plan::plain_name;
use crate::table::{find_column, find_table};

struct Lookup<'a> {
    table: &'a Table,
    key: Vec<ArrayRef>,
    /// The place and the name of each column of the result.
    columns: Vec<(usize, String)>,
}

fn place_of(expression: &Expr, definition: &Definition, called: &Ident) -> Option<usize> {
    let name = match expression {
        Expr::Identifier(name) => name,
        Expr::CompoundIdentifier(parts)
            if parts.len() == 2 && parts[0].value.eq_ignore_ascii_case(&called.value) =>
        {
            &parts[1]
        }
        _ => return None,
    };
    find_column(definition, &name.value).ok()
}

impl Execution<'_> {
    /// `None` for anything out of the ordinary, an error included: the planner then gives the answer or the message.
    fn as_lookup(&self, query: &Query) -> Option<Lookup<'_>> {
        let SetExpr::Select(body) = &*query.body else {
            return None;
        };
        let TableFactor::Table { name, alias, .. } = &body.from.iter().exactly_one().ok()?.relation
        else {
            return None;
        };
        let written = plain_name(name)
            .ok()
            .filter(|written| written.quote_style != Some('\''))?;
        let (table, alias) = (
            find_table(self.transaction.snapshot(), &written.value)?,
            alias.as_ref().map(|alias| &alias.name),
        );
        let (definition, called) = (table.definition(), alias.unwrap_or(written));

        let key = self.key_in(body.selection.as_ref()?, definition, called)?;
        let mut columns = Vec::new();
        for item in &body.projection {
            let stored = |place: usize| (place, definition.columns[place].name.clone());
            match item {
                SelectItem::UnnamedExpr(column) => {
                    columns.push(stored(place_of(column, definition, called)?))
                }
                SelectItem::ExprWithAlias { expr, alias } => columns.push((
                    place_of(expr, definition, called)?,
                    self.request.spellings.of(alias),
                )),
                SelectItem::Wildcard(options)
                    if *options == WildcardAdditionalOptions::default() =>
                {
                    columns.extend((0..definition.columns.len()).map(stored))
                }
                _ => return None,
            }
        }
        let has_no_other_clause = *query
            == select(
                body.projection.clone(),
                (name.clone(), alias.cloned()),
                &[],
                body.selection.clone(),
            );
        (has_no_other_clause && !columns.is_empty()).then_some(Lookup {
            table,
            key,
            columns,
        })
    }

    /// The key, if the condition gives each of its columns a value and says no more.
    pub(super) fn key_in(
        &self,
        condition: &Expr,
        definition: &Definition,
        called: &Ident,
    ) -> Option<Vec<ArrayRef>> {
        let (mut terms, mut key) = (vec![condition], vec![None; definition.key.len()]);
        while let Some(term) = terms.pop() {
            match term {
                Expr::BinaryOp {
                    left,
                    op: BinaryOperator::And,
                    right,
                } => terms.extend([&**left, &**right]),
                Expr::BinaryOp {
                    left,
                    op: BinaryOperator::Eq,
                    right,
                } => {
                    let column = &definition.columns[place_of(left, definition, called)?];
                    let part = definition.key.iter().position(|&id| id == column.id)?;
                    key[part]
                        .replace(self.exactly(right, &column.data_type)?)
                        .is_none()
                        .then_some(())?;
                }
                _ => return None,
            }
        }
        key.into_iter().collect()
    }

    /// A literal or a parameter as a value of this type, if that is plainly the same value.
    fn exactly(&self, value: &Expr, to: &DataType) -> Option<ArrayRef> {
        let Expr::Value(literal) = value else {
            return None;
        };
        let value = match &literal.value {
            Value::Number(digits, _) => ScalarValue::from(digits.parse::<i64>().ok()?),
            Value::SingleQuotedString(text) => ScalarValue::Utf8View(Some(text.clone())),
            Value::Placeholder(name) => self.planner().parameter(name).ok()?.clone(),
            _ => return None,
        };
        let from = value.data_type();
        let is_alike = from.is_integer() && to.is_integer() || from.is_string() && to.is_string();
        (is_alike && !value.is_null()).then(|| value.cast_to(to).ok()?.to_array().ok())?
    }

    /// The row that has the key, if any does. It tells the query log that these of its columns are read.
    pub(super) async fn find(
        &self,
        reader: &TableReader,
        key: &[ArrayRef],
        ids: &[ColumnId],
    ) -> Result<Vec<RowAddress>> {
        let (found, table) = (
            reader
                .locate(key)
                .await?
                .into_iter()
                .flatten()
                .collect_vec(),
            reader.table(),
        );
        if !found.is_empty() {
            let reads = ids
                .iter()
                .chain(&table.definition().key)
                .copied()
                .sorted()
                .dedup()
                .collect();
            let extent = Some(Extent {
                segments: 1,
                row_groups: 1,
                runs: 1,
            });
            self.trace.note(
                table,
                Access {
                    reads,
                    writes: Vec::new(),
                    extent,
                },
            );
        }
        Ok(found)
    }

    pub(super) async fn look_up(&self, query: &Query) -> Result<Option<Rows>> {
        let Some(Lookup {
            table,
            key,
            columns,
        }) = self.as_lookup(query)
        else {
            return Ok(None);
        };
        let (reader, definition) = (self.transaction.reader(table.id()), table.definition());
        let ids = columns
            .iter()
            .map(|&(place, _)| definition.columns[place].id)
            .collect_vec();
        let values = reader
            .take(&self.find(&reader, &key, &ids).await?, &ids)
            .await?;
        let fields = columns.into_iter().map(|(place, name)| {
            definition
                .schema()
                .field(place)
                .clone()
                .with_name(name)
                .with_nullable(true)
        });
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let rows =
            Some(RecordBatch::try_new(schema.clone(), values)?).filter(|rows| rows.num_rows() > 0);
        Ok(Some(Rows::ready(schema, Vec::from_iter(rows))))
    }
}
