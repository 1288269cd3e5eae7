//! The groups of one set of keys, filled by several threads.
//!
//! Each thread has a table of its own while the groups are few. Past that, merging such tables would do the work
//! twice, so rows are divided by key among tables that all threads share. A table for which memory is refused goes
//! to disk, divided by key again, and each part is later grouped alone.

use std::sync::{Arc, OnceLock};

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::spill::spill_pool::{SpillPoolSink, spsc_channel};
use itertools::Itertools;
use parking_lot::Mutex;

use super::table::{Content, GroupTable, Shape};
use crate::lazy::LazyBatch;
use crate::operators::exec::Run;
use crate::operators::keys::{Router, divided, hashes};

/// A thread's own table is given up once it has this many bytes and is still growing by over this share of the rows.
const OWN_BYTES: usize = 1 << 20;
const GROWING_SHARE: usize = 8;
/// At the end, tables with more groups than this are merged by all threads, and not by one.
const FEW_GROUPS: usize = 4096;
const TABLES_PER_THREAD: usize = 2;
const SPILLED_PARTS: usize = 16;
/// Groups that are still too large after being divided so often are too large one by one.
const MOST_DIVISIONS: u64 = 5;

/// A table, if it has had a row, and the memory that it has been given.
pub(super) struct Held {
    table: Option<GroupTable>,
    bytes: usize,
    memory: Arc<MemoryReservation>,
}

impl Held {
    /// Fails, inside, if the rows were added and the memory for them is refused.
    fn add(
        &mut self,
        shape: &Arc<Shape>,
        batch: &LazyBatch,
        content: Content,
    ) -> Result<Result<()>> {
        let table = match &mut self.table {
            Some(table) => table,
            none => none.insert(GroupTable::new(shape, batch)?),
        };
        table.add(batch, content)?;
        let more = table.bytes().saturating_sub(self.bytes);
        Ok(if more == 0 {
            Ok(())
        } else {
            self.memory.try_grow(more).map(|()| self.bytes += more)
        })
    }

    fn len(&self) -> usize {
        self.table.as_ref().map_or(0, GroupTable::len)
    }

    /// Takes the groups out. Their memory counts until [`Self::release`] or the end.
    pub fn take(&mut self, content: Content) -> Result<LazyBatch> {
        self.table
            .take()
            .map_or(Ok(LazyBatch::default()), |table| table.into_batch(content))
    }

    fn release(&mut self) {
        self.memory.shrink(std::mem::take(&mut self.bytes));
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}

/// Some of the groups, whole: no other has any of their keys.
pub(super) enum Share {
    Table(Held),
    /// States in which keys may repeat, and how often they have been divided.
    Spilled(SendableRecordBatchStream, u64),
}

pub(super) struct Groups {
    pub shape: Arc<Shape>,
    run: Run,
    memory: Arc<MemoryReservation>,
    divisions: u64,
    router: OnceLock<Router>,
    shared: Vec<Mutex<Held>>,
    /// The own tables of the threads that have ended.
    left: Mutex<Vec<Held>>,
    spilled: Mutex<Vec<(SpillPoolSink, SendableRecordBatchStream)>>,
}

impl Groups {
    pub fn new(shape: Arc<Shape>, run: &Run, threads: usize, divisions: u64) -> Self {
        let memory = Arc::new(
            MemoryConsumer::new("GroupExec")
                .with_can_spill(true)
                .register(run.context.memory_pool()),
        );
        let tables = if threads > 1 && shape.keys > 0 {
            threads * TABLES_PER_THREAD
        } else {
            0
        };
        let shared = (0..tables)
            .map(|_| {
                Held {
                    table: None,
                    bytes: 0,
                    memory: memory.clone(),
                }
                .into()
            })
            .collect();
        Self {
            shape,
            run: run.clone(),
            memory,
            divisions,
            router: OnceLock::new(),
            shared,
            left: Mutex::default(),
            spilled: Mutex::default(),
        }
    }

    pub fn writer(&self) -> Writer<'_> {
        Writer {
            groups: self,
            own: Held {
                table: None,
                bytes: 0,
                memory: self.memory.clone(),
            },
            router: None,
        }
    }

    fn add_to(&self, held: &mut Held, batch: &LazyBatch, content: Content) -> Result<()> {
        match held.add(&self.shape, batch, content)? {
            Err(refusal)
                if held.len() == 1 && self.divisions > 0 || self.divisions == MOST_DIVISIONS =>
            {
                Err(refusal)
            }
            Err(_) => self.spill(held),
            Ok(()) => Ok(()),
        }
    }

    fn spill(&self, held: &mut Held) -> Result<()> {
        let mut spilled = self.spilled.lock();
        if spilled.is_empty() {
            let metrics = SpillMetrics::new(&self.run.metrics, self.run.partition);
            let manager = Arc::new(SpillManager::new(
                self.run.context.runtime_env(),
                metrics,
                self.shape.schema.clone(),
            ));
            spilled.extend((0..SPILLED_PARTS).map(|_| spsc_channel(usize::MAX, manager.clone())));
        }
        let states = held.take(Content::States)?;
        let mut parts = Vec::with_capacity(states.rows);
        for batch in states.clone().slices() {
            let hashes = hashes(
                &batch.columns[..self.shape.keys],
                batch.rows,
                2 + self.divisions,
            )?;
            parts.extend(
                hashes
                    .into_iter()
                    .map(|hash| (hash >> 32) as u32 % SPILLED_PARTS as u32),
            );
        }
        for (part, own) in divided(&states, parts.into_iter(), SPILLED_PARTS) {
            for batch in own.slices() {
                spilled[part].0.push_batch(
                    &terrane_store::compacted(&batch.gathered(&self.shape.schema)?)
                        .map_err(crate::Error::from)?,
                )?;
            }
        }
        held.release();
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.router.get().is_none()
            && self.spilled.lock().is_empty()
            && self.left.lock().iter().all(|held| held.len() == 0)
    }

    /// To be called once, when every writer has finished.
    pub fn finish(&self) -> Result<Vec<Share>> {
        let (mut writer, mut left) = (self.writer(), std::mem::take(&mut *self.left.lock()));
        if let Some(largest) = left
            .iter()
            .map(Held::len)
            .position_max()
            .filter(|_| self.router.get().is_none())
        {
            writer.own = left.swap_remove(largest);
        }
        for mut held in left {
            held.take(Content::States)?
                .slices()
                .try_for_each(|batch| writer.add(&batch, Content::States))?;
        }
        let empty = || self.writer().own;
        let tables = self
            .shared
            .iter()
            .map(|held| std::mem::replace(&mut *held.lock(), empty()));
        let mut tables = tables
            .chain([writer.own])
            .filter(|held| held.len() > 0)
            .collect_vec();
        if self.spilled.lock().is_empty() {
            return Ok(tables.into_iter().map(Share::Table).collect());
        }
        tables.iter_mut().try_for_each(|held| self.spill(held))?;
        Ok(self
            .spilled
            .lock()
            .drain(..)
            .map(|(_, states)| Share::Spilled(states, self.divisions + 1))
            .collect())
    }
}

/// One thread's way in.
pub(super) struct Writer<'a> {
    groups: &'a Groups,
    own: Held,
    /// Set once it has given up its own table.
    router: Option<Router>,
}

impl Writer<'_> {
    pub fn add(&mut self, batch: &LazyBatch, content: Content) -> Result<()> {
        let groups = self.groups;
        if self.router.is_none() && groups.router.get().is_some() {
            self.share()?;
        }
        let Some(router) = &mut self.router else {
            let before = self.own.len();
            groups.add_to(&mut self.own, batch, content)?;
            let is_growing = self.own.len().saturating_sub(before) * GROWING_SHARE > batch.rows;
            return if is_growing && self.own.len() > FEW_GROUPS && self.own.bytes > OWN_BYTES {
                self.share()
            } else {
                Ok(())
            };
        };
        let mut parts = router.split(batch)?;
        while !parts.is_empty() {
            // It waits only if every table that it needs is taken.
            let free = parts
                .iter()
                .enumerate()
                .find_map(|(place, (route, _))| Some((place, groups.shared[*route].try_lock()?)));
            let (place, mut held) = free.unwrap_or_else(|| (0, groups.shared[parts[0].0].lock()));
            groups.add_to(&mut held, &parts.swap_remove(place).1, content)?;
        }
        Ok(())
    }

    /// Moves its groups to the shared tables, if there are any.
    fn share(&mut self) -> Result<()> {
        let groups = self.groups;
        if groups.shared.is_empty() {
            return Ok(());
        }
        let states = self.own.take(Content::States)?;
        self.own.release();
        self.router = Some(match groups.router.get() {
            Some(router) => router.clone(),
            None => {
                let router = Router::new(&states, groups.shape.keys, groups.shared.len())?;
                groups.router.get_or_init(|| router).clone()
            }
        });
        states
            .slices()
            .try_for_each(|batch| self.add(&batch, Content::States))
    }

    pub fn finish(mut self) -> Result<()> {
        if self.own.len() > FEW_GROUPS || self.groups.router.get().is_some() {
            self.share()?;
        }
        self.groups.left.lock().push(self.own);
        Ok(())
    }
}
