//! Tells the store, which knows no geometry, where rows lie.

use arrow::array::{ArrayRef, AsArray};
use itertools::Itertools;
use terrane_spatial::{Bounds, SpatialType, Tiles, order_by_place};
use terrane_store::{Column, Extent, Locator, Tiling};

#[derive(Debug)]
pub(crate) struct SpatialLocator;

impl Locator for SpatialLocator {
    fn locates(&self, column: &Column) -> bool {
        SpatialType::of(&column.field()).is_some()
    }

    fn extent(&self, column: &Column, arrays: &[ArrayRef]) -> Option<Extent> {
        let spatial = SpatialType::of(&column.field())?;
        let widen =
            |all: Bounds<3>, array: &ArrayRef| Some(all.union(&spatial.extent(array.as_binary())?));
        arrays
            .iter()
            .try_fold(Bounds::EMPTY, widen)
            .map(Bounds::to_bits)
    }

    fn order(&self, arrays: &[ArrayRef]) -> Vec<u32> {
        order_by_place(&arrays.iter().map(|array| array.as_binary()).collect_vec())
    }

    fn tiles(&self, tiling: &Tiling, arrays: &[ArrayRef]) -> Vec<u32> {
        let tiles = Tiles {
            extent: tiling.extent,
            cuts: tiling.cuts.clone(),
        };
        arrays
            .iter()
            .flat_map(|array| tiles.of(array.as_binary()))
            .collect()
    }
}
