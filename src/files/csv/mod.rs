//! CSV files as a table, however they were saved. One pass over them checks the rows and settles the types, and
//! each scan makes another. Both read chunks side by side.

mod convert;
mod ends;
mod head;
mod numbers;
mod spelling;
mod split;
mod survey;
mod times;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;
use terrane_store::Column;

use self::spelling::{Fits, Reading, Seen, Spellings};
use self::split::{Dialect, Rows};
use self::survey::{Survey, is_total};
use super::chunks::{Chunk, Chunks};
use super::source::Source;
use super::streamed::{Decode, Streamed};
use super::threads::{blocking, one_by_one, side_by_side};
use super::{FileOptions, unique_names};
use crate::error::refuse;
use crate::{Result, types};

/// How many fields are split before they are typed or converted, so that they stay in the processor's cache.
const FIELDS_AT_ONCE: usize = 1 << 16;

/// What the first pass found of one file.
#[derive(Clone, Copy, Debug)]
struct Habits {
    header_rows: usize,
    has_totals: bool,
    has_empty_strings: bool,
}

#[derive(Debug)]
struct Files {
    sources: Vec<(Source, Habits)>,
    options: FileOptions,
    spellings: Spellings,
    threads: usize,
    /// For each field of a row, how it is read and whether it is text that will stay so.
    readings: Vec<(Reading, bool)>,
}

/// The files as a table, and whether its columns have names. With `stored`, they are a source for those columns.
pub(super) async fn table(
    sources: Vec<Source>,
    options: &FileOptions,
    stored: Option<&[&Column]>,
    threads: usize,
) -> Result<(Arc<dyn TableProvider>, bool)> {
    let mut files = Files {
        sources: Vec::new(),
        options: options.clone(),
        spellings: Spellings::new(options),
        threads,
        readings: Vec::new(),
    };
    let (mut header, mut seen, mut delimiter) = (None, Vec::new(), options.usual_delimiter);
    for source in sources {
        let table = files.open(&source).await?;
        let (first, is_titled) = (table.first.clone(), table.is_titled);
        if first.is_empty() {
            continue;
        }
        let name = source.path.filename().unwrap_or_default();
        if is_titled {
            tracing::info!(
                "the lines of {name} above line {} are skipped as a title",
                table.first_line
            );
        }
        delimiter = table.chunks.cutter.delimiter;
        let has_empty_strings = table.has_empty_strings;
        let mut survey = files.survey(table).await?;
        let has_totals = survey.settle_totals();
        if has_totals {
            tracing::info!("the rows of totals in {name} are skipped");
        }
        let has_header = options.header.unwrap_or_else(|| match stored {
            _ if is_titled || header.as_ref() == Some(&first) => true,
            Some(stored) => heads(&first, stored, &files.spellings),
            None => stands_out(&first, &survey.columns, &files.spellings),
        });
        let has_units = survey.settle_units(has_header);
        if has_units {
            tracing::info!("the row of units in {name} is skipped");
        }
        let mut columns = survey.columns;
        if !has_header {
            for (column, value) in columns.iter_mut().zip(&first) {
                column.add(value, &files.spellings);
            }
        }
        if files.sources.is_empty() {
            (header, seen) = (has_header.then_some(first), columns);
        } else if columns.len() != seen.len() || has_header && header != Some(first) {
            refuse!(
                BadFile,
                "{} has other columns than the files before it",
                source.path
            );
        } else {
            Seen::merge_all(&mut seen, &columns);
        }
        let habits = Habits {
            header_rows: usize::from(has_header) + usize::from(has_units),
            has_totals,
            has_empty_strings,
        };
        files.sources.push((source, habits));
    }
    if files.sources.is_empty() {
        let Some(stored) = stored else {
            refuse!(BadFile, "it is empty");
        };
        seen.resize(stored.len(), Seen::default());
    }

    // A separator at the end of each line makes a column with no name and no values.
    let name = |place: usize| header.as_ref().map_or("", |names| names[place].trim());
    let least = stored.filter(|_| header.is_none()).map_or(1, <[_]>::len);
    let is_spare = |place: &usize| {
        (header.is_some() || stored.is_some()) && name(*place).is_empty() && seen[*place].is_empty()
    };
    let width = seen.len() - (least..seen.len()).rev().take_while(is_spare).count();
    let names = unique_names((0..width).map(name));
    let targets = stored.map(|stored| targets(&names, stored));
    let mut fields = Vec::new();
    files.readings = vec![(Reading(Fits::TEXT), false); seen.len()];
    for (place, name) in names.iter().enumerate() {
        let reading = || seen[place].reading(name, &seen, delimiter, &files.spellings);
        let (reading, data_type) = match &targets {
            Some(targets) => reading_for(targets.get(place).copied(), reading)?,
            None => reading().map(|reading| (reading, reading.data_type()))?,
        };
        let target = targets.as_ref().and_then(|targets| targets.get(place));
        let last_type = target.map_or(&data_type, |column| &column.data_type);
        files.readings[place] = (reading, last_type.is_string());
        fields.push(Field::new(name, data_type, true));
    }
    let table = Streamed::table(files, Arc::new(Schema::new(fields)));
    Ok((table, header.is_some()))
}

impl Files {
    async fn open(&self, source: &Source) -> Result<head::Table> {
        let (text, options) = (source.text().await?, self.options.clone());
        blocking(move || head::find_table(text, &options)).await
    }

    /// Gives each chunk's number and rows to `work`, but for the file's first `skipped` rows.
    fn each_chunk<T, W>(
        &self,
        chunks: Chunks<Dialect>,
        skipped: usize,
        work: W,
    ) -> impl Stream<Item = Result<T>> + Send + use<T, W>
    where
        T: Send + 'static,
        W: Fn(usize, Rows) -> Result<T> + Send + Sync + 'static,
    {
        let dialect = chunks.cutter;
        side_by_side(
            one_by_one(chunks),
            self.threads,
            Chunk::size,
            move |number, chunk| {
                let mut rows = dialect.rows(&chunk)?;
                for _ in (0..skipped).filter(|_| number == 0) {
                    rows.read(&mut Vec::new())?;
                }
                work(number, rows)
            },
        )
    }

    async fn survey(&self, table: head::Table) -> Result<Survey> {
        let (first_row, spellings) = (
            (table.first_line, table.first.len()),
            self.spellings.clone(),
        );
        let chunks = self.each_chunk(table.chunks, 1, move |number, rows| {
            Survey::of(rows, first_row, number == 0, &spellings)
        });
        let merge = async |all: Survey, more| Ok(all.merged(&more));
        chunks.try_fold(Survey::new(first_row.1), merge).await
    }

    fn batches(
        &self,
        mut rows: Rows,
        habits: Habits,
        places: &[usize],
        schema: &SchemaRef,
    ) -> Result<Vec<RecordBatch>> {
        let (width, mut fields, mut batches) = (self.readings.len(), Vec::new(), Vec::new());
        loop {
            let count = rows.read_table_row(&mut fields, width)?;
            if count != 0 && count != width {
                return Err(convert::changed());
            } else if count != 0 && habits.has_totals && is_total(fields[fields.len() - width].raw)
            {
                fields.truncate(fields.len() - width);
            }
            if count == 0 && !fields.is_empty() || fields.len() >= FIELDS_AT_ONCE {
                let wanted = places.iter().map(|&place| {
                    let (reading, stays_text) = self.readings[place];
                    convert::Wanted {
                        place,
                        reading,
                        has_empty_strings: habits.has_empty_strings && stays_text,
                    }
                });
                batches.push(convert::batch(
                    (&fields, width),
                    wanted,
                    schema,
                    &self.spellings,
                )?);
                fields.clear();
            }
            if count == 0 {
                return Ok(batches);
            }
        }
    }
}

impl Decode for Files {
    fn rows(
        self: Arc<Self>,
        places: Arc<[usize]>,
        schema: SchemaRef,
    ) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
        let files = stream::iter(self.sources.clone()).then(move |(source, habits)| {
            let (files, places, schema) = (self.clone(), places.clone(), schema.clone());
            async move {
                let (chunks, converter) = (files.open(&source).await?.chunks, files.clone());
                let convert =
                    move |_, rows: Rows| converter.batches(rows, habits, &places, &schema);
                Result::<_>::Ok(files.each_chunk(chunks, habits.header_rows, convert))
            }
        });
        files.try_flatten().boxed()
    }
}

/// Whether a first row is names. It is, unless it has a number or date and every column takes it.
fn stands_out(first: &[String], columns: &[Seen], spellings: &Spellings) -> bool {
    let texts = columns.iter().zip(first).map(|(column, value)| {
        let mut with_first = column.clone();
        with_first.add(value, spellings);
        (column.is_text(), with_first.is_text())
    });
    let texts = texts.collect_vec();
    texts.iter().all(|&(_, is_text_with)| is_text_with) || texts.contains(&(false, true))
}

/// Whether a first row is names: those of the columns, or else words where every column that is not
/// text wants something else. One bad value among good ones is an error, and never a row skipped.
fn heads(first: &[String], columns: &[&Column], spellings: &Spellings) -> bool {
    let mut typed = (first.iter().zip(columns))
        .filter(|(_, column)| !column.data_type.is_string())
        .peekable();
    let is_word = |(value, column): (&String, &&Column)| {
        let text: ArrayRef = Arc::new(StringArray::from(vec![value.as_str()]));
        let from = Field::new("", DataType::Utf8, true);
        value.starts_with(|c: char| !c.is_ascii_digit())
            && spellings.is_text(value)
            && types::assign(&text, &from, (column, &column.field()), "").is_err()
    };
    let mut names = first.iter().filter(|name| !name.is_empty()).peekable();
    names.peek().is_some() && names.all(|name| named(name, columns).is_some())
        || typed.peek().is_some() && typed.all(is_word)
}

fn named<'a>(name: &str, columns: &[&'a Column]) -> Option<&'a Column> {
    let name = name.trim().to_lowercase();
    let mut columns = columns.iter().copied();
    columns.find(|column| column.name.to_lowercase() == name)
}

/// Where COPY puts each column: by name if it has them all, and otherwise by position.
fn targets<'a>(names: &[String], stored: &[&'a Column]) -> Vec<&'a Column> {
    let by_name = names.iter().map(|name| named(name, stored));
    by_name
        .collect::<Option<_>>()
        .unwrap_or_else(|| stored.to_vec())
}

/// How a column is read for storing. It stays text unless it has the very type, so that no value is rounded twice.
fn reading_for(
    target: Option<&Column>,
    reading: impl FnOnce() -> Result<Reading>,
) -> Result<(Reading, DataType)> {
    let as_text = (Reading(Fits::TEXT), DataType::Utf8View);
    let Some(wanted) = target.map(|column| &column.data_type) else {
        return Ok(as_text);
    };
    let is_moment =
        |data_type: &DataType| matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
    if !wanted.is_numeric() && !is_moment(wanted) {
        return Ok(as_text);
    }
    let reading = reading()?;
    Ok(match reading.data_type() {
        found if found == *wanted || is_moment(&found) && is_moment(wanted) => (reading, found),
        DataType::Int64 if wanted.is_integer() => (reading, DataType::Int64),
        found if found.is_numeric() && wanted.is_numeric() => (reading, DataType::Utf8View),
        _ => as_text,
    })
}
