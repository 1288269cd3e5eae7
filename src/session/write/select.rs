//! Builds the queries that writes run, as trees: no text of a user's is ever parsed twice.

use std::sync::LazyLock;

use sqlparser::ast::{
    Expr, Ident, ObjectName, Query, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins,
};

static TEMPLATE: LazyLock<Query> = LazyLock::new(|| {
    let (query, _) = terrane_sql::parse_query("SELECT * FROM t").expect("it is a query");
    *query
});

/// `SELECT items FROM table AS alias, others WHERE condition`.
pub(in crate::session) fn select(
    items: Vec<SelectItem>,
    (table, alias): (ObjectName, Option<Ident>),
    others: &[TableWithJoins],
    condition: Option<Expr>,
) -> Query {
    let mut query = TEMPLATE.clone();
    let SetExpr::Select(select) = &mut *query.body else {
        unreachable!("the template is a SELECT");
    };
    if let TableFactor::Table {
        name,
        alias: known_as,
        ..
    } = &mut select.from[0].relation
    {
        *name = table;
        *known_as = alias.map(|name| TableAlias {
            explicit: true,
            name,
            columns: Vec::new(),
            at: None,
        });
    }
    select.from.extend_from_slice(others);
    (select.projection, select.selection) = (items, condition);
    query
}

pub(in crate::session) fn everything_from(table: ObjectName) -> Query {
    select(
        vec![SelectItem::Wildcard(Default::default())],
        (table, None),
        &[],
        None,
    )
}

/// A name that is used exactly as it is.
pub(super) fn quoted(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

pub(super) fn aliased(expr: Expr, alias: impl Into<String>) -> SelectItem {
    SelectItem::ExprWithAlias {
        expr,
        alias: quoted(alias),
    }
}

/// Whether the expression is the word DEFAULT, which the parser takes for a column.
pub(super) fn is_default(expression: &Expr) -> bool {
    matches!(expression, Expr::Identifier(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}
