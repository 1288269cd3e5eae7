//! The interactive shell.

mod editing;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use etcetera::BaseStrategy;
use rustyline::error::ReadlineError;
use rustyline::{CompletionType, Config, Editor};
use sqlparser::tokenizer::Token;
use terrane::Script;

use self::editing::Editing;
pub use self::editing::has_colour;
use crate::commands;
use crate::mistakes::report;
use crate::runner::Runner;
use crate::words::tokens;

const HISTORY_ENTRIES: usize = 10_000;

/// `view` is the name of the file that was opened in place of a database.
pub async fn run(mut runner: Runner, location: &Path, view: Option<String>) -> Result<()> {
    let view = view
        .map(|view| format!(", as the view {view}"))
        .unwrap_or_default();
    println!(
        "terrane {}, on {}{view}",
        env!("CARGO_PKG_VERSION"),
        location.display()
    );
    println!("Type .help for help. `terrane demo` shows a fleet at work.");
    let config = Config::builder().completion_type(CompletionType::List);
    let mut editor = Editor::with_config(config.max_history_size(HISTORY_ENTRIES)?.build())?;
    let history = history_file();
    // The shell works as well without a history.
    let _ = history.as_ref().map(|file| editor.load_history(file));

    let (mut script, mut entry) = (Script::default(), String::new());
    while !runner.has_quit {
        let prompt = match (script.is_unfinished(), runner.session.in_transaction()) {
            (true, _) => "     ... ",
            (false, true) => "terrane*> ",
            (false, false) => "terrane> ",
        };
        editor.set_helper(Some(Editing {
            known: runner.session.vocabulary(),
            earlier: entry.clone(),
        }));
        let line = match editor.readline(prompt) {
            Err(ReadlineError::Interrupted) => {
                (script, entry) = Default::default();
                continue;
            }
            Err(ReadlineError::Eof) => break,
            line => line? + "\n",
        };
        let command = match !script.is_unfinished() && commands::is_command(&line) {
            true => Some(0),
            false => backslash_in(&entry, &line),
        };
        entry += &line;
        script.push(&line[..command.unwrap_or(line.len())]);
        // As in psql, a command ends the statement before it: `SELECT now() \watch 1`.
        if command.is_some() {
            script.end();
        }
        // A statement is one entry, however many lines it has.
        if !script.is_unfinished() {
            editor.add_history_entry(std::mem::take(&mut entry).trim())?;
            let _ = history.as_ref().map(|file| editor.append_history(file));
        }

        let statements = script
            .by_ref()
            .chain(command.map(|at| line[at..].to_owned()));
        let statements: Vec<_> = statements.collect();
        let work = async {
            for text in statements {
                runner.commands_and_statement(&text).await?;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("cancelled")),
        };
        if let Err(error) = outcome {
            report(&error);
        }
    }
    Ok(())
}

/// Where in `line` a command starts, outside strings and comments.
fn backslash_in(earlier: &str, line: &str) -> Option<usize> {
    line.find('\\')?;
    let tokens = tokens(&format!("{earlier}{line}"));
    let (_, place) = tokens
        .iter()
        .find(|(token, _)| *token == Token::Backslash)?;
    place.start.checked_sub(earlier.len())
}

fn history_file() -> Option<PathBuf> {
    let folder = etcetera::choose_base_strategy()
        .ok()?
        .data_dir()
        .join("terrane");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}
