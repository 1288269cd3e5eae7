//! SET, RESET and SHOW of a session's settings: its deadline, the optimizer's switches, and DataFusion's.

use std::sync::Arc;
use std::time::Duration;

use datafusion::config::{ConfigEntry, ConfigOptions};
use datafusion::execution::SessionState;
use itertools::Itertools;
use sqlparser::ast::{ContextModifier, Expr, Ident, Reset, ResetStatement, Set};

use super::Rows;
use crate::error::refuse;
use crate::files::FileAccess;
use crate::schedule::{Deadline, Scheduler};
use crate::system::Listing;
use crate::{Result, types};

const DEADLINE: &str = "deadline";
const MOST_THREADS: u64 = 1024;
const MOST_ITEMS: u64 = 1 << 20;
const LONGEST_DEADLINE: Duration = Duration::from_secs(365 * 86_400);

pub(super) fn deadline(state: &SessionState) -> Option<Duration> {
    Some(Option::as_ref(&*state.config().get_extension::<Option<Deadline>>()?)?.after)
}

/// A bare number is of milliseconds, as in PostgreSQL's settings.
fn set_deadline(state: &mut SessionState, value: &str) -> Result<()> {
    let after = match (value.to_lowercase().as_str(), value.parse::<f64>()) {
        ("off" | "default" | "null", _) | (_, Ok(0.0)) => None,
        (_, number) => {
            let interval = number.map_or(value.to_owned(), |_| format!("{value} ms"));
            let micros =
                types::positive_micros(&interval.into()).map_err(|error| error.within(DEADLINE))?;
            Some(Duration::from_micros(micros as u64).min(LONGEST_DEADLINE))
        }
    };
    let deadline = after
        .zip(state.config().get_extension::<Scheduler>())
        .map(|(after, scheduler)| scheduler.deadline(after));
    state.config_mut().set_extension(Arc::new(deadline));
    Ok(())
}

/// The name and the value of `SET name = value`.
pub(crate) fn assignment(set: &Set) -> Result<(String, String)> {
    let Set::SingleAssignment {
        scope: None | Some(ContextModifier::Session),
        variable,
        values,
        ..
    } = set
    else {
        refuse!(
            Unsupported,
            "this form of SET is not supported; use SET name = value"
        );
    };
    let value = match &values[..] {
        [Expr::Value(value)] => value
            .clone()
            .into_string()
            .unwrap_or_else(|| value.to_string()),
        [Expr::Interval(interval)]
            if let (Expr::Value(text), None) = (&*interval.value, &interval.leading_field) =>
        {
            text.clone().into_string().unwrap_or_default()
        }
        values => values.iter().join(", "),
    };
    Ok((variable.to_string(), value))
}

pub(super) fn set(state: &mut SessionState, name: &str, value: &str) -> Result<()> {
    match entry(state, name)?.key.as_str() {
        DEADLINE => set_deadline(state, value),
        name => {
            // DataFusion allocates by some of them unchecked, which could end the process.
            let most = match name.rsplit('.').next() {
                Some("target_partitions" | "planning_concurrency") => MOST_THREADS,
                Some("batch_size") => MOST_ITEMS,
                _ if state.config().get_extension::<FileAccess>().is_some() => MOST_ITEMS,
                _ => u64::MAX,
            };
            if value.parse::<u64>().is_ok_and(|number| number > most) {
                refuse!(BadOption, "{name} can be at most {most}");
            }
            Ok(state.config_mut().options_mut().set(name, value)?)
        }
    }
}

pub(super) fn reset(
    state: &mut Arc<SessionState>,
    defaults: &Arc<SessionState>,
    statement: &ResetStatement,
) -> Result<()> {
    let Reset::ConfigurationParameter(name) = &statement.reset else {
        *state = defaults.clone();
        return Ok(());
    };
    // Built again from the defaults, since a setting with no value cannot be set to none.
    let forgotten = entry(state, &name.to_string())?.key;
    if forgotten == DEADLINE {
        return set_deadline(Arc::make_mut(state), "off");
    }
    let mut options = defaults.config_options().as_ref().clone();
    for (name, value) in changed(state.config_options(), defaults.config_options()) {
        if name != forgotten {
            options.set(&name, &value)?;
        }
    }
    *Arc::make_mut(state).config_mut().options_mut() = options;
    Ok(())
}

/// The names and values of the settings that differ from their defaults.
pub(crate) fn changed(options: &ConfigOptions, defaults: &ConfigOptions) -> Vec<(String, String)> {
    let pairs = entries(options).into_iter().zip(entries(defaults));
    pairs
        .filter(|(now, default)| now.value != default.value)
        .filter_map(|(now, _)| Some((now.key, now.value?)))
        .collect()
}

pub(super) fn show(state: &SessionState, name: &[Ident]) -> Result<Rows> {
    let entries = match name.iter().map(|part| &part.value).join(".") {
        name if name.eq_ignore_ascii_case("all") => all_entries(state),
        name => vec![entry(state, &name)?],
    };
    let listing = Listing::of(&entries)
        .text("name", |entry| &entry.key)
        .optional_text("value", |entry| entry.value.as_ref());
    Ok(listing.finish().into())
}

fn entry(state: &SessionState, name: &str) -> Result<ConfigEntry> {
    let mut entries = all_entries(state).into_iter();
    match entries.find(|entry| entry.key.eq_ignore_ascii_case(name)) {
        Some(entry) => Ok(entry),
        None => refuse!(BadOption, "there is no setting {name}; SHOW ALL lists them"),
    }
}

fn all_entries(state: &SessionState) -> Vec<ConfigEntry> {
    let value = Some(deadline(state).map_or("off".to_owned(), |after| {
        format!("{} ms", after.as_micros() as f64 / 1e3)
    }));
    let mut all = entries(state.config_options());
    all.insert(
        0,
        ConfigEntry {
            key: DEADLINE.to_owned(),
            value,
            description: "",
        },
    );
    all
}

/// DataFusion lists an extension's settings without the prefix that sets them.
fn entries(options: &ConfigOptions) -> Vec<ConfigEntry> {
    let mut entries = options.entries();
    entries
        .iter_mut()
        .filter(|entry| !entry.key.contains('.'))
        .for_each(|entry| entry.key.insert_str(0, "terrane."));
    entries
}
