//! Finds a CSV file's separator, and where its table starts, from its first rows.

use std::io::Read;

use itertools::Itertools;

use super::spelling::Spellings;
use super::split::{Dialect, Rows};
use crate::Result;
use crate::error::refuse;
use crate::files::FileOptions;
use crate::files::chunks::{Chunk, Chunks, count_lines};
use crate::files::source::Reader;

const HEAD_BYTES: u64 = 1 << 20;
const HEAD_ROWS: usize = 200;
/// A title has one cell, and an export's detail has a name and a value.
const MOST_TITLE_CELLS: usize = 2;

/// A file from its first row on, which may be a header.
pub(super) struct Table {
    pub first: Vec<String>,
    pub first_line: usize,
    /// Whether that row was found below a title, which only a header is.
    pub is_titled: bool,
    /// Whether `""` is the empty string. From a writer that quotes every value, it is no value.
    pub has_empty_strings: bool,
    pub chunks: Chunks<Dialect>,
}

struct Row {
    cells: Vec<String>,
    start: usize,
    follows_blank: bool,
    has_needless_quotes: bool,
}

pub(super) fn find_table(mut text: Reader, options: &FileOptions) -> Result<Table> {
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    if head.iter().take(4).any(|&byte| byte == 0) && options.encoding.is_none() {
        refuse!(
            BadFile,
            "it is not text, or it is UTF-16 with no byte-order mark; for that, give encoding => 'utf-16'"
        );
    }
    let whole = str::from_utf8(&head)
        .or_else(|flaw| str::from_utf8(&head[..flaw.valid_up_to()]))
        .unwrap_or_default();
    let (mut rest, mut first_line, mut delimiter) = (whole, 1, options.delimiter);
    if let Some(&[named, b'\r' | b'\n', ..]) = rest.strip_prefix("sep=").map(str::as_bytes) {
        delimiter = delimiter.or(Some(named));
        (rest, first_line) = (after_line(rest), 2);
    }
    // The line that names the separator counts among those skipped.
    while first_line <= options.skip.unwrap_or(0) && !rest.is_empty() {
        (rest, first_line) = (after_line(rest), first_line + 1);
    }
    if rest.is_empty() && whole.len() as u64 == HEAD_BYTES {
        refuse!(BadOption, "skip reaches past the first {HEAD_BYTES} bytes");
    }

    let dialect = |delimiter| Dialect {
        delimiter,
        trims: options.trims,
    };
    let spellings = Spellings::new(options);
    let dialect = dialect(delimiter.unwrap_or_else(|| {
        let scored = [b'|', b';', b'\t', b',', options.usual_delimiter].map(|delimiter| {
            (
                score(&first_rows(rest, dialect(delimiter)), &spellings),
                delimiter,
            )
        });
        // Of equals, the last.
        let best = scored.into_iter().max_by_key(|(score, _)| *score);
        best.map_or(options.usual_delimiter, |(_, delimiter)| delimiter)
    }));
    let rows = first_rows(rest, dialect);
    let titles = match (options.skip, options.header) {
        (None, None | Some(true)) => count_titles(&rows, &spellings),
        _ => 0,
    };
    let start = rows.get(titles).map_or(0, |row| row.start);
    let first_line = first_line + count_lines(&rest.as_bytes()[..start]);
    head.drain(..whole.len() - rest.len() + start);

    let mut chunks = Chunks {
        text,
        cutter: dialect,
        rest: Chunk {
            bytes: head,
            first_line,
        },
    };
    // From a chunk, since the first row may be longer than the head.
    let mut first = Vec::new();
    while let Some(mut chunk) = chunks.next().transpose()? {
        let mut fields = Vec::new();
        if dialect.rows(&chunk)?.read(&mut fields)? > 0 {
            first = fields.iter().map(|field| field.text().into()).collect();
            chunk.bytes.append(&mut chunks.rest.bytes);
            chunks.rest = chunk;
            break;
        }
    }
    Ok(Table {
        first,
        first_line,
        is_titled: titles > 0,
        has_empty_strings: options.null.as_deref() != Some("")
            && !rows.iter().any(|row| row.has_needless_quotes),
        chunks,
    })
}

fn after_line(text: &str) -> &str {
    let end = text.find(['\r', '\n']).map_or("", |at| &text[at..]);
    let after = end.strip_prefix("\r\n").or(end.get(1..));
    after.unwrap_or_default()
}

/// Stops at a flaw, which is reported when the file is read.
fn first_rows(text: &str, dialect: Dialect) -> Vec<Row> {
    let (mut rows, mut fields) = (Rows::new(text, 1, dialect), Vec::new());
    let next = || {
        let end = rows.at;
        rows.read(&mut fields).ok().filter(|&count| count > 0)?;
        Some(Row {
            has_needless_quotes: fields
                .iter()
                .any(|field| field.has_needless_quotes(dialect)),
            cells: fields.drain(..).map(|field| field.raw.into()).collect(),
            start: rows.start,
            follows_blank: rows.start > end,
        })
    };
    std::iter::from_fn(next).take(HEAD_ROWS).collect()
}

/// How many rows have the commonest number of fields, and that number.
fn commonest_width(rows: &[Row]) -> (usize, usize) {
    let counts = rows.iter().counts_by(|row| row.cells.len());
    let counts = counts.into_iter().map(|(width, rows)| (rows, width));
    counts.max().unwrap_or_default()
}

/// The right separator cuts the most rows alike, and leaves the fewest cells of text: `1,5;2,5` has two numbers.
fn score(rows: &[Row], spellings: &Spellings) -> (usize, isize) {
    let (alike, width) = commonest_width(rows);
    if width < 2 {
        return (0, 0);
    }
    let rows = rows.iter().filter(|row| row.cells.len() == width);
    let has_separator = |cell: &&String| cell.contains([',', ';', '\t', '|']);
    let texts = rows.flat_map(|row| &row.cells).filter(has_separator);
    let texts = texts.filter(|cell| spellings.is_text(cell));
    (alike, -(texts.count() as isize))
}

/// The rows above a header. With no clear header after them they are not skipped, so that no row of values is lost.
fn count_titles(rows: &[Row], spellings: &Spellings) -> usize {
    let (_, width) = commonest_width(rows);
    let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count();
    let named = rows.iter().map(filled).max().unwrap_or(0).min(width);
    let is_short = |row: &Row| filled(row) <= MOST_TITLE_CELLS && spellings.is_text(&row.cells[0]);
    let is_value = |cell: &String| !cell.is_empty() && !spellings.is_text(cell);
    let is_header = |place: &usize| {
        let (titles, [header, below @ ..]) = rows.split_at(*place) else {
            return false;
        };
        let is_typed = |column: usize| {
            let mut cells = below
                .iter()
                .filter_map(|row| row.cells.get(column))
                .filter(|cell| !cell.is_empty())
                .peekable();
            cells.peek().is_some() && cells.all(is_value)
        };
        let (heads_values, is_apart) = ((0..width).any(is_typed), header.follows_blank);
        // A row that is nearly as full as the table's may be its header, with a fault below.
        let is_title = |row: &Row| match row.cells.len() == width {
            true if heads_values => is_short(row) && (is_apart || filled(row) < named),
            true => filled(row) == 1 && width > 2 && is_short(row),
            false if filled(row) == 1 => heads_values || is_apart || width > 2,
            false => is_apart || heads_values && filled(row) + 2 <= width,
        };
        header.cells.len() == width
            && filled(header) + 1 >= named
            && !header.cells.iter().any(is_value)
            && titles.iter().all(is_title)
    };
    let unlike = rows
        .iter()
        .take_while(|row| row.cells.len() != width || is_short(row) && filled(row) < named);
    let after_gap = rows
        .iter()
        .skip(1)
        .position(|row| row.follows_blank)
        .map(|place| place + 1);
    let places = [Some(unlike.count()).filter(|&count| count > 0), after_gap];
    places.into_iter().flatten().find(is_header).unwrap_or(0)
}
