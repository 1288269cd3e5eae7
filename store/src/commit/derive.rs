//! Tables whose rows follow from other tables', and change in the same commit.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use async_trait::async_trait;

use super::draft::{Draft, index_of};
use super::{Insert, TableWrite};
use crate::change::{Change, TableChange};
use crate::{Definition, OnConflict, Result, Snapshot, Table, TableId, TableReader, Transaction};

/// Adds to each commit what follows from it. It runs on the committer, one commit after another.
#[async_trait]
pub trait Deriver: Debug + Send + Sync {
    /// An error refuses the commit.
    async fn derive(&self, commit: &mut Derivation<'_, '_>) -> Result<()>;

    /// Some commits that it has seen were not made after all.
    fn forget(&self);
}

/// A commit that is not yet logged.
pub struct Derivation<'a, 'b> {
    pub(super) before: &'a Snapshot,
    pub(super) draft: &'a mut Draft<'b>,
}

impl Derivation<'_, '_> {
    /// The database without the commit.
    pub fn before(&self) -> &Snapshot {
        self.before
    }

    /// The database with the commit, as far as it has been made.
    pub fn after(&self) -> &Snapshot {
        &self.draft.snapshot
    }

    /// The wall clock, in microseconds.
    pub fn now(&self) -> i64 {
        self.draft.shared.options.clock.now_micros()
    }

    /// For reading [`Self::after`], with every clock where the commit has it.
    pub fn transaction(&self) -> Transaction {
        Transaction::reading(self.draft.shared, Arc::new(self.after().clone()))
    }

    /// For reading a table of either snapshot.
    pub fn reader(&self, table: &Arc<Table>) -> TableReader {
        TableReader::plain(self.draft.shared, table.clone(), self.draft.io)
    }

    /// Moves a table's clock, unless that is already further on.
    pub fn advance_clock(&mut self, table: TableId, clock: i64) -> Result<()> {
        self.draft.advance_clock(table, clock)
    }

    /// As [`Transaction::redefine_table`].
    pub fn redefine_table(&mut self, table: TableId, definition: Definition) -> Result<()> {
        let change = Change::Define(table, Arc::new(definition));
        self.draft.snapshot.apply(&change)?;
        self.draft.changes.push(change);
        Ok(())
    }

    /// Deletes the rows with these keys.
    pub async fn delete(&mut self, table: TableId, key: &[ArrayRef]) -> Result<()> {
        let current = self.after().tables[&table].clone();
        index_of(self.draft.shared, &current, 0).await?;
        let reader = TableReader {
            base: Some(current.clone()),
            ..self.reader(&current)
        };
        let found = reader.locate(key).await?.into_iter().flatten().collect();
        // Or the table would be copied in order to be changed.
        drop((reader, current));
        self.draft.table_mut(table).version += 1;
        TableChange::deleting(found)
            .into_iter()
            .try_for_each(|change| self.draft.apply(table, change))
    }

    /// Adds rows whose keys are free.
    pub async fn insert(&mut self, table: TableId, rows: RecordBatch) -> Result<()> {
        let reader = self.reader(&self.after().tables[&table]);
        let (mut loader, mut write) = (reader.loader(), TableWrite::new(table, None));
        loader.push(rows).await?;
        write.on_conflict = Some(OnConflict::Fail);
        for segment in loader.finish().await?.segments {
            let is_keyed = !reader.table.definition.key.is_empty();
            let keys = if is_keyed {
                reader.keyed_rows(&segment).await?
            } else {
                Vec::new()
            };
            write.inserts.push(Insert { segment, keys });
        }
        drop(reader);
        self.draft.write_table(&mut write).await?;
        self.draft.sweep_index(table);
        Ok(())
    }
}
