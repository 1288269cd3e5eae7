//! Where a search is in the set-enumeration tree, and what it has found.

use crate::question::{Goal, Kind};
use crate::sets::bytes_of;

/// A search pauses after about this many simple steps, a millisecond or two, so that it can be cancelled.
const WORK_BETWEEN_PAUSES: usize = 1 << 21;
const FAMILIES_BETWEEN_PAUSES: usize = 1 << 12;

/// The itemsets that have all the required items and any of the optional ones. They share a count.
#[derive(Clone, Copy)]
pub(super) struct Family {
    pub count: u32,
    pub required: u32,
    pub optional: u32,
}

/// The lengths of a trail's two lists.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark(usize, usize);

pub(super) struct Trail {
    pub goal: Goal,
    /// The items that the search branched on.
    pub chosen: Vec<u32>,
    /// Items in every basket that has the chosen ones. The search need not branch on them.
    pub implied: Vec<u32>,
    pub families: Vec<Family>,
    /// Each family's required items and then its optional ones, unless only sizes are wanted.
    pub items: Option<Vec<u32>>,
    pub work: usize,
}

impl Trail {
    pub fn new(goal: Goal, keeps_items: bool) -> Self {
        Self {
            goal,
            chosen: Vec::new(),
            implied: Vec::new(),
            families: Vec::new(),
            items: keeps_items.then(Vec::new),
            work: 0,
        }
    }

    #[inline]
    pub fn should_pause(&self) -> bool {
        self.work >= WORK_BETWEEN_PAUSES || self.families.len() >= FAMILIES_BETWEEN_PAUSES
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.chosen.len(), self.implied.len())
    }

    /// Goes back to a node, and on to its child.
    #[inline]
    pub fn branch(&mut self, Mark(chosen, implied): Mark, item: u32) {
        self.chosen.truncate(chosen);
        self.implied.truncate(implied);
        self.chosen.push(item);
    }

    /// Whether an itemset with one more item could be small enough.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.chosen.len() < self.goal.max_size
    }

    #[inline]
    pub fn report(&mut self, count: u32) {
        self.report_with(count, [].into_iter(), [].into_iter());
    }

    /// Reports the trail's itemset with more chosen and implied items, unless that is too large.
    #[inline]
    pub fn report_with(
        &mut self,
        count: u32,
        chosen: impl ExactSizeIterator<Item = u32>,
        implied: impl ExactSizeIterator<Item = u32>,
    ) {
        let (mut required, mut optional) = (
            self.chosen.len() + chosen.len(),
            self.implied.len() + implied.len(),
        );
        if self.goal.kind != Kind::All {
            required += std::mem::take(&mut optional);
        }
        if required > self.goal.max_size {
            return;
        }
        self.families.push(Family {
            count,
            required: required as u32,
            optional: optional as u32,
        });
        if let Some(items) = &mut self.items {
            items.extend(&self.chosen);
            items.extend(chosen);
            items.extend(&self.implied);
            items.extend(implied);
        }
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.families) + self.items.as_ref().map_or(0, bytes_of)
    }
}
