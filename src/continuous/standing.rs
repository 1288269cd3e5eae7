//! One continuous query, as the committer holds it.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::execution::SessionState;
use futures::TryStreamExt;
use terrane_spatial::SpatialType;
use terrane_sql::Spellings;
use terrane_store::{
    ClockKind, Continuous, Definition, Derivation, Difference, Snapshot, TableId, TableReader,
    Transaction, View,
};

use super::answer::{Answer, hidden_table};
use super::compile::Program;
use super::delta::Delta;
use crate::error::refuse;
use crate::history::Trace;
use crate::plan::Planner;
use crate::table::changes::Status;
use crate::table::{Scanned, read_all};
use crate::{Error, Result, types};

pub(super) struct Standing {
    view: Arc<View>,
    tables: Continuous,
    program: Program,
    pub stack_bytes: usize,
    /// `None` until the operators have been given all the tables' rows.
    answer: Option<Answer>,
    /// Whether the stored answer may be wrong even if no table's rows change.
    is_stale: bool,
    /// No row of a table on the wall clock expires before this.
    pub next_expiry: i64,
}

/// What planning needs, for a statement that no session sent.
struct Unattended {
    transaction: Transaction,
    trace: Arc<Trace>,
    spellings: Spellings,
}

impl Unattended {
    fn new(commit: &Derivation) -> Self {
        Self {
            transaction: commit.transaction(),
            trace: Trace::new(Arc::default()),
            spellings: Spellings::default(),
        }
    }

    fn planner<'a>(&'a self, state: &'a SessionState) -> Planner<'a> {
        Planner {
            state,
            transaction: &self.transaction,
            trace: &self.trace,
            spellings: &self.spellings,
            parameters: &[],
            stack_bytes: 0,
            is_standing: true,
        }
    }
}

impl Scanned {
    fn reader(&self, commit: &Derivation, snapshot: &Snapshot) -> Option<TableReader> {
        let reader = commit.reader(snapshot.table_by_id(self.table)?);
        Some(self.window.into_iter().fold(reader, TableReader::within))
    }

    fn is_changed(&self, commit: &Derivation) -> bool {
        let [before, after] =
            [commit.before(), commit.after()].map(|snapshot| snapshot.table_by_id(self.table));
        !before.zip(after).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// Brings `next_expiry` forward if a new row expires sooner.
    async fn delta(&self, commit: &Derivation<'_, '_>, next_expiry: &mut i64) -> Result<Delta> {
        let (true, Some(before), Some(after)) = (
            self.is_changed(commit),
            self.reader(commit, commit.before()),
            self.reader(commit, commit.after()),
        ) else {
            return Ok(Delta::default());
        };
        let (
            Difference {
                removed,
                added,
                first_expiry,
            },
            mut parts,
        ) = (after.difference_from(&before).await?, Vec::new());
        if let Some(first) = first_expiry.filter(|_| is_on_wall_clock(self, commit.after())) {
            *next_expiry = first.min(*next_expiry);
        }
        for (reader, addresses, weight) in [(before, removed, -1), (after, added, 1)] {
            parts.push(Delta {
                columns: reader.take(&addresses, &self.columns).await?,
                weights: vec![weight; addresses.len()],
            });
        }
        Delta::concat(parts)
    }
}

impl Standing {
    /// Plans the query, and reads no rows yet.
    pub async fn plan(
        commit: &mut Derivation<'_, '_>,
        state: &SessionState,
        view: Arc<View>,
        is_stale: bool,
    ) -> Result<Self> {
        let (tables, unattended) = (
            view.continuous.expect("it is continuous"),
            Unattended::new(commit),
        );
        let planned = unattended.planner(state).view(&view, 0).await?;
        let compile = || {
            let plan = state.analyzer().execute_and_check(
                planned.plan.clone(),
                state.config_options(),
                |_, _| {},
            )?;
            Result::<_>::Ok((Program::new(&planned, state)?, plan.schema().clone()))
        };
        let (program, schema) = crate::stack::guarded(planned.stack_bytes, compile)??;
        for (place, (field, before)) in schema.fields().iter().zip(view.schema.fields()).enumerate()
        {
            let field = types::stored_field(field);
            if field.data_type() != before.data_type() {
                refuse!(
                    HasDependents,
                    "its column \"{}\" would change its type; drop it first",
                    before.name()
                );
            }
            // A column that it reads has taken an SRID.
            for (table, place) in [(tables.answer, place), (tables.changes, place + 2)] {
                let definition = hidden_table(commit, table).definition();
                if SpatialType::of(&field) != SpatialType::of(definition.schema().field(place)) {
                    commit.redefine_table(
                        table,
                        Definition::clone(definition)
                            .with_metadata(place, field.metadata().clone()),
                    )?;
                }
            }
        }
        let mut standing = Self {
            view,
            tables,
            program,
            stack_bytes: planned.stack_bytes,
            answer: None,
            is_stale,
            next_expiry: i64::MAX,
        };
        if commit.before().table_by_id(tables.answer).is_none() {
            let created = commit.after().commit() as i64;
            standing.change_status(commit, |status| status.created = created)?;
        }
        standing.next_expiry = standing.find_next_expiry(commit, commit.before()).await?;
        Ok(standing)
    }

    fn change_status(
        &self,
        commit: &mut Derivation<'_, '_>,
        change: impl FnOnce(&mut Status),
    ) -> Result<()> {
        let answer = hidden_table(commit, self.tables.answer);
        let mut status = Status::of(answer);
        change(&mut status);
        if status != Status::of(answer) {
            commit.redefine_table(self.tables.answer, status.stored_in(answer))?;
        }
        Ok(())
    }

    /// Whether the commit made the query or wrote a table that it reads, or it reads one of these answers.
    pub fn follows_from(&self, commit: &Derivation, answers: &BTreeSet<TableId>) -> bool {
        self.is_stale
            || self
                .program
                .sources
                .iter()
                .any(|source| source.is_changed(commit) || answers.contains(&source.table))
    }

    /// Leaves the answer as it is after a step has failed, until a change to its tables lets one succeed.
    pub async fn suspend(
        &mut self,
        commit: &mut Derivation<'_, '_>,
        state: &SessionState,
        cause: &Error,
    ) -> Result<()> {
        *self = Self::plan(commit, state, self.view.clone(), false).await?;
        self.next_expiry = self.find_next_expiry(commit, commit.after()).await?;
        self.change_status(commit, |status| status.failure = Some(cause.to_string()))
    }

    /// The tables that it reads whose rows expire by the wall clock.
    pub fn on_wall_clock<'a>(
        &'a self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = TableId> + 'a {
        self.program
            .sources
            .iter()
            .filter(|source| is_on_wall_clock(source, snapshot))
            .map(|source| source.table)
    }

    async fn find_next_expiry(
        &self,
        commit: &Derivation<'_, '_>,
        snapshot: &Snapshot,
    ) -> Result<i64> {
        let mut next = i64::MAX;
        for source in self
            .program
            .sources
            .iter()
            .filter(|source| is_on_wall_clock(source, snapshot))
        {
            let reader = source.reader(commit, snapshot).expect("it has a clock");
            next = next.min(reader.next_expiry().await?.unwrap_or(i64::MAX));
        }
        Ok(next)
    }

    /// Adds the query's changes to the commit. Returns whether the commit concerned it.
    pub async fn step(
        &mut self,
        commit: &mut Derivation<'_, '_>,
        state: &SessionState,
    ) -> Result<bool> {
        let (mut deltas, is_stale) = (Vec::new(), std::mem::take(&mut self.is_stale));
        // A stale query starts over, and may read columns that the tables did not have before.
        for source in self.program.sources.iter().filter(|_| !is_stale) {
            deltas.push(source.delta(commit, &mut self.next_expiry).await?);
        }
        let is_touched = is_stale || deltas.iter().any(|delta| !delta.is_empty());
        if is_stale || self.next_expiry <= commit.now() {
            self.next_expiry = self.find_next_expiry(commit, commit.after()).await?;
        }
        if !is_touched {
            return Ok(false);
        }
        if let (Some(root), Some(answer)) = (&mut self.program.root, &mut self.answer) {
            return answer
                .apply(commit, root.step(&mut deltas)?)
                .await
                .map(|()| true);
        }
        drop(deltas);
        let rows = self.whole_answer(commit, state).await?;
        let answer = match &mut self.answer {
            Some(answer) => answer,
            none => none.insert(Answer::load(commit, self.tables).await?),
        };
        answer.replace(commit, rows).await?;
        self.change_status(commit, |status| status.failure = None)?;
        Ok(true)
    }

    async fn whole_answer(
        &mut self,
        commit: &Derivation<'_, '_>,
        state: &SessionState,
    ) -> Result<Delta> {
        let ones = |(rows, columns)| Delta {
            columns,
            weights: vec![1; rows],
        };
        let Some(root) = &mut self.program.root else {
            // On one thread, so that sums of floats come out the same each time.
            let (unattended, mut state) = (Unattended::new(commit), state.clone());
            state.config_mut().options_mut().execution.target_partitions = 1;
            let planner = unattended.planner(&state);
            let batches = planner.execute(planner.view(&self.view, 0).await?).await?;
            return Delta::concat(
                batches
                    .map_ok(|batch| ones((batch.num_rows(), batch.columns().to_vec())))
                    .try_collect()
                    .await?,
            );
        };
        let mut tables = Vec::new();
        for source in &self.program.sources {
            let reader = source
                .reader(commit, commit.after())
                .expect("it was just planned on");
            tables.push(ones(read_all(&reader, &source.columns).await?));
        }
        root.step(&mut tables)
    }
}

fn is_on_wall_clock(source: &Scanned, snapshot: &Snapshot) -> bool {
    let event_time = snapshot
        .table_by_id(source.table)
        .and_then(|table| table.definition().event_time);
    event_time.is_some_and(|time| {
        time.clock == ClockKind::Wall && time.valid_for.or(source.window).is_some()
    })
}
