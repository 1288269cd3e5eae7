//! A transaction: a snapshot, plus changes that only it can see until it commits.
//!
//! It applies its changes to a private copy of the snapshot. At commit, the difference between the two
//! is what the committer checks against everything that was committed meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use roaring::RoaringBitmap;

use crate::change::{Change, TableChange};
use crate::claims::Claim;
use crate::commit::{InPlace, Insert, Swap, TableWrite, Write};
use crate::holds::Hold;
use crate::keys::{Admission, KeyIndex, Undo};
use crate::migrate::{CatchUp, Step};
use crate::store::Shared;
use crate::turns::Turn;
use crate::{
    ColumnId, Definition, IoCounters, Layout, OnConflict, Result, RowAddress, SegmentId, Snapshot,
    Staged, Store, Table, TableId, TableReader, Urgency, View,
};

/// Reads one snapshot, and commits all of its changes or none. Dropping it rolls it back.
///
/// A method that takes a [`TableId`] needs one of [`Self::snapshot`]'s tables. After a method has
/// failed, the transaction can only be dropped.
pub struct Transaction {
    pub(crate) shared: Arc<Shared>,
    /// Keeps the database open. The committer's own transactions have none.
    _store: Option<Store>,
    pub(crate) base: Arc<Snapshot>,
    view: Arc<Snapshot>,
    /// The wall clock, read once.
    now: i64,
    io: Arc<IoCounters>,
    urgency: Arc<Urgency>,
    catalog: Vec<Change>,
    pub(crate) written: BTreeMap<TableId, Written>,
    /// The tables whose other writers it holds.
    exclusive: Vec<(TableId, Turn)>,
    pub(crate) holds: Vec<Hold>,
}

/// What the private snapshot does not show about the writes to one table.
#[derive(Default)]
pub(crate) struct Written {
    pub keys: Arc<RwLock<KeyIndex>>,
    truncated: bool,
    /// Committed segments that were updated in place, and the rows that changed.
    pub updated: BTreeMap<SegmentId, (RoaringBitmap, Arc<Claim>)>,
    pub updated_event_time: bool,
    /// Sets of columns that an update moved to files of their own.
    pub split_off: Vec<Vec<ColumnId>>,
    /// The schema changes that went through its rows.
    pub steps: Vec<Step>,
    pub swap: Option<Swap>,
}

/// The rows that an insert kept.
#[derive(Debug, Default)]
pub struct Admitted {
    runs: Vec<(RowAddress, usize)>,
    refused: usize,
}

impl Admitted {
    /// How many were stored, those that a later row of the same insert replaced included.
    pub fn count(&self) -> usize {
        self.runs.iter().map(|(_, rows)| rows).sum::<usize>() - self.refused
    }

    /// The addresses of those that `table` has, in order.
    pub fn addresses(&self, table: &Table) -> Vec<RowAddress> {
        let live = table.liveness();
        let runs = self.runs.iter();
        runs.flat_map(|&(first, rows)| (0..rows).map(move |row| first.plus(row)))
            .filter(|&address| live.contains(address))
            .collect()
    }
}

impl Transaction {
    pub(crate) fn new(store: Store) -> Self {
        let reading = Self::reading(&store.shared, store.snapshot());
        Self {
            now: store.shared.options.clock.now_micros(),
            _store: Some(store),
            ..reading
        }
    }

    /// One that moves no table's clock.
    pub(crate) fn reading(shared: &Arc<Shared>, base: Arc<Snapshot>) -> Self {
        Self {
            now: i64::MIN,
            shared: shared.clone(),
            _store: None,
            view: base.clone(),
            base,
            io: Arc::default(),
            urgency: Arc::default(),
            catalog: Vec::new(),
            written: BTreeMap::new(),
            exclusive: Vec::new(),
            holds: Vec::new(),
        }
    }

    /// It shares the indexes of the transaction's own rows.
    pub(crate) fn copy(&self) -> Option<Self> {
        let copy = |(&table, written): (&TableId, &Written)| {
            let copy = Written {
                keys: written.keys.clone(),
                updated: written.updated.clone(),
                split_off: written.split_off.clone(),
                steps: Vec::new(),
                swap: None,
                ..*written
            };
            (written.steps.is_empty() && written.swap.is_none()).then_some((table, copy))
        };
        (self.holds.is_empty() && self.exclusive.is_empty()).then_some(())?;
        Some(Self {
            _store: self._store.clone(),
            view: self.view.clone(),
            now: self.now,
            catalog: self.catalog.clone(),
            written: self.written.iter().map(copy).collect::<Option<_>>()?,
            ..Self::reading(&self.shared, self.base.clone())
        })
    }

    /// Keeps others from committing rows to a table until this transaction ends.
    pub(crate) async fn hold_writers(&mut self, table: TableId) {
        if self.exclusive.iter().all(|(held, _)| *held != table) {
            self.exclusive.push((
                table,
                self.shared.turns(table).take(&self.urgency, true).await,
            ));
        }
    }

    /// Moves on to the newest commit. It must have no changes.
    pub(crate) fn restart(&mut self) {
        (self.base, self.now) = (
            self.shared.snapshot(),
            self.shared.options.clock.now_micros(),
        );
        self.view = self.base.clone();
    }

    /// The same transaction, as if it had begun at that time on the wall clock.
    pub fn begun_at(self, now: i64) -> Self {
        Self { now, ..self }
    }

    /// Whether it has changed anything.
    pub fn has_changes(&self) -> bool {
        !self.catalog.is_empty() || !self.written.is_empty()
    }

    /// Counts the storage traffic from now on in `io`.
    pub fn count_io_in(&mut self, io: Arc<IoCounters>) {
        self.io = io;
    }

    /// Says how soon its commit is wanted, and lets that be called off.
    pub fn set_urgency(&mut self, urgency: Arc<Urgency>) {
        self.urgency = urgency;
    }

    /// The wall clock when it began, in microseconds.
    pub fn now(&self) -> i64 {
        self.now
    }

    /// The database as this transaction sees it.
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.view
    }

    /// A table as this transaction sees it now. Later writes do not show in it.
    pub fn reader(&self, table: TableId) -> TableReader {
        let base = self.base.tables.get(&table);
        TableReader {
            shared: self.shared.clone(),
            table: self.view.tables[&table].at(self.now),
            base: base.cloned(),
            own_keys: self.written.get(&table).map(|written| written.keys.clone()),
            io: self.io.clone(),
        }
    }

    /// Creates a table, whose name must be free.
    pub fn create_table(&mut self, definition: Definition) -> Result<TableId> {
        let id = self.shared.new_table_id();
        self.redefine_table(id, definition)?;
        Ok(id)
    }

    /// Changes a table's definition. Its columns, key and event time must stay as they are: [`Self::migrate`]
    /// changes those.
    pub fn redefine_table(&mut self, table: TableId, definition: Definition) -> Result<()> {
        self.edit_catalog(Change::Define(table, definition.finished()))
    }

    /// Sets the layout that the table's segments are to have.
    pub fn set_layout(&mut self, table: TableId, layout: Layout) -> Result<()> {
        self.edit_catalog(Change::Table(table, TableChange::Arrange(Arc::new(layout))))
    }

    /// Drops a table.
    pub fn drop_table(&mut self, table: TableId) -> Result<()> {
        self.written.remove(&table);
        self.edit_catalog(Change::Drop(table))
    }

    /// Creates, replaces or (with `None`) drops a view. The name must be no table's.
    pub fn set_view(&mut self, name: &str, view: Option<View>) -> Result<()> {
        self.edit_catalog(Change::View(name.to_owned(), view.map(Arc::new)))
    }

    pub(crate) fn edit_catalog(&mut self, change: Change) -> Result<()> {
        Arc::make_mut(&mut self.view).apply(&change)?;
        self.catalog.push(change);
        Ok(())
    }

    pub(crate) fn apply(&mut self, table: TableId, change: TableChange) -> Result<()> {
        self.written.entry(table).or_default();
        Arc::make_mut(&mut self.view).apply(&Change::Table(table, change))
    }

    /// Deletes rows that a reader of this transaction found.
    pub fn delete(&mut self, table: TableId, rows: Vec<RowAddress>) -> Result<()> {
        (TableChange::deleting(rows).into_iter()).try_for_each(|change| self.apply(table, change))
    }

    /// Deletes every row, without reading any.
    pub fn truncate(&mut self, table: TableId) -> Result<()> {
        let segments = self.view.tables[&table].segments.iter().map(|s| s.id);
        self.apply(table, TableChange::Remove(segments.collect()))?;
        let written = self.written.entry(table).or_default();
        written.truncated = true;
        written.updated.clear();
        Ok(())
    }

    /// Inserts rows, one by one in order.
    pub async fn insert(&mut self, staged: Staged, on_conflict: OnConflict) -> Result<Admitted> {
        let id = staged.table.id;
        let before = self.reader(id);
        let mut admitted = Admitted::default();
        let mut pieces = Vec::new();
        for segment in &staged.segments {
            let table = &self.view.tables[&id];
            let own_tail = (table.open_tail(&self.shared.options.sizes))
                .filter(|tail| table.fits_tail(segment) && self.is_own(id, tail.id));
            let (target, start) = own_tail.map_or((table.next_segment, 0), |t| (t.id, t.row_count));
            self.apply(id, TableChange::adding(target, &segment.rows))?;
            (admitted.runs).push((RowAddress::new(target, start), segment.row_count));

            let target = self.view.tables[&id].segment(target).expect("just added");
            for mut rows in before.keyed_rows(segment).await? {
                rows.relocate(target, start);
                pieces.push(rows);
            }
        }
        if pieces.is_empty() {
            return Ok(admitted);
        }

        // Bring the stored rows of these keys into the private index, which then has all it needs.
        let keys = pieces.iter();
        let keys: Vec<_> = (keys.filter_map(|p| Some((p.keys.as_ref()?, p.piece.rows)))).collect();
        let stored = before.undeleted_rows_of(&keys).await?;
        let mut stored = before.entries(&stored).await?.into_iter();
        let admission = {
            let mut index = self.written[&id].keys.write();
            for (keys, rows) in keys {
                for (row, entry) in (0..rows).zip(&mut stored) {
                    *index.slot(keys, row) = entry;
                }
            }
            let table = self.view.tables[&id].at(self.now);
            let undo = &mut Undo::default();
            Admission::decide(&table, &mut index, &pieces, on_conflict, undo)?
        };
        admitted.refused = admission.refused.len();
        (admission.into_changes().into_iter()).try_for_each(|change| self.apply(id, change))?;
        Ok(admitted)
    }

    /// Whether this transaction added the segment.
    pub(crate) fn is_own(&self, table: TableId, segment: SegmentId) -> bool {
        (self.base.tables.get(&table)).is_none_or(|base| segment >= base.next_segment)
    }

    /// Inserts rows and commits, returning how many were stored.
    ///
    /// If that is all the transaction does, keys are resolved against the newest commit and not the
    /// snapshot, so concurrent writers of the same keys never conflict.
    pub async fn insert_and_commit(
        mut self,
        staged: Staged,
        on_conflict: OnConflict,
    ) -> Result<usize> {
        if self.has_changes() {
            let count = self.insert(staged, on_conflict).await?.count();
            return self.commit().await.map(|()| count);
        }
        if staged.segments.is_empty() {
            return Ok(0);
        }
        let reader = self.reader(staged.table.id);
        let mut write = TableWrite::new(staged.table.id, Some(staged.table));
        write.on_conflict = Some(on_conflict);
        for segment in staged.segments {
            let keys = reader.keyed_rows(&segment).await?;
            write.inserts.push(Insert { segment, keys });
        }
        self.send(vec![write]).await
    }

    /// Makes the changes durable and visible. Dropping the future may leave them committed or not,
    /// but never in part.
    pub async fn commit(mut self) -> Result<()> {
        if !self.has_changes() {
            return Ok(());
        }
        let (mut tables, mut catch_ups) = (Vec::new(), Vec::new());
        for (id, mut written) in std::mem::take(&mut self.written) {
            let mut write = self.difference(id, &mut written).await?;
            if let Some(mut catch_up) = CatchUp::new(self.reader(id), &write, written.steps) {
                catch_up.approach(&write).await?;
                catch_ups.push((tables.len(), catch_up));
            }
            if let Some(swap) = &mut write.swap {
                swap.approach(&self.shared).await?;
            }
            tables.push(write);
        }
        // In order of id, as all take their turns.
        for (place, catch_up) in catch_ups {
            self.hold_writers(tables[place].id).await;
            catch_up.finish(&mut tables[place]).await?;
        }
        self.send(tables).await.map(drop)
    }

    async fn difference(&self, id: TableId, written: &mut Written) -> Result<TableWrite> {
        let (reader, base) = (self.reader(id), self.base.tables.get(&id));
        let mut write = TableWrite::new(id, base.cloned());
        write.truncate = written.truncated;
        write.clock = reader.table.clock;
        write.split_off = std::mem::take(&mut written.split_off);
        write.swap = written.swap.take();
        for segment in &reader.table.segments {
            let Some(before) = base.and_then(|base| base.segment(segment.id)) else {
                write.inserts.push(Insert {
                    segment: segment.clone(),
                    keys: reader.keyed_rows(segment).await?,
                });
                continue;
            };
            let mut deleted = segment.deletions.since(&before.deletions);
            // Those are the switch's to delete, which does not mind if a writer has replaced them since.
            written
                .steps
                .iter()
                .filter_map(|step| step.dropped(segment.id))
                .for_each(|dropped| deleted -= dropped);
            if !deleted.is_empty() {
                write.deletes.push((before.clone(), deleted));
            }
            if let Some((rows, claim)) = written.updated.remove(&segment.id) {
                let keys = match written.updated_event_time {
                    true => reader.keyed_rows(segment).await?,
                    false => Vec::new(),
                };
                write.updates.push(InPlace {
                    segment: segment.clone(),
                    rows,
                    keys,
                    _claim: claim,
                });
            }
        }
        Ok(write)
    }

    async fn send(self, tables: Vec<TableWrite>) -> Result<usize> {
        let shared = &self.shared;
        let mut turns = Vec::new();
        // Waiting for one turn while holding another alone could deadlock. Turns only spare retries.
        for table in tables.iter().filter(|_| self.exclusive.is_empty()) {
            shared.wait_for_flushes(table.id).await;
            turns.push(shared.turns(table.id).take(&self.urgency, false).await);
        }
        turns.extend(self.exclusive.into_iter().map(|(_, turn)| turn));
        let write = Write {
            base: self.base,
            catalog: self.catalog,
            tables,
            _turns: turns,
        };
        shared.commit(write.into(), self.io, self.urgency).await
    }
}
