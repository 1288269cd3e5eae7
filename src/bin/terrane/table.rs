//! Rows as a table for people.

use std::collections::VecDeque;
use std::io::Write;

use anyhow::Result;
use comfy_table::{
    Attribute, Cell, CellAlignment, ContentArrangement, ContentLineStyle, LineStyle, TableStyle,
};
use itertools::Itertools;
use terrane::arrow::array::RecordBatch;
use terrane::arrow::datatypes::SchemaRef;
use terrane::{Cells, column_type_name, with_geometries_as_text};

use crate::shell::has_colour;

/// On a terminal, a longer value is wrapped before any column is left out.
const UNWRAPPED_CHARACTERS: usize = 20;
const BORDER_CHARACTERS: usize = 3;
/// The rows shown at each end of a long result on a terminal.
const ROWS_AT_EACH_END: usize = 20;
const STYLE: TableStyle = TableStyle::new()
    .top_border(LineStyle::new('┌', '─', '┬', '┐'))
    .header_lines(ContentLineStyle::new('│', '│', '│'))
    .header_separator(LineStyle::new('├', '─', '┼', '┤'))
    .content_lines(ContentLineStyle::new('│', '│', '│'))
    .bottom_border(LineStyle::new('└', '─', '┴', '┘'));

/// `None` is NULL.
type Row = Vec<Option<String>>;

pub struct Table {
    schema: SchemaRef,
    on_terminal: bool,
    first: Vec<Row>,
    last: VecDeque<Row>,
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
        let cells = cells_of(&batch)?;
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
        let mut table = comfy_table::Table::new();
        let width = table.width().filter(|&width| self.on_terminal && width > 0);
        let places = self.columns_within(width.map_or(usize::MAX, usize::from));
        let has_colour = self.on_terminal && has_colour();
        let dim = |text: &str| {
            Cell::new(text).add_attributes(Vec::from_iter(has_colour.then_some(Attribute::Dim)))
        };
        let line = |cell: &dyn Fn(usize) -> Cell| {
            places
                .iter()
                .map(|place| place.map_or_else(|| dim("…"), cell))
                .collect_vec()
        };
        let heading = |place: usize| {
            Cell::new(format!(
                "{}\n{}",
                printable(fields[place].name()),
                column_type_name(&fields[place])
            ))
        };
        let row =
            |row: &Row| line(&|place| row[place].as_ref().map_or_else(|| dim("NULL"), Cell::new));
        table.load_style(STYLE).set_header(line(&heading));
        if width.is_some() {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        let shown = self.first.len() + self.last.len();
        let gap = (shown < self.rows).then(|| line(&|_| dim("…")));
        table.add_rows(
            self.first
                .iter()
                .map(row)
                .chain(gap)
                .chain(self.last.iter().map(row)),
        );
        for (column, place) in table.column_iter_mut().zip(&places) {
            if place.is_some_and(|place| fields[place].data_type().is_numeric()) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        let mut text = format!("{table}\n{}", counted_rows(self.rows));
        if shown < self.rows {
            text += &format!(" ({shown} shown)");
        }
        if places.contains(&None) {
            text += &format!(
                ", {} columns ({} shown; .mode line shows all)",
                fields.len(),
                places.len() - 1
            );
        }
        text
    }

    /// The first and last columns that fit, with `None` for the others.
    fn columns_within(&self, width: usize) -> Vec<Option<usize>> {
        let fields = self.schema.fields();
        let needed = |place: usize| {
            let type_name = column_type_name(&fields[place]);
            let cells = self
                .first
                .iter()
                .chain(&self.last)
                .flat_map(|row| &row[place]);
            let widest = cells
                .chain([fields[place].name(), &type_name])
                .map(|text| text.chars().count());
            widest
                .max()
                .unwrap_or(0)
                .clamp("NULL".len(), UNWRAPPED_CHARACTERS)
                + BORDER_CHARACTERS
        };
        let count = fields.len();
        if width == usize::MAX || (0..count).map(needed).sum::<usize>() < width {
            return (0..count).map(Some).collect();
        }
        let mut used = BORDER_CHARACTERS + 2;
        let from_both_ends = (0..count).interleave((0..count).rev()).take(count);
        let fitting = from_both_ends.take_while(|&place| {
            used += needed(place);
            used <= width
        });
        let kept = fitting.count().max(1);
        let (first, last) = (0..kept.div_ceil(2), count - kept / 2..count);
        let gap = (kept < count).then_some(None);
        first.map(Some).chain(gap).chain(last.map(Some)).collect()
    }
}

/// Gives a row's values as text. The batch's geometries are text already.
fn cells_of(batch: &RecordBatch) -> Result<impl Fn(usize) -> Result<Row>> {
    let columns = batch.columns().iter().map(|column| Cells::new(column));
    let columns: Vec<_> = columns.try_collect()?;
    Ok(move |row| {
        let cell = |cells: &Cells| Ok(cells.text(row)?.map(|text| printable(&text)));
        columns.iter().map(cell).collect()
    })
}

/// Each column on a line of its own, and an empty line after each row.
pub fn write_lines(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let batch = with_geometries_as_text(batch)?;
    let names = batch.schema_ref().fields().iter();
    let names = names.map(|field| printable(field.name())).collect_vec();
    let width = names
        .iter()
        .map(|name| name.chars().count())
        .max()
        .unwrap_or(0);
    let cells = cells_of(&batch)?;
    for row in 0..batch.num_rows() {
        for (name, cell) in names.iter().zip(cells(row)?) {
            let padding = " ".repeat(width - name.chars().count());
            writeln!(
                out,
                "{padding}{name} = {}",
                cell.as_deref().unwrap_or("NULL")
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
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
