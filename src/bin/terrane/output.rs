//! Prints a statement's result.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use clap::ValueEnum;
use futures::TryStreamExt;
use terrane::{CsvWriter, GeoJsonWriter, Rows, write_json};

use crate::progress::Progress;
use crate::table::{Table, write_lines};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Aligned columns; on a terminal, only the first and last rows of a long result
    #[default]
    Table,
    /// One column a line
    Line,
    /// NULL is an empty field, and the empty string is ""
    Csv,
    /// One object a line
    Json,
    /// One FeatureCollection, whose geometry is the first spatial column
    Geojson,
    /// Compute every row and print none
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub format: Format,
    pub header: bool,
}

impl Output {
    /// `heading` goes with the first output, which also ends the `progress`.
    pub async fn print(
        self,
        mut rows: Rows,
        heading: String,
        mut progress: Option<Progress>,
    ) -> Result<()> {
        let mut bytes = heading.into_bytes();
        let mut send = |bytes: &mut Vec<u8>| -> Result<()> {
            progress = None;
            let mut out = io::stdout().lock();
            out.write_all(bytes)?;
            bytes.clear();
            Ok(out.flush()?)
        };
        if !rows.is_query() {
            if let Some(count) = rows
                .rows_affected()
                .filter(|_| self.format == Format::Table)
            {
                writeln!(
                    bytes,
                    "{} affected",
                    crate::table::counted_rows(count as usize)
                )?;
            }
            return send(&mut bytes);
        }
        let csv = CsvWriter::new(b',');
        let mut table = Table::new(rows.schema().clone(), io::stdout().is_terminal());
        // Sent with the first rows, so that a query that fails at once prints nothing.
        if self.format == Format::Csv && self.header {
            csv.header(rows.schema(), &mut bytes);
        }
        let start_collection = || GeoJsonWriter::start(rows.schema(), &mut bytes);
        let mut features = (self.format == Format::Geojson)
            .then(start_collection)
            .transpose()?;
        if rows.is_endless() {
            send(&mut bytes)?;
        }
        while let Some(batch) = rows.try_next().await? {
            match self.format {
                Format::Table if rows.is_endless() => {
                    let mut part = Table::new(rows.schema().clone(), false);
                    part.push(&batch)?;
                    writeln!(bytes, "{}", part.render())?;
                }
                Format::Table => {
                    table.push(&batch)?;
                    continue;
                }
                Format::Line => write_lines(&batch, &mut bytes)?,
                Format::Csv => csv.rows(&batch, &mut bytes)?,
                Format::Json => write_json(&batch, &mut bytes)?,
                Format::Geojson => features
                    .iter_mut()
                    .try_for_each(|writer| writer.rows(&batch, &mut bytes))?,
                Format::None => continue,
            }
            send(&mut bytes)?;
        }
        features.iter().for_each(|writer| writer.finish(&mut bytes));
        if self.format == Format::Table {
            writeln!(bytes, "{}", table.render())?;
        }
        send(&mut bytes)
    }
}
