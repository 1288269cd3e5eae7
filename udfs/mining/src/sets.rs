//! Many small sets of numbers in one allocation: baskets or itemsets.

/// Sets in the order that they were added.
#[derive(Clone, Debug)]
pub(crate) struct Sets {
    /// Where each set starts, and last where the open one does.
    starts: Vec<usize>,
    pub items: Vec<u32>,
}

impl Default for Sets {
    fn default() -> Self {
        Self {
            starts: vec![0],
            items: Vec::new(),
        }
    }
}

impl Sets {
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub fn get(&self, set: usize) -> &[u32] {
        &self.items[self.starts[set]..self.starts[set + 1]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u32]> + Clone {
        self.starts
            .windows(2)
            .map(|ends| &self.items[ends[0]..ends[1]])
    }

    /// The items that were added since the last set was closed.
    #[inline]
    pub fn open(&mut self) -> &mut [u32] {
        let start = self.starts[self.len()];
        &mut self.items[start..]
    }

    #[inline]
    pub fn close(&mut self) {
        self.starts.push(self.items.len());
    }

    #[inline]
    pub fn push(&mut self, set: impl IntoIterator<Item = u32>) {
        self.items.extend(set);
        self.close();
    }

    pub fn sort_each(&mut self) {
        for ends in self.starts.windows(2) {
            sort(&mut self.items[ends[0]..ends[1]]);
        }
    }

    pub fn clear(&mut self) {
        self.starts.truncate(1);
        self.items.clear();
    }

    /// Refills these sets from pairs of a set and an item, given how many items each set has.
    pub fn scatter(
        &mut self,
        sizes: impl IntoIterator<Item = u32>,
        pairs: impl Iterator<Item = (u32, u32)>,
    ) {
        self.clear();
        // Each set's end starts as its start, and moves up as the set fills.
        let mut total = 0;
        for size in sizes {
            self.starts.push(total);
            total += size as usize;
        }
        self.items.resize(total, 0);
        pairs.for_each(|(set, item)| {
            let end = &mut self.starts[set as usize + 1];
            self.items[*end] = item;
            *end += 1;
        });
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.starts) + bytes_of(&self.items)
    }
}

/// Appends the numbers of these items, except those that are `u32::MAX`.
#[inline]
pub(crate) fn extend_mapped(into: &mut Vec<u32>, items: &[u32], numbers: &[u32]) {
    // With no branch, since which items are kept is hard to predict.
    let start = into.len();
    into.extend_from_slice(items);
    let (room, mut kept) = (&mut into[start..], 0);
    for &item in items {
        let number = numbers[item as usize];
        room[kept] = number;
        kept += usize::from(number != u32::MAX);
    }
    into.truncate(start + kept);
}

/// Sorts a set. Small numbers, as dense baskets have, are sorted by setting their bits and reading them back.
#[inline]
pub(crate) fn sort(set: &mut [u32]) {
    if set.len() < 4 || set.iter().fold(0, |bits, item| bits | item) >= u128::BITS {
        return set.sort_unstable();
    }
    let mut bits = set.iter().fold(0_u128, |bits, item| bits | 1 << item);
    for item in set {
        *item = bits.trailing_zeros();
        bits &= bits - 1;
    }
}

pub(crate) fn bytes_of<T>(values: &Vec<T>) -> usize {
    values.capacity() * size_of::<T>()
}

/// Itemsets, and how many baskets have each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Itemsets {
    /// Empty if only the sizes were asked for.
    pub sets: Sets,
    pub sizes: Vec<i32>,
    pub counts: Vec<u32>,
}

impl Itemsets {
    pub fn len(&self) -> usize {
        self.counts.len()
    }

    #[inline]
    pub fn push(&mut self, set: &[u32], count: u32) {
        self.sets.push(set.iter().copied());
        self.sizes.push(set.len() as i32);
        self.counts.push(count);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u32], u32)> {
        self.sets.iter().zip(self.counts.iter().copied())
    }

    pub fn bytes(&self) -> usize {
        self.sets.bytes() + bytes_of(&self.sizes) + bytes_of(&self.counts)
    }
}

impl<'a> FromIterator<(&'a [u32], u32)> for Itemsets {
    fn from_iter<I: IntoIterator<Item = (&'a [u32], u32)>>(all: I) -> Self {
        let mut itemsets = Self::default();
        all.into_iter()
            .for_each(|(set, count)| itemsets.push(set, count));
        itemsets
    }
}
