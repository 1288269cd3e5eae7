//! The order in which a rewrite stores rows: the one that the table asks for, or else by place.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, interleave_record_batch};
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;

use crate::options::BATCH_ROWS;
use crate::{Definition, Options, Result};

/// Rows, with their addresses and their tiles.
pub(super) type Arranged = (RecordBatch, Vec<u64>, Option<Vec<u32>>);

pub(super) fn arranged(
    batches: &[RecordBatch],
    addresses: &[u64],
    definition: &Definition,
    options: &Options,
) -> Result<Vec<Arranged>> {
    let arrays = |place: usize| {
        batches
            .iter()
            .map(|batch| batch.column(place).clone())
            .collect_vec()
    };
    let tiles = definition.tiling.as_ref().zip(options.locator.as_ref());
    let tiles = tiles.map(|(tiling, locator)| {
        locator.tiles(tiling, &arrays(definition.position(tiling.column)))
    });
    let mut order = (0..addresses.len() as u32).collect_vec();
    if !definition.sort_by.is_empty() {
        let places = definition
            .sort_by
            .iter()
            .map(|key| definition.position(key.column))
            .collect_vec();
        let fields = definition.sort_by.iter().map(|key| {
            SortField::new_with_options(
                definition.column(key.column).data_type.clone(),
                SortOptions::new(key.is_descending, key.has_nulls_first),
            )
        });
        let converter = RowConverter::new(fields.collect())?;
        let mut keys = converter.empty_rows(order.len(), 0);
        for batch in batches {
            converter.append(
                &mut keys,
                &places
                    .iter()
                    .map(|&place| batch.column(place).clone())
                    .collect::<Vec<ArrayRef>>(),
            )?;
        }
        order.sort_by_key(|&row| keys.row(row as usize));
    } else if let (None, Some(column), Some(locator)) =
        (&tiles, options.cluster_column(definition), &options.locator)
    {
        order = locator.order(&arrays(column));
    }
    if let Some(tiles) = &tiles {
        order.sort_by_key(|&row| tiles[row as usize]);
    }

    let rows = batches
        .iter()
        .enumerate()
        .flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row)));
    let (rows, batches) = (rows.collect_vec(), batches.iter().collect_vec());
    fn pick<T: Copy>(values: &[T], places: &[u32]) -> Vec<T> {
        places.iter().map(|&place| values[place as usize]).collect()
    }
    let gather = |places: &[u32]| {
        let batch = interleave_record_batch(&batches, &pick(&rows, places))?;
        Ok((
            batch,
            pick(addresses, places),
            tiles.as_ref().map(|tiles| pick(tiles, places)),
        ))
    };
    order.chunks(BATCH_ROWS).map(gather).collect()
}
