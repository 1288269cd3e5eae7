//! Housekeeping: flushes, compaction, layouts, checkpoints and garbage. None of it changes an answer.

mod order;
pub(crate) mod policy;
mod rewrite;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use itertools::Itertools;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use self::policy::Job;
use crate::commit::Request;
use crate::holds::Level;
use crate::store::Shared;
use crate::{IoCounters, Result, Segment, Table, TableId, manifest};

/// The pause between looks while commits arrive, and the pause while none do: rows expire and
/// snapshots are dropped without any commit.
const BUSY_PAUSE: Duration = Duration::from_millis(20);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// The background thread's work.
pub(crate) async fn run(shared: Arc<Shared>, stop: oneshot::Receiver<()>) {
    let work = async {
        let mut pause = BUSY_PAUSE;
        loop {
            let _ = timeout(IDLE_PAUSE, shared.committed.notified()).await;
            sleep(pause).await;
            pause = match maintain(&shared).await {
                Ok(()) => BUSY_PAUSE,
                Err(error) => {
                    tracing::warn!("housekeeping failed, and will be tried again: {error}");
                    (pause * 2).clamp(IDLE_PAUSE, LONGEST_PAUSE_AFTER_FAILURE)
                }
            };
        }
    };
    let work = match &shared.options.pacer {
        Some(pacer) => pacer.paced(Box::pin(work)),
        None => Box::pin(work),
    };
    tokio::select! {
        _ = stop => {}
        () = work => {}
    }
}

/// Does everything that is due. One table's failure does not keep the others from their turn.
pub(crate) async fn maintain(shared: &Arc<Shared>) -> Result<()> {
    let (io, sizes) = (Arc::default(), &shared.options.sizes);
    let mut outcome = Ok(());
    let mut tables: Vec<TableId> = shared.snapshot().tables.keys().copied().collect();
    while shared.is_writer() {
        let mut busy = Vec::new();
        for table in tables {
            match run_first(shared, table, &io, |t| policy::routine_jobs(t, sizes)).await {
                Ok(ran) => busy.extend(ran.then_some(table)),
                Err(error) => outcome = Err(error),
            }
        }
        // Each round, since under steady writes there may always be another.
        if shared.log_bytes.load(Ordering::Relaxed) >= sizes.log_bytes {
            outcome = outcome.and(checkpoint(shared, sizes.log_bytes / 2).await);
        }
        collect_garbage(shared).await?;
        if busy.is_empty() || outcome.is_err() {
            break;
        }
        tables = shared.snapshot().tables.keys().copied().collect();
    }
    outcome
}

/// Flushes, merges and rearranges all that the table has now. Rows that arrive meanwhile can wait.
pub(crate) async fn optimize(
    shared: &Arc<Shared>,
    id: TableId,
    io: &Arc<IoCounters>,
) -> Result<()> {
    let before = (shared.snapshot().tables.get(&id)).map_or(0, |table| table.next_segment);
    let jobs = |table: &Table| policy::thorough_jobs(table, &shared.options, before);
    while run_first(shared, id, io, jobs).await? {}
    collect_garbage(shared).await
}

/// Waits for the job that is running, and then flushes the table's tails, unless they are small.
pub(crate) async fn flush_large_tails(shared: &Arc<Shared>, id: TableId) -> Result<()> {
    let (before, least) = (
        shared
            .snapshot()
            .tables
            .get(&id)
            .map_or(0, |table| table.next_segment),
        shared.options.sizes.segment_rows / 16,
    );
    let jobs = |table: &Table| {
        let is_large = |segment: &Segment| {
            !segment.is_stored() && segment.id < before && segment.row_count > least
        };
        table
            .segments
            .iter()
            .positions(is_large)
            .map(Job::Flush)
            .collect()
    };
    while run_first(shared, id, &Arc::default(), jobs).await? {}
    Ok(())
}

/// Runs the first of a table's jobs that no transaction is in the way of, if there is one.
async fn run_first(
    shared: &Arc<Shared>,
    table: TableId,
    io: &Arc<IoCounters>,
    jobs: impl Fn(&Table) -> Vec<Job>,
) -> Result<bool> {
    let _one_at_a_time = shared.housekeeping.lock().await;
    let Some(table) = shared.snapshot().tables.get(&table).cloned() else {
        return Ok(false);
    };
    let table = table.at(shared.options.clock.now_micros());
    let is_allowed = |job: &Job| match shared.holds.level(table.id) {
        None => true,
        Some(Level::Calm) => matches!(job, Job::Flush(_)),
        Some(Level::Frozen) => false,
    };
    for job in jobs(&table).into_iter().filter(is_allowed) {
        if rewrite::run(shared, &table, &job, io).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Writes a manifest and drops the log before it. A manifest holds the tails, so the largest are
/// flushed first, until they take no more than `tail_bytes`.
pub(crate) async fn checkpoint(shared: &Arc<Shared>, tail_bytes: u64) -> Result<()> {
    let mut tails = Vec::new();
    for table in shared.snapshot().tables.values() {
        let tail = table.open_tail(&shared.options.sizes);
        tails.extend(tail.map(|tail| (tail.decoded_bytes() as u64, table.id, tail.id)));
    }
    tails.sort_unstable();
    let mut kept = 0;
    for (bytes, table, tail) in tails {
        kept += bytes;
        if kept > tail_bytes {
            let flush = |table: &Table| {
                let place = table.segments.iter().position(|segment| segment.id == tail);
                Vec::from_iter(place.map(Job::Flush))
            };
            run_first(shared, table, &Arc::default(), flush).await?;
        }
    }
    let _one_at_a_time = shared.housekeeping.lock().await;
    let (number, snapshot) = shared.ask(Request::Rotate).await?;
    manifest::write(&shared.storage, number, &snapshot).await
}

pub(crate) async fn collect_garbage(shared: &Shared) -> Result<()> {
    if let Some(before) = shared.garbage.strays_to_find() {
        let found = shared.storage.list(crate::storage::DATA).await?;
        shared.garbage.note_strays(before, found);
    }
    let (due, newly_unused) = shared.garbage.due();
    if newly_unused {
        shared.cache.sweep();
    }
    // After listing them: a commit whose outcome is unknown may name files that nothing here holds.
    if shared.is_writer() {
        for path in due {
            shared.storage.delete(&path).await?;
            shared.garbage.forget(&path);
        }
    }
    Ok(())
}
