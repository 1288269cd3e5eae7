//! A packed R-tree in any number of dimensions. It indexes the rows of a join and the edges of a shape.
//!
//! Nodes have no pointers: the children of node `i` are nodes `8i..8i + 8` of the level below. So a
//! tree can be rebuilt in place, and a search allocates nothing.

use std::ops::{ControlFlow, Range};

use super::Bounds;

const FANOUT: usize = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct BoxTree<const N: usize> {
    /// Level after level, from the items' own boxes up to at most [`FANOUT`] that hold them all.
    boxes: Vec<Bounds<N>>,
    levels: Vec<Range<usize>>,
    /// The item in each place of the lowest level; empty if they are in order.
    items: Vec<u32>,
}

impl<const N: usize> BoxTree<N> {
    /// Indexes items that already lie near their neighbours, as a line's edges do.
    pub fn fill_in_order(&mut self, boxes: impl Iterator<Item = Bounds<N>>) {
        self.boxes.clear();
        self.items.clear();
        self.levels.clear();
        self.boxes
            .reserve(boxes.size_hint().0 * FANOUT / (FANOUT - 1) + 4);
        self.boxes.extend(boxes);
        let mut level = 0..self.boxes.len();
        while level.len() > FANOUT {
            for start in level.clone().step_by(FANOUT) {
                let children = &self.boxes[start..level.end.min(start + FANOUT)];
                self.boxes.push(Bounds::of_all(children.iter().copied()));
            }
            self.levels.push(level.clone());
            level = level.end..self.boxes.len();
        }
        self.levels.push(level);
    }

    /// Indexes items in any order, and leaves out those whose boxes are empty.
    pub fn sorting(boxes: &[Bounds<N>]) -> Self {
        let present = (0..).zip(boxes).filter(|(_, bounds)| !bounds.is_empty());
        let mut centres: Vec<_> = present.map(|(item, b)| (b.centre(), item)).collect();
        partition(&mut centres);
        let mut tree = Self::default();
        tree.fill_in_order(centres.iter().map(|&(_, item)| boxes[item as usize]));
        tree.items.extend(centres.iter().map(|&(_, item)| item));
        tree
    }

    pub fn bounds(&self) -> Bounds<N> {
        let top = self.levels.last().cloned().unwrap_or_default();
        Bounds::of_all(self.boxes[top].iter().copied())
    }

    #[inline]
    fn item(&self, place: usize) -> usize {
        self.items.get(place).map_or(place, |&item| item as usize)
    }

    /// The boxes of `level` from `first` on that share a parent.
    #[inline]
    fn siblings(&self, level: usize, first: usize) -> &[Bounds<N>] {
        let level = &self.levels[level];
        &self.boxes[level.start + first..level.end.min(level.start + first + FANOUT)]
    }

    /// Visits the items whose boxes pass `test`, which must pass every box around one that passes.
    #[inline]
    pub fn try_visit<B>(
        &self,
        test: impl Fn(&Bounds<N>) -> bool,
        mut visit: impl FnMut(usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        match self.levels.len().checked_sub(1) {
            Some(top) => self.descend(top, 0, &test, &mut visit),
            None => ControlFlow::Continue(()),
        }
    }

    #[inline]
    pub fn visit(&self, test: impl Fn(&Bounds<N>) -> bool, mut visit: impl FnMut(usize)) {
        let _ = self.try_visit::<()>(test, |item| {
            visit(item);
            ControlFlow::Continue(())
        });
    }

    #[inline]
    pub fn search(&self, window: &Bounds<N>, visit: impl FnMut(usize)) {
        self.visit(|bounds| bounds.meets(window), visit);
    }

    /// Whether any item whose box meets `window` passes `test`.
    #[inline]
    pub fn any(&self, window: &Bounds<N>, mut test: impl FnMut(usize) -> bool) -> bool {
        let stop_if = |item| match test(item) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        self.try_visit(|bounds| bounds.meets(window), stop_if)
            .is_break()
    }

    fn descend<B>(
        &self,
        level: usize,
        first: usize,
        test: &impl Fn(&Bounds<N>) -> bool,
        visit: &mut impl FnMut(usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        // All the tests first, so that they take no branch that could be mispredicted.
        let siblings = self.siblings(level, first).iter().enumerate();
        let mut passed = siblings.fold(0u32, |bits, (i, bounds)| {
            bits | u32::from(test(bounds)) << i
        });
        while passed != 0 {
            let place = first + passed.trailing_zeros() as usize;
            passed &= passed - 1;
            match level {
                0 => visit(self.item(place))?,
                _ => self.descend(level - 1, place * FANOUT, test, visit)?,
            }
        }
        ControlFlow::Continue(())
    }

    /// Visits items, roughly the nearest first, whose boxes are at a squared distance under `limit`
    /// from `from`. `visit` is told that distance, and returns the limit from then on.
    #[inline]
    pub fn nearest(
        &self,
        from: &Bounds<N>,
        mut limit: f64,
        mut visit: impl FnMut(usize, f64) -> f64,
    ) {
        if let Some(top) = self.levels.len().checked_sub(1) {
            self.approach(top, 0, from, &mut limit, &mut visit);
        }
    }

    fn approach(
        &self,
        level: usize,
        first: usize,
        from: &Bounds<N>,
        limit: &mut f64,
        visit: &mut impl FnMut(usize, f64) -> f64,
    ) {
        let mut gaps = [f64::INFINITY; FANOUT];
        for (gap, bounds) in gaps.iter_mut().zip(self.siblings(level, first)) {
            // Capped, so that a gap that overflows is still under an infinite limit.
            *gap = bounds.squared_gap(from).min(f64::MAX);
        }
        if level == 0 {
            for (place, gap) in (first..).zip(gaps) {
                if gap < *limit {
                    *limit = visit(self.item(place), gap);
                }
            }
            return;
        }
        loop {
            let closest =
                (1..FANOUT).fold(0, |best, i| if gaps[i] < gaps[best] { i } else { best });
            if std::mem::replace(&mut gaps[closest], f64::INFINITY) >= *limit {
                return;
            }
            self.approach(level - 1, (first + closest) * FANOUT, from, limit, visit);
        }
    }
}

/// Orders points as a k-d tree does, cutting only where one node ends and the next begins.
fn partition<const N: usize>(points: &mut [([f64; N], u32)]) {
    if points.len() <= FANOUT {
        return;
    }
    // A sample is enough to tell the longest side.
    let sample = points.iter().step_by(points.len().div_ceil(64));
    let extent = Bounds::of_all(sample.map(|&(point, _)| Bounds::at(point)));
    let axis = (0..N).max_by(|&a, &b| extent.width(a).total_cmp(&extent.width(b)));
    let axis = axis.expect("there is an axis");
    let node = FANOUT.pow((points.len() - 1).ilog(FANOUT));
    let cut = points.len().div_ceil(node).div_ceil(2) * node;
    points.select_nth_unstable_by(cut, |a, b| a.0[axis].total_cmp(&b.0[axis]));
    let (lower, upper) = points.split_at_mut(cut);
    partition(lower);
    partition(upper);
}
