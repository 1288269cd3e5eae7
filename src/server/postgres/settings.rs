//! PostgreSQL's settings that clients ask for or set, and the other statements about the connection itself.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use itertools::Itertools;
use pgwire::messages::startup::ParameterStatus;
use sqlparser::ast::{self, DiscardObject, Reset, Set};

use super::connection::Connection;
use super::wire::Outcome;
use crate::error::refuse;
use crate::session::settings::assignment;
use crate::system::Listing;
use crate::{Result, Rows};

/// The version whose catalog and behaviour clients should expect.
pub(super) const SERVER_VERSION: &str = concat!("16.0 (terrane ", env!("CARGO_PKG_VERSION"), ")");

/// What a setting may be set to.
#[derive(Clone, Copy)]
enum Choice {
    /// It changes nothing here.
    Any,
    /// These, in lower case, mean the same as its one value.
    Only(&'static [&'static str]),
}
use Choice::*;

/// The name, the value, the choice, and whether a client is told it on connecting.
const SETTINGS: [(&str, &str, Choice, bool); 20] = [
    ("server_version", SERVER_VERSION, Only(&[]), true),
    ("server_version_num", "160000", Only(&[]), false),
    ("server_encoding", "UTF8", Only(&[]), true),
    (
        "client_encoding",
        "UTF8",
        Only(&["utf-8", "unicode", "sql_ascii"]),
        true,
    ),
    (
        "DateStyle",
        "ISO, MDY",
        Only(&["iso", "iso, ymd", "iso,mdy"]),
        true,
    ),
    ("IntervalStyle", "postgres", Only(&[]), true),
    (
        "TimeZone",
        "UTC",
        Only(&["etc/utc", "gmt", "+00:00", "0", "local"]),
        true,
    ),
    ("integer_datetimes", "on", Only(&[]), true),
    ("standard_conforming_strings", "on", Only(&["true"]), true),
    ("is_superuser", "off", Only(&[]), true),
    (
        "default_transaction_read_only",
        "off",
        Only(&["false"]),
        true,
    ),
    ("in_hot_standby", "off", Only(&[]), true),
    ("application_name", "", Any, true),
    (
        "search_path",
        "public",
        Only(&[
            "\"$user\", public",
            "public, pg_catalog",
            "pg_catalog, public",
        ]),
        false,
    ),
    ("bytea_output", "hex", Only(&[]), false),
    ("max_identifier_length", "63", Only(&[]), false),
    ("transaction_isolation", "repeatable read", Only(&[]), false),
    (
        "default_transaction_isolation",
        "repeatable read",
        Only(&["read committed"]),
        false,
    ),
    ("extra_float_digits", "1", Any, false),
    ("client_min_messages", "notice", Any, false),
];
/// PostgreSQL's nearest to `deadline`.
const TIMEOUT: &str = "statement_timeout";

fn known(name: &str) -> Option<&'static (&'static str, &'static str, Choice, bool)> {
    SETTINGS
        .iter()
        .find(|(known, ..)| known.eq_ignore_ascii_case(name))
}

/// Those that the client has changed.
#[derive(Clone, Default)]
pub(super) struct Settings(HashMap<&'static str, String>);

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        known(name).map(|(name, usual, ..)| self.0.get(name).map_or(*usual, String::as_str))
    }
}

pub(super) enum Local {
    Set(String, String),
    Show(String),
    /// A choice of isolation that snapshots satisfy.
    SetIsolation,
    /// One prepared statement, or all.
    Deallocate(Option<String>),
    DiscardAll,
}

impl Local {
    pub fn of(statement: &ast::Statement) -> Option<Self> {
        use ast::{
            TransactionAccessMode::ReadWrite, TransactionIsolationLevel::Serializable,
            TransactionMode::*,
        };
        let is_ours = |name: &String| known(name).is_some() || name.eq_ignore_ascii_case(TIMEOUT);
        match statement {
            ast::Statement::Set(Set::SetTimeZone { value, .. }) => Some(Self::Set(
                "TimeZone".to_owned(),
                value.to_string().replace('\'', ""),
            )),
            ast::Statement::Set(Set::SetNames { charset_name, .. }) => Some(Self::Set(
                "client_encoding".to_owned(),
                charset_name.value.clone(),
            )),
            ast::Statement::Set(Set::SetTransaction {
                modes,
                snapshot: None,
                ..
            }) => modes
                .iter()
                .all(|mode| {
                    matches!(mode, IsolationLevel(level) if *level != Serializable)
                        || *mode == AccessMode(ReadWrite)
                })
                .then_some(Self::SetIsolation),
            ast::Statement::Set(set) => assignment(set)
                .ok()
                .filter(|(name, _)| is_ours(name))
                .map(|(name, value)| Self::Set(name, value)),
            ast::Statement::Reset(reset)
                if let Reset::ConfigurationParameter(name) = &reset.reset =>
            {
                Some(name.to_string())
                    .filter(is_ours)
                    .map(|name| Self::Set(name, "default".to_owned()))
            }
            ast::Statement::ShowVariable { variable } => match variable
                .iter()
                .map(|word| word.value.to_lowercase())
                .join(" ")
                .as_str()
            {
                "transaction isolation level" => Some("transaction_isolation".to_owned()),
                "time zone" => Some("timezone".to_owned()),
                name => Some(name.to_owned()).filter(is_ours),
            }
            .map(Self::Show),
            ast::Statement::Deallocate { name, .. } => Some(Self::Deallocate(
                Some(name.value.clone()).filter(|name| !name.eq_ignore_ascii_case("all")),
            )),
            ast::Statement::Discard {
                object_type: DiscardObject::ALL,
            } => Some(Self::DiscardAll),
            _ => None,
        }
    }

    pub fn tag(&self) -> &'static str {
        match self {
            Self::Set(..) | Self::SetIsolation => "SET",
            Self::Show(_) => "SHOW",
            Self::Deallocate(Some(_)) => "DEALLOCATE",
            Self::Deallocate(None) => "DEALLOCATE ALL",
            Self::DiscardAll => "DISCARD ALL",
        }
    }
}

impl Connection<'_> {
    /// Takes the settings that a client logs in with, and tells it those that it must know.
    pub fn start_with(&mut self, given: &HashMap<String, String>) -> Outcome {
        // Drivers send their machine's zone unasked, and then go by the one that they are told.
        for (name, value) in given
            .iter()
            .filter(|(name, _)| !name.eq_ignore_ascii_case("timezone"))
        {
            if known(name).is_some() || [TIMEOUT, "deadline"].contains(&name.as_str()) {
                self.set(name, value)?;
            }
        }
        // As in `-c deadline=50ms`. A backslash keeps a space in a value.
        let options = given
            .get("options")
            .map_or(String::new(), |options| options.replace("\\ ", "\0"));
        for option in options.split_whitespace().filter(|&word| word != "-c") {
            let Some((name, value)) = option
                .trim_start_matches("--")
                .trim_start_matches("-c")
                .split_once('=')
            else {
                refuse!(
                    BadOption,
                    "the option {option} is not of the form -c name=value"
                );
            };
            self.set(name, &value.replace('\0', " "))?;
        }
        for (name, ..) in SETTINGS.iter().filter(|(.., is_told)| *is_told) {
            self.outbox.send(ParameterStatus::new(
                name.to_string(),
                self.settings.get(name).unwrap_or_default().to_owned(),
            ))?;
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let folded = value.trim_matches('\'').to_lowercase();
        match known(name) {
            None => self.session.set(
                if name.eq_ignore_ascii_case(TIMEOUT) {
                    "deadline"
                } else {
                    name
                },
                value,
            )?,
            Some((name, ..)) if folded == "default" => drop(self.settings.0.remove(name)),
            Some((name, _, Any, _)) => drop(self.settings.0.insert(name, value.to_owned())),
            Some((_, only, Only(same), _))
                if only.eq_ignore_ascii_case(&folded) || same.contains(&folded.as_str()) => {}
            Some((name, only, ..)) => refuse!(
                BadOption,
                "{name} is always {only} in terrane, and cannot be {value}"
            ),
        }
        Ok(())
    }

    pub async fn run_local(&mut self, local: &Local) -> Result<Option<Rows>> {
        match local {
            Local::Set(name, value) => self.set(name, value)?,
            Local::Show(name) => {
                let Some((name, ..)) = known(name) else {
                    let shown = self.session.sql("SHOW deadline").await?.collect().await?;
                    let value = shown[0].column(1).clone();
                    return Ok(Some(RecordBatch::try_from_iter([(TIMEOUT, value)])?.into()));
                };
                return Ok(Some(
                    Listing::of(&[self.settings.get(name)])
                        .optional_text(name, |value| *value)
                        .finish()
                        .into(),
                ));
            }
            Local::SetIsolation => {}
            Local::Deallocate(Some(name)) => drop(self.statements.remove(name)),
            Local::Deallocate(None) => self.statements.clear(),
            Local::DiscardAll => {
                self.session.sql("RESET ALL").await?;
                (self.settings, self.statements, self.portals) = Default::default();
            }
        }
        Ok(None)
    }
}
