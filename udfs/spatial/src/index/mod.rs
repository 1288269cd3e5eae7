//! Boxes, and the indexes that joins and predicates search.

mod bounds;
mod hilbert;
mod point_cells;
mod polygon_grid;
mod tree;

pub use self::bounds::Bounds;
pub(crate) use self::bounds::{Rect, squared_distance};
pub(crate) use self::hilbert::{NOWHERE, extent_of, hilbert_distances, hilbert_order};
pub(crate) use self::point_cells::PointCells;
pub(crate) use self::polygon_grid::PolygonGrid;
pub(crate) use self::tree::BoxTree;
