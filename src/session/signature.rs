//! The types of a statement's parameters and columns, found without running it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use sqlparser::ast::{self, Query};
use terrane_sql::{CopyDirection, Statement};

use super::Rows;
use super::dispatch::{Execution, Work, without_with};
use crate::Result;
use crate::plan::{Planner, Supplied};
use crate::types::stored_field;

/// A parameter that nothing beside it gives a type has the first of these with which the statement makes sense.
const GUESSES: [DataType; 4] = [
    DataType::Utf8View,
    DataType::Float64,
    DataType::Int64,
    DataType::Binary,
];
/// Each guess plans the statement again.
const MOST_GUESSED: usize = 32;

/// A value that stands for any of the type. Some integers, such as a position in `changes()`, cannot be NULL.
pub(super) fn stand_in(data_type: &DataType) -> ScalarValue {
    let value = if data_type.is_integer() {
        ScalarValue::new_zero(data_type)
    } else {
        ScalarValue::try_new_null(data_type)
    };
    value.unwrap_or(ScalarValue::Null)
}

/// The parameters' types, as far as they are known.
pub(super) struct Known(Vec<Option<FieldRef>>);

impl Known {
    /// The first to be noted stands.
    pub fn note(&mut self, placeholder: &str, field: &Field) {
        let place = placeholder
            .strip_prefix('$')
            .and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        if let Some(slot) = place
            .and_then(|place| self.0.get_mut(place))
            .filter(|_| !field.data_type().is_null())
        {
            slot.get_or_insert_with(|| Arc::new(stored_field(field)));
        }
    }

    fn note_all(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|root| {
                root.apply(|part| {
                    match (part, node) {
                        (Expr::Cast(cast), _) if let Expr::Placeholder(inner) = &*cast.expr => {
                            self.note(&inner.id, &cast.field)
                        }
                        // It is what `item = ANY($1)` and `item <> ALL($1)` become.
                        (Expr::ScalarFunction(call), _)
                            if let ("array_has", [Expr::Placeholder(list), item]) =
                                (call.name(), &call.args[..]) =>
                        {
                            if let Ok(item) = item.get_type(&merge_schema(&node.inputs())) {
                                self.note(
                                    &list.id,
                                    &Field::new("", DataType::new_list(item, true), true),
                                );
                            }
                        }
                        (Expr::Placeholder(own), LogicalPlan::Limit(_)) => {
                            self.note(&own.id, &Field::new("", DataType::Int64, true))
                        }
                        (Expr::Placeholder(own), _) => {
                            own.field.iter().for_each(|field| self.note(&own.id, field))
                        }
                        _ => {}
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(())
    }

    fn values(&self, unknown: &DataType) -> Vec<ScalarValue> {
        self.0
            .iter()
            .map(|field| stand_in(field.as_ref().map_or(unknown, |field| field.data_type())))
            .collect()
    }
}

impl Execution<'_> {
    /// No rows, with a column for each parameter. The request's own have the types that are declared, or none.
    pub(super) async fn parameters_of(&self, statement: &Statement) -> Result<Rows> {
        let field = |data_type: DataType| Arc::new(Field::new("", data_type, true));
        let declared = self.request.parameters.iter().map(|value| {
            Some(value.data_type())
                .filter(|found| !found.is_null())
                .map(field)
        });
        let mut known = Known(declared.collect());
        let query = match statement {
            Statement::Standard(statement) => self.query_under(statement, &mut known)?,
            Statement::Copy(copy) if let CopyDirection::QueryTo(query) = &copy.direction => {
                Some(*query.clone())
            }
            _ => None,
        };
        if let Some(query) = query.filter(|_| known.0.contains(&None)) {
            let (parameters, supplied) = (
                known.values(&DataType::Null),
                Supplied {
                    keeps_placeholders: true,
                    ..Supplied::default()
                },
            );
            // What is wrong with the statement is told when it is described or run.
            if let Ok(planned) = (Planner {
                parameters: &parameters,
                ..self.planner()
            })
            .query_with(query.clone(), supplied)
            .await
            {
                known.note_all(&planned.plan)?;
            }
            let unknown = known.0.iter().positions(Option::is_none).collect_vec();
            if (1..=MOST_GUESSED).contains(&unknown.len())
                && !self.makes_sense(&query, &known.values(&GUESSES[0])).await
            {
                for place in unknown {
                    for guess in GUESSES {
                        known.0[place] = Some(field(guess));
                        if self
                            .makes_sense(&query, &known.values(&DataType::Null))
                            .await
                        {
                            break;
                        }
                        known.0[place] = None;
                    }
                }
            }
        }
        let fields = known
            .0
            .into_iter()
            .map(|found| found.unwrap_or_else(|| field(GUESSES[0].clone())));
        Ok(Rows::ready(
            Arc::new(Schema::new(fields.collect_vec())),
            Vec::new(),
        ))
    }

    async fn makes_sense(&self, query: &Query, parameters: &[ScalarValue]) -> bool {
        Planner {
            parameters,
            ..self.planner()
        }
        .columns_of(query.clone())
        .await
        .is_ok()
    }

    fn query_under(&self, statement: &ast::Statement, known: &mut Known) -> Result<Option<Query>> {
        match without_with(statement) {
            (ast::Statement::Query(query), _) => Ok(Some(*query.clone())),
            (ast::Statement::Explain { statement, .. }, _) => self.query_under(statement, known),
            (write, with) => {
                self.note_assigned(write, known)?;
                Ok(self.source_of(write, with).ok())
            }
        }
    }

    /// No rows, with the columns that the statement gives, or that COPY FROM takes.
    pub(super) async fn columns_given_by(&mut self, statement: &Statement) -> Result<Rows> {
        let (fields, is_only_read) = match statement {
            Statement::Copy(copy) if let CopyDirection::From(table, columns) = &copy.direction => {
                (self.copied_columns(table, columns)?, false)
            }
            Statement::Standard(standard) => match without_with(standard) {
                (ast::Statement::Query(query), _) => {
                    (self.planner().columns_of(*query.clone()).await?.0, false)
                }
                (write, with) if Work::Statement(statement).writes() => {
                    return self.returned_by(write, with).await;
                }
                _ => (Vec::new(), true),
            },
            Statement::Copy(_) => return Ok(Rows::none()),
            Statement::Backup(_) | Statement::Check => return Ok(super::backup::listed(&[])),
            _ => (Vec::new(), !Work::Statement(statement).writes()),
        };
        match is_only_read {
            true => self.run_statement(statement).await,
            false if fields.is_empty() => Ok(Rows::none()),
            false => Ok(Rows::ready(Arc::new(Schema::new(fields)), Vec::new())),
        }
    }
}
