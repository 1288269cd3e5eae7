//! The columns that a query could mean. Planning takes time for every column of every table, so it is shown no
//! others.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, JoinConstraint,
    JoinOperator, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, Visit, Visitor,
};

#[derive(Default)]
pub(super) struct Mentions {
    names: HashSet<String>,
    /// The tables whose columns are also meant without being named, as by `*`.
    whole: HashSet<String>,
    /// The address of a SELECT under EXISTS, whose `*` is not read.
    unread: usize,
}

impl Mentions {
    /// `None` if the query has a form that may mean any column.
    pub fn of(query: &Query) -> Option<Self> {
        let mut mentions = Self::default();
        query.visit(&mut mentions).is_continue().then_some(mentions)
    }

    pub fn has(&self, table: &str, column: &str) -> bool {
        self.names.contains(column) || self.whole.contains(table)
    }

    fn note_tables(&mut self, from: &TableWithJoins, mut is_whole: bool) {
        use JoinOperator::*;
        is_whole |= !from.joins.iter().all(|join| match &join.join_operator {
            Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
            | FullOuter(on) | CrossJoin(on) => {
                matches!(on, JoinConstraint::On(_) | JoinConstraint::None)
            }
            _ => false,
        });
        for table in from
            .joins
            .iter()
            .map(|join| &join.relation)
            .chain([&from.relation])
        {
            match table {
                TableFactor::Table { name, alias, .. }
                    if is_whole
                        || alias
                            .as_ref()
                            .is_some_and(|alias| !alias.columns.is_empty()) =>
                {
                    let name = name.0.last().and_then(|part| part.as_ident());
                    self.whole
                        .extend(name.map(|name| name.value.to_lowercase()));
                }
                TableFactor::NestedJoin {
                    table_with_joins,
                    alias,
                } => self.note_tables(table_with_joins, is_whole || alias.is_some()),
                _ => {}
            }
        }
    }
}

impl Visitor for Mentions {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        match query.pipe_operators.is_empty() {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        let has_wildcard = select.projection.is_empty()
            || select.projection.iter().any(|item| {
                matches!(
                    item,
                    SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
                )
            });
        let is_read = std::ptr::from_ref(select).addr() != self.unread;
        for from in &select.from {
            self.note_tables(from, has_wildcard && is_read);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        match expression {
            Expr::Identifier(name) => _ = self.names.insert(name.value.to_lowercase()),
            Expr::CompoundIdentifier(parts) => self
                .names
                .extend(parts.iter().map(|part| part.value.to_lowercase())),
            Expr::Wildcard(_) | Expr::QualifiedWildcard(..) => return ControlFlow::Break(()),
            Expr::Exists { subquery, .. } => {
                if let SetExpr::Select(select) = &*subquery.body
                    && subquery.order_by.is_none()
                    && select.distinct.is_none()
                    && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
                {
                    self.unread = std::ptr::from_ref::<Select>(select).addr();
                }
            }
            Expr::Function(call) => {
                if let FunctionArguments::List(list) = &call.args {
                    let is_plain = |argument: &FunctionArg| match argument {
                        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {
                            list.duplicate_treatment.is_none()
                                && call.name.to_string().eq_ignore_ascii_case("count")
                        }
                        FunctionArg::Unnamed(value)
                        | FunctionArg::Named { arg: value, .. }
                        | FunctionArg::ExprNamed { arg: value, .. } => {
                            matches!(value, FunctionArgExpr::Expr(_))
                        }
                    };
                    if !list.args.iter().all(is_plain) {
                        return ControlFlow::Break(());
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
