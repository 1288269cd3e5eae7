//! The PPC-tree of Deng and Lv's PrePost+: a prefix tree of the baskets, numbered in pre- and post-order.

use crate::sets::bytes_of;

/// A node of the tree, and how many of the baskets through it have some itemset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Code {
    pub pre: u32,
    pub post: u32,
    pub count: u32,
}

pub(super) struct PpcTree {
    /// Each node's parent and item, by pre-order. The root is 0.
    nodes: Vec<(u32, u32)>,
    /// Each item's nodes, in pre-order.
    pub n_lists: Vec<Vec<Code>>,
}

impl PpcTree {
    /// The baskets hold ranks in order.
    pub fn new<'a>(baskets: impl Iterator<Item = &'a [u32]>, items: usize) -> Self {
        // Sorted baskets meet the tree's nodes in pre-order, so it needs no child pointers.
        let mut sorted: Vec<_> = baskets.collect();
        sorted.sort_unstable();
        let mut tree = Self {
            nodes: vec![(0, 0)],
            n_lists: vec![Vec::new(); items],
        };
        // The open nodes, each with how many baskets came before it.
        let (mut path, mut previous, mut post) = (Vec::<(u32, u32)>::new(), &[][..], 0);
        for (basket, passed) in sorted.into_iter().chain([&[][..]]).zip(0..) {
            let shared = basket
                .iter()
                .zip(previous)
                .take_while(|(a, b)| a == b)
                .count();
            for (pre, before) in path.drain(shared..).rev() {
                tree.n_lists[tree.nodes[pre as usize].1 as usize].push(Code {
                    pre,
                    post,
                    count: passed - before,
                });
                post += 1;
            }
            for &item in &basket[shared..] {
                let parent = path.last().map_or(0, |&(pre, _)| pre);
                path.push((tree.nodes.len() as u32, passed));
                tree.nodes.push((parent, item));
            }
            previous = basket;
        }
        tree
    }

    /// The items above a node.
    #[inline]
    pub fn ancestors(&self, node: Code) -> impl Iterator<Item = u32> {
        let mut next = self.nodes[node.pre as usize].0;
        std::iter::from_fn(move || {
            let (parent, item) = (next != 0).then(|| self.nodes[next as usize])?;
            next = parent;
            Some(item)
        })
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.nodes) + self.n_lists.iter().map(bytes_of).sum::<usize>()
    }
}

/// Appends the N-list of two itemsets together, which differ in one item: each of `lower`'s nodes gives its
/// count to its ancestor in `upper`. Returns the count, or anything less than `min_count` if it is less.
pub(super) fn join(
    upper: &[Code],
    lower: &[Code],
    lower_count: u32,
    min_count: u32,
    joined: &mut Vec<Code>,
) -> u32 {
    let (mut count, mut next) = (lower_count, 0);
    for ancestor in upper {
        let mut below = 0;
        while let Some(node) = lower.get(next).filter(|node| node.post < ancestor.post) {
            match node.pre > ancestor.pre {
                true => below += node.count,
                false => count -= node.count,
            }
            next += 1;
        }
        if below > 0 {
            joined.push(Code {
                count: below,
                ..*ancestor
            });
        }
        if count < min_count || next == lower.len() {
            return count;
        }
    }
    count - lower[next..].iter().map(|node| node.count).sum::<u32>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sets::Sets;

    #[test]
    fn the_papers_baskets_give_its_n_lists() {
        let mut baskets = Sets::default();
        for basket in ["abc", "bd", "ad", "ac", "bcd"] {
            baskets.push(basket.bytes().map(|item| u32::from(item - b'a')));
        }
        let lists = PpcTree::new(baskets.iter(), 4).n_lists;
        let plain = |list: &[Code]| {
            list.iter()
                .map(|code| (code.pre, code.post, code.count))
                .collect::<Vec<_>>()
        };
        // The paper gives a the post-order 2, before two of its own children.
        assert_eq!(plain(&lists[0]), [(1, 4, 3)]);
        assert_eq!(plain(&lists[1]), [(2, 1, 1), (6, 8, 2)]);
        assert_eq!(plain(&lists[2]), [(3, 0, 1), (4, 2, 1), (7, 6, 1)]);
        assert_eq!(plain(&lists[3]), [(5, 3, 1), (8, 5, 1), (9, 7, 1)]);

        let mut bc = Vec::new();
        assert_eq!(join(&lists[1], &lists[2], 3, 1, &mut bc), 2);
        assert_eq!(plain(&bc), [(2, 1, 1), (6, 8, 1)]);
    }
}
