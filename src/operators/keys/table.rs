//! Numbers the distinct rows of some integer columns, from 0 in order of arrival.
//!
//! Keys that pack into few bits index an array, as surrogate keys do. Others are hashed.

use std::hint::black_box;
use std::sync::OnceLock;

use datafusion::error::Result;

use super::packing::{Packing, Words};
use super::sieve::Sieve;
use crate::error::refuse;
use crate::lazy::Integers;

/// The number of a key that is not in the table.
pub(in crate::operators) const MISSING: u32 = u32::MAX;
const MOST_KEYS: usize = 1 << 30;
/// An array may always have this many entries, and otherwise this many for each key.
const SMALL_ARRAY: usize = 1 << 18;
const ENTRIES_PER_KEY: usize = 16;
/// The slots of this many keys are touched first, so that the processor fetches them all at once.
const TOUCHED_AT_ONCE: usize = 128;
const FAST_GROWING_SLOTS: usize = 1 << 18;
const UNCACHED_SLOTS: usize = 1 << 15;

enum Index {
    /// One more than the number of each key, or 0.
    Array(Vec<u32>),
    /// Open addressing. A slot has 32 bits of the hash, which also give its place, above one more than the number.
    Slots(Vec<u64>),
}

pub(in crate::operators) struct IntegerKeys {
    packing: Packing,
    keys: Words,
    index: Index,
    /// Made once many keys are sought in vain.
    sieve: OnceLock<Sieve>,
}

#[inline(always)]
fn mix(value: u64) -> u64 {
    let product = u128::from(value ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn tag(hash: u64) -> u32 {
    (hash.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as u32
}

fn tags_of_words(words: &[u64]) -> Vec<u32> {
    words.iter().map(|&word| tag(mix(word))).collect()
}

fn tags_of(words: &Words) -> Vec<u32> {
    match &words[..] {
        [only] => tags_of_words(only),
        _ => (0..words[0].len())
            .map(|row| tag(words.iter().fold(0, |hash, word| mix(hash ^ word[row]))))
            .collect(),
    }
}

#[inline(always)]
pub(super) fn home(tag: u32, slots: usize) -> usize {
    ((u64::from(tag) * slots as u64) >> 32) as usize
}

/// The place of the key's slot or of the free one where it belongs, and its number or [`MISSING`].
#[inline(always)]
fn seek(slots: &[u64], tag: u32, is_key: impl Fn(usize) -> bool) -> (usize, u32) {
    let mut place = home(tag, slots.len());
    loop {
        let (slot, number) = (slots[place], (slots[place] as u32).wrapping_sub(1));
        if slot == 0 || (slot >> 32) as u32 == tag && is_key(number as usize) {
            return (place, number);
        }
        place = (place + 1) & (slots.len() - 1);
    }
}

#[inline(always)]
fn touch(slots: &[u64], tags: impl Iterator<Item = u32>) {
    if slots.len() > UNCACHED_SLOTS {
        black_box(tags.fold(0, |all, tag| all ^ slots[home(tag, slots.len())]));
    }
}

/// The number of each row. `is_key` takes a number and a row, and `add` gives how many keys there are then.
#[inline(always)]
fn inserted<K: ?Sized>(
    slots: &mut [u64],
    tags: &[u32],
    keys: &mut K,
    is_key: impl Fn(&K, usize, usize) -> bool,
    add: impl Fn(&mut K, usize) -> usize,
) -> Vec<u32> {
    let mut numbers = vec![0; tags.len()];
    for (start, tags) in (0..)
        .step_by(TOUCHED_AT_ONCE)
        .zip(tags.chunks(TOUCHED_AT_ONCE))
    {
        touch(slots, tags.iter().copied());
        for (row, &tag) in (start..).zip(tags) {
            let (place, mut number) = seek(slots, tag, |number| is_key(keys, number, row));
            if number == MISSING {
                number = add(keys, row) as u32 - 1;
                slots[place] = u64::from(tag) << 32 | u64::from(number + 1);
            }
            numbers[row] = number;
        }
    }
    numbers
}

/// A table of `size` slots with these in it.
fn filled(size: usize, entries: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut slots = vec![0; size];
    for entry in entries {
        let (place, _) = seek(&slots, (entry >> 32) as u32, |_| false);
        slots[place] = entry;
    }
    slots
}

impl IntegerKeys {
    pub fn new(columns: usize) -> Self {
        Self {
            packing: Packing::new(columns),
            keys: vec![Vec::new()],
            index: Index::Array(vec![0]),
            sieve: OnceLock::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.keys[0].len()
    }

    pub fn bytes(&self) -> usize {
        8 * self.keys.len() * self.keys[0].capacity()
            + match &self.index {
                Index::Array(entries) => 4 * entries.len(),
                Index::Slots(slots) => 8 * slots.len() + Sieve::bytes(slots.len()),
            }
    }

    /// The number of each row's key, which is added if it is new.
    pub fn number(&mut self, columns: &mut [Integers], rows: usize) -> Result<Vec<u32>> {
        if self.len() + rows > MOST_KEYS {
            refuse!(
                TooComplex,
                "a join or a grouping has more than {MOST_KEYS} keys for one thread"
            );
        }
        self.sieve.take();
        let wider = self.packing.widened_for(columns);
        let is_repacked = wider.is_some();
        if let Some(wider) = wider {
            let mut old: Vec<_> = (0..columns.len())
                .map(|column| self.column(column))
                .collect();
            (self.keys, _) = wider.pack(&mut old, self.len());
            self.packing = wider;
        }
        self.make_room(self.len() + rows, is_repacked);

        let ((words, _), keys) = (self.packing.pack(columns, rows), &mut self.keys);
        let slots = match &mut self.index {
            Index::Slots(slots) => slots,
            Index::Array(entries) => {
                let (entries, keys) = (&mut entries[..], &mut keys[0]);
                let numbers = words[0].iter().map(|&key| {
                    let entry = &mut entries[key as usize];
                    if *entry == 0 {
                        keys.push(key);
                        *entry = keys.len() as u32;
                    }
                    *entry - 1
                });
                return Ok(numbers.collect());
            }
        };
        Ok(match (&mut keys[..], &words[..]) {
            ([keys], [words]) => inserted(
                slots,
                &tags_of_words(words),
                keys,
                |keys, number, row| keys[number] == words[row],
                |keys, row| {
                    keys.push(words[row]);
                    keys.len()
                },
            ),
            (keys, _) => inserted(
                slots,
                &tags_of(&words),
                keys,
                |keys, number, row| {
                    keys.iter()
                        .zip(&words)
                        .all(|(key, word)| key[number] == word[row])
                },
                |keys, row| {
                    keys.iter_mut()
                        .zip(&words)
                        .for_each(|(key, word)| key.push(word[row]));
                    keys[0].len()
                },
            ),
        })
    }

    fn make_room(&mut self, keys: usize, is_repacked: bool) {
        let size = (keys * 2).next_power_of_two();
        let has_room = match &self.index {
            Index::Array(_) => true,
            Index::Slots(slots) => slots.len() >= size,
        };
        if has_room && !is_repacked {
            return;
        }
        // A small table that keeps growing skips a size.
        let size = if !has_room && size <= FAST_GROWING_SLOTS {
            2 * size
        } else {
            size
        };
        let entries = 1_usize
            .checked_shl(self.packing.bits)
            .filter(|&entries| entries <= SMALL_ARRAY.max(keys * ENTRIES_PER_KEY));
        self.index = match (entries, &self.index) {
            (Some(entries), _) => {
                let mut entries = vec![0; entries];
                self.keys[0]
                    .iter()
                    .zip(1..)
                    .for_each(|(&key, entry)| entries[key as usize] = entry);
                Index::Array(entries)
            }
            (None, Index::Slots(slots)) if !is_repacked => Index::Slots(filled(
                size,
                slots.iter().copied().filter(|&slot| slot != 0),
            )),
            (None, _) => Index::Slots(filled(
                size,
                tags_of(&self.keys)
                    .into_iter()
                    .zip(1..)
                    .map(|(tag, entry)| u64::from(tag) << 32 | entry),
            )),
        };
    }

    /// The number of each row's key, or [`MISSING`].
    pub fn find(&self, columns: &mut [Integers], rows: usize) -> Vec<u32> {
        let (words, misfits) = self.packing.pack(columns, rows);
        let mut numbers = match &self.index {
            Index::Array(entries) => (words[0].iter())
                .map(|&key| entries[key as usize].wrapping_sub(1))
                .collect(),
            Index::Slots(slots) => self.find_hashed(slots, &words),
        };
        misfits.into_iter().for_each(|row| numbers[row] = MISSING);
        numbers
    }

    /// The first rows tell whether the others are worth sifting.
    fn find_hashed(&self, slots: &[u64], words: &Words) -> Vec<u32> {
        let tags = tags_of(words);
        let mut numbers = vec![MISSING; tags.len()];
        let mut seek_all = |rows: &[u32]| {
            let mut missed = 0;
            for rows in rows.chunks(TOUCHED_AT_ONCE) {
                let rows = rows.iter().map(|&row| row as usize);
                touch(slots, rows.clone().map(|row| tags[row]));
                for row in rows {
                    let (_, number) = seek(slots, tags[row], |number| {
                        (self.keys.iter().zip(words)).all(|(key, word)| key[number] == word[row])
                    });
                    numbers[row] = number;
                    missed += usize::from(number == MISSING);
                }
            }
            missed
        };
        let mut rows: Vec<_> = (0..tags.len() as u32).collect();
        let tried = TOUCHED_AT_ONCE.min(rows.len());
        if 2 * seek_all(&rows[..tried]) > TOUCHED_AT_ONCE {
            let sieve = self.sieve.get_or_init(|| {
                let held = slots.iter().filter(|&&slot| slot != 0);
                Sieve::new(slots.len(), held.map(|slot| (slot >> 32) as u32))
            });
            sieve.sift(&mut rows, tried, &tags);
        }
        seek_all(&rows[tried..]);
        numbers
    }

    /// One column of all the keys, in order of number.
    pub fn column(&self, column: usize) -> Integers {
        self.packing.unpack(&self.keys, column)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;

    use super::*;

    fn columns_of(rows: &[Vec<Option<i64>>], width: usize) -> Vec<Integers> {
        let column = |place: usize| Integers {
            values: rows
                .iter()
                .map(|row| row[place].unwrap_or(i64::MAX - 5))
                .collect(),
            nulls: Some(rows.iter().map(|row| row[place].is_some()).collect()),
        };
        (0..width).map(column).collect()
    }

    #[test]
    fn keys_keep_their_numbers_however_their_ranges_grow() {
        let mut chance = StdRng::seed_from_u64(1);
        for round in 0..200 {
            let width = round % 4;
            let (mut table, mut expected) = (IntegerKeys::new(width), HashMap::<Vec<_>, _>::new());
            for step in 0..8 {
                let (spread, middle) = (
                    1_i64 << chance.random_range(0..=step * 8),
                    *[0, 0, 0, -9, i64::MIN, i64::MAX]
                        .choose(&mut chance)
                        .unwrap(),
                );
                let (count, nulls) = (
                    chance.random_range(0..300),
                    *[0.0, 0.0, 0.1, 1.0].choose(&mut chance).unwrap(),
                );
                let mut value = || {
                    (!chance.random_bool(nulls))
                        .then(|| middle.wrapping_add(chance.random_range(0..spread)))
                };
                let rows: Vec<Vec<_>> = (0..count)
                    .map(|_| (0..width).map(|_| value()).collect())
                    .collect();

                // Keys that are there, after a run of others, must get through the sieve.
                let sought: Vec<_> = rows.iter().chain(expected.keys()).cloned().collect();
                let known: Vec<_> = sought
                    .iter()
                    .map(|row| *expected.get(row).unwrap_or(&MISSING))
                    .collect();
                let found = table.find(&mut columns_of(&sought, width), sought.len());
                assert_eq!(found, known);
                let numbers = table.number(&mut columns_of(&rows, width), count).unwrap();
                for (row, number) in rows.into_iter().zip(numbers) {
                    let next = expected.len() as u32;
                    assert_eq!(*expected.entry(row).or_insert(next), number);
                }
            }
            for place in 0..width {
                let Integers { values, nulls } = table.column(place);
                for (row, &number) in &expected {
                    let is_valid = nulls
                        .as_ref()
                        .is_none_or(|nulls| nulls.is_valid(number as usize));
                    assert_eq!(is_valid.then_some(values[number as usize]), row[place]);
                }
            }
        }
    }
}
