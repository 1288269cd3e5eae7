//! What the servers need of a session besides its public face.

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;

use super::{Database, Rows, Session, failed_transaction, scheduled};
use crate::schedule::Class;
use crate::{Canceller, Result, stack};

impl Database {
    pub(crate) fn runtime(&self) -> Arc<RuntimeEnv> {
        self.0.state.runtime_env().clone()
    }
}

impl Rows {
    /// Makes these the rows that the canceller stops, though other statements have begun since.
    pub(crate) fn obey(&self, canceller: &Canceller) {
        self.running
            .iter()
            .flat_map(|running| &running.scheduled)
            .for_each(|scheduled| scheduled.obey(canceller));
    }
}

impl Session {
    /// A continuous query's rows, and the commit that they are as of.
    pub(crate) async fn answer_of(&mut self, query: &str) -> Result<(Rows, u64)> {
        self.sql("BEGIN").await?;
        let rows = self
            .sql(&format!("FROM {}", terrane_sql::quoted_name(query)))
            .await?;
        let commit = self.snapshot().commit();
        self.sql("COMMIT").await?;
        Ok((rows, commit))
    }

    /// Ends the open transaction's work, for an error that no statement knows of.
    pub(crate) fn fail(&mut self) {
        self.open
            .iter_mut()
            .for_each(|open| open.transaction = None);
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        if self.has_failed() {
            Err(failed_transaction())
        } else {
            Ok(())
        }
    }

    /// Has a query that another planner starts scheduled, cancelled and logged as its own are.
    pub(crate) async fn run_other(
        &mut self,
        sql: &str,
        stack_bytes: usize,
        start: impl Future<Output = Result<SendableRecordBatchStream>>,
    ) -> Result<Rows> {
        let (mut running, start) = (
            self.start(sql),
            stack::guarded_future(stack_bytes, Box::pin(start)),
        );
        let outcome = scheduled(
            &self.database,
            &self.canceller,
            (Class::Ordinary, None),
            &mut running,
            start,
        )
        .await;
        let guarded = |batches: SendableRecordBatchStream| {
            Box::pin(RecordBatchStreamAdapter::new(
                batches.schema(),
                stack::guarded_stream(stack_bytes, batches),
            ))
        };
        self.finish(
            running,
            outcome.map(|batches| Rows::streaming(guarded(batches))),
        )
    }
}
