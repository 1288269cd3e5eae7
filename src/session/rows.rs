//! What a statement returns.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::Database;
use crate::history::{Finished, Trace};
use crate::schedule::Scheduled;
use crate::{Error, Result};

/// The result of a statement: a stream of record batches.
///
/// A query runs as its rows are read, and dropping them cancels it. Any other statement has already
/// taken effect.
pub struct Rows {
    schema: SchemaRef,
    batches: Option<SendableRecordBatchStream>,
    is_query: bool,
    is_endless: bool,
    rows_affected: Option<u64>,
    /// After `batches`, so that the statement is logged once its plan is gone.
    pub(super) running: Option<Running>,
}

impl Rows {
    /// The result of a statement that gives no rows and counts none.
    pub(super) fn none() -> Self {
        Self {
            schema: Arc::new(Schema::empty()),
            batches: None,
            is_query: false,
            is_endless: false,
            rows_affected: None,
            running: None,
        }
    }

    pub(super) fn streaming(batches: SendableRecordBatchStream) -> Self {
        Self {
            schema: batches.schema(),
            batches: Some(batches),
            is_query: true,
            ..Self::none()
        }
    }

    pub(super) fn endless(batches: SendableRecordBatchStream) -> Self {
        Self {
            is_endless: true,
            ..Self::streaming(batches)
        }
    }

    pub(super) fn ready(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let batches = stream::iter(batches).map(Ok);
        Self::streaming(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    pub(super) fn affecting(mut self, rows: usize) -> Self {
        self.rows_affected = Some(rows as u64);
        self
    }

    /// The names and types of the columns. Names may repeat, as in `SELECT 1, 1`.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether the statement is of a kind that gives rows, even if it gives none this time.
    pub fn is_query(&self) -> bool {
        self.is_query
    }

    /// Whether it is a subscription, which waits for more rows instead of ending.
    pub fn is_endless(&self) -> bool {
        self.is_endless
    }

    /// How many rows were inserted, updated, deleted or copied.
    pub fn rows_affected(&self) -> Option<u64> {
        self.rows_affected
    }

    /// Reads all the rows.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self::ready(batch.schema(), vec![batch])
    }
}

impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rows")
            .field("schema", &self.schema)
            .field("rows_affected", &self.rows_affected)
            .finish_non_exhaustive()
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self {
            batches: Some(batches),
            running,
            ..
        } = &mut *self
        else {
            return Poll::Ready(None);
        };
        let mut next = |context: &mut Context<'_>| {
            batches
                .poll_next_unpin(context)
                .map(|batch| Ok(batch.transpose()?))
        };
        let next = ready!(match running
            .as_mut()
            .and_then(|running| running.scheduled.as_mut())
        {
            Some(scheduled) => scheduled.poll(context, next),
            None => next(context),
        })
        .transpose();
        match (&next, running) {
            (None, Some(running)) => running.scheduled.iter_mut().for_each(Scheduled::finish),
            (Some(Ok(batch)), Some(running)) => running.rows += batch.num_rows() as u64,
            (Some(Err(error)), Some(running)) => running.fail(error),
            _ => {}
        }
        if !matches!(next, Some(Ok(_))) {
            (self.batches, self.running) = (None, None);
        }
        Poll::Ready(next)
    }
}

/// A statement under way. Dropping it adds it to the query log.
pub(super) struct Running {
    /// Open for as long as its files are being read.
    _database: Database,
    pub trace: Arc<Trace>,
    pub scheduled: Option<Scheduled>,
    pub sql: String,
    pub started: (i64, Instant),
    pub rows: u64,
    error: Option<String>,
    /// Set on an error, if the statement is part of a transaction.
    pub transaction_failed: Option<Arc<AtomicBool>>,
}

impl Running {
    pub fn new(database: &Database, sql: &str, deadline: Option<Duration>) -> Self {
        let arrived = Instant::now();
        Self {
            scheduled: None,
            _database: database.clone(),
            trace: Trace::due(
                database.0.history.clone(),
                deadline.map(|after| arrived + after),
            ),
            sql: Finished::excerpt(sql),
            started: (database.0.clock.now_micros(), arrived),
            rows: 0,
            error: None,
            transaction_failed: None,
        }
    }

    pub fn fail(&mut self, error: &Error) {
        self.error = Some(Finished::excerpt(&error.to_string()));
        if let Some(failed) = &self.transaction_failed {
            failed.store(true, Ordering::Relaxed);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let io = &self.trace.io;
        self.trace.finish();
        self.trace.history.record(Finished {
            started_at: self.started.0,
            sql: std::mem::take(&mut self.sql),
            elapsed_ms: self.started.1.elapsed().as_micros() as f64 / 1000.0,
            rows: self.rows,
            requests: io.requests(),
            bytes_read: io.bytes_read(),
            bytes_written: io.bytes_written(),
            error: self.error.take(),
        });
    }
}
