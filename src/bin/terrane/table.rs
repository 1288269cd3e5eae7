//! Rows as a table for people.

use std::collections::VecDeque;

use anyhow::Result;
use comfy_table::{CellAlignment, ContentArrangement, ContentLineStyle, LineStyle, TableStyle};
use itertools::Itertools;
use terrane::arrow::array::RecordBatch;
use terrane::arrow::datatypes::SchemaRef;
use terrane::{column_type_name, formatter, with_geometries_as_text};

/// The rows shown at each end of a long result on a terminal.
const ROWS_AT_EACH_END: usize = 20;
const STYLE: TableStyle = TableStyle::new()
    .top_border(LineStyle::new('┌', '─', '┬', '┐'))
    .header_lines(ContentLineStyle::new('│', '│', '│'))
    .header_separator(LineStyle::new('├', '─', '┼', '┤'))
    .content_lines(ContentLineStyle::new('│', '│', '│'))
    .bottom_border(LineStyle::new('└', '─', '┴', '┘'));

pub struct Table {
    schema: SchemaRef,
    on_terminal: bool,
    first: Vec<Vec<String>>,
    last: VecDeque<Vec<String>>,
    rows: usize,
}

impl Table {
    pub fn new(schema: SchemaRef, on_terminal: bool) -> Self {
        Self {
            schema,
            on_terminal,
            first: Vec::new(),
            last: VecDeque::new(),
            rows: 0,
        }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = with_geometries_as_text(batch)?;
        let columns: Vec<_> = batch.columns().iter().map(|c| formatter(c)).try_collect()?;
        let cells = |row| {
            let cells = columns
                .iter()
                .map(|column| column.value(row).try_to_string());
            cells
                .map_ok(|text| printable(&text))
                .collect::<Result<Vec<_>, _>>()
        };
        for row in 0..batch.num_rows() {
            if !self.on_terminal || self.first.len() < ROWS_AT_EACH_END {
                self.first.push(cells(row)?);
            } else if batch.num_rows() - row <= ROWS_AT_EACH_END {
                self.last.push_back(cells(row)?);
                self.last
                    .drain(..self.last.len().saturating_sub(ROWS_AT_EACH_END));
            }
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    pub fn render(self) -> String {
        let fields = self.schema.fields();
        let heading = |field: &terrane::arrow::datatypes::FieldRef| {
            format!("{}\n{}", printable(field.name()), column_type_name(field))
        };
        let mut table = comfy_table::Table::new();
        table
            .load_style(STYLE)
            .set_header(fields.iter().map(heading));
        if self.on_terminal && table.width().is_some_and(|width| width > 0) {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        let shown = self.first.len() + self.last.len();
        let gap = (shown < self.rows).then(|| vec!["…".to_owned(); fields.len()]);
        table.add_rows(self.first.into_iter().chain(gap).chain(self.last));
        for (column, field) in table.column_iter_mut().zip(fields) {
            if field.data_type().is_numeric() {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        match shown < self.rows {
            true => format!("{table}\n{} ({shown} shown)", counted_rows(self.rows)),
            false => format!("{table}\n{}", counted_rows(self.rows)),
        }
    }
}

pub fn counted_rows(count: usize) -> String {
    format!("{count} {}", if count == 1 { "row" } else { "rows" })
}

/// Text with its control characters spelled out, so that a value cannot command the terminal.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => printable.extend(character.escape_default()),
            false => printable.push(character),
        }
    }
    printable
}
