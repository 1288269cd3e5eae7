//! The shell's own commands, in DuckDB's spelling and in psql's.

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;

use crate::arguments::Source;
use crate::output::Format;
use crate::runner::Runner;

#[derive(Clone, Copy)]
enum Action {
    Help,
    Quit,
    Describe,
    Mode,
    Timer,
    Read,
}

/// Each command's spellings, what it takes, and what it does.
const COMMANDS: [(Action, &[&str], &str, &str); 6] = [
    (Action::Help, &[".help", "\\?"], "", "show this"),
    (
        Action::Quit,
        &[".quit", ".exit", "\\q"],
        "",
        "leave; so does Ctrl-D",
    ),
    (
        Action::Describe,
        &[".tables", ".schema", "\\d", "\\dt"],
        "[TABLE]",
        "list the tables, or describe one",
    ),
    (
        Action::Mode,
        &[".mode"],
        "table|csv|json|none",
        "choose how rows are printed",
    ),
    (
        Action::Timer,
        &[".timer", "\\timing"],
        "[on|off]",
        "time each statement",
    ),
    (
        Action::Read,
        &[".read", "\\i"],
        "FILE",
        "run the statements in a file",
    ),
];

pub fn is_command(line: &str) -> bool {
    line.trim_start().starts_with(['.', '\\'])
}

/// Runs a command. Returns whether the shell should go on.
pub async fn run(runner: &mut Runner, line: &str) -> Result<bool> {
    let line = line.trim().trim_end_matches(';');
    let (name, argument) = line
        .split_once(' ')
        .map_or((line, ""), |(n, a)| (n, a.trim()));
    let Some((action, ..)) = COMMANDS.iter().find(|(_, names, ..)| names.contains(&name)) else {
        bail!("there is no command {name}; .help lists them");
    };
    match (action, argument) {
        (Action::Quit, _) => return Ok(false),
        (Action::Help, _) => {
            println!("End a statement with ; and cancel one with Ctrl-C.\n");
            for (_, names, takes, purpose) in COMMANDS {
                println!("{:<36}{purpose}", format!("{} {takes}", names.join(" ")));
            }
        }
        (Action::Describe, "") => runner.statement("SHOW TABLES").await?,
        (Action::Describe, table) => runner.statement(&format!("DESCRIBE {table}")).await?,
        (Action::Mode, format) => {
            let unknown = |_| anyhow!("the modes are table, csv, json and none");
            runner.output.format = Format::from_str(format, true).map_err(unknown)?;
        }
        (Action::Timer, "") => runner.timer = !runner.timer,
        (Action::Timer, "on" | "off") => runner.timer = argument == "on",
        (Action::Timer, _) => bail!("{name} takes on or off"),
        (Action::Read, file) => {
            runner
                .run(&Source::File(file.trim_matches('\'').into()))
                .await?
        }
    }
    Ok(true)
}
