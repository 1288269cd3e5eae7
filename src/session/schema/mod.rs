//! ALTER TABLE and MIGRATE TABLE. Each is planned as a new definition and the least work that gives the rows
//! its columns.

mod alter;
mod columns;
mod dependents;
mod errands;
mod in_place;
mod migrate;
mod rewrite;
mod spread;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::displayable;
use itertools::Itertools;
use terrane_store::{Migration, TableId};

pub(crate) use self::errands::{Outcome, run_errand};
use super::Rows;
use super::dispatch::Execution;
use crate::Result;
use crate::history::Migrating;
use crate::migrate::Plan;
use crate::system::Listing;

/// How much a change writes, from the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Method {
    Catalog,
    Check,
    Columns,
    Segments,
}

impl Method {
    fn name(self) -> &'static str {
        ["catalog only", "check rows", "new columns", "new segments"][self as usize]
    }

    /// A change's part of EXPLAIN.
    fn explain(self, table: &str, detail: &str, plan: Option<&Plan>) -> String {
        let tree = plan
            .map(|plan| displayable(plan.as_ref()).indent(false).to_string())
            .unwrap_or_default();
        format!(
            "Migrate: table={table}, method={}{detail}{}",
            self.name(),
            tree.lines().map(|line| format!("\n  {line}")).join("")
        )
    }
}

fn explanation(steps: &[String]) -> Rows {
    Listing::of(&[steps.join("\n")])
        .text("plan_type", |_| "physical_plan")
        .text("plan", |plan| plan)
        .finish()
        .into()
}

impl Execution<'_> {
    fn task_context(&self) -> Arc<TaskContext> {
        Arc::new(TaskContext::from(self.state))
    }

    /// Lists the change as running, until the statement has been committed or has ended otherwise.
    fn start_migrating(&mut self, table: &str) -> Arc<Migrating> {
        let migrating = self.engine.history.start_migrating(
            table,
            self.request.sql,
            self.engine.clock.now_micros(),
        );
        self.migrating.insert(migrating).clone()
    }

    /// Starts a statement that is its whole transaction again, with housekeeping out of its way. Returns
    /// whether it did, after which the statement must be planned again.
    async fn prepare_once(
        &mut self,
        table: TableId,
        holds_writers: bool,
        is_prepared: &mut bool,
    ) -> Result<bool> {
        let prepares =
            !std::mem::replace(is_prepared, true) && self.alone && !self.transaction.has_changes();
        if prepares {
            self.transaction
                .prepare_to_migrate(table, holds_writers)
                .await?;
        }
        Ok(prepares)
    }

    fn record_migration(&mut self, migrating: &Migrating, method: Method) -> Result<Rows> {
        self.transaction.record_migration(Migration {
            table_name: migrating.table_name.clone(),
            sql: migrating.sql.clone(),
            method: method.name().to_owned(),
            started_at: migrating.started_at,
            elapsed_ms: migrating.elapsed_ms(),
            rows: migrating.rows.load(Ordering::Relaxed),
            bytes_written: self.trace.io.bytes_written(),
        })?;
        Ok(Rows::none())
    }
}
