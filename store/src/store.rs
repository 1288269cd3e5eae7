//! An open database.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use crate::cache::Cache;
use crate::claims::Claims;
use crate::commit::{Commit, Committer, Reply, Request, Work};
use crate::format::frame::{self, Frame};
use crate::freshness::Dropped;
use crate::garbage::Garbage;
use crate::holds::Holds;
use crate::log::Log;
use crate::lookup::Indexes;
use crate::manifest::{self, Recovered};
use crate::storage::{GRACE_PERIOD, NOTES, Storage};
use crate::turns::Turns;
use crate::{
    Background, Error, IoCounters, Location, Options, Result, Snapshot, TableId, Transaction,
    Urgency, maintain,
};

const QUEUED_COMMITS: usize = 1024;
/// A table's writers wait while it has this many full tails in memory. They wait only so long, so
/// that a flush that keeps failing slows them without stopping them.
const MOST_SEALED_TAILS: usize = 3;
const LONGEST_WAIT_FOR_FLUSH: Duration = Duration::from_secs(2);
/// Closing takes a checkpoint if the next opening would otherwise replay more than this.
const LOG_BYTES_LEFT_AT_CLOSE: u64 = 1 << 20;

/// An open database. Clones share it, and it closes when the last clone or transaction is dropped.
#[derive(Clone)]
pub struct Store {
    /// Housekeeping, then the committer: they stop in that order.
    _threads: Arc<(Option<Background>, Background)>,
    pub(crate) shared: Arc<Shared>,
}

/// What the committer, housekeeping, transactions and readers all use.
pub(crate) struct Shared {
    pub options: Options,
    pub storage: Storage,
    pub cache: Arc<Cache>,
    pub garbage: Garbage,
    pub claims: Claims,
    pub holds: Holds,
    pub dropped: Dropped,
    pub indexes: Indexes,
    pub requests: mpsc::Sender<Request>,
    /// What replaying the log since the last checkpoint would cost.
    pub log_bytes: AtomicU64,
    /// Why writes are refused, once they are.
    pub failure: OnceLock<Error>,
    pub housekeeping: tokio::sync::Mutex<()>,
    pub committed: Notify,
    published: watch::Sender<()>,
    current: ArcSwap<Snapshot>,
    next_table: AtomicU64,
    turns: Mutex<HashMap<TableId, Arc<Turns>>>,
    has_written: AtomicBool,
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Store({})", self.shared.storage.describe(""))
    }
}

impl Store {
    /// Opens a database, making it if it is new and recovering it if it was not closed.
    pub async fn open(location: Location, options: Options) -> Result<Self> {
        let storage = Storage::new(&location);
        let lock = match &location {
            Location::Folder(disk) => Some(manifest::lock_folder(&storage, disk).await?),
            _ => None,
        };
        let recovered = match location {
            Location::Memory => Recovered {
                snapshot: Snapshot::default(),
                log: Log::None,
                log_bytes: 0,
                data_files: Vec::new(),
            },
            _ => manifest::recover(&storage).await?,
        };
        let unlocked = matches!(location, Location::Objects { .. });
        let grace = if unlocked {
            GRACE_PERIOD
        } else {
            Duration::ZERO
        };
        let (requests, queue) = mpsc::channel(QUEUED_COMMITS);
        let garbage = Garbage::new(&recovered.snapshot, recovered.data_files, grace);
        let cache = Cache::new(options.cache_bytes, options.cache_loan.clone());
        let shared = Arc::new(Shared {
            log_bytes: recovered.log_bytes.into(),
            has_written: (!unlocked).into(),
            ..Shared::new(
                options,
                storage,
                cache,
                garbage,
                requests,
                recovered.snapshot,
            )
        });

        let committer = Committer::new(shared.clone(), recovered.log, lock);
        let committer = Background::spawn("terrane-commit", |stop| committer.run(queue, stop))?;
        let housekeeping = shared.options.background.then(|| {
            let shared = shared.clone();
            Background::spawn("terrane-compact", |stop| maintain::run(shared, stop))
        });
        Ok(Self {
            _threads: Arc::new((housekeeping.transpose()?, committer)),
            shared,
        })
    }

    /// The newest committed state.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.shared.snapshot()
    }

    /// Begins a transaction on the newest committed state.
    pub fn begin(&self) -> Transaction {
        Transaction::new(self.clone())
    }

    /// Begins a transaction that keeps others from committing rows to `table` until it ends, so that
    /// its own writes there cannot conflict.
    pub async fn begin_exclusive(&self, table: TableId, urgency: Arc<Urgency>) -> Transaction {
        let mut transaction = self.begin();
        transaction.set_urgency(urgency);
        transaction.hold_writers(table).await;
        transaction.restart();
        transaction
    }

    /// Whether this process may commit unasked. On an object store, where a commit shuts out every
    /// other process, that is only once it has been asked to write.
    pub fn is_writer(&self) -> bool {
        self.shared.is_writer()
    }

    /// Changes whenever a new snapshot is published.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.shared.published.subscribe()
    }

    /// Commits whatever the deriver has to add without any write, if that is anything.
    pub async fn derive(&self) -> Result<()> {
        self.shared
            .commit(Work::Derive, Arc::default(), Arc::default())
            .await
            .map(drop)
    }

    /// Flushes a table, merges its small segments, drops its dead rows and applies its layout.
    pub async fn optimize(&self, table: TableId, io: &Arc<IoCounters>) -> Result<()> {
        maintain::optimize(&self.shared, table, io).await
    }

    /// Does now all the housekeeping that the background thread would.
    pub async fn maintain(&self) -> Result<()> {
        maintain::maintain(&self.shared).await
    }

    /// Leaves the database quick to open: a short log, and no garbage. Nothing is lost without it.
    pub async fn tidy(&self) -> Result<()> {
        let log_bytes = self.shared.log_bytes.load(Ordering::Relaxed);
        if self.is_writer() && log_bytes > LOG_BYTES_LEFT_AT_CLOSE {
            maintain::checkpoint(&self.shared, LOG_BYTES_LEFT_AT_CLOSE).await?;
        }
        maintain::collect_garbage(&self.shared).await
    }

    /// Saves a small file of the caller's beside the tables, outside any transaction.
    pub async fn write_note(&self, name: &str, contents: &[u8]) -> Result<()> {
        let mut frame = Frame::new();
        frame.buffer().extend(contents);
        let path = format!("{NOTES}/{name}");
        self.shared.storage.put(&path, frame.into_file()).await
    }

    /// Reads what [`Self::write_note`] last saved under `name`.
    pub async fn read_note(&self, name: &str) -> Result<Option<Bytes>> {
        let (storage, path) = (&self.shared.storage, format!("{NOTES}/{name}"));
        match storage.get(&path, None).await {
            Err(Error::Missing { .. }) => Ok(None),
            bytes => frame::read_file(&storage.describe(&path), &bytes?).map(Some),
        }
    }
}

impl Shared {
    pub fn new(
        options: Options,
        storage: Storage,
        cache: Arc<Cache>,
        garbage: Garbage,
        requests: mpsc::Sender<Request>,
        snapshot: Snapshot,
    ) -> Self {
        Self {
            indexes: Indexes::new(&options),
            options,
            storage,
            cache,
            garbage,
            claims: Claims::default(),
            holds: Holds::default(),
            dropped: Dropped::default(),
            requests,
            log_bytes: 0.into(),
            failure: OnceLock::new(),
            housekeeping: tokio::sync::Mutex::new(()),
            committed: Notify::new(),
            published: watch::Sender::new(()),
            next_table: snapshot.next_table.into(),
            current: ArcSwap::from_pointee(snapshot),
            turns: Mutex::default(),
            has_written: false.into(),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    pub fn publish(&self, snapshot: Snapshot, log_bytes: u64) {
        self.current.store(Arc::new(snapshot));
        self.log_bytes.fetch_add(log_bytes, Ordering::Relaxed);
        self.has_written.store(true, Ordering::Relaxed);
        self.committed.notify_one();
        self.published.send_replace(());
    }

    pub fn is_writer(&self) -> bool {
        self.has_written.load(Ordering::Relaxed) && self.failure.get().is_none()
    }

    pub fn check_writable(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn new_table_id(&self) -> TableId {
        self.next_table.fetch_add(1, Ordering::Relaxed)
    }

    pub fn turns(&self, table: TableId) -> Arc<Turns> {
        self.turns.lock().entry(table).or_default().clone()
    }

    /// Frees what was kept for a table that no longer exists.
    pub fn forget(&self, table: TableId) {
        self.turns.lock().remove(&table);
        self.dropped.forget(table);
        self.indexes.remove(table);
    }

    pub async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        (self.requests.send(request(reply)).await).map_err(|_| Error::Closed)?;
        answer.await.map_err(|_| Error::Closed)?
    }

    pub async fn commit(
        &self,
        work: Work,
        io: Arc<IoCounters>,
        urgency: Arc<Urgency>,
    ) -> Result<usize> {
        let request = |reply| {
            Request::Commit(Commit {
                work,
                io,
                place: urgency.place(),
                urgency,
                reply,
            })
        };
        self.ask(request).await
    }

    pub async fn wait_for_flushes(&self, table: TableId) {
        let piled_up = || {
            (self.current.load().tables.get(&table)).is_some_and(|table| {
                let sealed = maintain::policy::sealed_tails(table, &self.options.sizes);
                sealed.count() >= MOST_SEALED_TAILS
            })
        };
        if self.options.background && piled_up() {
            let flushed = async {
                while piled_up() {
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            };
            let _ = tokio::time::timeout(LONGEST_WAIT_FOR_FLUSH, flushed).await;
        }
    }
}
