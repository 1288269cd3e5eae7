//! Takes in a join's first side: into memory while that lasts, and otherwise to disk.

use std::sync::{Arc, OnceLock};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::TryStreamExt;

use super::JoinRules;
use super::parts::Parts;
use super::spilled::Spilled;
use super::table::JoinTable;
use crate::lazy::{LazyBatch, LazyStream, Settler};
use crate::operators::exec::{Run, coalesced, pool_bytes};

/// What each row needs while the table is built, and each of its keys besides.
const BUILDING_BYTES: usize = 48;
const KEY_BYTES: usize = 8;
/// A table may always have one part in so many of the pool, so that a small join never goes to disk for another's sake.
const SURE_SHARE: usize = 32;

pub(super) enum FirstSide {
    Whole(JoinTable),
    Spilled(Spilled),
}

/// Memory for the rows of one table.
pub(super) struct Room {
    pub memory: Arc<MemoryReservation>,
    pool: Arc<dyn MemoryPool>,
    limit: usize,
    sure_bytes: usize,
    row_bytes: usize,
    settler: Settler,
}

impl Room {
    pub fn new(rules: &JoinRules, run: &Run, sure_share: usize) -> Self {
        let pool = run.context.memory_pool().clone();
        let limit = pool_bytes(&*pool);
        Self {
            memory: Arc::new(MemoryConsumer::new("JoinExec").register(&pool)),
            pool,
            limit,
            sure_bytes: limit / sure_share,
            row_bytes: BUILDING_BYTES + KEY_BYTES * rules.keys[0].len(),
            settler: Settler::default(),
        }
    }

    /// Adds the batch to `rows` in any case, and tells whether there is room for more. Tables leave a quarter of
    /// the pool to the operators above them.
    pub fn keep(&self, batch: LazyBatch, rows: &mut Kept) -> Result<bool> {
        let (batch, bytes) = self.settler.settle(batch)?;
        // Twice, for the copy that joins the batches.
        self.memory.grow(2 * bytes + self.row_bytes * batch.rows);
        rows.bytes += bytes;
        rows.batches.push(batch);
        Ok(self.memory.size() <= self.sure_bytes || self.pool.reserved() <= self.limit / 4 * 3)
    }
}

#[derive(Default)]
pub(super) struct Kept {
    pub batches: Vec<LazyBatch>,
    pub bytes: usize,
}

struct Intake {
    rules: Arc<JoinRules>,
    run: Run,
    room: Room,
    /// Set once memory has run short.
    parts: OnceLock<Parts>,
}

impl Intake {
    async fn take(self: Arc<Self>, batches: LazyStream) -> Result<Kept> {
        let (mut batches, mut kept) = (coalesced(batches), Kept::default());
        while let Some(batch) = batches.try_next().await? {
            if self.parts.get().is_some() {
                kept.batches.push(batch);
            } else if self.room.keep(batch, &mut kept)? {
                continue;
            }
            self.spill(std::mem::take(&mut kept))?;
        }
        Ok(kept)
    }

    fn spill(&self, kept: Kept) -> Result<()> {
        let new_parts = || Parts::new(&self.run, &self.rules.schemas[0]);
        let parts = self.parts.get_or_init(new_parts);
        for mut batch in kept.batches {
            let keys = self.rules.keys_of(0, &mut batch)?;
            self.run.timed(|| parts.push(&batch, &keys))?;
        }
        self.room.memory.free();
        Ok(())
    }
}

pub(super) async fn first_side(rules: Arc<JoinRules>, run: Run) -> Result<FirstSide> {
    let intake = Arc::new(Intake {
        room: Room::new(&rules, &run, SURE_SHARE),
        rules: rules.clone(),
        run: run.clone(),
        parts: OnceLock::new(),
    });
    let mut all = Kept::default();
    let take = |batches| intake.clone().take(batches);
    for kept in run.for_each_partition(0, take).await? {
        all.batches.extend(kept.batches);
        all.bytes += kept.bytes;
    }
    if intake.parts.get().is_none() {
        let (memory, promises) = (intake.room.memory.clone(), &rules.promises);
        let table = || JoinTable::new(all, &rules, promises, memory, run.partitions);
        return run.timed(table).map(FirstSide::Whole);
    }
    intake.spill(all)?;
    for (_, promise) in &rules.promises {
        promise.send_replace(Some(None));
    }
    let intake = Arc::into_inner(intake).expect("the readers have ended");
    let first = intake.parts.into_inner().expect("it was set");
    Ok(FirstSide::Spilled(Spilled::new(first, &rules, &run)))
}
