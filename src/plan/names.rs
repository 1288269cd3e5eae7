//! The names of a result's columns.
//!
//! DataFusion needs the names in a SELECT list to be unique, and names an expression after its inner
//! form, such as `t.a + Int64(1)`. So every expression and every repeat gets an alias, and the user's
//! own spelling is put back on the way out.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::Schema;
use sqlparser::ast::{Expr, Ident, Query, SelectItem, SetExpr};
use terrane_sql::Spellings;

#[derive(Default)]
pub(super) struct Names {
    /// From a folded name to its spelling. The first to be noted stands.
    spellings: HashMap<String, String>,
    /// From an alias that only makes a name unique, to that name.
    repeats: HashMap<String, String>,
}

impl Names {
    pub fn note(&mut self, spelled: &str) {
        if spelled.chars().any(char::is_uppercase) {
            let entry = self.spellings.entry(spelled.to_lowercase());
            entry.or_insert_with(|| spelled.to_owned());
        }
    }

    pub fn note_columns(&mut self, schema: &Schema) {
        schema
            .fields()
            .iter()
            .for_each(|field| self.note(field.name()));
    }

    /// Notes the aliases that name the query's result, which come before any other spelling.
    pub fn note_aliases(&mut self, query: &Query, spellings: &Spellings) {
        let mut body = &*query.body;
        let items = loop {
            match body {
                SetExpr::Select(select) => break &select.projection,
                SetExpr::Query(query) => body = &query.body,
                SetExpr::SetOperation { left, .. } => body = left,
                _ => return,
            }
        };
        for item in items {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.spellings
                    .insert(alias.value.to_lowercase(), spellings.of(alias));
            }
        }
    }

    pub fn spelled(&self, name: &str) -> String {
        let name = self.repeats.get(name).map_or(name, String::as_str);
        self.spellings
            .get(name)
            .map_or(name, String::as_str)
            .to_owned()
    }

    /// Gives each item of a SELECT list a unique name. In the `outermost` list nothing can refer to an
    /// item, so a column is renamed there if it merely may repeat one of a wildcard's.
    pub fn make_unique(&mut self, items: &mut [SelectItem], outermost: bool) {
        let is_wildcard = |item: &SelectItem| {
            matches!(
                item,
                SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
            )
        };
        let rename_columns = outermost && items.iter().any(is_wildcard);
        // Each name so far, with the tables that qualified it.
        let mut taken: HashMap<String, HashSet<Option<String>>> = HashMap::new();
        for item in items {
            let (expression, table, name, needs_alias) = match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    (expr, None, alias.value.to_lowercase(), true)
                }
                SelectItem::UnnamedExpr(expr) => match column_of(expr) {
                    Some((table, name)) => (expr, table, name, false),
                    // Unnesting a struct gives several columns, which one alias cannot name.
                    None if is_unnest(expr) => continue,
                    None => {
                        let text = expr.to_string();
                        self.note(&text);
                        (expr, None, text.to_lowercase(), true)
                    }
                },
                _ => continue,
            };
            let tables = taken.entry(name.clone()).or_default();
            let repeats = tables.contains(&table)
                || tables.contains(&None)
                || table.is_none() && !tables.is_empty()
                || rename_columns && !needs_alias;
            tables.insert(table);
            let alias = match repeats {
                true => format!("{name} #{}", self.repeats.len() + 1),
                false if needs_alias => name.clone(),
                false => continue,
            };
            self.repeats.extend(repeats.then(|| (alias.clone(), name)));
            *item = SelectItem::ExprWithAlias {
                expr: std::mem::replace(expression, Expr::Identifier(Ident::new(""))),
                alias: Ident::with_quote('"', alias),
            };
        }
    }
}

/// The table, if one is given, and the name of a plain column.
fn column_of(expression: &Expr) -> Option<(Option<String>, String)> {
    let folded = |ident: &Ident| ident.value.to_lowercase();
    match expression {
        Expr::Identifier(name) => Some((None, folded(name))),
        Expr::CompoundIdentifier(parts) => {
            let (name, path) = parts.split_last()?;
            Some((path.last().map(folded), folded(name)))
        }
        Expr::Nested(inner) => column_of(inner),
        _ => None,
    }
}

fn is_unnest(expression: &Expr) -> bool {
    matches!(expression, Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("unnest"))
}
