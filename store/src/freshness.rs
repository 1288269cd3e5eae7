//! How many rows are live, and how many have expired within the last `valid_for`.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::table::Expiry;
use crate::{Result, TableId, TableReader, Transaction};

/// Event times are counted in steps of `valid_for` over this.
const STEPS: i64 = 64;

/// How many expired rows there are, by the end of their step of event time.
pub(crate) type Expired = BTreeMap<i64, u64>;

/// Remembers the expired rows that compaction has dropped, for as long as they count.
#[derive(Default)]
pub(crate) struct Dropped(Mutex<HashMap<TableId, Expired>>);

/// The oldest event time that expired within the last `valid_for`, if rows expire.
fn oldest_counted(reader: &TableReader) -> Option<i64> {
    Some(
        reader
            .table
            .horizon()?
            .saturating_sub(reader.table.definition.event_time?.valid_for?)
            .saturating_add(1),
    )
}

/// The expired rows that are still stored, and not deleted.
pub(crate) async fn expired(reader: &TableReader) -> Result<Expired> {
    let (table, mut counts) = (&reader.table, Expired::new());
    let (Some(time), Some(horizon), Some(oldest)) = (
        table.definition.event_time,
        table.horizon(),
        oldest_counted(reader),
    ) else {
        return Ok(counts);
    };
    let step = (time.valid_for.unwrap_or(0) / STEPS).max(1);
    for segment in &table.segments {
        let indexes: Vec<_> = (0..segment.row_group_count())
            .filter(|&index| table.expiry(segment, index) != Expiry::None)
            .collect();
        let source = reader.reader_of(segment.clone(), &[time.column], indexes.clone());
        for index in indexes {
            for piece in source.pieces(index, &[time.column]).await? {
                let (_, times) = piece.into_live()?;
                let mut steps = [0; STEPS as usize + 2];
                for &at in times[0]
                    .as_primitive::<TimestampMicrosecondType>()
                    .values()
                    .iter()
                    .filter(|&&at| at <= horizon)
                {
                    let place = if at < oldest {
                        STEPS + 1
                    } else {
                        (horizon.saturating_sub(at) / step).min(STEPS - 1)
                    };
                    steps[place as usize] += 1;
                }
                for (count, place) in steps.into_iter().zip(0..).filter(|(count, _)| *count > 0) {
                    let end = if place > STEPS {
                        i64::MIN
                    } else {
                        horizon.saturating_sub(place * step)
                    };
                    *counts.entry(end).or_default() += count;
                }
            }
        }
    }
    Ok(counts)
}

impl Dropped {
    /// Adds some rows, and tells how many of all that it has still count.
    pub fn add(&self, reader: &TableReader, rows: Expired) -> u64 {
        let Some(oldest) = oldest_counted(reader) else {
            return 0;
        };
        let mut tables = self.0.lock();
        let known = tables.entry(reader.table.id).or_default();
        rows.into_iter()
            .for_each(|(end, count)| *known.entry(end).or_default() += count);
        *known = known.split_off(&oldest);
        known.values().sum()
    }

    pub fn forget(&self, table: TableId) {
        self.0.lock().remove(&table);
    }
}

impl Transaction {
    /// Of the rows of tables with `valid_for`, the share that are live among those and the ones that expired
    /// within the last `valid_for`. It is 1 if there are neither.
    pub async fn freshness(&self) -> Result<f64> {
        let (mut live, mut lately) = (0, 0);
        for table in self.snapshot().tables() {
            let reader = self.reader(table.id);
            if let Some(oldest) = oldest_counted(&reader) {
                let stored = expired(&reader).await?;
                live += table.undeleted_rows() as u64 - stored.values().sum::<u64>();
                lately += stored.range(oldest..).map(|(_, count)| count).sum::<u64>()
                    + self.shared.dropped.add(&reader, Expired::new());
            }
        }
        Ok(if lately == 0 {
            1.0
        } else {
            live as f64 / (live + lately) as f64
        })
    }
}
