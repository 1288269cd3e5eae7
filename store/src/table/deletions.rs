//! Which rows of a segment are deleted.

use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::util::bit_iterator::BitIndexIterator;
use roaring::RoaringBitmap;

const PAGE_ROWS: usize = 1 << 15;
const PAGE_BYTES: usize = PAGE_ROWS / 8;

type Page = Arc<[u8; PAGE_BYTES]>;

/// A bitmap in shared pages. A commit copies only the pages that it changes, so old snapshots keep
/// theirs, and a scan turns it into a filter with no work for each row.
#[derive(Clone, Debug, Default)]
pub(crate) struct Deletions {
    pages: Arc<Vec<Option<Page>>>,
    count: usize,
}

impl Deletions {
    pub fn count(&self) -> usize {
        self.count
    }

    fn page(&self, index: usize) -> Option<&Page> {
        self.pages.get(index)?.as_ref()
    }

    pub fn contains(&self, position: u32) -> bool {
        let position = position as usize;
        self.page(position / PAGE_ROWS)
            .is_some_and(|page| page[position % PAGE_ROWS / 8] >> (position % 8) & 1 == 1)
    }

    pub fn add(&mut self, positions: &RoaringBitmap) {
        let pages = Arc::make_mut(&mut self.pages);
        let mut positions = positions.iter().map(|p| p as usize).peekable();
        while let Some(&first) = positions.peek() {
            let index = first / PAGE_ROWS;
            pages.resize(pages.len().max(index + 1), None);
            let page = Arc::make_mut(pages[index].get_or_insert_with(|| Arc::new([0; _])));
            while let Some(position) = positions.next_if(|p| p / PAGE_ROWS == index) {
                let (byte, bit) = (&mut page[position % PAGE_ROWS / 8], 1 << (position % 8));
                self.count += usize::from(*byte & bit == 0);
                *byte |= bit;
            }
        }
    }

    /// The rows deleted here and not in `earlier`, from which this one grew.
    pub fn since(&self, earlier: &Self) -> RoaringBitmap {
        let mut positions = RoaringBitmap::new();
        if self.count == earlier.count {
            return positions;
        }
        for (index, page) in self.pages.iter().enumerate() {
            let Some(page) = page else { continue };
            let mut added = **page;
            match earlier.page(index) {
                Some(before) if Arc::ptr_eq(before, page) => continue,
                Some(before) => (added.iter_mut().zip(&**before)).for_each(|(a, b)| *a &= !b),
                None => {}
            }
            let set = BitIndexIterator::new(&added, 0, PAGE_ROWS);
            positions
                .append(set.map(|bit| (index * PAGE_ROWS + bit) as u32))
                .expect("positions ascend");
        }
        positions
    }

    /// Which of `rows` rows from `start` are not deleted; `None` if that is all of them.
    pub fn live(&self, start: usize, rows: usize) -> Option<BooleanBuffer> {
        if self.count == 0 {
            return None;
        }
        let (mut next, end) = (start / 8, (start + rows).div_ceil(8));
        let mut bytes = Vec::with_capacity(end - next);
        while next < end {
            let offset = next % PAGE_BYTES;
            let length = (PAGE_BYTES - offset).min(end - next);
            match self.page(next / PAGE_BYTES) {
                Some(page) => bytes.extend(page[offset..offset + length].iter().map(|b| !b)),
                None => bytes.resize(bytes.len() + length, u8::MAX),
            }
            next += length;
        }
        let live = BooleanBuffer::new(Buffer::from_vec(bytes), start % 8, rows);
        (live.count_set_bits() < rows).then_some(live)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut deletions, mut model) = (Deletions::default(), RoaringBitmap::new());
        for _ in 0..50 {
            let low = random.random_range(0..150_000);
            let added: RoaringBitmap = (0..300)
                .map(|_| low + random.random_range(0..5_000u32))
                .collect();
            let before = deletions.clone();
            deletions.add(&added);
            assert_eq!(deletions.since(&before), &added - &model);
            assert_eq!(before.since(&Deletions::default()), model);
            model |= added;
            assert_eq!(deletions.count() as u64, model.len());

            let (start, rows) = (random.random_range(0..150_000), 9_000);
            let live = deletions.live(start, rows);
            for row in 0..rows {
                let deleted = model.contains((start + row) as u32);
                assert_eq!(live.as_ref().is_some_and(|live| !live.value(row)), deleted);
                assert_eq!(deletions.contains((start + row) as u32), deleted);
            }
        }
    }
}
