//! Itemsets that can be looked up, and what follows from all of them: rules, and which are closed or maximal.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::question::{Kind, share};
use crate::sets::Itemsets;

/// The items of each itemset are in order.
#[derive(Default)]
pub(crate) struct Counted {
    pub itemsets: Itemsets,
    places: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Counted {
    pub fn new(mut itemsets: Itemsets) -> Self {
        itemsets.sets.sort_each();
        let (mut places, hasher) = (
            HashTable::with_capacity(itemsets.len()),
            DefaultHashBuilder::default(),
        );
        let hash = |&place: &u32| hasher.hash_one(itemsets.sets.get(place as usize));
        for place in 0..itemsets.len() as u32 {
            places.insert_unique(hash(&place), place, hash);
        }
        Self {
            itemsets,
            places,
            hasher,
        }
    }

    #[inline]
    fn place_of(&self, set: &[u32]) -> Option<usize> {
        let found = self.places.find(self.hasher.hash_one(set), |&place| {
            self.itemsets.sets.get(place as usize) == set
        });
        found.map(|&place| place as usize)
    }

    #[inline]
    pub fn count_of(&self, set: &[u32]) -> Option<u32> {
        self.place_of(set).map(|place| self.itemsets.counts[place])
    }

    /// Those of a kind, given that these are all the frequent itemsets up to one item more than `max_size`.
    pub fn of_kind(&self, kind: Kind, max_size: usize) -> Itemsets {
        let (mut is_covered, mut subset) = (vec![false; self.itemsets.len()], Vec::new());
        for (set, count) in self.itemsets.iter() {
            for_each_without_one(set, &mut subset, |subset, _| {
                let place = self
                    .place_of(subset)
                    .expect("a subset of a frequent itemset is frequent");
                is_covered[place] |= kind == Kind::Maximal || self.itemsets.counts[place] == count;
            });
        }
        let kept = self
            .itemsets
            .iter()
            .zip(is_covered)
            .filter(|((set, _), is_covered)| !is_covered && set.len() <= max_size);
        kept.map(|(itemset, _)| itemset).collect()
    }

    pub fn bytes(&self) -> usize {
        self.itemsets.bytes() + self.places.allocation_size()
    }
}

/// Calls `visit` with each subset that lacks one item and is not empty, and that item.
#[inline]
fn for_each_without_one(set: &[u32], subset: &mut Vec<u32>, mut visit: impl FnMut(&[u32], u32)) {
    if set.len() < 2 {
        return;
    }
    subset.clear();
    subset.extend(&set[1..]);
    for (place, &item) in set.iter().enumerate() {
        visit(subset, item);
        if let Some(next) = subset.get_mut(place) {
            *next = item;
        }
    }
}

#[derive(Default)]
pub(crate) struct Rules {
    /// With the count of both sides together.
    pub antecedents: Itemsets,
    pub antecedent_counts: Vec<u32>,
    pub consequents: Vec<u32>,
}

impl Rules {
    /// The rules of some itemsets. `count_of` knows all their subsets.
    pub fn of<'a>(
        itemsets: impl Iterator<Item = (&'a [u32], u32)>,
        min_confidence: f64,
        count_of: impl Fn(&[u32]) -> Option<u32>,
    ) -> Self {
        let (mut rules, mut subset) = (Self::default(), Vec::new());
        for (set, count) in itemsets {
            for_each_without_one(set, &mut subset, |antecedent, consequent| {
                let antecedent_count =
                    count_of(antecedent).expect("a subset of a frequent itemset is frequent");
                if share(count, antecedent_count) >= min_confidence {
                    rules.antecedents.push(antecedent, count);
                    rules.antecedent_counts.push(antecedent_count);
                    rules.consequents.push(consequent);
                }
            });
        }
        rules
    }
}
