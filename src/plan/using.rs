//! What the bare name of a `USING` column means.
//!
//! DataFusion takes the left table's column even where an outer join leaves that NULL, takes either
//! table's for `*`, and in a WHERE calls the name ambiguous. So the value is spelled out for it.

use std::collections::BTreeMap;

use sqlparser::ast::{
    CaseWhen, Expr, Ident, JoinConstraint, JoinOperator, Query, ReplaceSelectElement,
    ReplaceSelectItem, Select, SelectItem, SetExpr, TableFactor, VisitMut,
    helpers::attached_token::AttachedToken,
};

use crate::Result;
use crate::error::refuse;

#[derive(Default)]
struct Shared {
    /// The value of each column that joins share.
    values: BTreeMap<String, Expr>,
    has_outer_join: bool,
}

pub(super) fn resolve_in_select(select: &mut Select) -> Result<()> {
    let shared = Shared::of(select)?;
    if !shared.values.is_empty() {
        shared.resolve(&mut select.selection);
    }
    if shared.has_outer_join {
        select
            .projection
            .iter_mut()
            .for_each(|item| shared.resolve_item(item));
        shared.resolve(&mut select.group_by);
        shared.resolve(&mut select.having);
        shared.resolve(&mut select.named_window);
        shared.resolve(&mut select.qualify);
    }
    Ok(())
}

pub(super) fn resolve_in_order_by(query: &mut Query) -> Result<()> {
    if let (SetExpr::Select(select), Some(order_by)) = (&*query.body, &mut query.order_by) {
        let mut shared = Shared::of(select)?;
        // A name in the SELECT list comes first.
        for item in &select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => _ = shared.values.remove(&alias.value),
                SelectItem::Wildcard(_) => shared.values.clear(),
                _ => {}
            }
        }
        if shared.has_outer_join {
            shared.resolve(order_by);
        }
    }
    Ok(())
}

impl Shared {
    fn of(select: &Select) -> Result<Self> {
        use JoinConstraint::{Natural, Using};
        use JoinOperator::*;
        let (mut shared, mut not_the_first_tables) = (Self::default(), Vec::new());
        for from in &select.from {
            for (place, join) in from.joins.iter().enumerate() {
                let (constraint, keeps_left, keeps_right) = match &join.join_operator {
                    Join(on) | Inner(on) => (on, false, false),
                    Left(on) | LeftOuter(on) => (on, true, false),
                    Right(on) | RightOuter(on) => (on, false, true),
                    FullOuter(on) => (on, true, true),
                    _ => continue,
                };
                let columns = match constraint {
                    Using(columns) => columns,
                    Natural if keeps_left || keeps_right => {
                        refuse!(
                            Unsupported,
                            "an outer join cannot be NATURAL; use USING or ON"
                        )
                    }
                    _ => continue,
                };
                shared.has_outer_join |= keeps_left || keeps_right;
                for column in columns.iter().filter_map(|name| name.0.last()?.as_ident()) {
                    let name = column.value.to_lowercase();
                    let first = column_of(&from.relation, column).filter(|_| place == 0);
                    let left = shared.values.remove(&name).or(first);
                    let bare = || Expr::Identifier(column.clone());
                    let value = match (keeps_left, keeps_right, column_of(&join.relation, column)) {
                        _ if not_the_first_tables.contains(&name) => None,
                        (true, false, _) => Some(left.unwrap_or_else(bare)),
                        (false, false, right) => Some(right.or(left).unwrap_or_else(bare)),
                        (false, true, right) => right,
                        (true, true, right) => left.zip(right).map(either),
                    };
                    let Some(value) = value else {
                        refuse!(
                            Unsupported,
                            "USING ({column}) is not supported with this RIGHT or FULL JOIN; use ON"
                        );
                    };
                    not_the_first_tables.extend(keeps_right.then(|| name.clone()));
                    shared.values.insert(name, value);
                }
            }
        }
        Ok(shared)
    }

    fn resolve(&self, node: &mut impl VisitMut) {
        terrane_sql::for_each_own_expression(node, |expression| {
            if let Expr::Identifier(column) = expression
                && let Some(value) = self.values.get(&column.value.to_lowercase())
            {
                *expression = value.clone();
            }
        });
    }

    fn resolve_item(&self, item: &mut SelectItem) {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
            && self.values.contains_key(&name.value.to_lowercase())
        {
            let alias = Ident::with_quote('"', name.value.to_lowercase());
            *item = SelectItem::ExprWithAlias {
                expr: Expr::Identifier(name.clone()),
                alias,
            };
        }
        self.resolve(item);
        if let SelectItem::Wildcard(options) = item {
            let replaced = options
                .opt_replace
                .get_or_insert(ReplaceSelectItem { items: Vec::new() });
            replaced
                .items
                .extend(self.values.iter().map(|(name, value)| {
                    Box::new(ReplaceSelectElement {
                        expr: value.clone(),
                        column_name: Ident::with_quote('"', name),
                        as_keyword: true,
                    })
                }));
        }
    }
}

fn column_of(table: &TableFactor, column: &Ident) -> Option<Expr> {
    let table = match table {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } => &alias.name,
        TableFactor::Table {
            name, args: None, ..
        } => name.0.last()?.as_ident()?,
        _ => return None,
    };
    Some(Expr::CompoundIdentifier(vec![
        table.clone(),
        column.clone(),
    ]))
}

/// The first, unless it is NULL.
fn either((first, second): (Expr, Expr)) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: vec![CaseWhen {
            condition: Expr::IsNotNull(Box::new(first.clone())),
            result: first,
        }],
        else_result: Some(Box::new(second)),
    }
}
