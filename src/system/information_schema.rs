//! The SQL standard's description of tables and views, with SQL's names for types.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef};
use terrane_store::{Column, Snapshot};

use super::{CATALOG, Listing, SCHEMA};
use crate::types::column_type_name;

pub(crate) fn table(name: &str, snapshot: &Snapshot) -> Option<RecordBatch> {
    Some(match name {
        "schemata" => Listing::of(&[SCHEMA, "system", "information_schema"])
            .text("catalog_name", |_| CATALOG)
            .text("schema_name", |name| name)
            .finish(),
        "tables" => relations(&Vec::from_iter(snapshot.names()), |name| name)
            .text("table_type", |name| {
                snapshot.view(name).map_or("BASE TABLE", |_| "VIEW")
            })
            .finish(),
        "views" => relations(&Vec::from_iter(snapshot.views()), |(name, _)| name)
            .text("view_definition", |(_, view)| &view.sql)
            .finish(),
        "columns" => columns(snapshot),
        _ => return None,
    })
}

fn relations<'a, T>(rows: &'a [T], name: impl Fn(&'a T) -> &'a str) -> Listing<'a, T> {
    Listing::of(rows)
        .text("table_catalog", |_| CATALOG)
        .text("table_schema", |_| SCHEMA)
        .text("table_name", name)
}

struct Described<'a> {
    relation: &'a str,
    position: i64,
    field: &'a FieldRef,
    /// `None` in a view.
    column: Option<&'a Column>,
}

fn columns(snapshot: &Snapshot) -> RecordBatch {
    let mut rows = Vec::new();
    for relation in snapshot.names() {
        let definition = snapshot.table(relation).map(|table| table.definition());
        let view = snapshot.view(relation).map(|view| &view.schema);
        let schema = view.or(definition.map(|definition| definition.schema()));
        let fields = schema.into_iter().flat_map(|schema| schema.fields());
        rows.extend(fields.enumerate().map(|(place, field)| Described {
            relation,
            position: place as i64 + 1,
            field,
            column: definition.map(|definition| &definition.columns[place]),
        }));
    }
    let decimal = |row: &Described| match *row.field.data_type() {
        DataType::Decimal128(digits, scale) => Some((i64::from(digits), i64::from(scale))),
        _ => None,
    };
    relations(&rows, |row| row.relation)
        .text("column_name", |row| row.field.name())
        .integer("ordinal_position", |row| row.position)
        .optional_text("column_default", |row| row.column?.default.as_ref())
        .text("is_nullable", |row| {
            if row.field.is_nullable() { "YES" } else { "NO" }
        })
        .text("data_type", |row| column_type_name(row.field))
        .integer("character_maximum_length", |row| {
            row.column?.max_length.map(i64::from)
        })
        .integer("numeric_precision", |row| Some(decimal(row)?.0))
        .integer("numeric_scale", |row| Some(decimal(row)?.1))
        .finish()
}
