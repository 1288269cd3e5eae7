//! A table's options, in CREATE TABLE … WITH and ALTER TABLE … SET.

use arrow::datatypes::{DataType, TimeUnit};
use sqlparser::ast::{CreateTableOptions, Expr, SqlOption};
use terrane_sql::Setting;
use terrane_store::{ClockKind, Definition, EventTime, TableId};

use super::dispatch::Execution;
use crate::error::refuse;
use crate::table::find_column;
use crate::{Error, ErrorKind, Result, layout, types};

const LONGEST_WINDOW: usize = 100_000;

pub(super) fn settings_of(options: &CreateTableOptions) -> Result<Vec<Setting>> {
    let setting = |option: &SqlOption| match option {
        SqlOption::KeyValue { key, value } => {
            let value = match value {
                Expr::Value(literal) => literal.clone().into_string(),
                Expr::Identifier(name) => Some(name.value.clone()),
                _ => None,
            }
            .unwrap_or_else(|| value.to_string());
            Ok((key.value.to_lowercase(), value))
        }
        other => refuse!(BadOption, "{other} is not an option; write name = 'value'"),
    };
    match options {
        CreateTableOptions::None => Ok(Vec::new()),
        CreateTableOptions::With(options) => options.iter().map(setting).collect(),
        other => refuse!(
            BadOption,
            "give options as WITH (name = 'value'), not {other}"
        ),
    }
}

/// Applies the options that belong to a definition: all but `layout`.
pub(super) fn define(definition: &mut Definition, settings: &[Setting]) -> Result<()> {
    let time = definition.event_time;
    let (mut column, mut valid_for, mut clock) = (
        time.map(|time| definition.position(time.column)),
        time.and_then(|time| time.valid_for),
        time.map(|time| time.clock),
    );
    for (name, value) in settings {
        match (name.as_str(), value.to_lowercase().as_str()) {
            ("layout", _) => {}
            ("layout_window", _) => match value.parse() {
                Ok(length @ 1..=LONGEST_WINDOW) => definition.layout_window = Some(length),
                _ => refuse!(
                    BadOption,
                    "layout_window is a number from 1 to {LONGEST_WINDOW}, not {value}"
                ),
            },
            ("event_time", _) => column = Some(find_column(definition, value)?),
            ("valid_for", _) => {
                let interval = value.trim_start_matches("INTERVAL ").trim_matches('\'');
                valid_for =
                    Some(types::positive_micros(&interval.into()).map_err(|e| e.within(name))?);
            }
            ("clock", "wall") => clock = Some(ClockKind::Wall),
            ("clock", "event") => clock = Some(ClockKind::Event),
            ("clock", _) => refuse!(BadOption, "clock is 'wall' or 'event', not '{value}'"),
            _ => return Err(unknown(name)),
        }
    }
    let Some(place) = column else {
        if valid_for.is_some() || clock.is_some() {
            refuse!(BadOption, "valid_for and clock need an event_time");
        }
        return Ok(());
    };
    let column = &mut definition.columns[place];
    let DataType::Timestamp(_, zone) = &column.data_type else {
        let found = types::type_name(&column.data_type);
        refuse!(
            BadOption,
            "the event_time \"{}\" must be a timestamp, not {found}",
            column.name
        );
    };
    column.data_type = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
    column.nullable = false;
    definition.event_time = Some(EventTime {
        column: column.id,
        valid_for,
        clock: clock.unwrap_or(ClockKind::Wall),
    });
    Ok(())
}

fn unknown(name: &str) -> Error {
    ErrorKind::BadOption.because(format!("there is no table option {name}; there are layout, layout_window, event_time, valid_for and clock"))
}

/// Gives an option of a definition its default.
pub(super) fn reset(definition: &mut Definition, name: &str) -> Result<()> {
    let time = definition.event_time.iter_mut();
    match &*name.to_lowercase() {
        "layout" => {}
        "layout_window" => definition.layout_window = None,
        "event_time" => definition.event_time = None,
        "valid_for" => time.for_each(|time| time.valid_for = None),
        "clock" => time.for_each(|time| time.clock = ClockKind::Wall),
        _ => return Err(unknown(name)),
    }
    Ok(())
}

impl Execution<'_> {
    pub(super) fn apply_layout_option(&mut self, id: TableId, settings: &[Setting]) -> Result<()> {
        if let Some((_, text)) = settings.iter().rfind(|(name, _)| name == "layout") {
            let table = self.transaction.reader(id).table().clone();
            let layout = layout::setting::parse(text, table.definition(), table.layout())?;
            self.transaction.set_layout(id, layout)?;
        }
        Ok(())
    }
}
