//! Brings a schema change from its transaction's snapshot to the newest commit.

use std::sync::Arc;

use super::Step;
use crate::commit::{Request, Switch, TableWrite, conflicts};
use crate::holds::{Hold, Level};
use crate::{Result, Table, TableReader, maintain};

/// Writers are held once a round has converted no more rows than this,
const FEW_ROWS: usize = 16_384;
/// or after this many rounds, if they write as fast as rows are converted.
const MOST_ROUNDS: usize = 8;

pub(crate) struct CatchUp {
    /// The table as the transaction has it.
    own: TableReader,
    base: Arc<Table>,
    steps: Vec<Step>,
    frozen: Option<Hold>,
}

impl CatchUp {
    /// `None` if what others have committed needs nothing done to it.
    pub fn new(own: TableReader, write: &TableWrite, steps: Vec<Step>) -> Option<Self> {
        let base = write.base.clone().filter(|_| !write.truncate)?;
        (!steps.is_empty() || !own.table.definition.has_keys_of(&base.definition)).then_some(Self {
            own,
            base,
            steps,
            frozen: None,
        })
    }

    /// Converts what writers have added, until they add little in the time that takes.
    pub async fn approach(&mut self, write: &TableWrite) -> Result<()> {
        // A tail's new columns go through the log while the writers wait, and a segment's do not.
        maintain::flush_large_tails(&self.own.shared, write.id).await?;
        self.frozen = Some(self.own.shared.holds.hold(write.id, Level::Frozen));
        for _ in 0..MOST_ROUNDS {
            if self.round(write).await?.2 <= FEW_ROWS {
                break;
            }
        }
        Ok(())
    }

    /// Converts the last rows. The writers must be held from now until the commit.
    pub async fn finish(mut self, write: &mut TableWrite) -> Result<()> {
        let (newest, mut switch, _) = self.round(write).await?;
        if newest.table.writes != self.base.writes
            && !self.own.table.definition.has_keys_of(&self.base.definition)
        {
            let mut newest = newest.redefined(self.own.table.definition.clone());
            for update in &write.updates {
                Arc::make_mut(&mut newest.table).apply(&crate::change::TableChange::adding(
                    update.segment.id,
                    &update.segment.rows,
                ))?;
            }
            write.clock = write.clock.max(newest.index_of_distinct_keys().await?.1);
        }
        switch._frozen = self.frozen;
        write.switch = Some(switch);
        Ok(())
    }

    /// Returns the newest table converted, the changes that make it so, and how many rows that took.
    async fn round(&mut self, write: &TableWrite) -> Result<(TableReader, Switch, usize)> {
        let shared = &self.own.shared;
        let snapshot = shared.ask(Request::Snapshot).await?;
        conflicts::check_table(&snapshot, Some(&self.base), false)?;
        let table = snapshot.tables[&write.id].at(shared.options.clock.now_micros());
        let mut switch = Switch {
            writes: table.writes,
            changes: Vec::new(),
            _frozen: None,
        };
        let (mut newest, mut rows) = (TableReader::plain(shared, table, &self.own.io), 0);
        // A row that the transaction has deleted cannot fail it.
        for deletion in conflicts::check_rows(&newest.table, write, false)? {
            Arc::make_mut(&mut newest.table).apply(&deletion)?;
        }
        for step in &mut self.steps {
            let is_updated = |segment| {
                write
                    .updates
                    .iter()
                    .any(|update| update.segment.id == segment)
            };
            let (changes, converted) = step.run(&newest, is_updated).await?;
            changes
                .iter()
                .try_for_each(|change| Arc::make_mut(&mut newest.table).apply(change))?;
            switch.changes.extend(changes);
            rows += converted;
        }
        Ok((newest, switch, rows))
    }
}
