//! The query log: recent statements, and for each table the columns that they read and wrote.
//!
//! It lives in memory and is saved now and then, so a statement never waits for it. A crash loses its
//! last second or two, which costs nothing but hints.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use terrane_store::{ColumnId, IoCounters, Store, Table, TableId, Urgency};

use crate::Result;

pub(crate) const DEFAULT_LAYOUT_WINDOW: usize = 1000;
const STATEMENTS_KEPT: usize = 1000;
const SQL_BYTES_KEPT: usize = 2000;
const NOTE: &str = "queries";

/// One row of `system.queries`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finished {
    pub started_at: i64,
    pub sql: String,
    pub elapsed_ms: f64,
    pub rows: u64,
    pub requests: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub error: Option<String>,
}

impl Finished {
    /// The part of a statement's text that the log keeps.
    pub fn excerpt(sql: &str) -> String {
        let sql = sql.trim();
        sql[..sql.floor_char_boundary(SQL_BYTES_KEPT)].to_owned()
    }
}

/// What one scan read of a table, or one UPDATE rewrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Access {
    pub reads: Vec<ColumnId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<ColumnId>,
    /// `None` for the whole table, however large it has become since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extent: Option<Extent>,
}

/// How much of a table an access touched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub segments: usize,
    pub row_groups: usize,
    /// Runs of neighbouring row groups.
    pub runs: usize,
}

/// A table's sliding window of statements.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Window {
    /// Each statement's accesses, the oldest first.
    pub statements: VecDeque<Arc<[Access]>>,
    /// How many statements there have ever been.
    pub total: u64,
    /// What `total` was at the last look at the layout, and at its last change.
    pub examined_at: u64,
    pub rearranged_at: u64,
    /// What a better layout would have saved the statements that have left the window since that change.
    pub waste: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Log {
    pub statements: VecDeque<Arc<Finished>>,
    pub windows: BTreeMap<TableId, Window>,
    #[serde(skip)]
    unsaved: bool,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    log: Mutex<Log>,
    saving: tokio::sync::Mutex<()>,
    migrating: Mutex<Vec<Weak<Migrating>>>,
}

impl History {
    /// Reads the saved log. A damaged one is reported and begun again: it holds none of the user's data.
    pub async fn load(store: &Store) -> Self {
        let saved = store.read_note(NOTE).await.map_err(|e| e.to_string());
        let log = saved.and_then(|saved| match saved {
            Some(bytes) => serde_json::from_slice(&bytes).map_err(|e| e.to_string()),
            None => Ok(Log::default()),
        });
        let log = log.inspect_err(|cause| tracing::warn!("starting a new query log: {cause}"));
        Self {
            log: Mutex::new(log.unwrap_or_default()),
            ..Self::default()
        }
    }

    /// Saves the log if it has changed.
    pub async fn save(&self, store: &Store) -> Result<()> {
        let _one_at_a_time = self.saving.lock().await;
        let log = {
            let mut log = self.log.lock();
            if !std::mem::take(&mut log.unsaved) {
                return Ok(());
            }
            let snapshot = store.snapshot();
            let tables: Vec<_> = snapshot.tables().map(|table| table.id()).collect();
            log.windows.retain(|id, _| tables.contains(id));
            log.clone()
        };
        let bytes = serde_json::to_vec(&log).expect("the log is plain data");
        let saved = store.write_note(NOTE, &bytes).await;
        self.log.lock().unsaved |= saved.is_err();
        Ok(saved?)
    }

    /// It is listed for as long as it is held.
    pub fn start_migrating(&self, table: &str, sql: &str, started_at: i64) -> Arc<Migrating> {
        let migrating = Arc::new(Migrating {
            table_name: table.to_owned(),
            sql: Finished::excerpt(sql),
            started_at,
            started: Instant::now(),
            rows: Arc::default(),
            total_rows: AtomicU64::default(),
        });
        let mut all = self.migrating.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&migrating));
        migrating
    }

    pub fn migrating(&self) -> Vec<Arc<Migrating>> {
        self.migrating
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    pub fn read(&self) -> MutexGuard<'_, Log> {
        self.log.lock()
    }

    pub fn edit(&self) -> MutexGuard<'_, Log> {
        let mut log = self.log.lock();
        log.unsaved = true;
        log
    }

    pub fn record(&self, statement: Finished) {
        let statements = &mut self.edit().statements;
        statements.push_back(Arc::new(statement));
        statements.drain(..statements.len().saturating_sub(STATEMENTS_KEPT));
    }
}

/// The length of a table's window.
pub(crate) fn window_length(table: &Table) -> usize {
    (table.definition().layout_window).unwrap_or(DEFAULT_LAYOUT_WINDOW)
}

/// Collects what one statement does to storage while it runs.
#[derive(Debug)]
pub(crate) struct Trace {
    pub history: Arc<History>,
    pub io: Arc<IoCounters>,
    pub urgency: Arc<Urgency>,
    /// For each table, the length of its window and the accesses.
    accesses: Mutex<BTreeMap<TableId, (usize, Vec<Access>)>>,
}

impl Trace {
    pub fn new(history: Arc<History>) -> Arc<Self> {
        Self::due(history, None)
    }

    pub fn due(history: Arc<History>, deadline: Option<Instant>) -> Arc<Self> {
        Arc::new(Self {
            history,
            urgency: Arc::new(Urgency::new(deadline)),
            io: Arc::default(),
            accesses: Mutex::default(),
        })
    }

    pub fn note(&self, table: &Table, access: Access) {
        let mut accesses = self.accesses.lock();
        let entry = accesses.entry(table.id());
        let (_, accesses) = entry.or_insert_with(|| (window_length(table), Vec::new()));
        accesses.push(access);
    }

    /// Adds the statement to the window of each table that it touched.
    pub fn finish(&self) {
        for (table, (length, accesses)) in std::mem::take(&mut *self.accesses.lock()) {
            let mut log = self.history.edit();
            let window = log.windows.entry(table).or_default();
            window.total += 1;
            window.statements.push_back(accesses.into());
            let excess = window.statements.len().saturating_sub(length);
            window.statements.drain(..excess);
        }
    }
}

/// A query in an application's own context ends only when its plan is dropped.
impl Drop for Trace {
    fn drop(&mut self) {
        self.finish();
    }
}

/// A schema change that is running.
#[derive(Debug)]
pub(crate) struct Migrating {
    pub table_name: String,
    pub sql: String,
    pub started_at: i64,
    started: Instant,
    pub rows: Arc<AtomicU64>,
    /// Zero while it is not known.
    pub total_rows: AtomicU64,
}

/// How far a schema change has come.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The table that it changes.
    pub table_name: String,
    /// The rows that it has gone through. Those that were written meanwhile may take it past the total.
    pub rows: u64,
    /// How many it expects to, unless that depends on a query.
    pub total_rows: Option<u64>,
}

impl Migrating {
    pub fn elapsed_ms(&self) -> f64 {
        self.started.elapsed().as_micros() as f64 / 1000.0
    }

    pub fn progress(&self) -> Progress {
        let total_rows = Some(self.total_rows.load(Ordering::Relaxed)).filter(|&total| total > 0);
        Progress {
            table_name: self.table_name.clone(),
            rows: self.rows.load(Ordering::Relaxed),
            total_rows,
        }
    }
}
