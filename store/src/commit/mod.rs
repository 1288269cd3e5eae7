//! The committer: the one thread that changes a database.
//!
//! It takes every request that is waiting, in order of deadline, checks each against the newest state, writes them to the
//! log as one frame, publishes the new snapshot, and only then answers. There is no timer: the next
//! group gathers during the sync.

pub(crate) mod conflicts;
mod derive;
mod draft;
mod request;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::{mpsc, oneshot};

pub use self::derive::{Derivation, Deriver};
use self::draft::Draft;
pub(crate) use self::request::*;
use crate::change::{Change, Record};
use crate::format::frame::Frame;
use crate::holds::Level;
use crate::log::Log;
use crate::store::Shared;
use crate::{Error, Result, Snapshot};

/// A group takes no more commits once its frame is this long.
const GROUP_BYTES: usize = 16 << 20;

pub(crate) struct Committer {
    shared: Arc<Shared>,
    log: Log,
    /// Keeps other processes out until the log is closed, so it is dropped after the log.
    _lock: Option<Box<dyn Send + Sync>>,
}

/// Commits that share a sync.
struct Group {
    snapshot: Snapshot,
    frame: Frame,
    members: Vec<(Commit, Result<usize>)>,
    fates: draft::Fates,
}

/// The most urgent of the commits that came before any request of another kind, or else that request.
fn next_request(
    waiting: &mut VecDeque<Request>,
    requests: &mut mpsc::Receiver<Request>,
) -> Option<Request> {
    while let Ok(request) = requests.try_recv() {
        let goes_after = |earlier: &&Request| matches!((earlier, &request), (Request::Commit(earlier), Request::Commit(new)) if earlier.place > new.place);
        let passed = waiting.iter().rev().take_while(goes_after).count();
        waiting.insert(waiting.len() - passed, request);
    }
    waiting.pop_front()
}

impl Committer {
    pub fn new(shared: Arc<Shared>, log: Log, lock: Option<Box<dyn Send + Sync>>) -> Self {
        Self {
            shared,
            log,
            _lock: lock,
        }
    }

    pub async fn run(
        mut self,
        mut requests: mpsc::Receiver<Request>,
        mut stop: oneshot::Receiver<()>,
    ) {
        let mut waiting = VecDeque::new();
        loop {
            if waiting.is_empty() {
                tokio::select! {
                    biased;
                    request = requests.recv() => waiting.extend(request),
                    _ = &mut stop => return,
                }
            }
            match next_request(&mut waiting, &mut requests) {
                None => return,
                Some(Request::Commit(first)) => {
                    self.commit_group(first, &mut waiting, &mut requests).await
                }
                Some(Request::Snapshot(reply)) => _ = reply.send(Ok(self.shared.snapshot())),
                Some(Request::Rotate(reply)) => _ = reply.send(self.rotate()),
                Some(Request::BuildIndex(table)) => {
                    if let Some(table) = self.shared.snapshot().tables.get(&table) {
                        // A write that needs the index tries again, and reports the error.
                        let _ = draft::index_of(&self.shared, table, 0).await;
                    }
                }
            }
        }
    }

    fn rotate(&mut self) -> Result<(u64, Arc<Snapshot>)> {
        self.shared.check_writable()?;
        let number = self.log.rotate()?;
        self.shared.log_bytes.store(0, Ordering::Relaxed);
        Ok((number, self.shared.snapshot()))
    }

    /// Commits `first` and those waiting behind it.
    async fn commit_group(
        &mut self,
        first: Commit,
        waiting: &mut VecDeque<Request>,
        requests: &mut mpsc::Receiver<Request>,
    ) {
        let mut group = Group {
            snapshot: Snapshot::clone(&self.shared.snapshot()),
            frame: Frame::new(),
            members: Vec::new(),
            fates: Vec::new(),
        };
        let mut next = Some(Request::Commit(first));
        while let Some(Request::Commit(mut commit)) = next {
            let outcome = self
                .add(&mut group, &mut commit)
                .await
                .inspect_err(|_| commit.urgency.reopen());
            group.members.push((commit, outcome));
            // Later members must see a segment's fate, which is told only once it is durable.
            let full = !group.fates.is_empty() || group.frame.buffer().len() >= GROUP_BYTES;
            next = if full {
                None
            } else {
                next_request(waiting, requests)
            };
        }
        next.into_iter().for_each(|other| waiting.push_front(other));

        let mut logged = Ok(());
        if group.snapshot.commit > self.shared.snapshot().commit {
            let cost = self.log.replay_cost(group.frame.buffer().len());
            logged = self.log.append(group.frame).await;
            match &logged {
                Ok(()) => {
                    for (lineage, fate) in group.fates {
                        (lineage.0.set(fate)).expect("a segment's claim gives it one fate");
                    }
                    self.shared.publish(group.snapshot, cost);
                }
                Err(error) => self.recover_from(error),
            }
        }
        for (commit, outcome) in group.members {
            // Claims and turns go first, so that the caller's next statement finds them free.
            drop(commit.work);
            let _ = commit.reply.send(logged.clone().and(outcome));
        }
    }

    async fn add(&self, group: &mut Group, commit: &mut Commit) -> Result<usize> {
        self.shared.check_writable()?;
        commit.urgency.start_committing()?;
        let mut draft = Draft::new(&self.shared, group.snapshot.clone(), &commit.io);
        let stored = match &mut commit.work {
            Work::Write(write) => {
                let stored = draft.write(write).await?;
                self.derive(&group.snapshot, &mut draft).await?;
                for swap in write
                    .tables
                    .iter_mut()
                    .filter_map(|table| table.swap.as_mut())
                {
                    draft
                        .swap(swap)
                        .await
                        .inspect_err(|_| self.forget_unlogged())?;
                }
                stored
            }
            Work::Swap(swap) if self.shared.holds.level(swap.table) == Some(Level::Frozen) => 0,
            Work::Swap(swap) => {
                // Rows that the rewrite dropped must be seen to expire while they can still be read.
                draft.advance_to(swap)?;
                if !draft.changes.is_empty() {
                    self.derive(&group.snapshot, &mut draft).await?;
                }
                draft
                    .swap(swap)
                    .await
                    .inspect_err(|_| self.forget_unlogged())
                    .map(|()| 0)?
            }
            Work::Derive => self.derive(&group.snapshot, &mut draft).await.map(|()| 0)?,
        };
        if draft.changes.is_empty() {
            return Ok(stored);
        }
        let record = Record {
            commit: draft.snapshot.commit,
            changes: draft.changes,
        };
        if !matches!(self.log, Log::None) {
            let buffer = group.frame.buffer();
            let start = buffer.len();
            if let Err(error) = record.encode(buffer) {
                buffer.truncate(start);
                self.forget_unlogged();
                return Err(error);
            }
            commit.io.count_write(buffer.len() - start);
        }
        group.snapshot = draft.snapshot;
        group.fates = draft.fates;
        Ok(stored)
    }

    async fn derive(&self, before: &Snapshot, draft: &mut Draft<'_>) -> Result<()> {
        let Some(deriver) = &self.shared.options.deriver else {
            return Ok(());
        };
        let outcome = deriver.derive(&mut Derivation { before, draft }).await;
        if outcome.is_err() {
            let changed = draft.changes.iter().filter_map(|change| {
                if let Change::Table(table, _) = change {
                    Some(table)
                } else {
                    None
                }
            });
            changed.for_each(|table| self.shared.indexes.remove(*table));
        }
        outcome
    }

    /// Drops what has learnt of commits that failed. It is built again when next needed.
    fn forget_unlogged(&self) {
        self.shared.indexes.clear();
        self.shared
            .options
            .deriver
            .iter()
            .for_each(|deriver| deriver.forget());
    }

    fn recover_from(&self, error: &Error) {
        self.forget_unlogged();
        let lasting = match error {
            Error::Superseded { .. } => error.clone(),
            Error::OutcomeUnknown { cause } => Error::ReadOnly {
                cause: cause.clone(),
            },
            _ => return,
        };
        let _ = self.shared.failure.set(lasting);
    }
}
