//! Shows on a terminal that a slow statement is still running.
//!
//! Not with indicatif, which fills its line: the `^C` that a terminal echoes then wraps, and the line is never erased.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use parking_lot::Mutex;
use terrane::Database;

use crate::table::printable;

const QUIET_TIME: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);
const ERASE_LINE: &str = "\r\x1b[K";

#[derive(PartialEq)]
enum Line {
    Blank,
    Drawn,
    Ended,
}

/// Draws on standard error until it is dropped.
pub struct Progress(Arc<Mutex<Line>>);

impl Progress {
    pub fn show(database: Database) -> Self {
        let (line, started) = (Arc::new(Mutex::new(Line::Blank)), Instant::now());
        let shown = Self(line.clone());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(PAUSE).await;
                let mut line = line.lock();
                if *line == Line::Ended {
                    return;
                } else if let Some(text) = describe(&database, started.elapsed()) {
                    let _ = write!(io::stderr(), "{ERASE_LINE}{text}");
                    *line = Line::Drawn;
                }
            }
        });
        shown
    }
}

/// A schema change knows how far it is, which is worth showing at once.
fn describe(database: &Database, elapsed: Duration) -> Option<String> {
    let seconds = elapsed.as_secs();
    let Some(change) = database.migrations().pop() else {
        return (elapsed >= QUIET_TIME).then(|| format!("running for {seconds} s; Ctrl-C cancels"));
    };
    let total = change
        .total_rows
        .map(|total| format!(" of {}", HumanCount(total.max(change.rows))));
    let (table, rows) = (printable(&change.table_name), HumanCount(change.rows));
    Some(format!(
        "changing {table:.24}: {rows}{} rows, {seconds} s",
        total.unwrap_or_default()
    ))
}

impl Drop for Progress {
    fn drop(&mut self) {
        if std::mem::replace(&mut *self.0.lock(), Line::Ended) == Line::Drawn {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
