//! Finding rows by key.
//!
//! Each keyed table has one index, which describes the newest commit. An older snapshot can still
//! use it for every key that has not been written since, and reads the key columns for the rest.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use hashbrown::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};

use crate::commit::Request;
use crate::keys::{Entry, KeyIndex, KeyedRows, Keys};
use crate::{
    ClockKind, Definition, Error, Meter, Options, Result, RowAddress, Segment, Table, TableId,
    TableReader,
};

/// How long a reader waits for a commit to finish with the index, before it does without.
const PATIENCE: Duration = Duration::from_micros(500);

#[derive(Debug, Default)]
pub(crate) struct TableIndex {
    pub keys: KeyIndex,
    /// Says which columns the keys are.
    pub definition: Arc<Definition>,
    /// From this version of the table on, a key that has no entry had no row.
    pub complete_since: u64,
}

/// The tables' indexes. They are not saved: the committer builds one when it is first needed.
#[derive(Default)]
pub(crate) struct Indexes {
    built: Mutex<HashMap<TableId, Arc<RwLock<TableIndex>>>>,
    /// The bytes that each table's may take, and their sum.
    claims: Mutex<(HashMap<TableId, usize>, usize)>,
    most_bytes: u64,
    meter: Option<Arc<dyn Meter>>,
    /// Tables that a reader has had to search without an index.
    searched: Mutex<HashSet<TableId>>,
}

impl Indexes {
    pub fn new(options: &Options) -> Self {
        Self {
            most_bytes: options.index_bytes,
            meter: options.index_meter.clone(),
            ..Self::default()
        }
    }

    /// Whether there is room for a table's index to have so many bytes. If so, they are counted.
    pub fn claim(&self, table: TableId, bytes: usize) -> bool {
        let (each, sum) = &mut *self.claims.lock();
        let own = each.entry(table).or_default();
        let wanted = *sum - *own + bytes;
        let fits = wanted as u64 <= self.most_bytes;
        if fits && wanted != *sum {
            (*own, *sum) = (bytes, wanted);
            self.meter.iter().for_each(|meter| meter.set(wanted));
        }
        fits
    }

    pub fn insert(&self, table: TableId, index: Arc<RwLock<TableIndex>>) {
        self.built.lock().insert(table, index);
    }

    pub fn remove(&self, table: TableId) {
        self.built.lock().remove(&table);
        let (each, sum) = &mut *self.claims.lock();
        if let Some(bytes) = each.remove(&table) {
            *sum -= bytes;
            self.meter.iter().for_each(|meter| meter.set(*sum));
        }
    }

    pub fn clear(&self) {
        let tables: Vec<_> = self.claims.lock().0.keys().copied().collect();
        tables.into_iter().for_each(|table| self.remove(table));
    }

    pub fn get(&self, table: TableId) -> Option<Arc<RwLock<TableIndex>>> {
        self.built.lock().get(&table).cloned()
    }
}

impl TableReader {
    /// The row, if one exists, for each key. `key` has the key's columns, with no NULL.
    pub async fn locate(&self, key: &[ArrayRef]) -> Result<Vec<Option<RowAddress>>> {
        let keys = Keys::new(key)?;
        let mut found = self.undeleted_rows_of(&[(&keys, key[0].len())]).await?;
        if let Some(horizon) = self.table.horizon() {
            let entries = self.entries(&found).await?;
            for (address, entry) in found.iter_mut().zip(entries) {
                address.take_if(|_| entry.time <= horizon);
            }
        }
        Ok(found)
    }

    /// The index entry that each of these rows should have.
    pub(crate) async fn entries(&self, found: &[Option<RowAddress>]) -> Result<Vec<Entry>> {
        let addresses: Vec<_> = found.iter().flatten().copied().collect();
        let times = match self.table.definition.event_time {
            Some(event_time) => self.take(&addresses, &[event_time.column]).await?.pop(),
            None => None,
        };
        let times = times.iter();
        let mut times = times.flat_map(|t| t.as_primitive::<TimestampMicrosecondType>().values());
        let entries = found.iter().map(|address| {
            address.map_or(Entry::VACANT, |address| Entry {
                address,
                time: times.next().copied().unwrap_or(0),
            })
        });
        Ok(entries.collect())
    }

    /// The undeleted row for each key of each column of keys, one after another.
    pub(crate) async fn undeleted_rows_of(
        &self,
        columns: &[(&Keys, usize)],
    ) -> Result<Vec<Option<RowAddress>>> {
        let mut found = Vec::new();
        // Those that no index can answer for, with their places in `found`.
        let mut unknown = Vec::new();
        {
            let live = self.table.liveness();
            let own = self.own_keys.as_ref().map(|keys| keys.read());
            let index = self.shared.indexes.get(self.table.id);
            let index = index.as_ref().and_then(|i| i.try_read_for(PATIENCE));
            let index = index.filter(|index| index.definition.has_keys_of(&self.table.definition));
            for &(keys, count) in columns {
                for row in 0..count {
                    let own = own.as_ref().and_then(|own| own.get(keys, row));
                    let entry = match (own, &self.base, &index) {
                        (Some(own), ..) => Some(own),
                        (None, None, _) => Some(Entry::VACANT),
                        (None, Some(base), Some(index)) => index.entry_at(base, keys, row),
                        (None, Some(_), None) => None,
                    };
                    if entry.is_none() {
                        unknown.push((keys, row, found.len()));
                    }
                    found.push(entry.map(|e| e.address).filter(|&a| live.contains(a)));
                }
            }
        }
        if !unknown.is_empty() {
            self.ask_for_index();
            let wanted = unknown.iter().map(|&(keys, row, _)| (keys, row)).collect();
            let index = self.search(wanted).await?;
            for (keys, row, place) in unknown {
                let entry = index.get(keys, row).filter(|entry| *entry != Entry::VACANT);
                found[place] = entry.map(|entry| entry.address);
            }
        }
        Ok(found)
    }

    /// An index of all the rows, which fails if a key repeats, and where they put an event clock.
    pub(crate) async fn index_of_distinct_keys(&self) -> Result<(KeyIndex, i64)> {
        let (mut index, mut latest, definition) =
            (KeyIndex::default(), i64::MIN, &self.table.definition);
        for segment in &self.table.segments {
            for rows in self.keyed_rows(segment).await? {
                for row in rows.live_rows() {
                    latest = latest.max(rows.entry(row).time);
                    let Some(keys) = &rows.keys else { continue };
                    if std::mem::replace(index.slot(keys, row), rows.entry(row)) != Entry::VACANT {
                        return Err(Error::DuplicateKey {
                            table: definition.name.clone(),
                            key: rows.describe_key(definition, row),
                        });
                    }
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok((
            index,
            if self.table.has_clock(ClockKind::Event) {
                latest
            } else {
                i64::MIN
            },
        ))
    }

    /// Has the index built at the second search, so that a process that runs one query pays for none.
    fn ask_for_index(&self) {
        let (indexes, table) = (&self.shared.indexes, self.table.id);
        if !indexes.searched.lock().insert(table) && indexes.get(table).is_none() {
            // If the queue is full, writes are about to build it anyway.
            let _ = self.shared.requests.try_send(Request::BuildIndex(table));
        }
    }

    /// An index of just the wanted keys, made by reading the row groups whose range could hold one.
    pub(crate) async fn search(&self, wanted: Vec<(&Keys, usize)>) -> Result<KeyIndex> {
        let mut index = KeyIndex::default();
        let mut integers = Vec::new();
        for (keys, row) in wanted {
            index.slot(keys, row);
            if let Keys::Integers(keys) = keys {
                integers.push(i128::from(keys[row]));
            }
        }
        integers.sort_unstable();

        let definition = &self.table.definition;
        let may_hold_one = |segment: &Segment, row_group| {
            let statistics = segment.statistics(definition.key[0], row_group);
            match statistics.and_then(|statistics| statistics.integer_range()) {
                Some((min, max)) if !integers.is_empty() => {
                    let next = integers.get(integers.partition_point(|&key| key < min));
                    next.is_some_and(|&key| key <= max)
                }
                _ => true,
            }
        };
        let columns = KeyedRows::columns(definition);
        // A transaction's own rows are all in its own index.
        let committed = |s: &&Segment| {
            self.base
                .as_ref()
                .is_none_or(|base| s.id < base.next_segment)
        };
        for segment in self.table.segments.iter().filter(committed) {
            let row_groups: Vec<_> = (0..segment.row_group_count())
                .filter(|&row_group| may_hold_one(segment, row_group))
                .collect();
            let reader = self.reader_of(segment.clone(), &columns, row_groups.clone());
            for row_group in row_groups {
                for piece in reader.pieces(row_group, &columns).await? {
                    let rows = KeyedRows::new(definition, piece)?;
                    let keys = rows.keys.as_ref().expect("the table has a key");
                    for row in rows.live_rows() {
                        if index.get(keys, row).is_some() {
                            *index.slot(keys, row) = rows.entry(row);
                        }
                    }
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(index)
    }
}

impl TableIndex {
    /// The key's entry as it was when the table was `base`; `None` if that is lost.
    fn entry_at(&self, base: &Table, keys: &Keys, row: usize) -> Option<Entry> {
        let entry = self.keys.get(keys, row).filter(|e| *e != Entry::VACANT);
        let Some(entry) = entry else {
            return (self.complete_since <= base.version).then_some(Entry::VACANT);
        };
        let (segment, position) = (entry.address.segment(), entry.address.position());
        let written_since = segment >= base.next_segment
            || (base.segment(segment)).is_some_and(|s| position as usize >= s.row_count);
        (!written_since).then_some(entry)
    }
}
