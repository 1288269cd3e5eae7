//! One side of a join, and the search of it for the rows that another value is related to.
//!
//! Each structure is built when a probe first needs it, so the kernel follows from the data: a grid
//! for points in polygons, cells for points near points, and a tree of boxes for everything else.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, BinaryArray, Float64Array};

use crate::Result;
use crate::column::value_at;
use crate::encoding::wkb;
use crate::geometry::{Coord, Geometry, Kind};
use crate::index::{Bounds, BoxTree, PointCells, PolygonGrid, Rect};
use crate::planar::{Predicate, add_ring_edges};
use crate::relation::{Item, Metric, Operand, Relation, Slot};
use crate::sphere::earth;

/// A search stops after the row that brings the pairs to this many.
const ENOUGH_PAIRS: usize = 1 << 14;
/// The grid is built once there has been a probe for this many vertices, which is when it pays.
const VERTICES_PER_PROBE: usize = 16;
/// The memory of a prepared shape and its share of a grid, for each byte of its WKB.
const PREPARED_BYTES_PER_BYTE: usize = 6;

/// More shapes than this fall out of the processor's cache once decoded. A short one is then quicker to
/// decode again than to fetch, if the test needs no preparing.
const CACHED_SHAPES: usize = 1 << 15;
const SHORT_BYTES: i32 = 640;

thread_local! {
    static SCRATCH: Cell<Operand> = Cell::default();
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Search {
    /// With the indexed value as the first operand.
    Related(Relation),
    Nearest {
        metric: Metric,
        k: usize,
    },
}

impl Search {
    pub fn is_on_earth(self) -> bool {
        match self {
            Self::Related(relation) => relation.is_on_earth(),
            Self::Nearest { metric, .. } => metric != Metric::Plane,
        }
    }
}

/// Where a `Near` relation's distance comes from.
#[derive(Debug)]
pub(crate) enum Distances {
    Constant(f64),
    Indexed(Float64Array),
    Probed,
}

/// Row numbers of both sides.
#[derive(Debug, Default)]
pub(crate) struct Pairs {
    pub indexed: Vec<u32>,
    pub probed: Vec<u32>,
}

impl Pairs {
    pub fn clear(&mut self) {
        self.indexed.clear();
        self.probed.clear();
    }

    #[inline]
    pub(super) fn push(&mut self, indexed: usize, probed: usize) {
        self.indexed.push(indexed as u32);
        self.probed.push(probed as u32);
    }
}

/// Each row's box, grown by its own distance if it has one, and empty if it can match nothing.
#[derive(Debug)]
pub(super) struct Boxes<const N: usize> {
    pub all: Vec<Bounds<N>>,
    tree: OnceLock<BoxTree<N>>,
}

impl<const N: usize> Boxes<N> {
    pub fn tree(&self) -> &BoxTree<N> {
        self.tree.get_or_init(|| BoxTree::sorting(&self.all))
    }
}

#[derive(Debug)]
enum Space {
    Plane(Boxes<2>),
    Earth(Boxes<3>),
}

#[derive(Debug)]
pub(crate) struct Index {
    values: BinaryArray,
    search: Search,
    distances: Distances,
    space: Space,
    /// Decoded on first use; none if all the values are points.
    operands: Vec<OnceLock<Box<Operand>>>,
    /// The empty geometries, for `Equals`.
    empties: Vec<usize>,
    pub(super) all_points: bool,
    /// `None` unless all the values are polygons.
    polygon_vertices: Option<usize>,
    probes: AtomicUsize,
    grid: OnceLock<PolygonGrid>,
    cells: OnceLock<Option<PointCells>>,
}

impl Index {
    pub fn new(values: BinaryArray, search: Search, distances: Distances) -> Result<Self> {
        let (mut slot, mut boxes, mut empties) = (
            Slot::default(),
            Vec::with_capacity(values.len()),
            Vec::new(),
        );
        let (mut all_points, mut polygon_vertices, mut any_encoded) = (true, Some(0), false);
        for (row, value) in values.iter().enumerate() {
            let item = value.map(|value| slot.load(value)).transpose()?;
            let mut bounds = item
                .filter(|item| !item.bounds().is_empty())
                .map_or(Bounds::EMPTY, |item| item.bounds_in(search.is_on_earth()));
            if let (Some(item), Some(value)) = (item, value) {
                any_encoded |= wkb::as_point(value).is_none();
                if bounds.is_empty() {
                    empties.push(row);
                } else {
                    all_points &= matches!(item, Item::Point(_));
                    polygon_vertices = polygon_vertices
                        .zip(item.polygon_vertices())
                        .map(|(sum, own)| sum + own);
                }
            }
            if let (Search::Related(relation), Distances::Indexed(own)) = (search, &distances) {
                bounds = if own.is_valid(row) {
                    bounds.grown(relation.reach(own.value(row)))
                } else {
                    Bounds::EMPTY
                };
            }
            boxes.push(bounds);
        }
        let space = match search.is_on_earth() {
            true => Space::Earth(Boxes {
                all: boxes,
                tree: OnceLock::new(),
            }),
            false => Space::Plane(Boxes {
                all: boxes.iter().map(Bounds::resized).collect(),
                tree: OnceLock::new(),
            }),
        };
        Ok(Self {
            operands: (0..if any_encoded { values.len() } else { 0 })
                .map(|_| OnceLock::new())
                .collect(),
            values,
            search,
            distances,
            space,
            empties,
            all_points,
            polygon_vertices,
            probes: AtomicUsize::new(0),
            grid: OnceLock::new(),
            cells: OnceLock::new(),
        })
    }

    /// About the most memory that an index of these values comes to take.
    pub fn bytes_for(values: &BinaryArray) -> usize {
        let shapes = values
            .iter()
            .flatten()
            .filter(|value| value.len() > wkb::POINT_BYTES);
        let prepared =
            shapes.map(|value| size_of::<Operand>() + value.len() * PREPARED_BYTES_PER_BYTE);
        values.len() * 3 * size_of::<Bounds<3>>() + prepared.sum::<usize>()
    }

    /// A box that every probe with a match meets.
    pub fn window(&self) -> Option<Bounds<3>> {
        let (Search::Related(relation), Some(distance)) = (self.search, self.common_distance())
        else {
            return None;
        };
        let all = match &self.space {
            Space::Plane(boxes) => Rect::of_all(boxes.all.iter().copied()).resized(),
            Space::Earth(boxes) => Bounds::of_all(boxes.all.iter().copied()),
        };
        (relation != Relation::Planar(Predicate::Equals))
            .then(|| all.grown(relation.reach(distance)))
    }

    /// What a probe's box is grown by, unless each probe has its own distance.
    fn common_distance(&self) -> Option<f64> {
        match self.distances {
            Distances::Constant(distance) => Some(distance),
            Distances::Indexed(_) => Some(0.0),
            Distances::Probed => None,
        }
    }

    #[inline]
    pub(super) fn item(&self, row: usize) -> Item<'_> {
        let decode = || {
            let mut operand = Box::<Operand>::default();
            operand
                .read(self.values.value(row))
                .expect("it was read when the index was made");
            operand
        };
        match self.operands.get(row) {
            Some(operand) => operand.get_or_init(decode).item(),
            None => {
                Item::Point(wkb::as_point(self.values.value(row)).expect("all are plain points"))
            }
        }
    }

    /// Adds the pairs of some of the `rows` of `values`, and takes those from the range.
    pub fn probe(
        &self,
        values: &BinaryArray,
        distances: Option<&Float64Array>,
        rows: &mut Range<usize>,
        pairs: &mut Pairs,
    ) -> Result<()> {
        let mut probes = Probes {
            values,
            rows,
            pairs,
        };
        let relation = match (self.search, &self.space) {
            (Search::Related(relation), _) => relation,
            (Search::Nearest { k, .. }, Space::Plane(boxes)) => {
                return self.nearest(boxes, k, &mut probes);
            }
            (Search::Nearest { k, .. }, Space::Earth(boxes)) => {
                return self.nearest(boxes, k, &mut probes);
            }
        };
        let distance_of = |row: usize| {
            self.common_distance().or_else(|| {
                distances
                    .filter(|all| all.is_valid(row))
                    .map(|all| all.value(row))
            })
        };
        let boxes = match &self.space {
            Space::Plane(boxes) => boxes,
            Space::Earth(boxes) => {
                return probes.each(|row, item, pairs| {
                    self.search_tree(boxes, relation, item, distance_of(row), row, pairs)
                });
            }
        };
        let search_tree = |row, item: Item, pairs: &mut Pairs| {
            self.search_tree(boxes, relation, item, distance_of(row), row, pairs)
        };
        let has_points = || {
            values
                .iter()
                .skip(probes.rows.start)
                .flatten()
                .take(8)
                .any(|value| value.len() == wkb::POINT_BYTES)
        };
        match (relation, &self.distances) {
            (Relation::Planar(predicate), _) if has_points() => {
                if let Some((answers, grid)) = predicate
                    .for_point()
                    .and_then(|answers| Some((answers, self.grid(boxes, probes.rows.len())?)))
                {
                    return probes.in_grid(grid, answers, search_tree);
                }
            }
            (Relation::Near { strict, .. }, &Distances::Constant(distance))
                if self.all_points && has_points() =>
            {
                if let Some(cells) = self.cells(boxes, distance) {
                    return probes.each(|row, item, pairs| match item {
                        Item::Point(point) => cells.near(point, |found, squared| {
                            if squared.sqrt() < distance || squared.sqrt() == distance && !strict {
                                pairs.push(found as usize, row);
                            }
                        }),
                        Item::Shape(_) => search_tree(row, item, pairs),
                    });
                }
            }
            _ => {}
        }
        probes.each(search_tree)
    }

    #[inline]
    fn search_tree<const N: usize>(
        &self,
        boxes: &Boxes<N>,
        relation: Relation,
        item: Item,
        distance: Option<f64>,
        row: usize,
        pairs: &mut Pairs,
    ) {
        let Some(distance) = distance else { return };
        if item.bounds().is_empty() {
            let equals = self
                .empties
                .iter()
                .filter(|_| relation == Relation::Planar(Predicate::Equals));
            return equals.for_each(|&found| pairs.push(found, row));
        }
        let own = item.bounds_in(N == 3).resized::<N>();
        // On the earth, the boxes of points give their chord, which settles nearly every pair.
        let by_chord = N == 3
            && self.all_points
            && matches!(
                (item, &self.distances),
                (Item::Point(_), Distances::Constant(_) | Distances::Probed)
            );
        let by_chord = by_chord && matches!(relation, Relation::Near { .. });
        let is_quick = matches!(
            (relation, item),
            (Relation::Planar(Predicate::Intersects), _) | (Relation::Near { .. }, Item::Point(_))
        );
        let mut scratch =
            (is_quick && N == 2 && self.operands.len() > CACHED_SHAPES).then(|| SCRATCH.take());
        boxes
            .tree()
            .search(&own.grown(relation.reach(distance)), |found| {
                let settled = match relation {
                    _ if by_chord => {
                        earth::is_within(boxes.all[found].squared_gap(&own).sqrt(), distance)
                    }
                    Relation::Planar(predicate)
                        if !is_quick
                            && !predicate.allows(&boxes.all[found].resized(), &own.resized()) =>
                    {
                        Some(false)
                    }
                    _ => None,
                };
                let holds = || {
                    let distance = if let Distances::Indexed(own) = &self.distances {
                        own.value(found)
                    } else {
                        distance
                    };
                    let short = scratch
                        .as_mut()
                        .filter(|_| self.values.value_length(found) <= SHORT_BYTES);
                    let decoded = short.and_then(|scratch| {
                        scratch
                            .read(self.values.value(found))
                            .ok()
                            .map(|()| scratch.item())
                    });
                    relation.holds(decoded.unwrap_or_else(|| self.item(found)), item, distance)
                };
                if settled.unwrap_or_else(holds) {
                    pairs.push(found, row);
                }
            });
        scratch.into_iter().for_each(|scratch| SCRATCH.set(scratch));
    }

    fn grid(&self, boxes: &Boxes<2>, probes: usize) -> Option<&PolygonGrid> {
        let vertices = self.polygon_vertices.filter(|&vertices| vertices > 0)?;
        let probes = self.probes.fetch_add(probes, Ordering::Relaxed) + probes;
        let build = || {
            let (mut polygons, mut edges, mut firsts) =
                (Geometry::default(), Vec::with_capacity(vertices), vec![0]);
            for value in &self.values {
                if value.is_some_and(|value| wkb::read(value, &mut polygons).is_ok()) {
                    polygons
                        .shape()
                        .parts_of(Kind::Polygon)
                        .for_each(|polygon| add_ring_edges(polygon, &mut edges));
                }
                firsts.push(edges.len());
            }
            PolygonGrid::new(&boxes.all, &firsts, &edges)
        };
        (probes * VERTICES_PER_PROBE >= vertices).then(|| self.grid.get_or_init(build))
    }

    fn cells(&self, boxes: &Boxes<2>, distance: f64) -> Option<&PointCells> {
        let points = || {
            (0..)
                .zip(&boxes.all)
                .filter(|(_, bounds)| !bounds.is_empty())
                .map(|(row, bounds)| (bounds.min, row))
        };
        self.cells
            .get_or_init(|| PointCells::new(&points().collect::<Vec<_>>(), distance))
            .as_ref()
    }
}

/// The rows of a batch that are still to be searched for.
pub(super) struct Probes<'a> {
    values: &'a BinaryArray,
    rows: &'a mut Range<usize>,
    pairs: &'a mut Pairs,
}

impl Probes<'_> {
    #[inline]
    pub fn each(&mut self, mut search: impl FnMut(usize, Item, &mut Pairs)) -> Result<()> {
        let mut slot = Slot::default();
        while self.pairs.indexed.len() < ENOUGH_PAIRS
            && let Some(row) = self.rows.next()
        {
            if let Some(value) = value_at(self.values, row) {
                search(row, slot.load(value)?, self.pairs);
            }
        }
        Ok(())
    }

    /// `answers` tells, for each location of a point, whether that is a match.
    fn in_grid(
        &mut self,
        grid: &PolygonGrid,
        answers: [bool; 3],
        otherwise: impl Fn(usize, Item, &mut Pairs),
    ) -> Result<()> {
        const AT_ONCE: usize = 64;
        let mut slot = Slot::default();
        let mut located: [Option<(Coord, [u32; 2])>; AT_ONCE] = [None; AT_ONCE];
        while self.pairs.indexed.len() < ENOUGH_PAIRS && self.rows.start < self.rows.end {
            let rows = self.rows.start..self.rows.end.min(self.rows.start + AT_ONCE);
            self.rows.start = rows.end;
            for (row, located) in rows.clone().zip(&mut located) {
                *located = value_at(self.values, row)
                    .and_then(wkb::as_point)
                    .map(|point| (point, grid.entries_at(point)));
            }
            for (row, located) in rows.zip(located) {
                let is_done = located.is_some_and(|(point, entries)| {
                    grid.visit(point, entries, |found, location| {
                        if answers[location as usize] {
                            self.pairs.push(found as usize, row);
                        }
                    })
                });
                if let (false, Some(value)) = (is_done, value_at(self.values, row)) {
                    otherwise(row, slot.load(value)?, self.pairs);
                }
            }
        }
        Ok(())
    }
}
