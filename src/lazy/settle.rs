//! Readies batches for an operator that keeps them, and tells the memory that they take.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::error::Result;
use parking_lot::Mutex;
use terrane_store::{array_bytes, compacted_array};

use super::{BATCH_ROWS, LazyBatch};

/// It counts each lasting array once, since the operator that made it may end first. Clones share that count.
#[derive(Clone, Default)]
pub(crate) struct Settler(Arc<Mutex<HashSet<usize>>>);

impl Settler {
    /// The batch, holding on to no other rows but lasting ones, and its bytes.
    pub fn settle(&self, mut batch: LazyBatch) -> Result<(LazyBatch, usize)> {
        let mut bytes = 0;
        for column in &mut batch.columns {
            if let Some((values, picks)) = column.source() {
                let is_new = self.0.lock().insert(Arc::as_ptr(values).addr());
                bytes += size_of_val(&picks[..]) + if is_new { array_bytes(values) } else { 0 };
            } else {
                let array = match column.picks {
                    // What it shares with the rest of a scan's rows is no waste, if those come too.
                    None if batch.rows == BATCH_ROWS => column.gathered()?,
                    _ => compacted_array(&column.gathered()?),
                };
                bytes += array_bytes(&array);
                *column = array.into();
            }
        }
        Ok((batch, bytes))
    }
}
