//! The rule for new rows: which are kept, and which old rows they replace.
//!
//! Rows apply one by one, in order. No old row is read, because the index has its address and its
//! event time, and a key that repeats within a statement needs no special case.

use super::{Entry, KeyIndex, KeyedRows};
use crate::change::TableChange;
use crate::{ClockKind, Error, Result, RowAddress, Table};

/// Few enough entries to stay in the nearest cache.
const WARMED_AT_ONCE: usize = 256;

/// What to do with a row whose key is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    /// Refuse the whole write.
    Fail,
    /// Replace the stored row, unless its event time is later.
    Replace,
    /// Keep the stored row.
    Ignore,
}

/// What some new rows, which are already in the table, do to it.
#[derive(Default)]
pub(crate) struct Admission {
    /// Rows that were replaced.
    pub replaced: Vec<RowAddress>,
    /// New rows that were late, expired or ignored.
    pub refused: Vec<RowAddress>,
    /// The table's clock afterwards, if the rows moved it.
    pub clock: Option<i64>,
}

/// The index entries that an admission overwrote: for each piece, the row and what it found.
#[derive(Default)]
pub(crate) struct Undo(Vec<Vec<(u32, Entry)>>);

impl Undo {
    pub fn revert(self, index: &mut KeyIndex, pieces: &[KeyedRows]) {
        for (overwritten, rows) in self.0.into_iter().zip(pieces).rev() {
            let Some(keys) = &rows.keys else { continue };
            for (row, entry) in overwritten.into_iter().rev() {
                *index.slot(keys, row as usize) = entry;
            }
        }
    }
}

impl Admission {
    /// Decides about `pieces`, and points `index` at those that stay. Only [`OnConflict::Fail`] can
    /// fail, so only it fills `undo`.
    pub fn decide(
        table: &Table,
        index: &mut KeyIndex,
        pieces: &[KeyedRows],
        on_conflict: OnConflict,
        undo: &mut Undo,
    ) -> Result<Self> {
        let live = table.liveness();
        let event_time = table.definition.event_time;
        let follows_events = table.has_clock(ClockKind::Event);
        let (mut clock, mut horizon) = (table.clock, table.horizon());
        let mut admission = Self::default();

        for rows in pieces {
            undo.0.push(Vec::new());
            let overwritten = undo.0.last_mut().expect("just pushed");
            let mut warm = 0;
            for row in rows.live_rows() {
                if let Some(keys) = rows.keys.as_ref().filter(|_| row >= warm) {
                    warm = rows.piece.rows.min(row + WARMED_AT_ONCE);
                    index.warm(keys, row..warm);
                }
                let new = rows.entry(row);
                if follows_events && new.time > clock {
                    clock = new.time;
                    horizon = event_time.and_then(|event_time| event_time.horizon(clock));
                }
                let expired = |entry: Entry| horizon.is_some_and(|horizon| entry.time <= horizon);
                if expired(new) {
                    admission.refused.push(new.address);
                    continue;
                }
                let Some(keys) = &rows.keys else { continue };
                let slot = index.slot(keys, row);
                let old = *slot;
                if live.contains(old.address) {
                    let replaces = match on_conflict {
                        _ if expired(old) => true,
                        OnConflict::Replace => new.time >= old.time,
                        OnConflict::Ignore => false,
                        OnConflict::Fail => {
                            return Err(Error::DuplicateKey {
                                table: table.definition.name.clone(),
                                key: rows.describe_key(&table.definition, row),
                            });
                        }
                    };
                    if !replaces {
                        admission.refused.push(new.address);
                        continue;
                    }
                    admission.replaced.push(old.address);
                }
                *slot = new;
                if on_conflict == OnConflict::Fail {
                    overwritten.push((row as u32, old));
                }
            }
        }
        admission.clock = (clock > table.clock).then_some(clock);
        Ok(admission)
    }

    pub fn into_changes(mut self) -> Vec<TableChange> {
        self.replaced.append(&mut self.refused);
        let mut changes = TableChange::deleting(self.replaced);
        changes.extend(self.clock.map(TableChange::Clock));
        changes
    }
}
