//! Which rows a commit took from a table and gave to it, at a cost that follows their number.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use itertools::Itertools;

use crate::table::segment::Rows;
use crate::{Result, RowAddress, Segment, Table, TableReader};

/// How a table differs from an earlier state of itself. A row that was updated is both removed and added.
#[derive(Debug)]
pub struct Difference {
    /// In the earlier table: the rows that were deleted, replaced or have expired.
    pub removed: Vec<RowAddress>,
    /// In the later one.
    pub added: Vec<RowAddress>,
    /// When the first of those will expire, on the table's clock.
    pub first_expiry: Option<i64>,
}

impl Segment {
    /// The least and greatest event time in a row group, deleted rows included.
    fn times(&self, table: &Table, row_group: usize) -> Option<RangeInclusive<i128>> {
        let column = table.definition.event_time?.column;
        let range = match &self.rows {
            Rows::Stored(_) => self
                .statistics(column, row_group)
                .map(|statistics| statistics.integer_range()),
            Rows::Tail(tail) => {
                let batch = &tail.batches[row_group];
                let known = tail.column(batch, column).map(|times| {
                    *batch.times.get_or_init(|| {
                        let times = times
                            .as_primitive::<TimestampMicrosecondType>()
                            .values()
                            .iter();
                        let (oldest, newest) = times
                            .fold((i64::MAX, i64::MIN), |(least, most), &time| {
                                (least.min(time), most.max(time))
                            });
                        (column, oldest.into(), newest.into())
                    })
                });
                known
                    .filter(|known| known.0 == column)
                    .map(|(_, oldest, newest)| Some((oldest, newest)))
            }
        };
        // Nothing is known of a column that became the event time later.
        let (oldest, newest) = range.unwrap_or(Some((i128::MIN, i128::MAX)))?;
        Some(oldest..=newest)
    }
}

impl TableReader {
    /// The table with only the rows of the last `micros` before its clock.
    pub fn within(mut self, micros: i64) -> Self {
        let definition = Arc::make_mut(&mut Arc::make_mut(&mut self.table).definition);
        if let Some(event_time) = &mut definition.event_time {
            event_time.valid_for = Some(event_time.valid_for.map_or(micros, |own| own.min(micros)));
        }
        self
    }

    /// No rewrite may have come between the two.
    pub async fn difference_from(&self, before: &Self) -> Result<Difference> {
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        let undeleted = |segment: &Segment, first: usize| {
            (first as u32..segment.row_count as u32)
                .filter(|&position| segment.is_live(position))
                .collect_vec()
        };
        let address = |segment: &Segment| {
            let id = segment.id;
            move |position: u32| RowAddress::new(id, position as usize)
        };
        for old in before
            .table
            .segments
            .iter()
            .filter(|old| self.table.segment(old.id).is_none())
        {
            removed.extend(undeleted(old, 0).into_iter().map(address(old)));
        }
        for new in &self.table.segments {
            let old = before.table.segment(new.id);
            if let Some(old) = old {
                let mut gone = new.deletions.since(&old.deletions);
                if let Some(updated) = new
                    .updated
                    .as_ref()
                    .filter(|_| !Arc::ptr_eq(&new.lineage, &old.lineage))
                {
                    added.extend(
                        updated
                            .iter()
                            .filter(|&position| new.is_live(position))
                            .map(address(new)),
                    );
                    gone |= &**updated;
                }
                removed.extend(
                    gone.iter()
                        .filter(|&position| old.is_live(position))
                        .map(address(old)),
                );
            }
            added.extend(
                undeleted(new, old.map_or(0, |old| old.row_count))
                    .into_iter()
                    .map(address(new)),
            );
        }
        let ((mut removed, _), (added, first_expiry)) = (
            before.unexpired(removed).await?,
            self.unexpired(added).await?,
        );
        if let Some(horizon) = self
            .table
            .horizon()
            .filter(|&horizon| Some(horizon) > before.table.horizon())
        {
            before
                .visit_until(horizon, |address, _| removed.push(address))
                .await?;
            removed.sort_unstable();
            removed.dedup();
        }
        Ok(Difference {
            removed,
            added,
            first_expiry,
        })
    }

    /// Those of the rows that have not expired, and when the first of them will.
    async fn unexpired(
        &self,
        addresses: Vec<RowAddress>,
    ) -> Result<(Vec<RowAddress>, Option<i64>)> {
        let (Some(event_time), Some(horizon)) =
            (self.table.definition.event_time, self.table.horizon())
        else {
            return Ok((addresses, None));
        };
        let times = self.take(&addresses, &[event_time.column]).await?;
        let times = times[0].as_primitive::<TimestampMicrosecondType>().values();
        let oldest = times.iter().filter(|&&time| time > horizon).min();
        let unexpired = addresses
            .into_iter()
            .zip(times)
            .filter_map(|(address, &time)| (time > horizon).then_some(address));
        Ok((
            unexpired.collect(),
            oldest.and_then(|oldest| oldest.checked_add(event_time.valid_for?)),
        ))
    }

    /// The row groups that may have unexpired rows, each with its least event time.
    fn unexpired_row_groups(&self) -> impl Iterator<Item = (i128, usize, usize)> {
        let horizon = self.table.horizon().map_or(i128::MIN, i128::from);
        let all = self
            .table
            .segments
            .iter()
            .enumerate()
            .flat_map(|(place, segment)| {
                (0..segment.row_group_count()).map(move |index| (place, segment, index))
            });
        all.filter_map(move |(place, segment, index)| {
            let times = segment
                .times(&self.table, index)
                .filter(|times| *times.end() > horizon)?;
            Some((*times.start(), place, index))
        })
    }

    async fn visit_times(
        &self,
        place: usize,
        index: usize,
        mut visit: impl FnMut(RowAddress, i64),
    ) -> Result<()> {
        let column = self
            .table
            .definition
            .event_time
            .map(|event_time| event_time.column);
        for piece in self
            .segment(place, column.as_slice(), vec![index])
            .read(index)
            .await?
        {
            let times = piece.columns[0]
                .as_primitive::<TimestampMicrosecondType>()
                .values();
            let mut visit_row = |row: usize| visit(piece.first.plus(row), times[row]);
            match &piece.live {
                Some(live) => live.set_indices().for_each(&mut visit_row),
                None => (0..piece.rows).for_each(&mut visit_row),
            }
        }
        Ok(())
    }

    /// Visits the rows that exist, and whose event time is at most `latest`.
    async fn visit_until(&self, latest: i64, mut visit: impl FnMut(RowAddress, i64)) -> Result<()> {
        for (_, place, index) in self
            .unexpired_row_groups()
            .filter(|&(oldest, ..)| oldest <= latest.into())
            .collect_vec()
        {
            self.visit_times(place, index, |address, time| {
                if time <= latest {
                    visit(address, time)
                }
            })
            .await?;
        }
        Ok(())
    }

    /// The time on its clock at which the next of its rows will expire.
    pub async fn next_expiry(&self) -> Result<Option<i64>> {
        let Some(valid_for) = self
            .table
            .definition
            .event_time
            .and_then(|event_time| event_time.valid_for)
        else {
            return Ok(None);
        };
        let mut least = i64::MAX;
        for (oldest, place, index) in self.unexpired_row_groups().sorted_unstable() {
            if oldest < least.into() {
                self.visit_times(place, index, |_, time| least = least.min(time))
                    .await?;
            }
        }
        Ok(least.checked_add(valid_for))
    }
}
