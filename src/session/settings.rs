//! SET, RESET and SHOW of a session's settings: DataFusion's, and the optimizer's switches.

use std::sync::Arc;

use datafusion::config::{ConfigEntry, ConfigOptions};
use datafusion::execution::SessionState;
use itertools::Itertools;
use sqlparser::ast::{Expr, Ident, Reset, ResetStatement, Set};

use super::Rows;
use crate::Result;
use crate::error::refuse;
use crate::system::Listing;

pub(super) fn set(state: &mut SessionState, set: &Set) -> Result<()> {
    let Set::SingleAssignment {
        variable, values, ..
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
        values => values.iter().join(", "),
    };
    let name = entry(state, &variable.to_string())?.key;
    Ok(state.config_mut().options_mut().set(&name, &value)?)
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
    let mut options = defaults.config_options().as_ref().clone();
    for (now, default) in entries(state.config_options())
        .iter()
        .zip(entries(&options))
    {
        if let Some(value) = now
            .value
            .as_ref()
            .filter(|_| now.value != default.value && now.key != forgotten)
        {
            options.set(&now.key, value)?;
        }
    }
    *Arc::make_mut(state).config_mut().options_mut() = options;
    Ok(())
}

pub(super) fn show(state: &SessionState, name: &[Ident]) -> Result<Rows> {
    let entries = match name.iter().map(|part| &part.value).join(".") {
        name if name.eq_ignore_ascii_case("all") => entries(state.config_options()),
        name => vec![entry(state, &name)?],
    };
    let listing = Listing::of(&entries)
        .text("name", |entry| &entry.key)
        .optional_text("value", |entry| entry.value.as_ref());
    Ok(listing.finish().into())
}

fn entry(state: &SessionState, name: &str) -> Result<ConfigEntry> {
    let mut entries = entries(state.config_options()).into_iter();
    match entries.find(|entry| entry.key.eq_ignore_ascii_case(name)) {
        Some(entry) => Ok(entry),
        None => refuse!(BadOption, "there is no setting {name}; SHOW ALL lists them"),
    }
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
