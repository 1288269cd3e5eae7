//! [`Database`] and [`Session`]. Every interface enters here: a session parses a statement, gives it a
//! transaction, and commits.

mod backup;
mod builder;
mod continuous;
mod control;
mod create;
mod database;
mod dispatch;
mod lookup;
mod memory;
mod objects;
mod open;
mod optimize;
mod options;
mod prepared;
mod register;
mod rows;
mod schema;
#[cfg(feature = "server")]
mod served;
pub(crate) mod settings;
mod show;
mod signature;
mod vocabulary;
mod write;

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::scalar::ScalarValue;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, TryStreamExt};
use parking_lot::Mutex;
use terrane_sql::Spellings;
use terrane_store::Snapshot;

pub use self::builder::DatabaseBuilder;
pub(crate) use self::builder::Resources;
pub use self::database::Database;
use self::dispatch::{Execution, Work};
use self::open::{OpenTransaction, failed_transaction};
pub use self::prepared::Prepared;
pub use self::rows::Rows;
use self::rows::Running;
pub(crate) use self::schema::{Outcome, run_errand};
pub use self::vocabulary::Vocabulary;
use crate::error::refuse;
use crate::history::Trace;
use crate::schedule::{Class, Scheduled, shape_of};
use crate::{Canceller, ErrorKind, Result, stack};

/// How often a statement outside a transaction is run before a conflict is reported. From the second
/// try it has its table to itself, so only changes of definition can make it fail again.
const MOST_TRIES: usize = 8;

/// Runs statements, one at a time.
///
/// Outside `BEGIN` each statement is a transaction of its own, and is durable when it returns.
/// Dropping a session rolls back its open transaction.
pub struct Session {
    database: Database,
    state: Arc<SessionState>,
    /// What RESET goes back to.
    defaults: Arc<SessionState>,
    open: Option<OpenTransaction>,
    canceller: Canceller,
}

/// A statement's work, and what goes with it.
#[derive(Clone, Copy)]
struct Request<'a> {
    work: Work<'a>,
    sql: &'a str,
    spellings: &'a Spellings,
    parameters: &'a [ScalarValue],
    stack_bytes: usize,
}

impl<'a> Request<'a> {
    fn of(work: Work<'a>, prepared: &'a Prepared, parameters: &'a [ScalarValue]) -> Self {
        Self {
            work,
            sql: &prepared.sql,
            spellings: &prepared.parsed.spellings,
            parameters,
            stack_bytes: prepared.parsed.stack_bytes,
        }
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Session").field(&self.database).finish()
    }
}

impl Session {
    fn new(database: Database, state: Arc<SessionState>) -> Self {
        Self {
            defaults: state.clone(),
            state,
            database,
            open: None,
            canceller: Canceller::default(),
        }
    }

    /// Another session with this one's settings, and no transaction.
    pub fn fork(&self) -> Self {
        Self {
            state: self.state.clone(),
            ..Self::new(self.database.clone(), self.defaults.clone())
        }
    }

    /// What stops this session's statements from another task. Dropping a statement's future or rows stops it
    /// too, but does not tell whether it had committed.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    pub(crate) fn threads(&self) -> usize {
        self.state.config().target_partitions()
    }

    /// The tables and views as its next statement would see them.
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        let open = self
            .open
            .as_ref()
            .and_then(|open| open.transaction.as_ref());
        open.map_or_else(
            || self.database.0.store.snapshot(),
            |transaction| transaction.snapshot().clone(),
        )
    }

    /// Runs one statement. To run several, cut them apart with [`Script`](crate::Script).
    pub async fn sql(&mut self, sql: &str) -> Result<Rows> {
        self.sql_with(sql, []).await
    }

    /// Runs one statement, with values for `$1`, `$2` and so on. They are never read as SQL.
    pub async fn sql_with(
        &mut self,
        sql: &str,
        parameters: impl Into<Vec<ScalarValue>>,
    ) -> Result<Rows> {
        let mut running = self.start(sql);
        let prepared = Prepared::new(sql).inspect_err(|error| running.fail(error))?;
        self.execute_as(running, &prepared, &parameters.into())
            .await
    }

    /// As [`Self::sql_with`], for a statement that is parsed already.
    pub async fn execute(
        &mut self,
        prepared: &Prepared,
        parameters: &[ScalarValue],
    ) -> Result<Rows> {
        self.execute_as(self.start(&prepared.sql), prepared, parameters)
            .await
    }

    async fn execute_as(
        &mut self,
        running: Running,
        prepared: &Prepared,
        parameters: &[ScalarValue],
    ) -> Result<Rows> {
        if prepared.is_control() {
            return self.boxed_control(prepared, running).await;
        }
        let request = Request::of(
            Work::Statement(&prepared.parsed.statement),
            prepared,
            parameters,
        );
        self.run_scheduled(request, || shape_of(&prepared.sql), running)
            .await
    }

    /// The types of a statement's parameters: those that are `declared`, and for the others what it suggests.
    pub async fn parameters_of(
        &mut self,
        prepared: &Prepared,
        declared: &[Option<DataType>],
    ) -> Result<Fields> {
        let mut values: Vec<_> = declared
            .iter()
            .map(|declared| {
                declared
                    .as_ref()
                    .map_or(ScalarValue::Null, signature::stand_in)
            })
            .collect();
        values.resize(
            values.len().max(prepared.parameter_count()),
            ScalarValue::Null,
        );
        let request = Request::of(
            Work::ParametersOf(&prepared.parsed.statement),
            prepared,
            &values,
        );
        Ok(self.inspect(request).await?.schema().fields().clone())
    }

    /// The columns that a statement would give with parameters of these types. It is not run.
    pub async fn columns_of(
        &mut self,
        prepared: &Prepared,
        parameters: &[DataType],
    ) -> Result<Option<SchemaRef>> {
        if prepared.is_control() {
            return Ok(None);
        }
        let values: Vec<_> = parameters.iter().map(signature::stand_in).collect();
        let rows = self
            .inspect(Request::of(
                Work::ColumnsOf(&prepared.parsed.statement),
                prepared,
                &values,
            ))
            .await?;
        Ok(rows.is_query().then(|| rows.schema().clone()))
    }

    async fn inspect(&mut self, request: Request<'_>) -> Result<Rows> {
        let arrived = Instant::now();
        let trace = Trace::due(
            Arc::default(),
            settings::deadline(&self.state).map(|after| arrived + after),
        );
        let mut scheduled = Scheduled::admit(
            &self.database.0.scheduler,
            &trace.urgency,
            Class::Ordinary,
            arrived,
            None,
        )?;
        let canceller = self.canceller.clone();
        let work = self.guarded_run(request, &trace);
        scheduled.run(&canceller, work).await
    }

    /// Inserts the rows of a batch, each replacing any stored row with its key, as `INSERT OR REPLACE`
    /// does. Columns are matched by name, and those left out take their defaults.
    ///
    /// Returns how many rows were stored, which leaves out those that were late or had expired.
    pub async fn upsert(&mut self, table: &str, batch: RecordBatch) -> Result<u64> {
        let running = self.start(&format!("-- upsert into {table}"));
        self.write_batches(Work::Upsert(table, &batch), running)
            .await
    }

    /// Loads batches of one schema in bulk, as `COPY` does: straight into data files, and a key that is
    /// taken is an error. Columns are matched by name. Returns how many rows were stored.
    pub async fn append(&mut self, table: &str, batches: Vec<RecordBatch>) -> Result<u64> {
        let running = self.start(&format!("-- append to {table}"));
        self.write_batches(Work::Append(table, &batches), running)
            .await
    }

    /// As [`Self::append`], for batches as they arrive. They all have `schema`.
    pub async fn load(
        &mut self,
        table: &str,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<u64> {
        let running = self.start(&format!("-- load {table}"));
        let batches = Mutex::new(Some(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            batches.err_into(),
        )) as _));
        self.write_batches(Work::Load(table, &batches), running)
            .await
    }

    /// A continuous query's changes after commit `since`, and then each as it is committed: `_commit`,
    /// `_diff`, and the query's columns. A batch holds whole commits.
    ///
    /// The stream ends only with an error, as when it is read so late that `retain` has dropped its next
    /// change. Until it is read, it costs nothing.
    pub async fn subscribe(&mut self, query: &str, since: u64) -> Result<Rows> {
        let running = self.start(&format!("-- subscribe to {query}"));
        let changes =
            crate::table::changes::subscribe(self.database.0.store.clone(), query, Some(since));
        self.finish(running, changes.map(Rows::endless))
    }

    async fn write_batches(&mut self, work: Work<'_>, running: Running) -> Result<u64> {
        let request = Request {
            work,
            sql: "",
            spellings: &Spellings::default(),
            parameters: &[],
            stack_bytes: 0,
        };
        let rows = match work {
            Work::Upsert(_, batch) => batch.num_rows(),
            Work::Append(_, batches) => batches.iter().map(RecordBatch::num_rows).sum(),
            _ => 0,
        };
        let sql = running.sql.clone();
        let shape = || shape_of(&sql) ^ u64::from(rows.leading_zeros());
        Ok(self
            .run_scheduled(request, shape, running)
            .await?
            .rows_affected()
            .unwrap_or(0))
    }

    /// Whether a `BEGIN` has not yet met its `COMMIT` or `ROLLBACK`.
    pub fn in_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the open transaction has met an error, and takes nothing but `ROLLBACK`.
    pub fn has_failed(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.usable().is_none())
    }

    /// As `SET name = 'value'`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        settings::set(Arc::make_mut(&mut self.state), name, value)
    }

    fn start(&self, sql: &str) -> Running {
        let mut running = Running::new(&self.database, sql, settings::deadline(&self.state));
        running.transaction_failed = self.open.as_ref().map(|open| open.failed.clone());
        running
    }

    async fn run_scheduled(
        &mut self,
        request: Request<'_>,
        shape: impl FnOnce() -> u64,
        mut running: Running,
    ) -> Result<Rows> {
        let (database, canceller, trace) = (
            self.database.clone(),
            self.canceller.clone(),
            running.trace.clone(),
        );
        let how = (
            request.work.class(),
            trace.urgency.deadline().map(|_| shape()),
        );
        let work = self.guarded_run(request, &trace);
        let outcome = scheduled(&database, &canceller, how, &mut running, work).await;
        self.finish(running, outcome)
    }

    /// Logs a statement that is over, and leaves a query to be logged when its rows end.
    fn finish(&self, mut running: Running, outcome: Result<Rows>) -> Result<Rows> {
        let mut rows = outcome.inspect_err(|error| running.fail(error))?;
        if rows.rows_affected().is_some() || !rows.is_query() || rows.is_endless() {
            running
                .scheduled
                .take()
                .iter_mut()
                .for_each(Scheduled::finish);
        }
        if rows.is_endless() {
            // A deadline is for its start alone.
            let endless = Scheduled::admit(
                &self.database.0.scheduler,
                &Arc::default(),
                Class::Ordinary,
                running.started.1,
                None,
            )?;
            running.scheduled.insert(endless).obey(&self.canceller);
        }
        match rows.rows_affected() {
            None if rows.is_query() => rows.running = Some(running),
            affected => running.rows = affected.unwrap_or(0),
        }
        Ok(rows)
    }

    /// The body of an `async fn` is compiled again by each crate that awaits it, and this one's is most of the
    /// engine. Boxed, here and at the other entrances, it is compiled once.
    fn guarded_run<'a>(
        &'a mut self,
        request: Request<'a>,
        trace: &'a Arc<Trace>,
    ) -> impl Future<Output = Result<Rows>> {
        stack::guarded_future(request.stack_bytes, self.run(request, trace).boxed())
    }

    fn boxed_control<'a>(
        &'a mut self,
        prepared: &'a Prepared,
        running: Running,
    ) -> BoxFuture<'a, Result<Rows>> {
        self.control(prepared, running).boxed()
    }

    async fn run(&mut self, request: Request<'_>, trace: &Arc<Trace>) -> Result<Rows> {
        let (engine, state) = (&*self.database.0, &*self.state);
        let execution =
            |transaction, alone| Execution::new(engine, state, transaction, alone, request, trace);

        if let Some(open) = &mut self.open {
            let Some(transaction) = open.take() else {
                return Err(failed_transaction());
            };
            if open.read_only && request.work.writes() {
                refuse!(ReadOnly, "the transaction is READ ONLY");
            }
            let mut execution = execution(transaction, false);
            let rows = execution.run().await?;
            open.transaction = Some(execution.transaction);
            return Ok(rows);
        }

        let (mut contended, mut tries) = (None, 1);
        loop {
            let transaction = match contended {
                Some(table) => {
                    engine
                        .store
                        .begin_exclusive(table, trace.urgency.clone())
                        .await
                }
                // Arrow batches read nothing, so they need not wait for answers to fit the clock.
                None if !matches!(request.work, Work::Statement(_)) => engine.store.begin(),
                None => engine.keeper.begin(&engine.store).await,
            };
            match execution(transaction, true).run_and_commit().await {
                Err(error) if error.kind() == ErrorKind::Conflict && tries < MOST_TRIES => {
                    (contended, tries) = (error.contended, tries + 1);
                }
                // It changed nothing, and the worker is left out from now on.
                Err(error) if error.kind() == ErrorKind::WorkerLost && tries < MOST_TRIES => {
                    tries += 1
                }
                outcome => return outcome,
            }
        }
    }
}

/// Runs the work if it is admitted, when it is its turn, and until it is cancelled.
async fn scheduled<T>(
    database: &Database,
    canceller: &Canceller,
    (class, shape): (Class, Option<u64>),
    running: &mut Running,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let admitted = Scheduled::admit(
        &database.0.scheduler,
        &running.trace.urgency,
        class,
        running.started.1,
        shape,
    )?;
    running
        .scheduled
        .insert(admitted)
        .run(canceller, work)
        .await
}
