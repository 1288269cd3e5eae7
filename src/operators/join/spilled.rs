//! A join whose first side does not fit in memory. Both sides are divided by key, and each pair of parts is joined
//! alone. A part that is still too large, as when all its rows have one key, is taken a block at a time.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::JoinRules;
use super::intake::{Kept, Room};
use super::parts::{PARTS, Parts};
use super::probe::Probe;
use super::table::JoinTable;
use crate::lazy::{LazyBatch, LazyStream};
use crate::operators::exec::Run;

/// A block may always have one part in so many of the pool, since each costs a reading of the second side's part.
const SURE_SHARE: usize = 8;

pub(super) struct Spilled {
    first: Parts,
    second: Parts,
    /// Of the whole second side, for NOT IN.
    has_met_row: AtomicBool,
    has_met_null: AtomicBool,
    /// The partitions that still read the second side.
    unfinished: AtomicUsize,
}

impl Spilled {
    pub fn new(first: Parts, rules: &JoinRules, run: &Run) -> Self {
        Self {
            first,
            second: Parts::new(run, &rules.schemas[1]),
            has_met_row: false.into(),
            has_met_null: false.into(),
            unfinished: run.partitions.into(),
        }
    }

    /// Takes one partition of the second side, and tells whether it was the last. That one gives the whole result,
    /// since a partition that waited for the others might be the only one that is being read.
    pub async fn take(&self, mut batches: LazyStream, rules: &JoinRules) -> Result<bool> {
        while let Some(mut batch) = batches.try_next().await? {
            let keys = rules.keys_of(1, &mut batch)?;
            self.has_met_row.fetch_or(batch.rows > 0, Ordering::Relaxed);
            (self.has_met_null).fetch_or(keys.nulls().is_some(), Ordering::Relaxed);
            self.second.push(&batch, &keys)?;
        }
        Ok(self.unfinished.fetch_sub(1, Ordering::AcqRel) == 1)
    }

    pub fn joined<'a>(
        &'a self,
        rules: &'a JoinRules,
        run: &'a Run,
    ) -> BoxStream<'a, Result<LazyBatch>> {
        async_try_stream(move |mut output| async move {
            for part in 0..PARTS {
                let (mut firsts, mut is_last) = (self.first.read(part)?, false);
                // For each batch of the second side, its rows that earlier blocks have matched.
                let mut earlier = Vec::new();
                while !is_last {
                    let table;
                    (table, is_last) = self.block(&mut firsts, rules, run).await?;
                    let (mut seconds, mut matched) = (self.second.read(part)?, Vec::new());
                    let mut earlier_rows = earlier.into_iter();
                    while let Some(batch) = seconds.try_next().await? {
                        let mut probe = run.timed(|| Probe::new(rules, &table, batch))?;
                        probe.resume(earlier_rows.next().unwrap_or_default(), is_last);
                        while let Some(joined) = run.timed(|| probe.next())? {
                            output.emit(joined).await;
                        }
                        matched.push(probe.into_matched());
                    }
                    earlier = matched;
                    for rest in table.rest(rules).into_iter().flat_map(|rest| rest.slices()) {
                        output.emit(rest).await;
                    }
                }
                self.first.discard(part);
                self.second.discard(part);
            }
            Ok(())
        })
        .boxed()
    }

    /// A table of as many rows as fit, and whether those were the last.
    async fn block(
        &self,
        rows: &mut LazyStream,
        rules: &JoinRules,
        run: &Run,
    ) -> Result<(JoinTable, bool)> {
        let (room, mut kept) = (Room::new(rules, run, SURE_SHARE), Kept::default());
        let is_last = loop {
            let Some(batch) = rows.try_next().await? else {
                break true;
            };
            if !room.keep(batch, &mut kept)? {
                break false;
            }
        };
        let mut table = run.timed(|| JoinTable::new(kept, rules, &[], room.memory, 1))?;
        table.has_met_row = self.has_met_row.load(Ordering::Relaxed).into();
        table.has_met_null = self.has_met_null.load(Ordering::Relaxed).into();
        Ok((table, is_last))
    }
}
