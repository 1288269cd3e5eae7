//! An open database, and the work that it does unasked.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::execution::SessionState;
use futures::FutureExt;
use terrane_store::{Background, Pacer, Store};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{DatabaseBuilder, Session};
use crate::continuous::Keeper;
use crate::files::FileAccess;
use crate::history::{History, Progress};
use crate::layout::{Workload, advisor};
use crate::schedule::{Housekeeping, Scheduler};
use crate::table::find_table;
use crate::{Clock, Error, Result};

const REVIEW_PAUSE: Duration = Duration::from_millis(100);
const EXPIRY_PAUSE: Duration = Duration::from_millis(50);
const SAVE_PAUSE: Duration = Duration::from_secs(2);
/// How long closing goes on with housekeeping that is due. The rest waits for the next opening.
const CLOSING_TIME: Duration = Duration::from_secs(3);

/// An open database. Clones share it, and it stays open until they and their sessions are dropped.
#[derive(Clone)]
pub struct Database(pub(super) Arc<Engine>);

pub(super) struct Engine {
    /// First, so that they stop before the store closes.
    pub threads: Vec<Background>,
    pub keeper: Arc<Keeper>,
    pub store: Store,
    pub history: Arc<History>,
    pub state: Arc<SessionState>,
    pub scheduler: Arc<Scheduler>,
    pub clock: Arc<dyn Clock>,
    /// The folder or the URL that has its files.
    pub home: Option<String>,
    /// How much of its input an UPDATE or upsert holds in memory at once.
    pub chunk_bytes: usize,
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Database").field(&self.0.store).finish()
    }
}

impl Database {
    /// Opens a folder, which is made on first use, `s3://bucket/prefix`, or `:memory:`.
    pub async fn open(location: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(location).await
    }

    /// For opening a database with other than the default settings.
    pub fn builder() -> DatabaseBuilder {
        DatabaseBuilder::default()
    }

    pub(super) fn start(mut engine: Engine, has_threads: bool) -> Result<Self> {
        if has_threads {
            let (store, history, scheduler) = (
                engine.store.clone(),
                engine.history.clone(),
                engine.scheduler.clone(),
            );
            engine
                .threads
                .push(Background::spawn("terrane-layout", |stop| {
                    advise(store, history, scheduler, stop)
                })?);
            let (store, keeper) = (engine.store.clone(), engine.keeper.clone());
            engine
                .threads
                .push(Background::spawn("terrane-expiry", |stop| {
                    report_expiries(store, keeper, stop)
                })?);
        }
        Ok(Self(Arc::new(engine)))
    }

    /// A session, with its own transaction and settings. Sessions are cheap: give each task one.
    pub fn session(&self) -> Session {
        Session::new(self.clone(), self.0.state.clone())
    }

    /// A session whose statements reach only the files in these folders and under these `s3://` prefixes, by
    /// any path, link or glob, and never the database's own. Relative paths start from the first folder.
    pub fn confined_session(&self, allowed: &[String]) -> Result<Session> {
        let mut state = SessionState::clone(&self.0.state);
        state
            .config_mut()
            .set_extension(Arc::new(FileAccess::new(allowed, self.0.home.as_deref())?));
        Ok(Session::new(self.clone(), Arc::new(state)))
    }

    /// What a table's recent statements did to it, as the [`layout`](crate::layout) algorithms take it.
    pub fn workload(&self, table: &str) -> Result<Workload> {
        let snapshot = self.0.store.snapshot();
        let table = find_table(&snapshot, table).ok_or_else(|| Error::no_table(table))?;
        Ok(advisor::Advice::new(table, &self.0.history).workload)
    }

    /// The schema changes that are running, in any session.
    pub fn migrations(&self) -> Vec<Progress> {
        self.0
            .history
            .migrating()
            .iter()
            .map(|migrating| migrating.progress())
            .collect()
    }

    /// Does now whatever the background threads would do next: exits by expiry, layouts that pay, flushes
    /// and compaction.
    pub fn maintain(&self) -> impl Future<Output = Result<()>> + Send {
        async move {
            self.0.keeper.begin(&self.0.store).await;
            advisor::review(&self.0.store, &self.0.history, true).await?;
            Ok(self.0.store.maintain().await?)
        }
        .boxed()
    }

    /// Gives housekeeping a few seconds, saves the query log, and leaves the database quick to open.
    /// Merely dropping a database loses nothing that was committed.
    pub fn close(self) -> impl Future<Output = Result<()>> + Send {
        async move {
            let maintained = timeout(CLOSING_TIME, self.maintain()).await;
            self.0.history.save(&self.0.store).await?;
            self.0.store.tidy().await?;
            maintained.unwrap_or(Ok(()))
        }
        .boxed()
    }
}

/// Tells subscribers of rows that expire by the wall clock while nothing is written.
async fn report_expiries(store: Store, keeper: Arc<Keeper>, mut stop: oneshot::Receiver<()>) {
    while timeout(EXPIRY_PAUSE, &mut stop).await.is_err() {
        keeper.begin(&store).await;
    }
}

/// The layout thread's work: review the tables' layouts, save the query log, and measure freshness.
async fn advise(
    store: Store,
    history: Arc<History>,
    scheduler: Arc<Scheduler>,
    stop: oneshot::Receiver<()>,
) {
    let report = |outcome: Result<()>| {
        outcome.unwrap_or_else(|error| tracing::warn!("housekeeping failed: {error}"));
    };
    let work = async {
        let (mut saved, mut pause) = (Instant::now(), REVIEW_PAUSE);
        loop {
            sleep(pause).await;
            let (started, save) = (Instant::now(), saved.elapsed() >= SAVE_PAUSE);
            report(advisor::review(&store, &history, save).await);
            // However wide the tables, choosing layouts takes a twentieth of one core at most.
            pause = REVIEW_PAUSE.max(started.elapsed() * 20);
            if save {
                report(history.save(&store).await);
                if scheduler.is_in_use() {
                    report(
                        store
                            .begin()
                            .freshness()
                            .await
                            .map(|freshness| scheduler.note_freshness(freshness))
                            .map_err(Error::from),
                    );
                }
                saved = Instant::now();
            }
        }
    };
    tokio::select! {
        _ = stop => {}
        () = Housekeeping(scheduler.clone()).paced(Box::pin(work)) => {}
    }
    report(
        timeout(CLOSING_TIME, history.save(&store))
            .await
            .unwrap_or(Ok(())),
    );
}
