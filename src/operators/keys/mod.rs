//! Numbering the distinct keys of joins, groups and windows.

mod any_type;
mod examples;
mod packing;
mod router;
mod short_texts;
mod sieve;
mod table;

pub(super) use self::any_type::Keys;
pub(super) use self::router::{Router, hashes};
pub(super) use self::table::{IntegerKeys, MISSING};
use crate::lazy::{LazyBatch, Picks};

/// The batch's rows for each number that has any. The numbers are below `count`.
pub(super) fn divided(
    batch: &LazyBatch,
    numbers: impl Iterator<Item = u32> + Clone,
    count: usize,
) -> Vec<(usize, LazyBatch)> {
    let (starts, rows) = by_number(numbers, count);
    let (rows, bounds) = (Picks::from(rows), starts.array_windows().enumerate());
    let filled = bounds.filter(|(_, [start, end])| start < end);
    let parts = filled.map(|(number, &[start, end])| {
        let own = rows.slice(start as usize, (end - start) as usize);
        (number, batch.picked(&own))
    });
    parts.collect()
}

/// Sorts rows by their numbers, which are below `count`. Returns where each number's rows start, with the end
/// last, and the rows.
pub(super) fn by_number(
    numbers: impl Iterator<Item = u32> + Clone,
    count: usize,
) -> (Vec<u32>, Vec<u32>) {
    let mut starts = vec![0_u32; count + 2];
    numbers
        .clone()
        .for_each(|number| starts[number as usize + 2] += 1);
    (2..starts.len()).for_each(|place| starts[place] += starts[place - 1]);
    let mut rows = vec![0; starts[count + 1] as usize];
    for (number, row) in numbers.zip(0..) {
        let next = &mut starts[number as usize + 1];
        rows[*next as usize] = row;
        *next += 1;
    }
    starts.pop();
    (starts, rows)
}
