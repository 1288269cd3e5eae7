//! Turns one request into the changes of one commit.
//!
//! A draft works on its own copy of the snapshot, so a refusal leaves nothing behind. The key indexes
//! are too large to copy: what a refused commit wrote to them is undone.

use std::mem::take;
use std::sync::Arc;

use parking_lot::RwLock;

use super::{Replacement, Swap, TableWrite, Write, conflicts};
use crate::change::{Change, TableChange};
use crate::keys::{Admission, KeyIndex, KeyedRows, Undo};
use crate::lookup::TableIndex;
use crate::rewrite::moved;
use crate::store::Shared;
use crate::table::deletions::Deletions;
use crate::table::segment::{Destination, Fate, Lineage};
use crate::{
    ClockKind, Error, IoCounters, OnConflict, Result, RowAddress, Segment, SegmentId, Snapshot,
    Table, TableId, TableReader,
};

type SharedIndex = Arc<RwLock<TableIndex>>;

/// What this commit does to segments that open transactions may have read.
pub(super) type Fates = Vec<(Arc<Lineage>, Fate)>;

pub(super) struct Draft<'a> {
    pub shared: &'a Arc<Shared>,
    pub io: &'a Arc<IoCounters>,
    pub snapshot: Snapshot,
    pub changes: Vec<Change>,
    pub fates: Fates,
    undo: Vec<(SharedIndex, Undo, Vec<KeyedRows>)>,
}

impl<'a> Draft<'a> {
    pub fn new(shared: &'a Arc<Shared>, mut snapshot: Snapshot, io: &'a Arc<IoCounters>) -> Self {
        snapshot.commit += 1;
        Self {
            shared,
            io,
            snapshot,
            changes: Vec::new(),
            fates: Vec::new(),
            undo: Vec::new(),
        }
    }

    fn table(&self, id: TableId) -> &Arc<Table> {
        &self.snapshot.tables[&id]
    }

    pub fn table_mut(&mut self, id: TableId) -> &mut Table {
        Arc::make_mut(self.snapshot.tables.get_mut(&id).expect("it was checked"))
    }

    fn segment(&self, table: TableId, id: SegmentId) -> &Segment {
        self.table(table).segment(id).expect("it was checked")
    }

    pub fn apply(&mut self, table: TableId, change: TableChange) -> Result<()> {
        self.table_mut(table).apply(&change)?;
        self.changes.push(Change::Table(table, change));
        Ok(())
    }

    pub fn advance_clock(&mut self, table: TableId, clock: i64) -> Result<()> {
        if clock > self.table(table).clock {
            self.apply(table, TableChange::Clock(clock))?;
        }
        Ok(())
    }

    /// Returns how many new rows were stored.
    pub async fn write(&mut self, write: &mut Write) -> Result<usize> {
        conflicts::check_catalog(&self.snapshot, write)?;
        for change in take(&mut write.catalog) {
            self.snapshot.apply(&change)?;
            self.changes.push(change);
        }
        let mut stored = 0;
        for table in &mut write.tables {
            match self.write_table(table).await {
                Ok(rows) => stored += rows,
                Err(error) => {
                    for (index, undo, rows) in take(&mut self.undo).into_iter().rev() {
                        undo.revert(&mut index.write().keys, &rows);
                    }
                    for table in &write.tables {
                        if table.base.is_none() {
                            self.shared.forget(table.id);
                        } else if self.is_rekeyed(table) {
                            self.shared.indexes.remove(table.id);
                        }
                    }
                    return Err(error);
                }
            }
        }
        // Nothing can refuse the commit from here on.
        for table in &mut write.tables {
            for update in &mut table.updates {
                self.repoint(table.id, update.segment.id, take(&mut update.keys));
            }
            self.sweep_index(table.id);
        }
        for change in &self.changes {
            if let Change::Drop(table) = change {
                self.shared.forget(*table);
            }
        }
        Ok(stored)
    }

    pub async fn write_table(&mut self, write: &mut TableWrite) -> Result<usize> {
        let id = write.id;
        let deletions = conflicts::check_rows(self.table(id), write, true)?;
        // Before anything changes, so that a refusal leaves the index true of the table.
        let new_rows = write.inserts.iter().map(|i| i.segment.row_count).sum();
        let is_rekeyed = self.is_rekeyed(write);
        let mut index = None;
        if is_rekeyed {
            self.shared.indexes.remove(id);
        } else if new_rows > 0 {
            index = index_of(self.shared, self.table(id), new_rows).await?;
        }

        self.table_mut(id).version += 1;
        self.table_mut(id).writes += 1;
        if write.truncate {
            let segments = self.table(id).segments.iter().map(|segment| segment.id);
            self.apply(id, TableChange::Remove(segments.collect()))?;
        }
        let converted = write
            .switch
            .iter_mut()
            .flat_map(|switch| take(&mut switch.changes));
        converted
            .chain(deletions)
            .try_for_each(|change| self.apply(id, change))?;
        self.update_in_place(write)?;
        // New keys can be read only now.
        if is_rekeyed && new_rows > 0 {
            index = index_of(self.shared, self.table(id), new_rows).await?;
        }
        if self.table(id).has_clock(ClockKind::Wall) {
            write.clock = write.clock.max(self.shared.options.clock.now_micros());
        }
        self.advance_clock(id, write.clock)?;
        self.insert(write, index).await
    }

    fn is_rekeyed(&self, write: &TableWrite) -> bool {
        write.base.as_ref().is_some_and(|base| {
            !base
                .definition
                .has_keys_of(&self.table(write.id).definition)
        })
    }

    fn update_in_place(&mut self, write: &mut TableWrite) -> Result<()> {
        for update in &mut write.updates {
            let id = update.segment.id;
            self.apply(write.id, TableChange::adding(id, &update.segment.rows))?;
            let next = Arc::<Lineage>::default();
            let mut segments = self.table_mut(write.id).segments.iter_mut();
            let segment = segments.find(|segment| segment.id == id);
            let (segment, rows) = (
                segment.expect("it was checked"),
                Arc::new(take(&mut update.rows)),
            );
            let old = std::mem::replace(&mut segment.lineage, next.clone());
            segment.updated = Some(rows.clone());
            self.fates.push((old, Fate::Updated { rows, next }));
        }
        for columns in &write.split_off {
            let layout = &self.table(write.id).layout;
            let split = layout.splitting_off(columns);
            if !layout.fixed && split != **layout {
                self.apply(write.id, TableChange::Arrange(Arc::new(split)))?;
            }
        }
        Ok(())
    }

    async fn insert(
        &mut self,
        write: &mut TableWrite,
        index: Option<SharedIndex>,
    ) -> Result<usize> {
        let id = write.id;
        let before = self.table(id).clone();
        let mut pieces = Vec::new();
        let mut stored = 0;
        for insert in &mut write.inserts {
            let (target, start) = self.add_segment(id, &insert.segment)?;
            stored += insert.segment.undeleted_rows();
            for mut rows in take(&mut insert.keys) {
                rows.relocate(self.segment(id, target), start);
                pieces.push(rows);
            }
        }
        if pieces.is_empty() {
            return Ok(stored);
        }

        let index = match index {
            Some(index) => index,
            None => self.index_of_only(before, &pieces).await?,
        };
        let mut undo = Undo::default();
        let on_conflict = write.on_conflict.unwrap_or(OnConflict::Fail);
        let admission = {
            let keys = &mut index.write().keys;
            Admission::decide(self.table(id), keys, &pieces, on_conflict, &mut undo)
        };
        self.undo.push((index, undo, pieces));
        let admission = admission.map_err(|error| match error {
            Error::DuplicateKey { key, .. } if write.on_conflict.is_none() => {
                self.table(id).conflict(format!("added the key {key}"))
            }
            error => error,
        })?;
        stored -= admission.refused.len();
        (admission.into_changes().into_iter()).try_for_each(|change| self.apply(id, change))?;
        Ok(stored)
    }

    /// Adds a segment's rows to a table. Returns where the first of them went.
    fn add_segment(&mut self, id: TableId, segment: &Segment) -> Result<(SegmentId, usize)> {
        let table = self.table(id);
        let open_tail = (table.open_tail(&self.shared.options.sizes))
            .filter(|tail| table.fits_tail(segment) && !self.shared.claims.contains(id, tail.id));
        let (target, start) = open_tail.map_or((table.next_segment, 0), |t| (t.id, t.row_count));
        self.apply(id, TableChange::adding(target, &segment.rows))?;

        let deleted = segment.deletions.since(&Deletions::default()).into_iter();
        let deleted = deleted.map(|position| RowAddress::new(target, start + position as usize));
        for deletion in TableChange::deleting(deleted.collect()) {
            self.apply(id, deletion)?;
        }
        Ok((target, start))
    }

    /// An index of only these rows' keys, for a table whose whole index would be too large.
    async fn index_of_only(&self, table: Arc<Table>, pieces: &[KeyedRows]) -> Result<SharedIndex> {
        let mut index = TableIndex::default();
        if !table.definition.key.is_empty() {
            let wanted = pieces.iter().flat_map(|rows| {
                let keys = rows.keys.iter();
                keys.flat_map(|keys| rows.live_rows().map(move |row| (keys, row)))
            });
            let reader = TableReader::plain(self.shared, table, self.io);
            index.keys = reader.search(wanted.collect()).await?;
        }
        Ok(Arc::new(RwLock::new(index)))
    }

    /// Points the index at the live rows of a segment.
    fn repoint(&self, table: TableId, segment: SegmentId, pieces: Vec<KeyedRows>) {
        if let Some(index) = self.shared.indexes.get(table) {
            for mut rows in pieces {
                rows.relocate(self.segment(table, segment), 0);
                index.write().keys.absorb(&rows);
            }
        }
    }

    /// Drops the entries of deleted rows once they are the majority, which spreads the cost thinly.
    pub fn sweep_index(&self, id: TableId) {
        let table = self.table(id);
        if let Some(index) = self.shared.indexes.get(id)
            && index.read().keys.len() > table.undeleted_rows() * 2 + 1024
        {
            let mut index = index.write();
            index.keys.sweep(table);
            index.complete_since = table.version;
        }
    }

    /// Moves the table's clock to where a rewrite had it.
    pub fn advance_to(&mut self, swap: &Swap) -> Result<()> {
        match swap.replacement {
            Replacement::Segments { clock, .. }
                if self.snapshot.tables.contains_key(&swap.table) =>
            {
                self.advance_clock(swap.table, clock)
            }
            _ => Ok(()),
        }
    }

    /// Puts a rewrite's files in place. It does nothing if the table was dropped, truncated or given other
    /// columns meanwhile.
    pub async fn swap(&mut self, swap: &mut Swap) -> Result<()> {
        let id = swap.table;
        let table = self.snapshot.tables.get(&id).filter(|table| {
            let (now, then) = (&table.definition, &swap.definition);
            now.column_ids() == then.column_ids()
                && now.key == then.key
                && now.event_time == then.event_time
        });
        let exists = |segment| table.is_some_and(|table| table.segment(segment).is_some());
        match &mut swap.replacement {
            Replacement::Files(segment, files) if exists(*segment) => {
                let change = TableChange::Store {
                    segment: *segment,
                    files: files.clone(),
                    before: None,
                };
                self.apply(id, change)
            }
            Replacement::Segments {
                sources,
                targets,
                index,
                ..
            } if sources.iter().all(|(source, _)| exists(source.id)) => {
                let index = index
                    .take()
                    .filter(|index| index.first_id >= self.table(id).next_segment);
                if let Some(index) = &index {
                    self.table_mut(id).next_segment = index.first_id;
                }
                if self.table(id).horizon().is_some() || index.is_some() {
                    self.table_mut(id).version += 1;
                }
                let mut added = Vec::new();
                for target in &*targets {
                    let segment = self.table(id).next_segment;
                    let change = TableChange::Store {
                        segment,
                        files: target.segment.files().expect("it was written").clone(),
                        before: Some(sources[0].0.id),
                    };
                    self.apply(id, change)?;
                    let positions = target.segment.deletions.since(&Deletions::default());
                    if !positions.is_empty() {
                        self.apply(id, TableChange::Delete { segment, positions })?;
                    }
                    added.push((segment, self.segment(id, segment).lineage.clone()));
                }
                self.retire(id, take(sources), &added)?;
                if let Some((mut next, current)) = index.zip(self.shared.indexes.get(id)) {
                    let (table, first_id) = (self.table(id), next.first_id);
                    let others: Vec<_> = table
                        .segments
                        .iter()
                        .filter(|segment| segment.id < first_id)
                        .collect();
                    next.catch_up(
                        &TableReader::plain(self.shared, table.clone(), self.io),
                        others.into_iter(),
                    )
                    .await?;
                    let mut current = current.write();
                    let old = std::mem::replace(&mut current.keys, next.keys);
                    current.complete_since = table.version;
                    // Even freeing it would hold up the writers.
                    tokio::task::spawn_blocking(move || drop(old));
                    return Ok(());
                }
                for ((segment, _), target) in added.iter().zip(targets) {
                    self.repoint(id, *segment, take(&mut target.keys));
                }
                self.sweep_index(id);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Removes a rewrite's sources. Rows that were deleted while it ran are deleted where they went.
    fn retire(
        &mut self,
        id: TableId,
        sources: Vec<(Segment, Vec<Destination>)>,
        targets: &[(SegmentId, Arc<Lineage>)],
    ) -> Result<()> {
        let removed = sources.iter().map(|(source, _)| source.id).collect();
        for (source, destinations) in sources {
            let deletions = self.segment(id, source.id).deletions.clone();
            let deleted = moved(&deletions.since(&source.deletions), &destinations)
                .into_iter()
                .zip(targets);
            for (positions, &(segment, _)) in deleted.filter(|(positions, _)| !positions.is_empty())
            {
                self.apply(id, TableChange::Delete { segment, positions })?;
            }
            let fate = Fate::Moved {
                destinations,
                targets: targets.to_vec(),
                deleted: deletions.into(),
            };
            self.fates.push((source.lineage, fate));
        }
        self.apply(id, TableChange::Remove(removed))
    }
}

/// The index of `table` as it is in the newest commit, built if need be. `None` if the table has no key, or if
/// the index with `new_rows` more would be too large.
pub(super) async fn index_of(
    shared: &Arc<Shared>,
    table: &Arc<Table>,
    new_rows: usize,
) -> Result<Option<SharedIndex>> {
    let bytes = (table.undeleted_rows() + new_rows) * KeyIndex::BYTES_PER_KEY;
    if table.definition.key.is_empty() || !shared.indexes.claim(table.id, bytes) {
        shared.indexes.remove(table.id);
        return Ok(None);
    }
    if let Some(index) = shared.indexes.get(table.id) {
        return Ok(Some(index));
    }
    let mut index = TableIndex {
        keys: KeyIndex::default(),
        definition: table.definition.clone(),
        complete_since: table.version,
    };
    let reader = TableReader::plain(shared, table.clone(), &Arc::default());
    for segment in &table.segments {
        for rows in reader.keyed_rows(segment).await? {
            index.keys.absorb(&rows);
        }
    }
    let index = Arc::new(RwLock::new(index));
    shared.indexes.insert(table.id, index.clone());
    Ok(Some(index))
}
