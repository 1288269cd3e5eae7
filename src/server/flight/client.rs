//! What a connection keeps between calls, and the running of its statements.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use sqlparser::ast;
use tokio::sync::{Mutex as Turns, OwnedMutexGuard};
use uuid::Uuid;

use super::link::{Counted, Link};
use super::results::Unread;
use crate::error::refuse;
use crate::server::{MOST_OPEN_RESULTS, check_room_to_prepare};
use crate::{ErrorKind, Prepared, Result, Rows, ScalarValue, Session};

/// What names a transaction, a prepared statement or a result.
pub(super) type Handle = Bytes;

type SharedSession = Arc<Turns<Session>>;

pub(super) fn new_handle() -> Handle {
    Uuid::new_v4().simple().to_string().into()
}

pub(super) struct Statement {
    pub prepared: Prepared,
    transaction: Mutex<Option<Handle>>,
    /// The values of its parameters, for its next run as a query.
    pub bound: Mutex<Vec<ScalarValue>>,
}

impl Statement {
    pub fn transaction(&self) -> Option<Handle> {
        self.transaction.lock().clone()
    }

    pub fn new(sql: &str, transaction: Option<Handle>) -> Result<Self> {
        let prepared = Prepared::new(sql)?;
        // gRPC reconnects unasked, after which the rest of such a transaction would run outside it.
        if matches!(
            prepared.standard(),
            Some(
                ast::Statement::StartTransaction { .. }
                    | ast::Statement::Commit { .. }
                    | ast::Statement::Rollback {
                        savepoint: None,
                        ..
                    }
            )
        ) {
            refuse!(
                Unsupported,
                "in Flight SQL, transactions are begun and ended through the driver, and not in SQL"
            );
        }
        Ok(Self {
            prepared,
            transaction: transaction.into(),
            bound: Mutex::default(),
        })
    }
}

pub(super) fn rows_of(batch: &RecordBatch) -> impl Iterator<Item = Result<Vec<ScalarValue>>> {
    (0..batch.num_rows()).map(|row| {
        Ok(batch
            .columns()
            .iter()
            .map(|column| ScalarValue::try_from_array(column, row))
            .try_collect()?)
    })
}

pub(super) struct Client {
    session: SharedSession,
    transactions: Mutex<HashMap<Handle, (SharedSession, Counted)>>,
    statements: Mutex<HashMap<Handle, Arc<Statement>>>,
    pub unread: Unread,
}

impl Client {
    pub fn new(session: Session) -> Self {
        Self {
            session: Arc::new(session.into()),
            transactions: Mutex::default(),
            statements: Mutex::default(),
            unread: Unread::default(),
        }
    }

    pub async fn session(&self, transaction: Option<&Handle>) -> Result<OwnedMutexGuard<Session>> {
        let session = match transaction.filter(|handle| !handle.is_empty()) {
            None => self.session.clone(),
            Some(handle) => self
                .transactions
                .lock()
                .get(handle)
                .ok_or_else(no_transaction)?
                .0
                .clone(),
        };
        Ok(session.lock_owned().await)
    }

    /// A session in a transaction of its own.
    pub async fn begun(&self) -> Result<Session> {
        let mut session = self.session.lock().await.fork();
        session.sql("BEGIN").await?;
        Ok(session)
    }

    pub fn keep(&self, statement: Statement) -> Result<Handle> {
        let (mut statements, handle) = (self.statements.lock(), new_handle());
        check_room_to_prepare(
            statements
                .values()
                .map(|kept| &**kept)
                .chain([&statement])
                .map(|kept| kept.prepared.sql.len()),
        )?;
        statements.insert(handle.clone(), Arc::new(statement));
        Ok(handle)
    }

    pub fn statement(&self, handle: &Handle) -> Result<Arc<Statement>> {
        let Some(statement) = self.statements.lock().get(handle).cloned() else {
            refuse!(
                UndefinedStatement,
                "the prepared statement was closed, or is of another connection"
            );
        };
        // ADBC goes on with a statement in the transaction that follows its own.
        if let (Some(own), Some(only)) =
            (&mut *statement.transaction.lock(), self.only_transaction())
            && !own.is_empty()
        {
            *own = only;
        }
        Ok(statement)
    }

    pub fn only_transaction(&self) -> Option<Handle> {
        self.transactions.lock().keys().exactly_one().ok().cloned()
    }

    pub fn close(&self, handle: &Handle) {
        self.statements.lock().remove(handle);
    }
}

fn no_transaction() -> crate::Error {
    ErrorKind::TransactionFailed.because("the transaction has ended, or is of another connection")
}

impl Link {
    pub async fn begin(self: &Arc<Self>) -> Result<Handle> {
        let (session, handle) = (self.client.begun().await?, new_handle());
        let mut transactions = self.client.transactions.lock();
        if transactions.len() >= MOST_OPEN_RESULTS {
            refuse!(
                TooComplex,
                "a connection has at most {MOST_OPEN_RESULTS} transactions; end some"
            );
        }
        transactions.insert(handle.clone(), (Arc::new(session.into()), self.holding()));
        Ok(handle)
    }

    pub async fn end(self: &Arc<Self>, transaction: &Handle, commits: bool) -> Result<()> {
        let ended = self.client.transactions.lock().remove(transaction);
        match ended {
            Some((session, _)) if commits => self.commit(&mut *session.lock().await).await,
            None if commits => Err(no_transaction()),
            _ => Ok(()),
        }
    }

    /// Unlike COMMIT, it fails if the transaction has.
    pub async fn commit(self: &Arc<Self>, session: &mut Session) -> Result<()> {
        session.check_usable()?;
        self.watched(session.canceller(), session.sql("COMMIT"))
            .await
            .map(drop)
    }

    pub async fn watched<T>(
        self: &Arc<Self>,
        canceller: crate::Canceller,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _working = self.working();
        self.shared.until_stopped(&canceller, work).await
    }

    pub async fn run(
        self: &Arc<Self>,
        statement: &Statement,
        parameters: &[ScalarValue],
    ) -> Result<Rows> {
        let mut session = self
            .client
            .session(statement.transaction().as_ref())
            .await?;
        self.watched(
            session.canceller(),
            session.execute(&statement.prepared, parameters),
        )
        .await
    }

    /// Runs it for each row of parameters, all or none, and counts the rows written.
    pub async fn update(
        self: &Arc<Self>,
        statement: &Statement,
        batches: &[RecordBatch],
    ) -> Result<u64> {
        let count = |rows: Rows| rows.rows_affected().unwrap_or(0);
        let mut runs = batches.iter().flat_map(rows_of);
        match batches.iter().map(RecordBatch::num_rows).sum() {
            0 if statement.prepared.parameter_count() > 0 && !batches.is_empty() => return Ok(0),
            0 | 1 => {
                return self
                    .run(statement, &runs.next().transpose()?.unwrap_or_default())
                    .await
                    .map(count);
            }
            _ => {}
        }
        let mut shared = self
            .client
            .session(statement.transaction().as_ref())
            .await?;
        let mut own = (!shared.in_transaction()).then(|| shared.fork());
        if let Some(own) = &mut own {
            own.sql("BEGIN").await?;
        }
        let (session, mut written) = (own.as_mut().unwrap_or(&mut shared), 0);
        // If the call is dropped part of the way, the rows so far must not be committed.
        let mut session = Unfinished(Some(session));
        for parameters in runs {
            let session = session.0.as_mut().expect("it is taken at the end");
            written += count(
                self.watched(
                    session.canceller(),
                    session.execute(&statement.prepared, &parameters?),
                )
                .await?,
            );
            tokio::task::coop::consume_budget().await;
        }
        session.0 = None;
        drop(session);
        if let Some(own) = &mut own {
            self.commit(own).await?;
        }
        Ok(written)
    }
}

/// Fails the session's transaction, unless it has been taken out.
struct Unfinished<'a>(Option<&'a mut Session>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|session| session.fail());
    }
}
