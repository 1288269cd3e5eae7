//! A join that keeps its first side in memory, in one table for all threads, and streams the second past it.
//! If that does not fit, both sides go to disk.

mod intake;
mod parts;
mod probe;
mod spilled;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use self::intake::{FirstSide, first_side};
use self::probe::Probe;
use super::exec::{Awaited, Operator, Run, coalesced};
use super::{Condition, Formula};
use crate::lazy::{LazyStream, PerRun};
use crate::table::KeyPromise;

/// What a NULL in a key matches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NullKeys {
    Nothing,
    /// As in INTERSECT.
    Null,
    /// As in NOT IN, where it might match anything.
    Unknown,
}

pub(crate) struct JoinRules {
    pub kind: JoinType,
    /// Of each side. With none, every pair of rows is tried.
    pub keys: [Vec<Formula>; 2],
    pub null_keys: NullKeys,
    /// On the columns of both sides.
    pub condition: Condition,
    pub schemas: [SchemaRef; 2],
    /// The keys, by their places, that scans on the second side wait for.
    pub promises: Vec<(usize, KeyPromise)>,
    /// Which of the joined columns it gives, unless all.
    pub output: Option<Vec<usize>>,
}

pub(crate) struct Join {
    rules: Arc<JoinRules>,
    first: PerRun<Awaited<FirstSide>>,
}

impl From<JoinRules> for Join {
    fn from(rules: JoinRules) -> Self {
        Self {
            rules: Arc::new(rules),
            first: PerRun::default(),
        }
    }
}

impl Operator for Join {
    fn name(&self) -> &'static str {
        "JoinExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let JoinRules {
            kind,
            keys: [first, second],
            condition,
            ..
        } = &*self.rules;
        let keys = first
            .iter()
            .zip(second)
            .map(|(a, b)| format!("{a} = {b}"))
            .join(", ");
        vec![
            ("kind", kind.to_string()),
            ("on", keys),
            ("terms", condition.to_string()),
        ]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        use JoinType::*;
        let first = self.first.get(run.partitions, || {
            Awaited::started(first_side(self.rules.clone(), run.clone()), &run)
        });
        // Opening it starts the tables of the joins below, which are then built at the same time.
        let mut batches = coalesced(run.input(1)?);
        let batches = async_try_stream(|mut output| async move {
            let (first, rules) = (first.get().await?, &*self.rules);
            let table = match &*first {
                FirstSide::Whole(table) => table,
                FirstSide::Spilled(spilled) => {
                    if spilled.take(batches, rules).await? {
                        let mut joined = spilled.joined(rules, &run);
                        while let Some(batch) = joined.try_next().await? {
                            output.emit(batch).await;
                        }
                    }
                    return Ok(());
                }
            };
            if table.len == 0 && !matches!(rules.kind, Right | Full | RightAnti | RightMark) {
                return Ok(());
            }
            while let Some(batch) = batches.try_next().await? {
                let mut probe = run.timed(|| Probe::new(rules, table, batch))?;
                while let Some(joined) = run.timed(|| probe.next())? {
                    output.emit(joined).await;
                }
            }
            if table.unfinished.fetch_sub(1, Ordering::AcqRel) == 1 {
                for rest in run
                    .timed(|| table.rest(rules))
                    .into_iter()
                    .flat_map(|rest| rest.slices())
                {
                    output.emit(rest).await;
                }
            }
            Ok(())
        });
        Ok(batches.boxed())
    }
}
