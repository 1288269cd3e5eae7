//! [`Database`] and [`Session`]. Every interface enters here: a session parses a statement, gives it a
//! transaction, and commits.

mod builder;
mod continuous;
mod create;
mod database;
mod dispatch;
mod objects;
mod optimize;
mod options;
mod register;
mod rows;
mod schema;
mod settings;
mod show;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use datafusion::scalar::ScalarValue;
use sqlparser::ast::{self, TransactionAccessMode, TransactionIsolationLevel, TransactionMode};
use terrane_sql::{Spellings, Statement};
use terrane_store::Transaction;

pub use self::builder::DatabaseBuilder;
pub use self::database::Database;
use self::dispatch::{Execution, Work};
pub use self::rows::Rows;
use self::rows::Running;
use crate::error::refuse;
use crate::{ErrorKind, Result, stack};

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
    open: Option<OpenTransaction>,
}

/// The time from BEGIN to COMMIT or ROLLBACK.
struct OpenTransaction {
    /// A statement takes it, and puts it back only on success. So an error or a cancelled future, which
    /// may leave it half changed, ends it.
    transaction: Option<Transaction>,
    /// Set by an error that comes later, while rows are read.
    failed: Arc<AtomicBool>,
    read_only: bool,
}

impl OpenTransaction {
    fn take(&mut self) -> Option<Transaction> {
        (self.transaction.take()).filter(|_| !self.failed.load(Ordering::Relaxed))
    }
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

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Session").field(&self.database).finish()
    }
}

impl Session {
    fn new(database: Database) -> Self {
        Self {
            state: database.0.state.clone(),
            database,
            open: None,
        }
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
        let parameters = parameters.into();
        let mut running = self.start(sql);
        let parsed = terrane_sql::parse(sql).map_err(crate::Error::from);
        let parsed = parsed.inspect_err(|error| running.fail(error))?;
        let stack_bytes = parsed.stack_bytes;
        let statement = async {
            // Moved in, so that the tree is dropped on the same stack that it is walked on.
            let parsed = parsed;
            let request = Request {
                work: Work::Statement(&parsed.statement),
                sql,
                spellings: &parsed.spellings,
                parameters: &parameters,
                stack_bytes,
            };
            match self.control(&parsed.statement, &running).await? {
                Some(rows) => Ok(rows),
                None => self.run(request, &running).await,
            }
        };
        let outcome = stack::guarded_future(stack_bytes, Box::pin(statement)).await;
        finish(running, outcome)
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

    /// A continuous query's changes after commit `since`, and then each as it is committed: `_commit`,
    /// `_diff`, and the query's columns. A batch holds whole commits.
    ///
    /// The stream ends only with an error, as when it is read so late that `retain` has dropped its next
    /// change. Until it is read, it costs nothing.
    pub async fn subscribe(&mut self, query: &str, since: u64) -> Result<Rows> {
        let running = self.start(&format!("-- subscribe to {query}"));
        let changes =
            crate::table::changes::subscribe(self.database.0.store.clone(), query, Some(since));
        finish(running, changes.map(Rows::endless))
    }

    async fn write_batches(&mut self, work: Work<'_>, running: Running) -> Result<u64> {
        let request = Request {
            work,
            sql: "",
            spellings: &Spellings::default(),
            parameters: &[],
            stack_bytes: 0,
        };
        let outcome = stack::guarded_future(0, Box::pin(self.run(request, &running))).await;
        Ok(finish(running, outcome)?.rows_affected().unwrap_or(0))
    }

    /// Whether a `BEGIN` has not yet met its `COMMIT` or `ROLLBACK`.
    pub fn in_transaction(&self) -> bool {
        self.open.is_some()
    }

    fn start(&self, sql: &str) -> Running {
        let mut running = Running::new(&self.database, sql);
        running.transaction_failed = self.open.as_ref().map(|open| open.failed.clone());
        running
    }

    /// Runs the statement if it is about the session itself.
    async fn control(&mut self, statement: &Statement, running: &Running) -> Result<Option<Rows>> {
        use ast::Statement::*;
        let Statement::Standard(statement) = statement else {
            return Ok((*statement == Statement::Empty).then(Rows::none));
        };
        match &**statement {
            StartTransaction {
                modes, statements, ..
            } if statements.is_empty() => self.begin(modes).await?,
            Rollback {
                chain: false,
                savepoint: None,
            } => self.open = None,
            // As in PostgreSQL, committing a transaction that has failed rolls it back.
            Commit { chain: false, .. } => {
                if let Some(mut transaction) = self.open.take().and_then(|mut open| open.take()) {
                    transaction.count_io_in(running.trace.io.clone());
                    transaction.commit().await?;
                }
            }
            Set(set) => settings::set(Arc::make_mut(&mut self.state), set)?,
            Reset(reset) => settings::reset(&mut self.state, &self.database.0.state, reset)?,
            _ => return Ok(None),
        }
        Ok(Some(Rows::none()))
    }

    async fn begin(&mut self, modes: &[TransactionMode]) -> Result<()> {
        if modes.contains(&TransactionMode::IsolationLevel(
            TransactionIsolationLevel::Serializable,
        )) {
            refuse!(
                Unsupported,
                "SERIALIZABLE is not supported; transactions have snapshot isolation"
            );
        }
        let transaction = self.database.0.keeper.begin(&self.database.0.store).await;
        self.open.get_or_insert_with(|| OpenTransaction {
            transaction: Some(transaction),
            failed: Arc::default(),
            read_only: modes.contains(&TransactionMode::AccessMode(
                TransactionAccessMode::ReadOnly,
            )),
        });
        Ok(())
    }

    async fn run(&mut self, request: Request<'_>, running: &Running) -> Result<Rows> {
        let (engine, state) = (&*self.database.0, &*self.state);
        let execution = |transaction, alone| {
            Execution::new(engine, state, transaction, alone, request, &running.trace)
        };

        if let Some(open) = &mut self.open {
            let Some(transaction) = open.take() else {
                refuse!(
                    TransactionFailed,
                    "the transaction has failed, and takes nothing but ROLLBACK"
                );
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
                Some(table) => engine.store.begin_exclusive(table).await,
                // Arrow batches read nothing, so they need not wait for answers to fit the clock.
                None if !matches!(request.work, Work::Statement(_)) => engine.store.begin(),
                None => engine.keeper.begin(&engine.store).await,
            };
            match execution(transaction, true).run_and_commit().await {
                Err(error) if error.kind() == ErrorKind::Conflict && tries < MOST_TRIES => {
                    (contended, tries) = (error.contended, tries + 1);
                }
                outcome => return outcome,
            }
        }
    }
}

/// Logs a statement that is over, and leaves a query to be logged when its rows end.
fn finish(mut running: Running, outcome: Result<Rows>) -> Result<Rows> {
    let mut rows = outcome.inspect_err(|error| running.fail(error))?;
    match rows.rows_affected() {
        None if rows.is_query() => rows.running = Some(running),
        affected => running.rows = affected.unwrap_or(0),
    }
    Ok(rows)
}
