//! A table's options, in CREATE TABLE … WITH and ALTER TABLE … SET.

use arrow::datatypes::{DataType, TimeUnit};
use sqlparser::ast::{CreateTableOptions, Expr, ObjectName, SqlOption};
use terrane_sql::Setting;
use terrane_store::{ClockKind, Definition, EventTime, TableId};

use super::Rows;
use super::dispatch::Execution;
use crate::error::refuse;
use crate::table::find_column;
use crate::{Result, layout, types};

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
    let (mut column, mut valid_for, mut clock) = (None, None, None);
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
            _ => refuse!(
                BadOption,
                "there is no table option {name}; there are layout, layout_window, event_time, valid_for and clock"
            ),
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

impl Execution<'_> {
    pub(super) fn set_options(&mut self, name: &ObjectName, settings: &[Setting]) -> Result<Rows> {
        let table = self.table(name)?;
        let fixed = ["event_time", "valid_for", "clock"];
        if let Some((name, _)) = settings
            .iter()
            .find(|(name, _)| fixed.contains(&name.as_str()))
        {
            refuse!(
                Unsupported,
                "{name} can only be set when a table is created"
            );
        }
        let mut definition = Definition::clone(table.definition());
        define(&mut definition, settings)?;
        if definition.layout_window != table.definition().layout_window {
            self.transaction.redefine_table(table.id(), definition)?;
        }
        self.apply_layout_option(table.id(), settings)?;
        Ok(Rows::none())
    }

    pub(super) fn apply_layout_option(&mut self, id: TableId, settings: &[Setting]) -> Result<()> {
        if let Some((_, text)) = settings.iter().rfind(|(name, _)| name == "layout") {
            let table = self.transaction.reader(id).table().clone();
            let layout = layout::setting::parse(text, table.definition(), table.layout())?;
            self.transaction.set_layout(id, layout)?;
        }
        Ok(())
    }
}
