//! The k nearest neighbours of each probe, by a search of the tree that ranks by true distance.

use super::index::{Boxes, Index, Probes};
use crate::Result;
use crate::relation::{Item, Metric};

impl Index {
    pub(super) fn nearest<const N: usize>(
        &self,
        boxes: &Boxes<N>,
        k: usize,
        probes: &mut Probes,
    ) -> Result<()> {
        let tree = boxes.tree();
        // Squared distances, or on the earth squared chords, the least first.
        let mut best: Vec<(f64, usize)> = Vec::new();
        probes.each(|row, item, pairs| {
            if item.bounds().is_empty() {
                return;
            }
            let boxes_are_exact = self.all_points && matches!(item, Item::Point(_));
            let mut limit = f64::INFINITY;
            tree.nearest(&item.bounds_in(N == 3).resized(), limit, |found, gap| {
                let squared = match boxes_are_exact {
                    true => Some(gap),
                    false if N == 3 => self
                        .item(found)
                        .closest_vectors(item, limit.sqrt())
                        .map(|[a, b]| (a - b).dot(a - b)),
                    false => Metric::Plane
                        .distance(self.item(found), item, limit.sqrt())
                        .map(|gap| (gap * gap).min(f64::MAX)),
                };
                if let Some(squared) = squared.filter(|&squared| squared < limit) {
                    best.truncate(k - 1);
                    let mut place = best.len();
                    best.push((squared, found));
                    while place > 0 && best[place - 1].0 > squared {
                        best.swap(place - 1, place);
                        place -= 1;
                    }
                    limit = best.get(k - 1).map_or(limit, |&(farthest, _)| farthest);
                }
                limit
            });
            best.drain(..).for_each(|(_, found)| pairs.push(found, row));
        })
    }
}
