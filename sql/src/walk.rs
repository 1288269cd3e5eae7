//! Walks over the expressions of a statement.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, VisitMut, VisitorMut};

/// Calls `change` on each expression in `node`, the innermost first.
pub fn for_each_expression(node: &mut impl VisitMut, mut change: impl FnMut(&mut Expr)) {
    walk(node, &mut |expression, _| change(expression));
}

/// As [`for_each_expression`], without those inside a query, whose names are their own.
pub fn for_each_own_expression(node: &mut impl VisitMut, mut change: impl FnMut(&mut Expr)) {
    walk(node, &mut |expression, depth| {
        if depth == 0 {
            change(expression);
        }
    });
}

fn walk(node: &mut impl VisitMut, change: &mut dyn FnMut(&mut Expr, usize)) {
    let _ = node.visit(&mut Walk { change, depth: 0 });
}

/// Not generic: each type of visitor costs 400 KB of code.
struct Walk<'a> {
    change: &'a mut dyn FnMut(&mut Expr, usize),
    /// How many queries the walk is inside.
    depth: usize,
}

impl VisitorMut for Walk<'_> {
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
        (self.change)(expression, self.depth);
        ControlFlow::Continue(())
    }
}
