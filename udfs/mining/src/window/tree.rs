//! The frequent itemsets of a window, as a prefix tree that follows the baskets that come and go.
//!
//! A node keeps exact counts for its frequent extensions and for the nearly frequent. For all the others it
//! keeps one number, the *ceiling*, that none of their counts is above. The gap from there to the threshold is
//! the type transforming bound of Li et al.'s FIMoTS: until arrivals have used it up, none of them can have
//! become frequent, and they are not counted. The paper charges every arrival to the bound. Here a slide is
//! charged only the most that one of those extensions gained, net of departures, so the bound lasts far longer.

use super::contents::{Contents, intersection};
use crate::sets::Itemsets;

/// An itemset this long has too many subsets to keep.
const MOST_DEPTH: usize = 24;
const NOT_COUNTED: u32 = u32::MAX;

/// Some of a basket that came (1) or went (-1): the items that can extend the node that it has reached.
pub(super) type Move<'a> = (&'a [u32], i32);

/// An itemset, which is extended only by items with lower numbers than its own.
struct Node {
    /// In order.
    extensions: Vec<Extension>,
    ceiling: u32,
}

struct Extension {
    item: u32,
    count: u32,
    /// Only if it is frequent, and may have frequent extensions itself.
    node: Option<Box<Node>>,
}

impl Node {
    fn uncounted() -> Self {
        Self {
            extensions: Vec::new(),
            ceiling: NOT_COUNTED,
        }
    }
}

pub(super) struct Tree {
    root: Node,
    min_count: u32,
    max_size: usize,
}

/// A slide took more steps than it was allowed, and the tree is no longer right.
pub(super) struct TooCostly;

impl Tree {
    /// Its first slide counts everything.
    pub fn new(max_size: usize) -> Self {
        Self {
            root: Node::uncounted(),
            min_count: 0,
            max_size,
        }
    }

    /// `contents` already has the moves. Returns all the frequent itemsets.
    pub fn slide(
        &mut self,
        contents: &Contents,
        moves: &[Move],
        min_count: u32,
        most_work: usize,
    ) -> Result<Itemsets, TooCostly> {
        let mut slide = Slide {
            contents,
            min_count,
            max_size: self.max_size,
            has_new_threshold: std::mem::replace(&mut self.min_count, min_count) != min_count,
            work_left: most_work,
            path: Vec::new(),
            holders: Vec::new(),
            tallies: vec![0; contents.counts.len()],
            touched: Vec::new(),
            spare: Vec::new(),
        };
        slide.update(&mut self.root, moves)?;
        let mut itemsets = Itemsets::default();
        self.list(
            &self.root,
            &mut [0; MOST_DEPTH + 1],
            MOST_DEPTH,
            &mut itemsets,
        );
        Ok(itemsets)
    }

    /// The node's items are at the end of `path`, after `place`.
    fn list(&self, node: &Node, path: &mut [u32], place: usize, into: &mut Itemsets) {
        for extension in node
            .extensions
            .iter()
            .filter(|extension| extension.count >= self.min_count)
        {
            path[place] = extension.item;
            into.push(&path[place..], extension.count);
            if let Some(child) = &extension.node {
                self.list(child, path, place - 1, into);
            }
        }
    }
}

struct Slide<'a> {
    contents: &'a Contents,
    min_count: u32,
    max_size: usize,
    has_new_threshold: bool,
    work_left: usize,
    path: Vec<u32>,
    /// The slots of the baskets that have the first two, three… items of the path, as far as were needed.
    holders: Vec<Vec<u32>>,
    /// By item, and all zero between uses.
    tallies: Vec<i64>,
    touched: Vec<u32>,
    /// Empty lists, kept to save allocating them.
    spare: Vec<Vec<Move<'a>>>,
}

impl<'a> Slide<'a> {
    fn spend(&mut self, work: usize) -> Result<(), TooCostly> {
        self.work_left = self.work_left.checked_sub(work).ok_or(TooCostly)?;
        Ok(())
    }

    fn update(&mut self, node: &mut Node, moves: &[Move<'a>]) -> Result<(), TooCostly> {
        self.spend(
            32 + node.extensions.len()
                + 4 * moves
                    .iter()
                    .map(|(items, _)| 1 + items.len())
                    .sum::<usize>(),
        )?;
        if node.ceiling != NOT_COUNTED {
            self.apply(node, moves);
        }
        if node.ceiling >= self.min_count {
            self.recount(node)?;
        }

        // An itemset is frequent only if the sibling that has its last item is, so the first has no children.
        let (mut may_extend, has_room) = (false, self.path.len() + 1 < self.max_size);
        let mut parts = Vec::new();
        for extension in &mut node.extensions {
            let is_frequent = extension.count >= self.min_count;
            if is_frequent && may_extend && has_room {
                extension
                    .node
                    .get_or_insert_with(|| Box::new(Node::uncounted()));
                parts.push(self.spare.pop().unwrap_or_default());
                self.tallies[extension.item as usize] = parts.len() as i64;
            } else {
                extension.node = None;
            }
            may_extend |= is_frequent;
        }
        if parts.is_empty() {
            return Ok(());
        } else if self.path.len() == MOST_DEPTH {
            return Err(TooCostly);
        }
        for &(items, sign) in moves {
            for (place, &item) in items.iter().enumerate().skip(1) {
                if let Some(part) = parts.get_mut((self.tallies[item as usize] - 1) as usize) {
                    part.push((&items[..place], sign));
                }
            }
        }
        node.extensions
            .iter()
            .for_each(|extension| self.tallies[extension.item as usize] = 0);
        let children = node
            .extensions
            .iter_mut()
            .filter_map(|extension| Some((extension.item, extension.node.as_mut()?)));
        for ((item, child), mut part) in children.zip(parts) {
            if !part.is_empty() || self.has_new_threshold || child.ceiling == NOT_COUNTED {
                self.path.push(item);
                self.update(child, &part)?;
                self.path.pop();
                self.holders.truncate(self.path.len().saturating_sub(1));
            }
            part.clear();
            self.spare.push(part);
        }
        Ok(())
    }

    /// Changes the counts and the ceiling by the moves.
    fn apply(&mut self, node: &mut Node, moves: &[Move]) {
        for &(items, sign) in moves {
            items
                .iter()
                .for_each(|&item| self.tallies[item as usize] += i64::from(sign));
        }
        for extension in &mut node.extensions {
            let change = std::mem::take(&mut self.tallies[extension.item as usize]);
            extension.count = (i64::from(extension.count) + change) as u32;
        }
        let others = moves
            .iter()
            .flat_map(|(items, _)| *items)
            .map(|&item| std::mem::take(&mut self.tallies[item as usize]));
        node.ceiling = node.ceiling.saturating_add(others.fold(0, i64::max) as u32);
    }

    /// Counts all of a node's extensions in the window.
    fn recount(&mut self, node: &mut Node) -> Result<(), TooCostly> {
        let contents = self.contents;
        let mut work = 0;
        if let (Some(&first), Some(&last)) = (self.path.first(), self.path.last()) {
            while let Some(&next) = self.path.get(self.holders.len() + 1) {
                let above = self
                    .holders
                    .last()
                    .map_or(contents.holders(first), Vec::as_slice);
                work += 4 * above.len();
                self.holders
                    .push(intersection(above, contents.holders(next)));
            }
            let slots = self
                .holders
                .last()
                .map_or(contents.holders(first), Vec::as_slice);
            // All are found before any is read, so that the waits for memory overlap.
            let baskets: Vec<_> = slots
                .iter()
                .filter_map(|&slot| contents.basket(slot))
                .collect();
            std::hint::black_box(baskets.iter().fold(0, |all, basket| all ^ basket[0]));
            for basket in baskets {
                let items = &basket[..basket.iter().filter(|&&item| item < last).count()];
                work += 16 + 2 * items.len();
                let mut touched = self.touched.len();
                self.touched.extend(items);
                for &item in items {
                    self.touched[touched] = item;
                    touched += usize::from(self.tallies[item as usize] == 0);
                    self.tallies[item as usize] += 1;
                }
                self.touched.truncate(touched);
            }
        } else {
            self.touched.extend(0..contents.counts.len() as u32);
            self.tallies
                .iter_mut()
                .zip(&contents.counts)
                .for_each(|(tally, &count)| *tally = count.into());
        }
        let mut old = std::mem::take(&mut node.extensions).into_iter().peekable();
        node.ceiling = 0;
        for item in self.touched.drain(..) {
            match std::mem::take(&mut self.tallies[item as usize]) as u32 {
                count if count >= self.min_count.div_ceil(2) => node.extensions.push(Extension {
                    item,
                    count,
                    node: None,
                }),
                count => node.ceiling = node.ceiling.max(count),
            }
        }
        node.extensions
            .sort_unstable_by_key(|extension| extension.item);
        for extension in &mut node.extensions {
            while let Some(before) = old.next_if(|before| before.item <= extension.item) {
                extension.node = before.node.filter(|_| before.item == extension.item);
            }
        }
        self.spend(work)
    }
}
