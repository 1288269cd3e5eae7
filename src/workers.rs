//! What the engine asks of other processes. `cluster/` answers, and plugs in when a database is opened.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use terrane_spatial::standing::Couriers;
use terrane_store::{ColumnId, Snapshot, TableReader};

use crate::Result;
use crate::operators::Plan;
use crate::optimizer::Optimized;

/// A query that is ready to become operators, here or elsewhere.
#[derive(Clone)]
pub(crate) struct Query {
    pub optimized: Optimized,
    pub state: SessionState,
    pub snapshot: Arc<Snapshot>,
    /// Whether its rows are to keep the order of the table or file.
    pub in_order: bool,
}

/// A part of a schema change, which each worker does for its own rows. Only `session/schema` reads the orders.
#[derive(Clone, Debug)]
pub(crate) struct Errand {
    pub orders: Bytes,
    pub expressions: Vec<Expr>,
    pub batches: Vec<RecordBatch>,
    /// The table that is changed.
    pub table: TableReader,
    /// When the transaction began.
    pub now: i64,
}

/// How errands come by their rows.
pub(crate) enum Job<'a> {
    /// Each worker has its own stored segments of the errand's table, with these columns.
    OnSegments(Errand, Vec<ColumnId>),
    /// Each has its share of a query's rows.
    OnRows(&'a Query, Errand),
    /// The first errand gives rows with these columns and then a tile, of so many. The second has those of its
    /// worker's tiles.
    ByTile {
        query: &'a Query,
        tiling: Errand,
        columns: Schema,
        tiles: usize,
        writing: Errand,
    },
}

/// What one worker's errand sends back.
pub(crate) type Report = Vec<Bytes>;

#[async_trait]
pub(crate) trait Workers: std::fmt::Debug + Send + Sync {
    /// `None` if the query is to run here alone.
    async fn plan(&self, query: &Query) -> Result<Option<Plan>>;

    /// A report from each worker, in the order of their rows. `None` if the job is to be done here.
    async fn run(&self, job: Job<'_>, state: &SessionState) -> Result<Option<Vec<Report>>>;

    /// For one standing join.
    fn couriers(&self) -> Box<dyn Couriers>;

    /// Asks each how it is.
    async fn refresh(&self);

    fn listing(&self) -> Vec<WorkerRow>;
}

#[async_trait]
pub(crate) trait Connect: std::fmt::Debug + Send + Sync {
    /// `home` is the database's folder or URL, if it has one.
    async fn connect(
        &self,
        home: Option<&str>,
        state: &mut SessionState,
    ) -> Result<Arc<dyn Workers>>;
}

pub(crate) struct Hook(pub Arc<dyn Workers>);

/// The database's workers, if it has any.
pub(crate) fn of(state: &SessionState) -> Option<Arc<dyn Workers>> {
    Some(state.config().get_extension::<Hook>()?.0.clone())
}

/// One row of `system.workers`.
pub(crate) struct WorkerRow {
    pub address: String,
    pub state: &'static str,
    pub error: Option<String>,
    /// As it last answered.
    pub load: Option<Load>,
}

/// What a worker says of itself. Counts are since it started.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Load {
    pub version: String,
    pub started_at: i64,
    pub threads: u64,
    pub running: u64,
    pub tasks: u64,
    pub cpu_ms: u64,
    pub memory_bytes: u64,
    pub rows_scanned: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub bytes_asked: u64,
    pub bytes_sent: u64,
    pub subscriptions: u64,
    pub objects: u64,
    pub examined: u64,
}
