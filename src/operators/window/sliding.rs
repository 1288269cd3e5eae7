//! Frames that move with their row: `ROWS BETWEEN … AND …`, and the one row of `lag` and `lead`.

use std::ops::Range;

use super::order::Order;

/// Where a frame's first and last rows are, counted from its own row. It ends with its partition.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Reach {
    pub first: i64,
    pub last: i64,
}

impl Reach {
    /// The frame of each row in order.
    pub(super) fn frames(self, order: &Order) -> impl Iterator<Item = Range<usize>> {
        order.partitions().flat_map(move |partition| {
            let (least, most) = (partition.start as i64, partition.end as i64);
            let at = move |row: i64, offset| row.saturating_add(offset).clamp(least, most) as usize;
            (least..most).map(move |row| at(row, self.first)..at(row + 1, self.last))
        })
    }

    /// Combines the values in each frame, in constant time for a row. It is a queue of two stacks, so nothing is
    /// ever subtracted: a large float leaves no rounding behind, and `combine` needs no inverse.
    pub(super) fn folded<T: Copy>(
        self,
        order: &Order,
        value: impl Fn(usize) -> Option<T>,
        mut combine: impl FnMut(T, T) -> T,
    ) -> impl Iterator<Item = Option<T>> {
        let mut both = move |a: Option<T>, b: Option<T>| match (a, b) {
            (Some(a), Some(b)) => Some(combine(a, b)),
            _ => a.or(b),
        };
        // `older[n]` combines the n + 1 rows before `middle`, and `newer` those from there to `end`.
        let (mut older, mut newer, mut middle, mut end) = (Vec::new(), None, 0, 0);
        self.frames(order).map(move |frame| {
            if frame.is_empty() {
                return None;
            }
            if frame.start >= middle {
                older.clear();
                for row in frame.clone().rev() {
                    older.push(both(value(row), older.last().copied().flatten()));
                }
                (newer, middle, end) = (None, frame.end, frame.end);
            }
            for row in std::mem::replace(&mut end, frame.end)..frame.end {
                newer = both(newer, value(row));
            }
            both(older[middle - frame.start - 1], newer)
        })
    }
}
