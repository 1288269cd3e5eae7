//! The keys that joins pass down to the scans that their second sides come from.

use crate::table::PromisedKeys;

/// Each says of a column that a row may be left out if its value there is NULL or not among some keys. It may be
/// passed to an input where leaving out the rows with some value changes only the rows with that value, or NULL.
#[derive(Clone, Default)]
pub(super) struct Sideways(Vec<(usize, PromisedKeys)>);

impl Sideways {
    pub fn push(&mut self, place: usize, keys: PromisedKeys) {
        self.0.push((place, keys));
    }

    /// For an input, given the places there that have a column's values.
    pub fn moved<I: IntoIterator<Item = usize>>(&self, sources: impl Fn(usize) -> I) -> Self {
        let moved = self.0.iter().flat_map(|(place, keys)| {
            sources(*place)
                .into_iter()
                .map(|place| (place, keys.clone()))
        });
        Self(moved.collect())
    }

    pub fn into_keys(self) -> Vec<(usize, PromisedKeys)> {
        self.0
    }
}
