//! Keeps neighbours together: an order of geometries, and tiles. Both go by the centre of a geometry's box.

use arrow::array::BinaryArray;

use crate::geometry::Coord;
use crate::index::{NOWHERE, Rect, extent_of, hilbert_distances, hilbert_order};
use crate::relation::Slot;

fn centres<'a>(values: impl Iterator<Item = Option<&'a [u8]>>) -> Vec<Option<Coord>> {
    let mut slot = Slot::default();
    let centre = |value: Option<_>| {
        let bounds = slot.load(value?).ok()?.bounds();
        (!bounds.is_empty()).then(|| bounds.centre())
    };
    values.map(centre).collect()
}

/// The places of the values in the order of a Hilbert curve.
pub fn order_by_place(columns: &[&BinaryArray]) -> Vec<u32> {
    hilbert_order(&centres(columns.iter().flat_map(|column| column.iter())))
}

/// Stretches of a Hilbert curve. NULL and empty geometries have the last tile to themselves.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Tiles {
    /// The bits of the least x and y, and of the greatest, of the box that the curve fills.
    pub extent: [u64; 4],
    /// Where along the curve each tile but the first starts.
    pub cuts: Vec<u32>,
}

impl Tiles {
    /// At most `count` tiles with about as many of the sample each, and the one for no place.
    pub fn of_sample<'a>(sample: impl Iterator<Item = Option<&'a [u8]>>, count: usize) -> Self {
        let mut points = centres(sample);
        points.retain(Option::is_some);
        let extent = extent_of(&points);
        let mut distances = hilbert_distances(&points, extent);
        distances.sort_unstable();
        let cuts = (1..count).filter_map(|tile| distances.get(tile * distances.len() / count));
        let mut cuts: Vec<_> = cuts.copied().chain([NOWHERE]).collect();
        cuts.dedup();
        Self {
            extent: [extent.min[0], extent.min[1], extent.max[0], extent.max[1]].map(f64::to_bits),
            cuts,
        }
    }

    /// The tile of each value.
    pub fn of(&self, values: &BinaryArray) -> Vec<u32> {
        let [left, bottom, right, top] = self.extent.map(f64::from_bits);
        let mut tiles = hilbert_distances(
            &centres(values.iter()),
            Rect {
                min: [left, bottom],
                max: [right, top],
            },
        );
        tiles.iter_mut().for_each(|distance| {
            *distance = self.cuts.partition_point(|cut| cut <= distance) as u32
        });
        tiles
    }
}
