//! Small queries whose results the subcommands put into words.

use anyhow::Result;
use itertools::Itertools;
use terrane::Session;
use terrane::arrow::array::AsArray;
use terrane::arrow::compute::cast;
use terrane::arrow::datatypes::DataType;

/// The rows of a query, as text.
pub async fn texts(session: &mut Session, sql: &str) -> Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for batch in session.sql(sql).await?.collect().await? {
        let columns = batch.columns().iter();
        let columns: Vec<_> = columns
            .map(|column| cast(column, &DataType::Utf8))
            .try_collect()?;
        let row = |row| {
            let cells = columns
                .iter()
                .map(|column| column.as_string::<i32>().value(row));
            cells.map(str::to_owned).collect()
        };
        rows.extend((0..batch.num_rows()).map(row));
    }
    Ok(rows)
}

/// Each table's name, and its groups as the `layout` option spells them.
pub async fn column_groups(session: &mut Session) -> Result<Vec<(String, Vec<String>)>> {
    let sql = "SELECT table_name, group_id, column_name FROM system.layout";
    let names =
        |group: &[Vec<String>]| format!("({})", group.iter().map(|column| &column[2]).join(", "));
    let columns = texts(session, sql).await?;
    let tables = columns.chunk_by(|a, b| a[0] == b[0]).map(|table| {
        let groups = table.chunk_by(|a, b| a[1] == b[1]).map(names);
        (table[0][0].clone(), groups.collect())
    });
    Ok(tables.collect())
}
