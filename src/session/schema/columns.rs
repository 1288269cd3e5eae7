//! Edits of a definition that ALTER and MIGRATE share: what else names a column, and which casts cannot fail.

use arrow::datatypes::DataType;
use sqlparser::ast::{Expr, Ident};
use terrane_spatial::SpatialType;
use terrane_store::{Check, Column, ColumnId, Definition};

use crate::error::refuse;
use crate::{Result, types};

/// Calls `visit` with each column's name in a check, and returns the check as it is afterwards.
fn visit_names(check: &Check, mut visit: impl FnMut(&mut Ident), table: &str) -> Result<String> {
    let mut condition = terrane_sql::parse_expression(&check.condition)?;
    terrane_sql::for_each_own_expression(&mut condition, |part| {
        if let Expr::CompoundIdentifier(parts) = part
            && parts[0].value.to_lowercase() == table.to_lowercase()
        {
            let rest = parts.split_off(1);
            *part = if let [column] = &rest[..] {
                Expr::Identifier(column.clone())
            } else {
                Expr::CompoundIdentifier(rest)
            };
        }
        match part {
            Expr::Identifier(name) => visit(name),
            Expr::CompoundIdentifier(parts) => visit(&mut parts[0]),
            _ => {}
        }
    });
    Ok(terrane_sql::to_sql(&condition))
}

/// The columns that a check reads, in lower case.
pub(super) fn checked_names(check: &Check, definition: &Definition) -> Result<Vec<String>> {
    let mut names = Vec::new();
    visit_names(
        check,
        |name| names.push(name.value.to_lowercase()),
        &definition.name,
    )?;
    Ok(names)
}

/// Gives columns new names in the checks, all at once, and takes the table's name out of them.
pub(super) fn rename_in_checks(
    definition: &mut Definition,
    renames: &[(&str, &str)],
) -> Result<()> {
    for check in &mut definition.checks {
        let rename = |name: &mut Ident| {
            if let Some((_, to)) = renames
                .iter()
                .find(|(from, _)| from.to_lowercase() == name.value.to_lowercase())
            {
                *name = Ident::with_quote('"', *to);
            }
        };
        check.condition = visit_names(check, rename, &definition.name)?;
    }
    Ok(())
}

/// Takes away what needs an old column that `definition` no longer has, or refuses. A check of that column
/// alone goes with it.
pub(super) fn release(definition: &mut Definition, column: &Column) -> Result<()> {
    let (name, table) = (&column.name, definition.name.clone());
    if definition.key.contains(&column.id) {
        refuse!(
            HasDependents,
            "column \"{name}\" is in the primary key of table \"{table}\", which needs it"
        );
    } else if definition
        .event_time
        .is_some_and(|time| time.column == column.id)
    {
        refuse!(
            HasDependents,
            "column \"{name}\" is the event_time of table \"{table}\"; RESET (event_time) first"
        );
    }
    for check in std::mem::take(&mut definition.checks) {
        let (names, folded) = (checked_names(&check, definition)?, name.to_lowercase());
        if !names.contains(&folded) {
            definition.checks.push(check);
        } else if names.iter().any(|other| *other != folded) {
            refuse!(
                HasDependents,
                "the check \"{}\" of table \"{table}\" needs column \"{name}\"; DROP CONSTRAINT first",
                check.name
            );
        }
    }
    definition
        .tiling
        .take_if(|tiling| tiling.column == column.id);
    let sorted = definition
        .sort_by
        .iter()
        .take_while(|key| key.column != column.id)
        .count();
    definition.sort_by.truncate(sorted);
    Ok(())
}

/// Makes all that needs an old column need the one that takes its place.
pub(super) fn succeed(definition: &mut Definition, old: ColumnId, new: &Column) -> Result<()> {
    let (name, table, new_type) = (
        &new.name,
        &definition.name,
        types::column_type_name(&new.field()),
    );
    let is_event_time = definition.event_time.is_some_and(|time| time.column == old);
    if is_event_time
        && !matches!(
            new.data_type,
            DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, _)
        )
    {
        refuse!(
            HasDependents,
            "column \"{name}\" is the event_time of table \"{table}\", which cannot be {new_type}"
        );
    } else if definition.key.contains(&old) && new.data_type.is_nested() {
        refuse!(
            HasDependents,
            "column \"{name}\" is in the primary key of table \"{table}\", which cannot be {new_type}"
        );
    }
    definition
        .tiling
        .take_if(|tiling| tiling.column == old && SpatialType::of(&new.field()).is_none());
    let ids = (definition.key.iter_mut())
        .chain(
            definition
                .event_time
                .iter_mut()
                .map(|time| &mut time.column),
        )
        .chain(
            definition
                .tiling
                .iter_mut()
                .map(|tiling| &mut tiling.column),
        )
        .chain(definition.sort_by.iter_mut().map(|key| &mut key.column));
    ids.filter(|id| **id == old).for_each(|id| *id = new.id);
    Ok(())
}

/// Whether every value of one column fits another, and Arrow's cast gives what SQL's does.
pub(super) fn cannot_fail(from: &Column, to: &Column) -> bool {
    use DataType::*;
    // The decimal digits before and after the point that an exact type can need.
    let digits = |data_type: &DataType| match *data_type {
        Int8 | UInt8 => Some((3, 0)),
        Int16 | UInt16 => Some((5, 0)),
        Int32 | UInt32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        UInt64 => Some((20, 0)),
        Decimal128(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
        _ => None,
    };
    let (source, target) = (&from.data_type, &to.data_type);
    match target {
        Utf8View => to.max_length.is_none() && (source.is_numeric() || *source == Boolean),
        Float64 => source.is_integer() || *source == Float32,
        Decimal128(..) => digits(source)
            .zip(digits(target))
            .is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
        _ => {
            source.is_integer()
                && target.is_integer()
                && source.primitive_width() < target.primitive_width()
                && (target.is_signed_integer() || source.is_unsigned_integer())
        }
    }
}
