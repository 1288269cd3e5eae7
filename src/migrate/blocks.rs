//! A merged input that is too large for memory: sorted by key, in blocks of a temporary file.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{interleave, take_arrays};
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;
use arrow::row::{OwnedRow, RowConverter};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use futures::TryStreamExt;
use itertools::Itertools;

use super::lookup::{Lookup, converter_of};
use crate::error::refuse;
use crate::{Error, Result};

pub(super) struct Blocks {
    file: Arc<dyn SpillFile>,
    converter: RowConverter,
    /// The last key of each block.
    last_keys: Vec<OwnedRow>,
    /// The columns are so many keys, and then the values.
    key_count: usize,
}

impl Blocks {
    /// `repeat` makes the error for a row of some keys.
    pub async fn write(
        mut sorted: SendableRecordBatchStream,
        key_count: usize,
        context: &TaskContext,
        repeat: impl Fn(&[ArrayRef], usize) -> Error,
    ) -> Result<Self> {
        let file = context
            .runtime_env()
            .disk_manager
            .create_tmp_file("MERGE")?;
        let mut writer = FileWriter::try_new_buffered(file.open_writer()?, &sorted.schema())?;
        let converter =
            converter_of(&RecordBatch::new_empty(sorted.schema()).columns()[..key_count])?;
        let mut last_keys = Vec::<OwnedRow>::new();
        while let Some(block) = sorted.try_next().await? {
            let keys = &block.columns()[..key_count];
            let rows = converter.convert_columns(keys)?;
            let before =
                std::iter::once(last_keys.last().map(OwnedRow::row)).chain(rows.iter().map(Some));
            if let Some(row) = before
                .zip(&rows)
                .position(|(before, key)| before == Some(key))
            {
                return Err(repeat(keys, row));
            } else if let Some(last) = rows.iter().next_back() {
                last_keys.push(last.owned());
                writer.write(&terrane_store::compacted(&block)?)?;
            }
        }
        writer
            .into_inner()?
            .into_inner()
            .map_err(|error| error.into_error())?
            .finish()?;
        Ok(Self {
            file,
            converter,
            last_keys,
            key_count,
        })
    }

    /// Whether each key has a row, and the values of those rows. It reads only the blocks that could have one.
    pub fn find(&self, keys: &[ArrayRef]) -> Result<(Vec<bool>, Vec<ArrayRef>)> {
        let Some(path) = self.file.path() else {
            refuse!(
                Unsupported,
                "a large MERGE needs temporary files on a local disk"
            );
        };
        let mut reader = FileReader::try_new_buffered(File::open(path)?, None)?;
        let mut wanted = vec![Vec::new(); self.last_keys.len() + 1];
        for (key, row) in self.converter.convert_columns(keys)?.iter().zip(0_u32..) {
            wanted[self.last_keys.partition_point(|last| last.row() < key)].push(row);
        }
        wanted.pop();

        // The first part is a NULL, for the keys that are in no block.
        let nulls = reader.schema().fields()[self.key_count..]
            .iter()
            .map(|field| new_null_array(field.data_type(), 1))
            .collect_vec();
        let (mut parts, mut places) = (vec![nulls], vec![(0, 0); keys[0].len()]);
        for (index, rows) in wanted
            .into_iter()
            .enumerate()
            .filter(|(_, rows)| !rows.is_empty())
        {
            reader.set_index(index)?;
            let block = reader.next().expect("each block was written")?;
            let (stored, values) = block.columns().split_at(self.key_count);
            let (lookup, rows) = (
                Lookup::new(stored)?.expect("no key repeats"),
                UInt32Array::from(rows),
            );
            let found = lookup.find(&take_arrays(keys, &rows, None)?)?;
            for (place, (&row, found)) in rows.values().iter().zip(&found).enumerate() {
                places[row as usize] = found.map_or((0, 0), |_| (parts.len(), place));
            }
            let values = take_arrays(values, &found, None)?;
            parts.push(
                terrane_store::compacted(&crate::table::rows_of(values, found.len())?)?
                    .columns()
                    .to_vec(),
            );
        }
        let column = |place: usize| {
            interleave(
                &parts.iter().map(|part| part[place].as_ref()).collect_vec(),
                &places,
            )
        };
        Ok((
            places.iter().map(|&(part, _)| part > 0).collect(),
            (0..parts[0].len()).map(column).try_collect()?,
        ))
    }
}
