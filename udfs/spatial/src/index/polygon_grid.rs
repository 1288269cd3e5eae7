//! A grid that tells which polygons hold a point, mostly without arithmetic. After Kipf et al.,
//! "Adaptive Main-Memory Indexing for High-Performance Point-Polygon Joins".
//!
//! A cell lists the polygons that reach it. A polygon whose edges all miss the cell holds all of it. For
//! the others a ray is cast, over only the edges that reach the cell's row.
//!
//! The lines of the grid lie closer where there are more vertices, so that a far-off island does not
//! make every cell coarse. Points and edges go through the same monotonic rounding to find their
//! cells, which is what makes the answers exact.

use std::ops::RangeInclusive;

use super::Rect;
use crate::geometry::Coord;
use crate::planar::{Edge, Location, Winding};

/// The even steps along an axis, from which its uneven lines are chosen.
const STEPS: usize = 1 << 13;
const MOST_LINES: usize = 1024;
/// A cell with more borders than this is left to a tree.
const CROWDED: usize = 64;
/// In place of a run of edges: the polygon holds the whole cell.
const INSIDE: u32 = u32::MAX;

#[derive(Debug)]
pub(crate) struct PolygonGrid {
    extent: Rect,
    axes: [Axis; 2],
    /// Where each cell's entries start.
    starts: Vec<u32>,
    entries: Vec<Entry>,
    /// Where each run starts among the edges. A run is one polygon's edges in one row.
    runs: Vec<u32>,
    edges: Vec<Edge>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    polygon: u32,
    run: u32,
}

#[derive(Debug)]
struct Axis {
    min: f64,
    steps_per_unit: f64,
    /// The column or row of each step. It never skips one.
    line_of_step: Box<[u16; STEPS]>,
    /// A coordinate that is meant to be in each column or row.
    samples: Vec<f64>,
}

impl Axis {
    fn new(extent: &Rect, axis: usize, edges: &[Edge], lines: usize) -> Self {
        let mut this = Self {
            min: extent.min[axis],
            steps_per_unit: STEPS as f64 / extent.width(axis),
            line_of_step: Box::new([0; STEPS]),
            samples: Vec::new(),
        };
        // A fifth of the lines is spread evenly, for the insides of large polygons.
        let mut weights = vec![edges.len() as f64 / 4.0 / STEPS as f64; STEPS];
        edges
            .iter()
            .for_each(|edge| weights[this.step(edge.from[axis])] += 1.0);
        let share = weights.iter().sum::<f64>() / lines as f64;
        let mut room = 0.0;
        for (step, weight) in weights.into_iter().enumerate() {
            if room <= 0.0 {
                this.samples
                    .push(this.min + (step as f64 + 0.5) / this.steps_per_unit);
                room = share;
            }
            this.line_of_step[step] = this.samples.len() as u16 - 1;
            room -= weight;
        }
        this
    }

    #[inline]
    fn step(&self, coordinate: f64) -> usize {
        (((coordinate - self.min) * self.steps_per_unit) as u32 as usize).min(STEPS - 1)
    }

    #[inline]
    fn line(&self, coordinate: f64) -> usize {
        self.line_of_step[self.step(coordinate)].into()
    }
}

fn spans(axes: &[Axis; 2], bounds: &Rect) -> [RangeInclusive<usize>; 2] {
    [0, 1].map(|axis| axes[axis].line(bounds.min[axis])..=axes[axis].line(bounds.max[axis]))
}

impl PolygonGrid {
    /// Polygon `i` has the box `boxes[i]`, and the edges from `firsts[i]` up to `firsts[i + 1]`.
    pub fn new(boxes: &[Rect], firsts: &[usize], edges: &[Edge]) -> Self {
        let extent = Rect::of_all(boxes.iter().copied());
        // Polygons that overlap, and tall edges, take room in many cells. A coarser grid bounds that.
        let budget = (4 * edges.len()).max(4 << 20);
        let mut lines = (edges.len().isqrt() * 3).clamp(16, MOST_LINES);
        let axes = loop {
            let axes = [0, 1].map(|axis| Axis::new(&extent, axis, edges, lines));
            let size = |bounds: &Rect| spans(&axes, bounds).map(Iterator::count);
            let cells: usize = boxes
                .iter()
                .map(|b| size(b).iter().product::<usize>())
                .sum();
            let copies: usize = edges.iter().map(|edge| size(&edge.bounds())[1]).sum();
            if cells.max(copies) <= budget || lines == 1 {
                break axes;
            }
            lines /= 2;
        };
        let mut grid = Self {
            extent,
            starts: vec![0; axes[0].samples.len() * axes[1].samples.len() + 1],
            axes,
            entries: Vec::new(),
            runs: vec![0],
            edges: Vec::new(),
        };
        let mut scratch = Scratch::default();
        for (polygon, bounds) in boxes.iter().enumerate().filter(|(_, b)| !b.is_empty()) {
            let edges = &edges[firsts[polygon]..firsts[polygon + 1]];
            grid.add(polygon as u32, bounds, edges, &mut scratch);
        }
        let starts = &mut grid.starts;
        scratch
            .entries
            .iter()
            .for_each(|&(cell, _)| starts[cell as usize] += 1);
        (1..starts.len()).for_each(|cell| starts[cell] += starts[cell - 1]);
        grid.entries = vec![Entry::default(); scratch.entries.len()];
        for &(cell, entry) in scratch.entries.iter().rev() {
            starts[cell as usize] -= 1;
            grid.entries[starts[cell as usize] as usize] = entry;
        }
        grid
    }

    fn add(&mut self, polygon: u32, bounds: &Rect, edges: &[Edge], scratch: &mut Scratch) {
        let [columns, rows] = spans(&self.axes, bounds);
        let (left, bottom) = (*columns.start(), *rows.start());
        let Scratch {
            by_row,
            is_border,
            entries,
        } = scratch;
        by_row.resize(self.axes[1].samples.len(), Vec::new());
        for &edge in edges {
            let [columns, rows] = spans(&self.axes, &edge.bounds());
            let columns = (*columns.start() - left, *columns.end() - left);
            by_row[rows]
                .iter_mut()
                .for_each(|row| row.push((edge, columns)));
        }
        for (row, reaching) in (bottom..).zip(&mut by_row[rows]) {
            is_border.clear();
            is_border.resize(columns.clone().count(), false);
            let (run, first_edge) = (self.runs.len() as u32 - 1, self.edges.len());
            for (edge, (first, last)) in reaching.drain(..) {
                is_border[first..=last].fill(true);
                self.edges.push(edge);
            }
            self.runs.push(self.edges.len() as u32);

            let mut column = left;
            for cells in is_border.chunk_by(|a, b| a == b) {
                let sample = [self.axes[0].samples[column], self.axes[1].samples[row]];
                let run = match cells[0] || self.cell(sample) != self.place(column, row) {
                    true => Some(run),
                    false => (Winding::locate(self.edges[first_edge..].iter().copied(), sample)
                        == Location::Interior)
                        .then_some(INSIDE),
                };
                if let Some(run) = run {
                    let first = self.place(column, row) as u32;
                    let cells = first..first + cells.len() as u32;
                    entries.extend(cells.map(|cell| (cell, Entry { polygon, run })));
                }
                column += cells.len();
            }
        }
    }

    #[inline]
    fn place(&self, column: usize, row: usize) -> usize {
        row * self.axes[0].samples.len() + column
    }

    #[inline]
    fn cell(&self, [x, y]: Coord) -> usize {
        self.place(self.axes[0].line(x), self.axes[1].line(y))
    }

    /// The first step of a probe. Taking it for many points before the next lets their cache misses overlap.
    #[inline]
    pub fn entries_at(&self, point: Coord) -> [u32; 2] {
        let cell = self.cell(point);
        let (start, end) = (self.starts[cell], self.starts[cell + 1]);
        [
            start,
            if self.extent.meets(&Rect::at(point)) {
                end
            } else {
                start
            },
        ]
    }

    /// Visits the polygons that hold or touch the point. Returns false, and visits none, in a crowded cell.
    #[inline]
    pub fn visit(
        &self,
        point: Coord,
        [start, end]: [u32; 2],
        mut visit: impl FnMut(u32, Location),
    ) -> bool {
        let entries = &self.entries[start as usize..end as usize];
        if entries.len() > CROWDED
            && entries.iter().filter(|entry| entry.run != INSIDE).count() * 2 > entries.len()
        {
            return false;
        }
        for &Entry { polygon, run } in entries {
            let location = match run {
                INSIDE => Location::Interior,
                _ => {
                    let (start, end) = (self.runs[run as usize], self.runs[run as usize + 1]);
                    Winding::locate(
                        self.edges[start as usize..end as usize].iter().copied(),
                        point,
                    )
                }
            };
            if location != Location::Exterior {
                visit(polygon, location);
            }
        }
        true
    }
}

#[derive(Default)]
struct Scratch {
    /// For each row, one polygon's edges there, with their first and last columns within its box.
    by_row: Vec<Vec<(Edge, (usize, usize))>>,
    is_border: Vec<bool>,
    /// With their cells.
    entries: Vec<(u32, Entry)>,
}
