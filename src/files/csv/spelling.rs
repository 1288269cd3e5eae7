//! Settles how each column of a CSV file is read, from every row. A sample would not do: in positions sorted by
//! time, the first 13th of a month can be a million rows in.

use std::ops::{BitAnd, BitOr};

use arrow::datatypes::{DataType, TimeUnit};

use super::numbers;
use super::times::{self, Moment};
use crate::error::refuse;
use crate::files::FileOptions;
use crate::{Result, types};

/// Ways to read a value, a bit for each. Of a number or a date there are two, one for each custom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fits(u16);

impl Fits {
    /// What fits nothing else.
    pub const TEXT: Self = Self(0);
    pub const BOOLEAN: Self = Self(0b11);
    pub const INTEGER: Self = Self(0b11 << 2);
    pub const DOUBLE: Self = Self(0b11 << 4);
    pub const DATE: Self = Self(0b11 << 6);
    pub const TIMESTAMP: Self = Self(0b11 << 8);
    pub const ZONED: Self = Self(0b11 << 10);
    /// A whole number that is negative as accountants write it. A column of only those is likelier labels: `(1)`, `18-`.
    pub const LABEL: Self = Self(0b11 << 12);
    pub const NUMBER: Self = Self(Self::INTEGER.0 | Self::DOUBLE.0);
    const MOMENT: Self = Self(Self::DATE.0 | Self::TIMESTAMP.0 | Self::ZONED.0);
    /// What a column fits before it has a value.
    const ANYTHING: Self = Self(u16::MAX);

    /// The two customs, under their names for numbers and for dates.
    pub const POINT: Self = Self(0x5555);
    pub const COMMA: Self = Self(0xaaaa);
    const MONTH_FIRST: Self = Self::POINT;
    pub const DAY_FIRST: Self = Self::COMMA;

    pub fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    fn customs(self) -> [bool; 2] {
        [self.has(Self::POINT), self.has(Self::COMMA)]
    }
}

impl BitAnd for Fits {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Fits {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What the options say of values.
#[derive(Clone, Debug)]
pub(super) struct Spellings {
    decimal: Fits,
    date_format: Option<String>,
    timestamp_format: Option<String>,
    null: String,
    is_all_text: bool,
}

impl Spellings {
    pub fn new(options: &FileOptions) -> Self {
        Self {
            decimal: match options.decimal_separator {
                Some(b',') => Fits::COMMA,
                Some(_) => Fits::POINT,
                None => Fits::ANYTHING,
            },
            date_format: options.date_format.clone(),
            timestamp_format: options.timestamp_format.clone(),
            is_all_text: options.is_all_text,
            null: options.null.clone().unwrap_or_default(),
        }
    }

    #[inline]
    pub fn is_null(&self, value: &str) -> bool {
        value.is_empty() || !self.null.is_empty() && value == self.null
    }

    pub fn is_text(&self, value: &str) -> bool {
        let mut column = Seen::default();
        column.add(value, self);
        !column.is_empty() && column.is_text()
    }

    #[inline]
    pub fn moment(&self, value: &str, is_day_first: bool) -> Option<Moment> {
        match (&self.timestamp_format, &self.date_format) {
            (None, None) => times::iso(value).or_else(|| times::written(value, is_day_first)),
            (timestamp, date) => (timestamp.as_ref())
                .and_then(|format| times::by_timestamp_format(value, format))
                .or_else(|| times::by_date_format(value, date.as_ref()?))
                .or_else(|| times::iso(value))
                .or_else(|| times::written(value, is_day_first).filter(|_| date.is_none())),
        }
    }

    fn has_formats(&self) -> bool {
        self.date_format.is_some() || self.timestamp_format.is_some()
    }
}

/// What a column's values so far allow.
#[derive(Clone, Debug)]
pub(super) struct Seen {
    fits: Fits,
    /// A value that the two customs read differently.
    doubtful: Option<String>,
}

impl Default for Seen {
    fn default() -> Self {
        Self {
            fits: Fits::ANYTHING,
            doubtful: None,
        }
    }
}

impl Seen {
    #[inline]
    pub fn add(&mut self, value: &str, spellings: &Spellings) {
        if self.fits == Fits::TEXT || spellings.is_null(value) {
            return;
        }
        let (mut fits, mut is_doubtful) = (Fits::TEXT, false);
        if self.fits.has(Fits::NUMBER) {
            fits = numbers::fits(value, self.fits.has(Fits::COMMA)) & spellings.decimal;
            is_doubtful =
                fits.customs() == [true; 2] && fits != Fits::NUMBER && value.contains(['.', ',']);
        }
        // In the user's format, a date may look like a number.
        if self.fits.has(Fits::MOMENT) && (fits == Fits::TEXT || spellings.has_formats()) {
            if let Some(moment) = times::iso(value).filter(|_| !spellings.has_formats()) {
                fits = moment.fits;
            } else {
                let [month, day] = [false, true].map(|day| spellings.moment(value, day));
                let both = month.as_ref().zip(day.as_ref());
                is_doubtful |= both.is_some_and(|(month, day)| month.micros != day.micros);
                let of = |moment: Option<Moment>| moment.map_or(Fits::TEXT, |moment| moment.fits);
                fits = fits | (of(month) & Fits::MONTH_FIRST) | (of(day) & Fits::DAY_FIRST);
            }
        }
        if fits == Fits::TEXT
            && ["true", "false"]
                .iter()
                .any(|b| b.eq_ignore_ascii_case(value))
        {
            fits = Fits::BOOLEAN;
        }
        self.fits = self.fits & fits;
        if is_doubtful && self.doubtful.is_none() {
            self.doubtful = Some(value.to_owned());
        }
    }

    pub fn merge_all(columns: &mut [Self], more: &[Self]) {
        for (own, more) in columns.iter_mut().zip(more) {
            own.fits = own.fits & more.fits;
            own.doubtful = own.doubtful.take().or_else(|| more.doubtful.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fits == Fits::ANYTHING
    }

    pub fn is_text(&self) -> bool {
        self.is_word() || self.fits.has(Fits::LABEL)
    }

    pub fn is_word(&self) -> bool {
        self.fits == Fits::TEXT
    }

    /// The one way to read the column. Where its own values leave two, the file's other columns may tell the custom.
    pub fn reading(
        &self,
        name: &str,
        all: &[Self],
        delimiter: u8,
        spellings: &Spellings,
    ) -> Result<Reading> {
        let mut kinds = [Fits::MOMENT, Fits::NUMBER, Fits::BOOLEAN].into_iter();
        let Some(kind) =
            kinds.find(|&kind| self.fits.has(kind) && !self.is_text() && !spellings.is_all_text)
        else {
            return Ok(Reading(Fits::TEXT));
        };
        // Only a fraction shows a custom for numbers: `10.100.200.123` is likelier an address than ten billion.
        let telling = all
            .iter()
            .filter(|column| !column.fits.has(Fits::INTEGER & Fits::COMMA));
        let customs = telling.map(|column| (column.fits & kind).customs());
        let shown = [[true, false], [false, true]]
            .map(|custom| customs.clone().any(|customs| customs == custom));
        let fits = self.fits & kind;
        let custom = match (&self.doubtful, fits.customs()) {
            (Some(value), [true, true]) => match (shown, value.contains(',')) {
                ([true, false], _) => Fits::POINT,
                ([false, true], has_comma) if has_comma || kind == Fits::MOMENT => Fits::COMMA,
                _ if kind == Fits::MOMENT => refuse!(
                    BadFile,
                    "nothing tells day from month in '{value}', in column \"{name}\"; give dateformat => '{}' or '{}'",
                    date_format(value, "%d", "%m"),
                    date_format(value, "%m", "%d")
                ),
                ([false, false], true) if delimiter == b';' => Fits::COMMA,
                ([_, false] | [true, _], false) => Fits::POINT,
                (_, false) if delimiter == b',' => Fits::POINT,
                _ => refuse!(
                    BadFile,
                    "nothing tells whether '{value}', in column \"{name}\", has a decimal point or comma; give decimal_separator => '.' or ','"
                ),
            },
            (_, [false, true])
                if fits.has(Fits::INTEGER) && !shown[1] && spellings.decimal != Fits::COMMA =>
            {
                Fits::TEXT
            }
            _ => Fits::ANYTHING,
        };
        Ok(Reading(Fits((fits & custom).0.isolate_lowest_one())))
    }
}

fn date_format(value: &str, first: &str, second: &str) -> String {
    let separator = if value.contains('/') { '/' } else { '-' };
    format!("{first}{separator}{second}{separator}%Y")
}

/// One of the ways.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading(pub Fits);

impl Reading {
    pub fn data_type(self) -> DataType {
        match self.0 {
            fits if fits.has(Fits::BOOLEAN) => DataType::Boolean,
            fits if fits.has(Fits::INTEGER) => DataType::Int64,
            fits if fits.has(Fits::DOUBLE) => DataType::Float64,
            fits if fits.has(Fits::DATE) => DataType::Date32,
            fits if fits.has(Fits::TIMESTAMP) => types::TIMESTAMP,
            fits if fits.has(Fits::ZONED) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
            }
            _ => DataType::Utf8View,
        }
    }
}
