//! `a JOIN b USING (id) WHERE id = 1`. DataFusion finds that `id` ambiguous in a WHERE, though in no
//! other clause, so it is given the name of the table whose value the join takes.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, Ident, JoinConstraint, JoinOperator, Query, Select, TableFactor, VisitMut, VisitorMut,
};

pub(super) fn qualify_in_where(select: &mut Select) {
    let mut tables = HashMap::new();
    for from in &select.from {
        for (place, join) in from.joins.iter().enumerate() {
            use JoinConstraint::Using;
            use JoinOperator::*;
            let (columns, table) = match &join.join_operator {
                Join(Using(on)) | Inner(Using(on)) | Right(Using(on)) | RightOuter(Using(on)) => {
                    (on, Some(&join.relation))
                }
                Left(Using(on)) | LeftOuter(Using(on)) if place == 0 => (on, Some(&from.relation)),
                // Neither side alone has the value.
                FullOuter(Using(on)) => (on, None),
                _ => continue,
            };
            let names = columns
                .iter()
                .filter_map(|column| column.0.last()?.as_ident());
            tables.extend(names.map(|name| (name.value.to_lowercase(), table.and_then(name_of))));
        }
    }
    if !tables.is_empty() {
        let _ = select.selection.visit(&mut Qualifier { tables, depth: 0 });
    }
}

fn name_of(table: &TableFactor) -> Option<Ident> {
    match table {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } => Some(alias.name.clone()),
        TableFactor::Table {
            name, args: None, ..
        } => name.0.last()?.as_ident().cloned(),
        _ => None,
    }
}

struct Qualifier {
    tables: HashMap<String, Option<Ident>>,
    /// A subquery's names are its own.
    depth: usize,
}

impl VisitorMut for Qualifier {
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
        if let (Expr::Identifier(column), 0) = (&*expression, self.depth)
            && let Some(Some(table)) = self.tables.get(&column.value.to_lowercase())
        {
            *expression = Expr::CompoundIdentifier(vec![table.clone(), column.clone()]);
        }
        ControlFlow::Continue(())
    }
}
