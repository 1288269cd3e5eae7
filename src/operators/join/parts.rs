//! One side of a join on disk, divided by key, so that rows that can match are in parts of the same number.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SpillFile;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use terrane_store::{batch_bytes, compacted};

use super::table::RowKeys;
use crate::lazy::{LazyBatch, LazyStream};
use crate::operators::exec::Run;
use crate::operators::keys::divided;

pub(super) const PARTS: usize = 32;
/// A part's rows wait until they are this large, since each write and read has a cost of its own.
const WRITE_BYTES: usize = 128 << 10;

type File = Option<Arc<dyn SpillFile>>;
/// Appends a batch, and for `None` ends the file. It is a closure because DataFusion's type for this has no public name.
type Appender = Box<dyn FnMut(Option<&RecordBatch>) -> Result<File> + Send>;

#[derive(Default)]
struct Part {
    waiting: Vec<RecordBatch>,
    bytes: usize,
    appender: Option<Appender>,
    file: File,
}

pub(super) struct Parts {
    manager: SpillManager,
    parts: Vec<Mutex<Part>>,
}

impl Parts {
    pub fn new(run: &Run, schema: &SchemaRef) -> Self {
        // A table's column may be NULL after an outer join, whatever its field says.
        let fields = schema.fields().iter();
        let fields = fields.map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(arrow::datatypes::Schema::new(fields.collect_vec()));
        let metrics = SpillMetrics::new(&run.metrics, run.partition);
        Self {
            manager: SpillManager::new(run.context.runtime_env(), metrics, schema),
            parts: (0..PARTS).map(|_| Mutex::default()).collect(),
        }
    }

    pub fn push(&self, batch: &LazyBatch, keys: &RowKeys) -> Result<()> {
        for (number, own) in divided(batch, part_numbers(keys, batch.rows), PARTS) {
            let own = own.gathered(self.manager.schema())?;
            let own = compacted(&own).map_err(crate::Error::from)?;
            let mut part = self.parts[number].lock();
            part.bytes += batch_bytes(&own) + own.num_rows();
            part.waiting.push(own);
            if part.bytes >= WRITE_BYTES {
                self.write(&mut part)?;
            }
        }
        Ok(())
    }

    fn write(&self, part: &mut Part) -> Result<()> {
        let append = match &mut part.appender {
            Some(append) => append,
            none => {
                let mut file = self.manager.create_in_progress_file("JoinExec")?;
                none.insert(Box::new(move |batch| match batch {
                    Some(batch) => file.append_batch(batch).map(|_| None),
                    None => file.finish(),
                }))
            }
        };
        let batch = concat_batches(self.manager.schema(), &std::mem::take(&mut part.waiting))?;
        part.bytes = 0;
        append(Some(&batch)).map(drop)
    }

    /// A part's rows, in the same batches each time. Nothing may be pushed afterwards.
    pub fn read(&self, number: usize) -> Result<LazyStream> {
        let mut part = self.parts[number].lock();
        if let Some(mut append) = part.appender.take() {
            part.file = append(None)?;
        }
        let written = (part.file.clone())
            .map(|file| self.manager.read_spill_as_stream(file, None))
            .transpose()?;
        let waiting = concat_batches(self.manager.schema(), &part.waiting)?;
        let batches = stream::iter(written)
            .flatten()
            .chain(stream::iter([Ok(waiting)]));
        let slices = batches.map_ok(|batch| stream::iter(LazyBatch::from(batch).slices()).map(Ok));
        Ok(slices.try_flatten().boxed())
    }

    /// Frees a part's memory and file.
    pub fn discard(&self, number: usize) {
        *self.parts[number].lock() = Part::default();
    }
}

fn part_numbers(keys: &RowKeys, rows: usize) -> impl ExactSizeIterator<Item = u32> + Clone {
    let mut hashes = vec![0_u64; rows];
    for key in &keys.integers {
        let is_valid = |row| key.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        for (row, (hash, &value)) in hashes.iter_mut().zip(&key.values).enumerate() {
            let value = if is_valid(row) { value as u64 } else { 0 };
            *hash = (hash.rotate_left(23) ^ value).wrapping_mul(0xd6e8_feb8_6659_fd93);
        }
    }
    (hashes.into_iter()).map(|hash| (((hash >> 32) * PARTS as u64) >> 32) as u32)
}
