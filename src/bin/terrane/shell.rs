//! The interactive shell.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use etcetera::BaseStrategy;
use indicatif::{ProgressBar, ProgressStyle};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use terrane::{Database, Script};

use crate::arguments::Engine;
use crate::runner::Runner;
use crate::table::printable;
use crate::{commands, report};

/// A schema change shows its progress once it has taken this long.
const PROGRESS_PAUSE: Duration = Duration::from_millis(200);

pub async fn run(mut runner: Runner, database: &Database, engine: &Engine) -> Result<()> {
    println!(
        "terrane {}, on {}",
        env!("CARGO_PKG_VERSION"),
        engine.database.display()
    );
    println!("Type .help for help, and .quit to leave.");
    let mut editor = DefaultEditor::new()?;
    let history = history_file();
    // The shell works as well without a history.
    let _ = history.as_ref().map(|file| editor.load_history(file));

    let (mut script, mut entry) = (Script::default(), String::new());
    loop {
        let prompt = match (script.is_unfinished(), runner.session.in_transaction()) {
            (true, _) => "      ... ",
            (false, true) => "terrane*> ",
            (false, false) => "terrane> ",
        };
        let line = match editor.readline(prompt) {
            Err(ReadlineError::Interrupted) => {
                (script, entry) = Default::default();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        let is_command = !script.is_unfinished() && commands::is_command(&line);
        entry += &format!("{line}\n");
        if !is_command {
            script.push(&format!("{line}\n"));
        }
        // A statement is one entry, however many lines it has.
        if !script.is_unfinished() {
            editor.add_history_entry(std::mem::take(&mut entry).trim())?;
            let _ = history.as_ref().map(|file| editor.append_history(file));
        }

        let statements: Vec<_> = script.by_ref().collect();
        let work = async {
            for sql in statements {
                let _progress = Progress::show(database.clone());
                runner.statement(&sql).await?;
            }
            if is_command {
                commands::run(&mut runner, &line).await
            } else {
                Ok(true)
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("cancelled")),
        };
        match outcome {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(error) => report(&error),
        }
    }
}

/// Draws a bar for a schema change that is running, until it is dropped.
struct Progress(tokio::task::JoinHandle<()>, ProgressBar);

impl Progress {
    fn show(database: Database) -> Self {
        let style =
            |template| ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style(""));
        let drawn = bar.clone();
        let draw = async move {
            loop {
                tokio::time::sleep(PROGRESS_PAUSE).await;
                let Some(running) = database.migrations().pop() else {
                    continue;
                };
                drawn.set_style(style(match running.total_rows {
                    Some(_) => "{msg} {wide_bar} {human_pos} of {human_len} rows, {elapsed}",
                    None => "{msg} {human_pos} rows, {elapsed}",
                }));
                drawn.update(|state| {
                    state.set_len(running.total_rows.unwrap_or(0).max(running.rows));
                    state.set_pos(running.rows);
                });
                drawn.set_message(format!("changing {}:", printable(&running.table_name)));
            }
        };
        Self(tokio::spawn(draw), bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.abort();
        if !self.1.message().is_empty() {
            self.1.finish_and_clear();
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let folder = etcetera::choose_base_strategy()
        .ok()?
        .data_dir()
        .join("terrane");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}
