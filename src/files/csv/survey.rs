//! The pass that checks a CSV file's rows after its first, and finds what their values allow.

use super::spelling::{Seen, Spellings};
use super::split::{Field, Rows};
use crate::Result;

const UNITS: [&str; 30] = [
    "-", "%", "°", "°c", "°f", "deg", "degrees", "rad", "mm", "cm", "m", "km", "ft", "mi", "nm",
    "m/s", "km/h", "mph", "kn", "knots", "g", "kg", "t", "l", "ms", "s", "min", "h", "utc", "kwh",
];

pub(super) fn is_total(label: &str) -> bool {
    let words = ["total", "totals", "subtotal", "grand total"];
    words.iter().any(|word| word.eq_ignore_ascii_case(label))
}

fn may_be_units(row: &[Field]) -> bool {
    let is_unit = |text: &str| {
        matches!(text.as_bytes(), [] | [b'[', .., b']'] | [b'(', .., b')'])
            || UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(text))
    };
    row.iter().all(|field| is_unit(field.raw))
}

/// Rows that may not be the table's are kept apart until all the others have been seen.
pub(super) struct Survey {
    pub columns: Vec<Seen>,
    totals: Vec<Seen>,
    units: Vec<Seen>,
}

impl Survey {
    pub fn new(width: usize) -> Self {
        let [columns, totals, units] = [(); 3].map(|()| vec![Seen::default(); width]);
        Self {
            columns,
            totals,
            units,
        }
    }

    /// Of one chunk. `is_next` says that its first row is the one after that at `first_line`.
    pub fn of(
        mut rows: Rows,
        (first_line, width): (usize, usize),
        mut is_next: bool,
        spellings: &Spellings,
    ) -> Result<Self> {
        let (mut survey, mut fields) = (Self::new(width), Vec::new());
        while let count @ 1.. = rows.read_table_row(&mut fields, width)? {
            if count != width {
                return Err(rows.flaw(format_args!(
                    "has {count} fields, and line {first_line} has {width}; mend it, or give delim or skip"
                )));
            }
            let columns = if std::mem::take(&mut is_next) && may_be_units(&fields) {
                &mut survey.units
            } else if is_total(fields[0].raw) {
                &mut survey.totals
            } else {
                &mut survey.columns
            };
            for (column, field) in columns.iter_mut().zip(&fields) {
                column.add(field.raw, spellings);
            }
            fields.clear();
        }
        Ok(survey)
    }

    pub fn merged(mut self, later: &Self) -> Self {
        Seen::merge_all(&mut self.columns, &later.columns);
        Seen::merge_all(&mut self.totals, &later.totals);
        Seen::merge_all(&mut self.units, &later.units);
        self
    }

    /// Whether it has rows of totals, which are so labelled in a first column that is otherwise not text.
    pub fn settle_totals(&mut self) -> bool {
        let has_totals = !self.totals[0].is_empty() && !self.columns[0].is_text();
        if !has_totals {
            Seen::merge_all(&mut self.columns, &self.totals);
        }
        has_totals
    }

    /// Whether the row under the header has units, and only over columns that are otherwise not text.
    pub fn settle_units(&mut self, has_header: bool) -> bool {
        let pairs = self.units.iter().zip(&self.columns);
        let mut filled = pairs.filter(|(unit, _)| !unit.is_empty()).peekable();
        let has_units = has_header
            && filled.peek().is_some()
            && filled.all(|(unit, column)| unit.is_word() && !column.is_text());
        if !has_units {
            Seen::merge_all(&mut self.columns, &self.units);
        }
        has_units
    }
}
