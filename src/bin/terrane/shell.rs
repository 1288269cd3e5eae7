//! The interactive shell.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use etcetera::BaseStrategy;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use terrane::Script;

use crate::arguments::Engine;
use crate::runner::Runner;
use crate::{commands, report};

pub async fn run(mut runner: Runner, engine: &Engine) -> Result<()> {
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

fn history_file() -> Option<PathBuf> {
    let folder = etcetera::choose_base_strategy()
        .ok()?
        .data_dir()
        .join("terrane");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}
