//! Points bucketed into square cells, for finding those within a fixed distance.
//!
//! The points lie in the order of their cells, row by row, so a probe scans one contiguous run in each
//! of the few rows that it reaches.

use super::{Rect, squared_distance};
use crate::geometry::Coord;

/// Cells for each point, at most. More would be mostly empty, and fall out of the processor's cache.
const CELLS_PER_POINT: f64 = 4.0;
/// Points that share a point's cell, on average, past which a tree is quicker.
const CROWDED: usize = 48;

#[derive(Debug)]
pub(crate) struct PointCells {
    extent: Rect,
    cells_per_unit: f64,
    last_cell: [usize; 2],
    distance: f64,
    /// Where each cell's points start.
    starts: Vec<u32>,
    points: Vec<(Coord, u32)>,
}

impl PointCells {
    /// `None` if the points crowd into cells that are much wider than the distance.
    pub fn new(points: &[(Coord, u32)], distance: f64) -> Option<Self> {
        let extent = Rect::of_all(points.iter().map(|&(point, _)| Rect::at(point)));
        let (width, height) = (extent.width(0), extent.width(1));
        let most_cells = points.len() as f64 * CELLS_PER_POINT;
        let side = (width * height / most_cells)
            .sqrt()
            .max(width.max(height) / most_cells);
        let cells_per_unit = 1.0 / side.max(distance);
        if !(cells_per_unit.is_normal() && distance >= 0.0) {
            return None;
        }
        let mut cells = Self {
            extent,
            cells_per_unit,
            last_cell: [width, height].map(|length| (length * cells_per_unit) as usize),
            distance,
            starts: Vec::new(),
            points: vec![([0.0; 2], 0); points.len()],
        };
        let place_of = |point| cells.place(cells.cell(point));
        let places: Vec<usize> = points.iter().map(|&(point, _)| place_of(point)).collect();
        let mut starts = vec![0u32; cells.place(cells.last_cell) + 2];
        places.iter().for_each(|&place| starts[place] += 1);
        let crowding: usize = starts.iter().map(|&count| (count as usize).pow(2)).sum();
        if crowding > CROWDED * points.len() && side > 2.0 * distance {
            return None;
        }
        (1..starts.len()).for_each(|place| starts[place] += starts[place - 1]);
        for (&point, &place) in points.iter().zip(&places).rev() {
            starts[place] -= 1;
            cells.points[starts[place] as usize] = point;
        }
        Some(Self { starts, ..cells })
    }

    #[inline]
    fn cell(&self, point: Coord) -> [usize; 2] {
        let along =
            |axis: usize| ((point[axis] - self.extent.min[axis]) * self.cells_per_unit) as u32;
        [0, 1].map(|axis| (along(axis) as usize).min(self.last_cell[axis]))
    }

    #[inline]
    fn place(&self, [column, row]: [usize; 2]) -> usize {
        row * (self.last_cell[0] + 1) + column
    }

    /// Visits the points that may be within the distance of `from`, with their squared distances.
    #[inline]
    pub fn near(&self, from: Coord, mut visit: impl FnMut(u32, f64)) {
        // Rounding is monotonic, so with this margin no point within the distance is outside the window.
        let reach = self.distance * (1.0 + 1e-12);
        let window = Rect {
            min: from.map(|n| n - reach),
            max: from.map(|n| n + reach),
        };
        if !window.meets(&self.extent) {
            return;
        }
        let ([left, bottom], [right, top]) = (self.cell(window.min), self.cell(window.max));
        for row in bottom..=top {
            let start = self.starts[self.place([left, row])] as usize;
            let end = self.starts[self.place([right, row]) + 1] as usize;
            for &(point, item) in &self.points[start..end] {
                let squared = squared_distance(from, point);
                if squared <= reach * reach {
                    visit(item, squared);
                }
            }
        }
    }
}
