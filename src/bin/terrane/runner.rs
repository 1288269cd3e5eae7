//! Runs statements from arguments, files and standard input, each as soon as it has been read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use terrane::{Script, Session};

use crate::arguments::{Arguments, Source};
use crate::output::Output;
use crate::{is_closed_pipe, report};

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub struct Runner {
    pub session: Session,
    pub output: Output,
    pub timer: bool,
    keep_going: bool,
    all_succeeded: bool,
}

impl Runner {
    pub fn new(session: Session, arguments: &Arguments) -> Self {
        Self {
            session,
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

    pub async fn run(&mut self, source: &Source) -> Result<()> {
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
        loop {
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
                match self.statement(&sql).await {
                    Err(error) if self.keep_going && !is_closed_pipe(&error) => {
                        report(&error);
                        self.all_succeeded = false;
                    }
                    outcome => outcome?,
                }
            }
            if ended {
                return Ok(());
            }
        }
    }

    pub async fn statement(&mut self, sql: &str) -> Result<()> {
        let started = Instant::now();
        self.output.print(self.session.sql(sql).await?).await?;
        if self.timer {
            let line = format!("Time: {:.3} ms\n", started.elapsed().as_secs_f64() * 1000.0);
            io::stderr().write_all(line.as_bytes())?;
        }
        Ok(())
    }
}
