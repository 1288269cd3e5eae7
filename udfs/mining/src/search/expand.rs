//! Lists the itemsets of families, any number at a time.

use std::iter::repeat_n;

use super::trail::{Family, Trail};
use crate::sets::Itemsets;

/// A place in a trail's families.
#[derive(Default)]
pub(super) struct Expansion {
    family: usize,
    first_item: usize,
    /// With items: which optional items the next itemset has.
    picks: Vec<usize>,
    /// Without: how many optional items the next itemset has, and how many such are listed.
    picked: usize,
    listed: u64,
}

/// How many ways there are to pick 0, 1, 2… of some items.
fn binomials(items: u32) -> impl Iterator<Item = u64> {
    (0..=u64::from(items)).scan(1, move |ways: &mut u64, picked| {
        let next = ways
            .checked_mul(u64::from(items) - picked)
            .map_or(u64::MAX, |product| product / (picked + 1));
        Some(std::mem::replace(ways, next))
    })
}

impl Family {
    #[inline]
    fn most_picks(&self, max_size: usize) -> usize {
        (max_size - self.required as usize).min(self.optional as usize)
    }

    #[inline]
    pub fn len(&self, max_size: usize) -> u64 {
        match self.most_picks(max_size) {
            all if all == self.optional as usize => 1 << all.min(63),
            most => binomials(self.optional)
                .take(most + 1)
                .fold(0, u64::saturating_add),
        }
    }
}

impl Expansion {
    /// Fills `into` up to `rows`. Returns whether that used up the trail's families, and then clears them.
    pub fn drain(&mut self, trail: &mut Trail, into: &mut Itemsets, rows: usize) -> bool {
        while let Some(&family) = trail.families.get(self.family) {
            if into.len() >= rows {
                return false;
            }
            let most_picks = family.most_picks(trail.goal.max_size);
            let is_listed = match &trail.items {
                Some(items) => self.list_items(family, most_picks, items, into, rows),
                None => self.list_sizes(family, most_picks, into, rows),
            };
            self.family += usize::from(is_listed);
        }
        trail.families.clear();
        trail.items.iter_mut().for_each(Vec::clear);
        (self.family, self.first_item) = (0, 0);
        true
    }

    fn list_items(
        &mut self,
        family: Family,
        most_picks: usize,
        items: &[u32],
        into: &mut Itemsets,
        rows: usize,
    ) -> bool {
        let items = &items[self.first_item..][..(family.required + family.optional) as usize];
        let (required, optional) = items.split_at(family.required as usize);
        while into.len() < rows {
            into.sets.items.extend(required);
            into.sets
                .push(self.picks.iter().map(|&pick| optional[pick]));
            into.sizes.push((required.len() + self.picks.len()) as i32);
            into.counts.push(family.count);

            let mut next = self.picks.last().map_or(0, |last| last + 1);
            while next == optional.len() || self.picks.len() == most_picks {
                let Some(last) = self.picks.pop() else {
                    self.first_item += items.len();
                    return true;
                };
                next = last + 1;
            }
            self.picks.push(next);
        }
        false
    }

    #[inline]
    fn list_sizes(
        &mut self,
        family: Family,
        most_picks: usize,
        into: &mut Itemsets,
        rows: usize,
    ) -> bool {
        if most_picks == 0 {
            into.sizes.push(family.required as i32);
            into.counts.push(family.count);
            return true;
        }
        let mut runs = binomials(family.optional)
            .take(most_picks + 1)
            .skip(self.picked);
        let is_listed = runs.all(|ways| {
            let run = (ways - self.listed).min((rows - into.sizes.len()) as u64);
            into.sizes.extend(repeat_n(
                family.required as i32 + self.picked as i32,
                run as usize,
            ));
            self.listed += run;
            let is_whole = self.listed == ways;
            if is_whole {
                (self.picked, self.listed) = (self.picked + 1, 0);
            }
            is_whole
        });
        into.counts.resize(into.sizes.len(), family.count);
        if is_listed {
            self.picked = 0;
        }
        is_listed
    }
}
