//! A walk over the expressions of one query, without those of its subqueries, whose names are their own.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, VisitMut, VisitorMut};

/// Calls `change` on each expression in `node` that is not inside a query, the innermost first.
pub fn for_each_own_expression(node: &mut impl VisitMut, change: impl FnMut(&mut Expr)) {
    let _ = node.visit(&mut Walk { change, depth: 0 });
}

struct Walk<F> {
    change: F,
    depth: usize,
}

impl<F: FnMut(&mut Expr)> VisitorMut for Walk<F> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        if self.depth == 0 {
            (self.change)(expression);
        }
        ControlFlow::Continue(())
    }
}
