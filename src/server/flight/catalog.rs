//! The answers to Flight SQL's questions about the server and its tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::error::Result;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    CommandGetCatalogs, CommandGetDbSchemas, CommandGetPrimaryKeys, CommandGetSqlInfo,
    CommandGetTableTypes, CommandGetTables, SqlInfo, SqlSupportedTransaction,
};
use terrane_store::Snapshot;

use super::results::as_sent;
use crate::system::{CATALOG, SCHEMA};

pub(super) fn server(question: CommandGetSqlInfo) -> Result<RecordBatch> {
    let mut facts = SqlInfoDataBuilder::new();
    facts.append(SqlInfo::FlightSqlServerName, "terrane");
    facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    facts.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    facts.append(
        SqlInfo::FlightSqlServerTransaction,
        SqlSupportedTransaction::Transaction as i32,
    );
    facts.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    for yes in [
        SqlInfo::FlightSqlServerSql,
        SqlInfo::FlightSqlServerBulkIngestion,
        SqlInfo::FlightSqlServerIngestTransactionsSupported,
        SqlInfo::SqlDdlTable,
    ] {
        facts.append(yes, true);
    }
    for no in [
        SqlInfo::FlightSqlServerReadOnly,
        SqlInfo::FlightSqlServerSubstrait,
        SqlInfo::FlightSqlServerCancel,
        SqlInfo::SqlDdlCatalog,
        SqlInfo::SqlDdlSchema,
    ] {
        facts.append(no, false);
    }
    question.into_builder(&facts.build()?).build()
}

pub(super) fn catalogs(question: CommandGetCatalogs) -> Result<RecordBatch> {
    let mut answer = question.into_builder();
    answer.append(CATALOG);
    answer.build()
}

pub(super) fn schemas(question: CommandGetDbSchemas) -> Result<RecordBatch> {
    let mut answer = question.into_builder();
    answer.append(CATALOG, SCHEMA);
    answer.build()
}

pub(super) fn table_types(question: CommandGetTableTypes) -> Result<RecordBatch> {
    let mut answer = question.into_builder();
    ["TABLE", "VIEW"]
        .into_iter()
        .for_each(|kind| answer.append(kind));
    answer.build()
}

pub(super) fn tables(question: CommandGetTables, snapshot: &Snapshot) -> Result<RecordBatch> {
    let mut answer = question.into_builder();
    for table in snapshot.tables() {
        answer.append(
            CATALOG,
            SCHEMA,
            &table.definition().name,
            "TABLE",
            &as_sent(table.definition().schema()),
        )?;
    }
    for (name, view) in snapshot.views() {
        answer.append(CATALOG, SCHEMA, name, "VIEW", &as_sent(&view.schema))?;
    }
    answer.build()
}

pub(super) fn primary_key(
    question: &CommandGetPrimaryKeys,
    snapshot: &Snapshot,
) -> Result<RecordBatch> {
    let definition =
        crate::table::find_table(snapshot, &question.table).map(|table| table.definition());
    let names: Vec<_> = definition
        .iter()
        .flat_map(|definition| {
            definition
                .key
                .iter()
                .map(|&id| definition.column(id).name.as_str())
        })
        .collect();
    let same = |text: &str| Arc::new(StringArray::from(vec![text; names.len()])) as ArrayRef;
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", same(CATALOG), true),
        ("db_schema_name", same(SCHEMA), true),
        ("table_name", same(&question.table), false),
        (
            "column_name",
            Arc::new(StringArray::from(names.clone())),
            false,
        ),
        ("key_name", same(&format!("{}_pkey", question.table)), true),
        (
            "key_sequence",
            Arc::new(Int32Array::from_iter_values(1..=names.len() as i32)),
            false,
        ),
    ])?)
}

/// There are none.
pub(super) fn foreign_keys() -> RecordBatch {
    let side = |side| {
        [
            ("catalog", true),
            ("db_schema", true),
            ("table", false),
            ("column", false),
        ]
        .map(|(part, nullable)| Field::new(format!("{side}_{part}_name"), DataType::Utf8, nullable))
    };
    let rest = [
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ];
    RecordBatch::new_empty(Arc::new(Schema::new(
        [&side("pk")[..], &side("fk"), &rest].concat(),
    )))
}
