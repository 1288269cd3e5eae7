//! A table's `layout` option, read and written.

use datafusion::common::utils::quote_identifier;
use itertools::Itertools;
use sqlparser::ast::Expr;
use terrane_store::{ColumnId, Definition, Layout, Table};

use super::Groups;
use crate::Result;
use crate::error::refuse;
use crate::table::find_column;

/// `auto` keeps the `current` groups and frees them to change.
pub(crate) fn parse(text: &str, definition: &Definition, current: &Layout) -> Result<Layout> {
    let all = definition.column_ids();
    let (groups, fixed) = match text.trim().to_lowercase().as_str() {
        "auto" => (current.groups.clone(), false),
        "single" => (vec![all], true),
        "per_column" => (all.into_iter().map(|id| vec![id]).collect(), true),
        _ => (listed_groups(text, definition)?, true),
    };
    Ok(Layout { groups, fixed })
}

/// Columns that the list leaves out form one more group.
fn listed_groups(text: &str, definition: &Definition) -> Result<Vec<Vec<ColumnId>>> {
    fn items(list: Expr) -> Option<Vec<Expr>> {
        match list {
            Expr::Tuple(items) => Some(items),
            Expr::Nested(item) => Some(vec![*item]),
            _ => None,
        }
    }
    let name = |item| match item {
        Expr::Identifier(name) => Some(name.value),
        _ => None,
    };
    let group = |group| {
        items(group)?
            .into_iter()
            .map(name)
            .collect::<Option<Vec<_>>>()
    };
    let list = terrane_sql::parse_expression(&format!("({text})"))
        .ok()
        .and_then(items);
    let Some(names) = list.and_then(|list| list.into_iter().map(group).collect::<Option<Vec<_>>>())
    else {
        refuse!(
            BadOption,
            "'{text}' is not a layout; give 'auto', 'single', 'per_column', or groups such as '(id, x, y), (speed)'"
        );
    };

    let mut rest = definition.column_ids();
    let mut groups = Vec::new();
    for names in names {
        let mut group = Vec::new();
        for name in names {
            let id = definition.columns[find_column(definition, &name)?].id;
            let Some(place) = rest.iter().position(|&other| other == id) else {
                refuse!(BadOption, "the layout has column \"{name}\" twice");
            };
            group.push(rest.remove(place));
        }
        groups.push(group);
    }
    groups.push(rest);
    groups.retain(|group| !group.is_empty());
    Ok(groups)
}

/// Groups of columns, given by place, as the option takes them.
pub(crate) fn describe(groups: &[Vec<usize>], definition: &Definition) -> String {
    let name = |&place: &usize| quote_identifier(&definition.columns[place].name);
    let group = |group: &Vec<usize>| format!("({})", group.iter().map(name).join(", "));
    groups.iter().map(group).join(", ")
}

/// A table's groups, with each column given by its place.
pub(crate) fn places(table: &Table) -> Groups {
    let place = |&id: &ColumnId| table.definition().position(id);
    let groups = table.layout().groups.iter();
    groups
        .map(|group| group.iter().map(place).collect())
        .collect()
}
