//! Runs statements from arguments, files and standard input, each as soon as it has been read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use terrane::{Database, Script, Session};

use crate::arguments::{Arguments, Source};
use crate::mistakes::{point_at, report};
use crate::output::Output;
use crate::progress::Progress;
use crate::{commands, is_closed_pipe};

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub struct Runner {
    pub session: Session,
    pub output: Output,
    pub timer: bool,
    pub has_quit: bool,
    /// The last one that the user gave.
    pub last_statement: Option<String>,
    /// Printed with the next statement's first output.
    pub heading: String,
    database: Database,
    /// Each source that is being read holds a copy, which Ctrl-C drops too.
    reading: Arc<()>,
    has_terminal: bool,
    keep_going: bool,
    all_succeeded: bool,
}

impl Runner {
    pub fn new(database: &Database, arguments: &Arguments) -> Self {
        Self {
            session: database.session(),
            has_quit: false,
            last_statement: None,
            heading: String::new(),
            database: database.clone(),
            reading: Arc::default(),
            has_terminal: io::stderr().is_terminal(),
            output: Output {
                format: arguments.format,
                header: !arguments.no_header,
            },
            timer: arguments.timer,
            keep_going: arguments.keep_going,
            all_succeeded: true,
        }
    }

    /// Returns whether every statement succeeded.
    pub async fn run_all(&mut self, sources: &[Source]) -> Result<bool> {
        for source in sources {
            self.run(source).await?;
        }
        if self.session.in_transaction() {
            tracing::warn!("the script ended inside a transaction, which was rolled back");
        }
        Ok(self.all_succeeded)
    }

    /// How many sources are being read, one within another.
    pub fn depth(&self) -> usize {
        Arc::strong_count(&self.reading) - 1
    }

    pub async fn run(&mut self, source: &Source) -> Result<()> {
        let _counted = self.reading.clone();
        match source {
            Source::Text(sql) => self.read(sql.as_bytes(), "the command").await,
            Source::StandardInput => self.read(io::stdin().lock(), "standard input").await,
            Source::File(path) => {
                let name = path.display().to_string();
                let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
                self.read(BufReader::with_capacity(1 << 16, file), &name)
                    .await
            }
        }
    }

    async fn read(&mut self, mut input: impl BufRead, name: &str) -> Result<()> {
        let (mut script, mut bytes, mut first) = (Script::default(), Vec::new(), true);
        while !self.has_quit {
            // Up to a `;` and not a line's end, so that a program on a pipe gets its answer at once.
            // That byte is never part of a longer character.
            bytes.clear();
            let read = input.read_until(b';', &mut bytes);
            let ended = read.with_context(|| format!("cannot read {name}"))? == 0;
            let Ok(text) = std::str::from_utf8(&bytes) else {
                bail!("{name} is not UTF-8 text; save it as UTF-8");
            };
            script.push(
                text.strip_prefix(BYTE_ORDER_MARK)
                    .filter(|_| first)
                    .unwrap_or(text),
            );
            first = false;
            if ended {
                script.end();
            }
            for sql in &mut script {
                match self.commands_and_statement(&sql).await {
                    Err(error) if self.keep_going && !is_closed_pipe(&error) => {
                        report(&error);
                        self.all_succeeded = false;
                    }
                    outcome => outcome?,
                }
            }
            if ended {
                break;
            }
        }
        Ok(())
    }

    /// A command ends with its line, and so comes at the start of the text that a `;` ends.
    pub async fn commands_and_statement(&mut self, mut text: &str) -> Result<()> {
        while let Some(start) = commands::starts_at(text).filter(|_| !self.has_quit) {
            let (command, rest) = text[start..]
                .split_once('\n')
                .unwrap_or((&text[start..], ""));
            commands::run(self, command).await?;
            let mut script = Script::default();
            script.push(rest);
            if !script.is_unfinished() {
                return Ok(());
            }
            text = rest;
        }
        if self.has_quit {
            return Ok(());
        }
        self.last_statement = Some(text.to_owned());
        self.statement(text).await
    }

    pub async fn statement(&mut self, sql: &str) -> Result<()> {
        let started = Instant::now();
        let progress = self
            .has_terminal
            .then(|| Progress::show(self.database.clone()));
        let heading = std::mem::take(&mut self.heading);
        let rows = self.session.sql(sql).await.map_err(|error| {
            let pointed = self
                .has_terminal
                .then(|| point_at(&error, sql, &self.session.vocabulary()));
            pointed
                .flatten()
                .map_or_else(|| anyhow::Error::from(error), Into::into)
        })?;
        self.output.print(rows, heading, progress).await?;
        if self.timer {
            let line = format!("Time: {:.3} ms\n", started.elapsed().as_secs_f64() * 1000.0);
            io::stderr().write_all(line.as_bytes())?;
        }
        Ok(())
    }
}
