//! One walk over a query before DataFusion plans it. It rewrites what DataFusion would misread, refuses
//! what it would silently ignore, and lists the relations that must be opened first.

use std::ops::ControlFlow;

use sqlparser::ast::{
    CastKind, DataType, Expr, Query, Select, SetExpr, TableFactor, Value, VisitMut, VisitorMut,
};
use terrane_sql::Spellings;

use super::names::Names;
use super::relations::Relation;
use super::{counted_sets, misreadings, row_values, using};
use crate::error::refuse;
use crate::{Error, Result, types};

/// The most tables in a statement. A list of them makes a plan as deep as the list is long.
const MOST_RELATIONS: usize = terrane_sql::MAX_DEPTH;
/// A number with more digits than a decimal holds is a double.
const DECIMAL_DIGITS: usize = 38;

pub(super) struct Normalizer<'a> {
    spellings: &'a Spellings,
    pub names: Names,
    pub relations: Vec<Relation>,
    pub has_placeholders: bool,
    pub has_query: bool,
    pub has_unnest: bool,
    pub has_counted_sets: bool,
    has_rows: bool,
    depth: usize,
    tables: usize,
}

impl<'a> Normalizer<'a> {
    pub fn new(spellings: &'a Spellings) -> Self {
        Self {
            spellings,
            names: Names::default(),
            relations: Vec::new(),
            has_placeholders: false,
            has_query: false,
            has_unnest: false,
            has_counted_sets: false,
            has_rows: false,
            depth: 0,
            tables: 0,
        }
    }

    pub fn run(&mut self, node: &mut impl VisitMut) -> Result<()> {
        match node.visit(self) {
            ControlFlow::Break(error) => Err(error),
            _ if self.has_rows => row_values::spell_out(node),
            _ => Ok(()),
        }
    }

    fn table(&mut self, table: &mut TableFactor) -> Result<()> {
        self.tables += 1;
        self.has_unnest |= matches!(table, TableFactor::UNNEST { .. });
        if self.tables > MOST_RELATIONS {
            refuse!(
                TooComplex,
                "the statement names more than {MOST_RELATIONS} tables"
            );
        }
        if let TableFactor::Table {
            sample: Some(_), ..
        }
        | TableFactor::Derived {
            sample: Some(_), ..
        } = table
        {
            refuse!(
                Unsupported,
                "TABLESAMPLE is not supported; use WHERE random() < fraction"
            );
        }
        if let TableFactor::Table {
            with_ordinality: true,
            ..
        }
        | TableFactor::Function {
            with_ordinality: true,
            ..
        } = table
        {
            refuse!(
                Unsupported,
                "WITH ORDINALITY is not supported; use row_number() OVER ()"
            );
        }
        self.relations.extend(Relation::of(table, self.spellings)?);
        Ok(())
    }
}

impl VisitorMut for Normalizer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        (self.has_query, self.depth) = (true, self.depth + 1);
        self.has_counted_sets |= counted_sets::has_any(query);
        flow(misreadings::settle_query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.depth -= 1;
        if let SetExpr::Values(values) = &mut *query.body {
            unify_doubles(
                values
                    .rows
                    .iter_mut()
                    .map(|row| &mut row.content[..])
                    .collect(),
            );
            terrane_spatial::normalize_values(values);
        }
        flow(using::resolve_in_order_by(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.names
            .make_unique(&mut select.projection, self.depth == 1);
        ControlFlow::Continue(())
    }

    /// After its tables, so that files have their names.
    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(using::resolve_in_select(select))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.table(table))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        match expression {
            Expr::Value(literal) => match &literal.value {
                Value::Placeholder(_) => self.has_placeholders = true,
                Value::Number(text, _)
                    if text.contains(['e', 'E']) || text.len() > DECIMAL_DIGITS + 1 =>
                {
                    *expression = as_double(Expr::value(Value::SingleQuotedString(text.clone())));
                }
                _ => {}
            },
            Expr::Function(call) => {
                let name = call.name.0.last().and_then(|name| name.as_ident());
                self.has_unnest |=
                    name.is_some_and(|name| name.value.eq_ignore_ascii_case("unnest"));
            }
            // An explicit cast to VARCHAR(n) cuts the text.
            Expr::Cast { data_type, .. } => {
                if let Some(length) = types::max_length(data_type) {
                    *data_type = DataType::Text;
                    let number =
                        |n: u64| Some(Box::new(Expr::value(Value::Number(n.to_string(), false))));
                    *expression = Expr::Substring {
                        expr: Box::new(std::mem::replace(expression, Expr::value(Value::Null))),
                        substring_from: number(1),
                        substring_for: number(length),
                        special: false,
                        shorthand: false,
                    };
                }
            }
            _ => {}
        }
        self.has_rows |= row_values::is_row(expression);
        terrane_spatial::normalize_expression(expression);
        flow(misreadings::settle_expression(expression))
    }
}

pub(super) fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn as_double(expression: Expr) -> Expr {
    Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(expression),
        data_type: DataType::DoublePrecision,
        array: false,
        format: None,
    }
}

/// In a column of VALUES that has a double, makes every number one. DataFusion would make them decimals.
fn unify_doubles(mut rows: Vec<&mut [Expr]>) {
    fn unsigned(expression: &Expr) -> &Expr {
        match expression {
            Expr::UnaryOp { expr, .. } => expr,
            other => other,
        }
    }
    let is_double = |cell: &Expr| {
        use DataType::*;
        matches!(
            unsigned(cell),
            Expr::Cast {
                data_type: Double(_) | DoublePrecision | Float(_) | Float8 | Real,
                ..
            }
        )
    };
    for column in 0..rows.first().map_or(0, |row| row.len()) {
        if rows
            .iter()
            .any(|row| row.get(column).is_some_and(is_double))
        {
            for cell in rows.iter_mut().filter_map(|row| row.get_mut(column)) {
                if matches!(unsigned(cell), Expr::Value(v) if matches!(v.value, Value::Number(..)))
                {
                    *cell = as_double(cell.clone());
                }
            }
        }
    }
}
