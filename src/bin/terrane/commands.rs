//! The shell's own commands, in DuckDB's spelling and in psql's.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;
use itertools::Itertools;

use crate::arguments::Source;
use crate::mistakes::nearest;
use crate::output::Format;
use crate::reports::texts;
use crate::runner::Runner;
use crate::table::printable;

const WATCH_SECONDS: f64 = 2.0;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
/// A file that reads itself stops here.
const MOST_NESTED_FILES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Help,
    Quit,
    Describe,
    Manual,
    Mode,
    Expanded,
    Timer,
    Read,
    Watch,
}

/// Each command's spellings, what it takes, and what it does.
#[rustfmt::skip]
const COMMANDS: [(Action, &[&str], &str, &str); 9] = [
    (Action::Help, &[".help", "\\?"], "", "show this"),
    (Action::Quit, &[".quit", ".exit", "\\q"], "", "leave; so does Ctrl-D"),
    (Action::Describe, &[".tables", ".schema", "\\d", "\\dt"], "[TABLE]", "list the tables, or describe one"),
    (Action::Manual, &[".manual", "\\df", "\\h"], "[FUNCTION]", "list the functions, or explain some"),
    (Action::Mode, &[".mode", "\\pset format"], "FORMAT", "table, line, csv, json, geojson or none"),
    (Action::Expanded, &["\\x"], "[on|off]", "print one column a line"),
    (Action::Timer, &[".timer", "\\timing"], "[on|off]", "time each statement"),
    (Action::Read, &[".read", "\\i"], "FILE", "run the statements in a file"),
    (Action::Watch, &[".watch", "\\watch"], "[SECONDS]", "repeat the last statement until Ctrl-C"),
];

pub fn is_command(line: &str) -> bool {
    let name = line.trim_start().strip_prefix(['.', '\\']);
    name.is_some_and(|name| !name.starts_with(|c: char| c.is_ascii_digit()))
}

/// Where the command starts that `text` begins with, after any lines of comment.
pub fn starts_at(text: &str) -> Option<usize> {
    let mut rest = text.trim_start();
    while rest.starts_with("--") {
        rest = rest.split_once('\n')?.1.trim_start();
    }
    is_command(rest).then_some(text.len() - rest.len())
}

pub fn spellings() -> impl Iterator<Item = &'static str> {
    COMMANDS
        .iter()
        .flat_map(|(_, names, ..)| names.iter().copied())
}

pub fn takes_a_file(line: &str) -> bool {
    line.contains(' ') && parse(line).is_some_and(|(action, _)| action == Action::Read)
}

/// The action, and its argument.
fn parse(line: &str) -> Option<(Action, &str)> {
    COMMANDS.iter().find_map(|&(action, names, ..)| {
        let rests = names
            .iter()
            .filter_map(|name| line.trim().strip_prefix(name));
        let mut rests =
            rests.filter(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace));
        Some((action, rests.next()?.trim()))
    })
}

pub async fn run(runner: &mut Runner, line: &str) -> Result<()> {
    let line = line.trim().trim_end_matches(';');
    let name = line.split_whitespace().next().unwrap_or_default();
    let Some((action, argument)) = parse(line) else {
        let near = nearest(name, spellings()).map(|near| format!("did you mean {near}? "));
        bail!(
            "there is no command {name}; {}.help lists them",
            near.unwrap_or_default()
        );
    };
    let switched = |is_on: bool| match argument {
        "" => Ok(!is_on),
        "on" | "off" => Ok(argument == "on"),
        _ => Err(anyhow!("{name} takes on or off")),
    };
    match action {
        Action::Quit => runner.has_quit = true,
        Action::Help => help()?,
        Action::Describe if argument.is_empty() => runner.statement("SHOW TABLES").await?,
        Action::Describe => describe(runner, argument).await?,
        Action::Manual => manual(runner, &argument.to_lowercase()).await?,
        Action::Mode => {
            let unknown = |_| anyhow!("the formats are table, line, csv, json, geojson and none");
            runner.output.format = Format::from_str(argument, true).map_err(unknown)?;
        }
        Action::Expanded => {
            let is_on = switched(runner.output.format == Format::Line)?;
            runner.output.format = if is_on { Format::Line } else { Format::Table };
        }
        Action::Timer => runner.timer = switched(runner.timer)?,
        Action::Read if argument.is_empty() => bail!("{name} takes a file"),
        Action::Read if runner.depth() >= MOST_NESTED_FILES => {
            bail!("files read each other over {MOST_NESTED_FILES} deep")
        }
        Action::Read => {
            Box::pin(runner.run(&Source::File(argument.trim_matches('\'').into()))).await?
        }
        Action::Watch => watch(runner, argument).await?,
    }
    Ok(())
}

fn help() -> Result<()> {
    let mut out = io::stdout().lock();
    writeln!(
        out,
        "End a statement with ; and cancel one with Ctrl-C. Tab completes, and Ctrl-R searches the history.\n"
    )?;
    for (_, names, takes, purpose) in COMMANDS {
        writeln!(
            out,
            "{:<33}{purpose}",
            format!("{} {takes}", names.join(" "))
        )?;
    }
    Ok(writeln!(
        out,
        "\nTo start: FROM 'file.csv'; or CREATE TABLE t AS FROM 'file.csv';"
    )?)
}

/// The columns, then the definition, which has the key and the options, and then the column groups.
async fn describe(runner: &mut Runner, name: &str) -> Result<()> {
    runner.statement(&format!("DESCRIBE {name}")).await?;
    let mut known = runner.session.vocabulary().relations.into_keys();
    let stored = known.find(|known| known.to_lowercase() == name.trim_matches('"').to_lowercase());
    let Some(stored) = stored.filter(|_| runner.output.format == Format::Table) else {
        return Ok(());
    };
    for row in texts(&mut runner.session, &format!("SHOW CREATE TABLE {name}")).await? {
        writeln!(io::stdout(), "{}", row[0].lines().map(printable).join("\n"))?;
    }
    let tables = crate::reports::column_groups(&mut runner.session).await?;
    for (_, groups) in tables.iter().filter(|(table, _)| *table == stored) {
        writeln!(
            io::stdout(),
            "Column groups: {}",
            printable(&groups.join(" "))
        )?;
    }
    Ok(())
}

/// The function of that name, or else those whose names have it.
async fn manual(runner: &mut Runner, wanted: &str) -> Result<()> {
    const MOST_EXPLAINED: usize = 5;
    let all = texts(&mut runner.session, "SHOW FUNCTIONS").await?;
    let wanted = wanted.trim_matches(['*', '(', ')']);
    let is_a_name = all.iter().any(|row| row[0] == wanted);
    let is_wanted = |row: &&Vec<String>| {
        if is_a_name {
            row[0] == wanted
        } else {
            row[0].contains(wanted)
        }
    };
    let found = all.iter().filter(is_wanted).collect_vec();
    let text = match found.len() {
        0 => {
            let near = nearest(wanted, all.iter().map(|row| &row[0]));
            bail!(
                "there is no function {wanted}{}",
                near.map(|near| format!("; did you mean {near}?"))
                    .unwrap_or_default()
            )
        }
        1..=MOST_EXPLAINED => {
            let syntax = |row: &Vec<String>| {
                if row[2].is_empty() {
                    row[0].clone()
                } else {
                    row[2].clone()
                }
            };
            let entries = found
                .iter()
                .map(|row| format!("{}\n    {}", syntax(row), row[3].replace('\n', "\n    ")));
            entries.into_iter().join("\n\n")
        }
        _ => found.iter().map(|row| &row[0]).join(" "),
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

async fn watch(runner: &mut Runner, seconds: &str) -> Result<()> {
    let seconds = if seconds.is_empty() {
        Some(WATCH_SECONDS)
    } else {
        seconds.parse().ok()
    };
    let pause = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let pause = pause.context("\\watch takes a number of seconds")?;
    let sql = runner
        .last_statement
        .clone()
        .context("there is no statement to repeat yet")?;
    loop {
        tokio::time::sleep(pause).await;
        if io::stdout().is_terminal() {
            runner.heading = format!(
                "{CLEAR_SCREEN}Every {pause:?}, until Ctrl-C: {}\n",
                printable(&sql)
            );
        }
        runner.statement(&sql).await?;
    }
}
