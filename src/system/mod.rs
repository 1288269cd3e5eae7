//! The tables that describe the database: `system.*` and `information_schema.*`. They only read.

pub(crate) mod information_schema;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use datafusion::execution::SessionState;
use terrane_store::{Migration, Snapshot, Transaction};

use crate::history::{Finished, History, Progress};
use crate::schedule::{Scheduler, Window};
use crate::workers::{self, Load, WorkerRow};

pub(crate) const CATALOG: &str = "terrane";
pub(crate) const SCHEMA: &str = "public";

/// Brings up to date what the table of that name shows, where that takes waiting.
pub(crate) async fn measure(
    name: &str,
    transaction: &Transaction,
    state: &SessionState,
) -> crate::Result<()> {
    if let ("scheduler", Some(scheduler)) = (name, state.config().get_extension::<Scheduler>()) {
        scheduler.note_freshness(transaction.freshness().await?);
    } else if let ("workers", Some(workers)) = (name, workers::of(state)) {
        workers.refresh().await;
    }
    Ok(())
}

/// The rows of `schema.name`, if that is one of these tables.
pub(crate) fn table(
    schema: &str,
    name: &str,
    snapshot: &Snapshot,
    history: &History,
    state: &SessionState,
) -> Option<RecordBatch> {
    match (schema, name) {
        ("system", "layout") => Some(layout(snapshot)),
        ("system", "queries") => Some(queries(history)),
        ("system", "migrations") => Some(migrations(snapshot, history)),
        ("system", "scheduler") => Some(windows(
            &state.config().get_extension::<Scheduler>()?.windows(),
        )),
        ("system", "workers") => Some(workers(
            &workers::of(state)
                .map(|all| all.listing())
                .unwrap_or_default(),
        )),
        ("information_schema", _) => information_schema::table(name, snapshot),
        _ => None,
    }
}

/// Makes a small table a column at a time, from a list of anything.
pub(crate) struct Listing<'a, T> {
    rows: &'a [T],
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<'a, T> Listing<'a, T> {
    pub fn of(rows: &'a [T]) -> Self {
        Self {
            rows,
            columns: Vec::new(),
        }
    }

    fn column(mut self, name: &'static str, values: ArrayRef) -> Self {
        self.columns.push((name, values, true));
        self
    }

    pub fn text<S: AsRef<str>>(self, name: &'static str, value: impl Fn(&'a T) -> S) -> Self {
        self.optional_text(name, |row| Some(value(row)))
    }

    pub fn optional_text<S: AsRef<str>>(
        self,
        name: &'static str,
        value: impl Fn(&'a T) -> Option<S>,
    ) -> Self {
        let values: StringViewArray = self.rows.iter().map(value).collect();
        self.column(name, Arc::new(values))
    }

    pub fn integer<N: Into<Option<i64>>>(
        self,
        name: &'static str,
        value: impl Fn(&T) -> N,
    ) -> Self {
        let values: Int64Array = self.rows.iter().map(|row| value(row).into()).collect();
        self.column(name, Arc::new(values))
    }

    pub fn float<N: Into<Option<f64>>>(self, name: &'static str, value: impl Fn(&T) -> N) -> Self {
        let values: Float64Array = self.rows.iter().map(|row| value(row).into()).collect();
        self.column(name, Arc::new(values))
    }

    pub fn finish(self) -> RecordBatch {
        RecordBatch::try_from_iter_with_nullable(self.columns)
            .expect("the columns are of one length")
    }
}

fn layout(snapshot: &Snapshot) -> RecordBatch {
    let mut rows = Vec::new();
    for table in snapshot.tables() {
        for (group, ids) in (0..).zip(&table.layout().groups) {
            rows.extend(ids.iter().map(|&id| (table, group, id)));
        }
    }
    Listing::of(&rows)
        .text("table_name", |(table, ..)| &table.definition().name)
        .integer("group_id", |&(_, group, _)| -> i64 { group })
        .text("column_name", |(table, _, id)| {
            &table.definition().column(*id).name
        })
        .integer("bytes", |(table, _, id)| {
            (table.segments().iter().map(|s| s.column_bytes(*id) as i64)).sum::<i64>()
        })
        .finish()
}

fn migrations(snapshot: &Snapshot, history: &History) -> RecordBatch {
    let done = snapshot
        .migrations()
        .iter()
        .map(|done| (Migration::clone(done), "done", None));
    let running = history.migrating().into_iter().map(|running| {
        let Progress {
            table_name,
            rows,
            total_rows,
        } = running.progress();
        let (sql, started_at, elapsed_ms) = (
            running.sql.clone(),
            running.started_at,
            running.elapsed_ms(),
        );
        (
            Migration {
                table_name,
                sql,
                method: String::new(),
                started_at,
                elapsed_ms,
                rows,
                bytes_written: 0,
            },
            "running",
            Some(total_rows),
        )
    });
    let rows: Vec<_> = done.chain(running).collect();
    let times =
        TimestampMicrosecondArray::from_iter_values(rows.iter().map(|(row, ..)| row.started_at));
    Listing::of(&rows)
        .column("started_at", Arc::new(times))
        .text("table_name", |(row, ..)| &row.table_name)
        .text("sql", |(row, ..)| &row.sql)
        .text("state", |(_, state, _)| state)
        .optional_text("method", |(row, _, running)| {
            running.is_none().then_some(&row.method)
        })
        .integer("rows", |(row, ..)| row.rows as i64)
        .integer("total_rows", |(row, _, running)| {
            running.unwrap_or(Some(row.rows)).map(|rows| rows as i64)
        })
        .integer("bytes_written", |(row, _, running)| {
            running.is_none().then_some(row.bytes_written as i64)
        })
        .float("elapsed_ms", |(row, ..)| row.elapsed_ms)
        .finish()
}

fn windows(rows: &[Window]) -> RecordBatch {
    let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.started_at));
    Listing::of(rows)
        .column("started_at", Arc::new(times))
        .float("elapsed_ms", |row| (row.seconds * 1e6).round() / 1e3)
        .integer("admitted", |row| row.admitted as i64)
        .integer("refused", |row| row.refused as i64)
        .integer("on_time", |row| row.on_time as i64)
        .integer("missed", |row| row.missed as i64)
        .float("miss_ratio", Window::miss_ratio)
        .float("utilisation", |row| row.utilisation)
        .float("admission_bound", |row| row.bound)
        .float("freshness", |row| row.freshness)
        .finish()
}

fn queries(history: &History) -> RecordBatch {
    let rows: Vec<Arc<Finished>> = history.read().statements.iter().cloned().collect();
    let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.started_at));
    Listing::of(&rows)
        .column("started_at", Arc::new(times))
        .text("sql", |row| &row.sql)
        .float("elapsed_ms", |row| row.elapsed_ms)
        .integer("rows", |row| row.rows as i64)
        .integer("requests", |row| row.requests as i64)
        .integer("bytes_read", |row| row.bytes_read as i64)
        .integer("bytes_written", |row| row.bytes_written as i64)
        .optional_text("error", |row| row.error.as_ref())
        .finish()
}

fn workers(rows: &[WorkerRow]) -> RecordBatch {
    type Figure = fn(&Load) -> u64;
    let figures: [(_, Figure); _] = [
        ("threads", |load| load.threads),
        ("running", |load| load.running),
        ("tasks", |load| load.tasks),
        ("cpu_ms", |load| load.cpu_ms),
        ("memory_bytes", |load| load.memory_bytes),
        ("rows_scanned", |load| load.rows_scanned),
        ("bytes_read", |load| load.bytes_read),
        ("bytes_written", |load| load.bytes_written),
        ("bytes_asked", |load| load.bytes_asked),
        ("bytes_sent", |load| load.bytes_sent),
        ("subscriptions", |load| load.subscriptions),
        ("objects", |load| load.objects),
        ("examined", |load| load.examined),
    ];
    let listing = Listing::of(rows)
        .text("address", |row| &row.address)
        .text("state", |row| row.state)
        .optional_text("error", |row| row.error.as_ref())
        .optional_text("version", |row| Some(&row.load.as_ref()?.version));
    let listing = figures
        .into_iter()
        .fold(listing, |listing, (name, figure)| {
            listing.integer(name, |row| {
                row.load.as_ref().map(|load| figure(load) as i64)
            })
        });
    listing.finish()
}
