//! A few bits for each slot of a hash table, which rule out most keys that it lacks. They fit a cache that the table
//! does not, and are tested without a branch.

use super::table::home;

const BITS_PER_SLOT: usize = 4;

pub(super) struct Sieve(Vec<u64>);

impl Sieve {
    pub fn bytes(slots: usize) -> usize {
        slots * BITS_PER_SLOT / 8
    }

    /// `tags` are the hashes of the table's keys.
    pub fn new(slots: usize, tags: impl Iterator<Item = u32>) -> Self {
        let mut words = vec![0; Self::bytes(slots).div_ceil(8).max(1)];
        for tag in tags {
            let place = home(tag, words.len());
            words[place] |= bits_of(tag);
        }
        Self(words)
    }

    /// Keeps the first `spared` rows, and those of the others whose hashes the table may have.
    pub fn sift(&self, rows: &mut Vec<u32>, spared: usize, tags: &[u32]) {
        let mut kept = spared;
        for (row, &tag) in (0..).zip(tags).skip(spared) {
            rows[kept] = row;
            kept += usize::from(!self.0[home(tag, self.0.len())] & bits_of(tag) == 0);
        }
        rows.truncate(kept);
    }
}

/// Two bits of a word, chosen by the end of the hash that does not choose the word.
#[inline(always)]
fn bits_of(tag: u32) -> u64 {
    1 << (tag % 64) | 1 << (tag / 64 % 64)
}
