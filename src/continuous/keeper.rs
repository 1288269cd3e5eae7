//! Keeps all of a database's continuous queries current, one commit after another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use async_trait::async_trait;
use datafusion::execution::SessionState;
use itertools::Itertools;
use terrane_store::{Column, Derivation, Deriver, Snapshot, Store, TableId, Transaction};

use super::standing::Standing;
use crate::table::{find_table, find_view};
use crate::{Error, Result, stack};

pub(crate) struct Keeper {
    state: Arc<SessionState>,
    /// By the id of the answer, which puts a query after those that it reads.
    queries: tokio::sync::Mutex<BTreeMap<TableId, (String, Standing)>>,
    /// Whether every query of the newest commit is among them.
    is_complete: AtomicBool,
    has_unlogged: AtomicBool,
    /// Until then, no answer changes without a write.
    next_expiry: AtomicI64,
}

impl std::fmt::Debug for Keeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Keeper")
    }
}

fn failure(error: impl Into<Error>, name: &str) -> Error {
    error
        .into()
        .within(format_args!("continuous query \"{name}\""))
}

/// Whether a name, and all that it is built on, means the same in both.
fn is_unchanged(name: &str, before: &Snapshot, after: &Snapshot) -> bool {
    match (
        [before, after].map(|snapshot| find_view(snapshot, name)),
        [before, after].map(|snapshot| find_table(snapshot, name)),
    ) {
        ([Some(old), Some(new)], _) => {
            Arc::ptr_eq(old, new)
                && new
                    .depends_on
                    .iter()
                    .all(|used| is_unchanged(used, before, after))
        }
        (_, [Some(old), Some(new)]) => {
            // A column that a query reads cannot come or go, so only those that stay are compared.
            let (id, old, new_id, new) = (old.id(), old.definition(), new.id(), new.definition());
            let is_same = |column: &Column| {
                let other = new.columns.iter().find(|other| other.id == column.id);
                other.is_none_or(|other| {
                    (other.nullable, &other.metadata) == (column.nullable, &column.metadata)
                })
            };
            id == new_id
                && (&old.key, old.event_time) == (&new.key, new.event_time)
                && old.columns.iter().all(is_same)
        }
        _ => false,
    }
}

impl Keeper {
    pub fn new(state: Arc<SessionState>) -> Self {
        Self {
            state,
            queries: Default::default(),
            is_complete: false.into(),
            has_unlogged: false.into(),
            next_expiry: i64::MIN.into(),
        }
    }

    /// Begins a transaction in which every answer fits the wall clock. If rows have expired since the
    /// last commit, that takes another, which reports them.
    pub async fn begin(&self, store: &Store) -> Transaction {
        let transaction = store.begin();
        let (now, has_queries) = (transaction.now(), || {
            transaction
                .snapshot()
                .views()
                .any(|(_, view)| view.continuous.is_some())
        });
        if now < self.next_expiry.load(Ordering::Relaxed) || !store.is_writer() || !has_queries() {
            return transaction;
        }
        // A full disk must not keep anyone from reading.
        if let Err(error) = store.derive().await {
            tracing::warn!("continuous queries are behind the clock: {error}");
        }
        store.begin().begun_at(now)
    }

    async fn keep(&self, commit: &mut Derivation<'_, '_>) -> Result<()> {
        let mut queries = self.queries.lock().await;
        if self.has_unlogged.swap(false, Ordering::Relaxed) {
            queries.clear();
        }
        let mut changed = Vec::new();
        let outcome = self.keep_each(&mut queries, commit, &mut changed).await;
        if outcome.is_err() {
            changed.iter().for_each(|id| drop(queries.remove(id)));
        } else {
            let next = queries.values().map(|(_, query)| query.next_expiry).min();
            self.next_expiry
                .store(next.unwrap_or(i64::MAX), Ordering::Relaxed);
        }
        self.is_complete.store(outcome.is_ok(), Ordering::Relaxed);
        outcome
    }

    /// `changed` gets the queries that have learnt something of this commit.
    async fn keep_each(
        &self,
        queries: &mut BTreeMap<TableId, (String, Standing)>,
        commit: &mut Derivation<'_, '_>,
        changed: &mut Vec<TableId>,
    ) -> Result<()> {
        if !self.is_complete.load(Ordering::Relaxed)
            || !commit.after().has_catalog_of(commit.before())
        {
            let views = commit.after().views().filter_map(|(name, view)| {
                Some((view.continuous?.answer, name.to_owned(), view.clone()))
            });
            let views = views.sorted_by_key(|(id, ..)| *id).collect_vec();
            queries.retain(|id, _| views.iter().any(|(kept, ..)| kept == id));
            for (id, name, view) in views {
                let is_stale = !is_unchanged(&name, commit.before(), commit.after());
                if is_stale || !queries.contains_key(&id) {
                    changed.push(id);
                    let planning = stack::guarded_future(
                        0,
                        Standing::plan(commit, &self.state, view, is_stale),
                    );
                    let standing = planning.await.map_err(|error| failure(error, &name))?;
                    queries.insert(id, (name, standing));
                }
            }
        }
        // Before the clocks move, since that changes tables too.
        let mut the_writers = BTreeSet::new();
        for (&id, (_, query)) in queries.iter() {
            if query.follows_from(commit, &the_writers) {
                the_writers.insert(id);
            }
        }
        // Every clock first, since queries share tables.
        let now = commit.now();
        let due = queries
            .values()
            .filter(|(_, query)| query.next_expiry <= now);
        for table in due
            .flat_map(|(_, query)| query.on_wall_clock(commit.after()))
            .collect_vec()
        {
            commit.advance_clock(table, now)?;
        }
        for (&id, (name, query)) in queries {
            let next_expiry = query.next_expiry;
            let outcome =
                stack::guarded_future(query.stack_bytes, query.step(commit, &self.state)).await;
            if !matches!(outcome, Ok(false)) || next_expiry != query.next_expiry {
                changed.push(id);
            }
            match outcome {
                // Time cannot be refused as a write can. An error in a value comes before the step has written.
                Err(error)
                    if !the_writers.contains(&id)
                        && matches!(&error.sqlstate()[..2], "21" | "22" | "54") =>
                {
                    query.suspend(commit, &self.state, &error).await
                }
                outcome => outcome.map(drop),
            }
            .map_err(|error| failure(error, name))?;
        }
        Ok(())
    }
}

#[async_trait]
impl Deriver for Keeper {
    async fn derive(&self, commit: &mut Derivation<'_, '_>) -> terrane_store::Result<()> {
        self.keep(commit)
            .await
            .map_err(|error| terrane_store::Error::Derived(Arc::new(error)))
    }

    fn forget(&self) {
        self.has_unlogged.store(true, Ordering::Relaxed);
        self.is_complete.store(false, Ordering::Relaxed);
        self.next_expiry.store(i64::MIN, Ordering::Relaxed);
    }
}
