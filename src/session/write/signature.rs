//! What a write's table tells of its parameters, and what it returns.

use sqlparser::ast::{
    Assignment, Expr, OnConflict, OnConflictAction, OnInsert, SelectItem, SetExpr, Statement,
    TableObject, Value, With,
};

use super::Target;
use super::returning::Returning;
use super::target::column_name;
use crate::Result;
use crate::plan::plain_name;
use crate::session::Rows;
use crate::session::dispatch::Execution;
use crate::session::signature::Known;

/// A parameter that is a column's new value has that column's type. With `in_sums`, so has one added to it.
fn note(target: &Target, place: usize, value: &Expr, in_sums: bool, known: &mut Known) {
    let field = target.definition().schema().field(place);
    match value {
        Expr::Value(literal) if let Value::Placeholder(name) = &literal.value => {
            known.note(name, field)
        }
        Expr::Nested(inner) => note(target, place, inner, in_sums, known),
        Expr::BinaryOp { left, right, .. } if in_sums && field.data_type().is_numeric() => {
            [left, right]
                .into_iter()
                .for_each(|operand| note(target, place, operand, in_sums, known))
        }
        _ => {}
    }
}

fn note_set(target: &Target, set: &[Assignment], in_sums: bool, known: &mut Known) -> Result<()> {
    let (places, values) = target.assignments(set)?;
    places
        .into_iter()
        .zip(&values)
        .for_each(|(place, value)| note(target, place, value, in_sums, known));
    Ok(())
}

impl Execution<'_> {
    pub(in crate::session) fn note_assigned(
        &self,
        write: &Statement,
        known: &mut Known,
    ) -> Result<()> {
        match write {
            Statement::Update(update) => note_set(
                &self.plan_update(update, None)?.target,
                &update.assignments,
                false,
                known,
            ),
            Statement::Insert(insert) if let TableObject::TableName(name) = &insert.table => {
                let target = self.target(self.table(name)?.id())?;
                let places = target.listed(
                    &insert
                        .columns
                        .iter()
                        .map(column_name)
                        .collect::<Result<Vec<_>>>()?,
                )?;
                match insert.source.as_ref().map(|source| &*source.body) {
                    Some(SetExpr::Values(values)) => {
                        let cells = values
                            .rows
                            .iter()
                            .flat_map(|row| places.iter().zip(&row.content));
                        cells.for_each(|(&place, value)| note(&target, place, value, false, known));
                    }
                    Some(SetExpr::Select(select)) => {
                        for (&place, item) in places.iter().zip(&select.projection) {
                            let (SelectItem::UnnamedExpr(value)
                            | SelectItem::ExprWithAlias { expr: value, .. }) = item
                            else {
                                break;
                            };
                            note(&target, place, value, false, known);
                        }
                    }
                    _ => {}
                }
                match &insert.on {
                    Some(OnInsert::OnConflict(OnConflict {
                        action: OnConflictAction::DoUpdate(update),
                        ..
                    })) => note_set(&target, &update.assignments, true, known),
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// What it would return if it wrote no rows.
    pub(in crate::session) async fn returned_by(
        &self,
        write: &Statement,
        with: Option<&With>,
    ) -> Result<Rows> {
        let mut search = match write {
            Statement::Update(update) if update.returning.is_some() => {
                self.plan_update(update, with)?
            }
            Statement::Delete(delete) if delete.returning.is_some() => {
                self.plan_delete(delete, with)?
            }
            Statement::Insert(insert) if let TableObject::TableName(name) = &insert.table => {
                let alias = insert
                    .table_alias
                    .as_ref()
                    .map_or(plain_name(name)?, |alias| &alias.alias);
                let returning = Returning::new(
                    insert.returning.as_deref(),
                    alias,
                    &self.target(self.table(name)?.id())?,
                    false,
                );
                return Returning::finish(returning, self.planner(), 0).await;
            }
            _ => return Ok(Rows::none()),
        };
        drop(self.start_search(&mut search).await?);
        Returning::finish(search.returning, self.planner(), 0).await
    }
}
