//! RETURNING: gather the rows that a statement wrote, then run the list as a query over them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::datasource::MemTable;
use futures::TryStreamExt;
use sqlparser::ast::{Expr, Ident, SelectItem};
use terrane_store::Definition;

use super::Target;
use super::select::{aliased, quoted, select};
use crate::Result;
use crate::plan::{Planner, Supplied, supplied_table};
use crate::session::Rows;
use crate::table::{find_column, folded};

pub(super) struct Returning {
    items: Vec<SelectItem>,
    alias: Ident,
    definition: Arc<Definition>,
    /// The columns of the tables in FROM or USING that the list names. The write's query fetches them.
    pub joined: Vec<SelectItem>,
    joined_fields: Vec<FieldRef>,
    rows: Vec<Vec<ArrayRef>>,
}

impl Returning {
    pub fn new(
        items: Option<&[SelectItem]>,
        alias: &Ident,
        target: &Target,
        has_joins: bool,
    ) -> Option<Self> {
        let mut returning = Self {
            items: Vec::new(),
            alias: alias.clone(),
            definition: target.definition().clone(),
            joined: Vec::new(),
            joined_fields: Vec::new(),
            rows: Vec::new(),
        };
        for item in items? {
            let mut item = item.clone();
            match &item {
                // Spelled out, so that it leaves out the joined columns and keeps the table's spellings.
                SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
                    if item.to_string().ends_with('*') =>
                {
                    let names = target
                        .definition()
                        .columns
                        .iter()
                        .map(|c| c.name.to_lowercase());
                    let columns = names.map(|name| Expr::Identifier(quoted(name)));
                    returning.items.extend(columns.map(SelectItem::UnnamedExpr));
                    continue;
                }
                SelectItem::UnnamedExpr(expression) if has_joins => {
                    let name = match expression {
                        Expr::CompoundIdentifier(parts) => parts[parts.len() - 1].value.clone(),
                        Expr::Identifier(name) => name.value.clone(),
                        other => other.to_string(),
                    };
                    item = aliased(expression.clone(), name.to_lowercase());
                }
                _ => {}
            }
            if has_joins {
                terrane_sql::for_each_own_expression(&mut item, |e| returning.note_joined(e));
            }
            returning.items.push(item);
        }
        Some(returning)
    }

    /// Takes the fields of the write's query that answer [`Self::joined`].
    pub fn expect_joined(&mut self, fields: &[FieldRef]) {
        self.joined_fields = fields.to_vec();
    }

    /// Adds rows: all the table's columns, then the joined ones.
    pub fn push(&mut self, mut columns: Vec<ArrayRef>, joined: &[ArrayRef]) {
        columns.extend_from_slice(joined);
        self.rows.push(columns);
    }

    /// The result of a statement that wrote `count` rows. It is computed before the commit, so an error
    /// in the list changes nothing.
    pub async fn finish(this: Option<Self>, planner: Planner<'_>, count: usize) -> Result<Rows> {
        let Some(this) = this else {
            return Ok(Rows::none().affecting(count));
        };
        let own = folded(this.definition.schema());
        let schema = Arc::new(Schema::new(
            [own.fields(), &this.joined_fields[..]].concat(),
        ));
        let batches = this
            .rows
            .into_iter()
            .map(|rows| RecordBatch::try_new(schema.clone(), rows));
        let rows = MemTable::try_new(schema.clone(), vec![batches.collect::<Result<_, _>>()?])?;
        let supplied = Supplied {
            table: Some(Arc::new(rows)),
            ..Supplied::default()
        };
        let query = select(this.items, (supplied_table(), Some(this.alias)), &[], None);
        let mut planned = planner.query_with(query, supplied).await?;
        for name in &mut planned.names {
            if let Ok(place) = find_column(&this.definition, name) {
                name.clone_from(&this.definition.columns[place].name);
            }
        }
        let result = planner.execute(planned).await?;
        Ok(Rows::ready(result.schema(), result.try_collect().await?).affecting(count))
    }

    /// If the expression is a joined table's column, asks for it and puts the name that it will have.
    fn note_joined(&mut self, expression: &mut Expr) {
        let is_own = |name: &Ident| find_column(&self.definition, &name.value).is_ok();
        let is_joined = match &*expression {
            Expr::Identifier(name) => !is_own(name),
            Expr::CompoundIdentifier(parts) => {
                !parts[0].value.eq_ignore_ascii_case(&self.alias.value) && !is_own(&parts[0])
            }
            _ => false,
        };
        if is_joined {
            let name = format!("joined {}", self.joined.len());
            let column = std::mem::replace(expression, Expr::Identifier(quoted(&name)));
            self.joined.push(aliased(column, name));
        }
    }
}
