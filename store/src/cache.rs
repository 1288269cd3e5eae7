//! Decoded arrays, kept up to a limit in bytes.
//!
//! Stored values never change, and deletions are applied afterwards, so nothing goes stale.

use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use hashbrown::HashSet;
use moka::policy::EvictionPolicy;

use crate::ColumnId;
use crate::narrow::{narrowed, widened};

/// The address of a stored column's identity, the column that it is read as, and a row group.
type Key = (usize, (ColumnId, usize));

#[derive(Clone)]
struct Decoded {
    arrays: Arc<[ArrayRef]>,
    /// Their type, if they are decimals that are kept narrow.
    narrowed_from: Option<DataType>,
    /// Keeps the address in the key from being reused, and tells when the column is gone.
    identity: Weak<()>,
}

/// Once one part in so many of the cache is in use, room counts for more than the time to widen decimals.
const CROWDED_SHARE: u64 = 3;

/// Widening a chunk is little beside a scan of it, and much beside taking a few rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Scan,
    Rows,
}

pub(crate) struct Cache(Option<moka::sync::Cache<Key, Decoded>>);

impl Cache {
    pub fn new(bytes: u64) -> Self {
        Self((bytes > 0).then(|| {
            moka::sync::Cache::builder()
                .max_capacity(bytes)
                // Admission by frequency would turn away what was just written.
                .eviction_policy(EvictionPolicy::lru())
                .weigher(|_, decoded: &Decoded| weight(&decoded.arrays))
                .build()
        }))
    }

    pub fn get(
        &self,
        identity: &Arc<()>,
        chunk: (ColumnId, usize),
        usage: Use,
    ) -> Option<Arc<[ArrayRef]>> {
        let decoded = self.0.as_ref()?.get(&key(identity, chunk))?;
        let Some(decimal) = &decoded.narrowed_from else {
            if let Some(narrow) = self.narrow_form(&decoded, usage) {
                self.keep(key(identity, chunk), narrow);
            }
            return Some(decoded.arrays);
        };
        let arrays = widened(&decoded.arrays, decimal);
        if usage == Use::Rows {
            self.insert(identity, chunk, arrays.clone(), usage);
        }
        Some(arrays)
    }

    fn narrow_form(&self, wide: &Decoded, usage: Use) -> Option<Decoded> {
        let cache = self.0.as_ref().filter(|_| usage == Use::Scan)?;
        let is_crowded = cache.weighted_size() > cache.policy().max_capacity()? / CROWDED_SHARE;
        Some(Decoded {
            arrays: is_crowded.then(|| narrowed(&wide.arrays))??,
            narrowed_from: Some(wide.arrays.first()?.data_type().clone()),
            identity: wide.identity.clone(),
        })
    }

    pub fn contains(&self, identity: &Arc<()>, chunk: (ColumnId, usize)) -> bool {
        (self.0.as_ref()).is_some_and(|cache| cache.contains_key(&key(identity, chunk)))
    }

    pub fn insert(
        &self,
        identity: &Arc<()>,
        chunk: (ColumnId, usize),
        arrays: Arc<[ArrayRef]>,
        usage: Use,
    ) {
        let wide = Decoded {
            arrays,
            narrowed_from: None,
            identity: Arc::downgrade(identity),
        };
        self.keep(
            key(identity, chunk),
            self.narrow_form(&wide, usage).unwrap_or(wide),
        );
    }

    fn keep(&self, key: Key, decoded: Decoded) {
        if let Some(cache) = &self.0 {
            cache.insert(key, decoded);
            // Entries are large, and moka would otherwise evict only after dozens of them.
            cache.run_pending_tasks();
        }
    }

    /// Frees the arrays of columns that no snapshot has any more.
    pub fn sweep(&self) {
        if let Some(cache) = &self.0 {
            for (key, decoded) in cache {
                if decoded.identity.strong_count() == 0 {
                    cache.invalidate(&*key);
                }
            }
            cache.run_pending_tasks();
        }
    }
}

fn key(identity: &Arc<()>, chunk: (ColumnId, usize)) -> Key {
    (Arc::as_ptr(identity) as usize, chunk)
}

/// The memory that the arrays keep alive. Text arrays of one chunk share their pages.
fn weight(arrays: &[ArrayRef]) -> u32 {
    let mut counted = HashSet::new();
    let bytes = arrays.iter().map(|array| match array.as_string_view_opt() {
        Some(text) => (text.data_buffers().iter())
            .filter(|buffer| counted.insert(buffer.data_ptr()))
            .fold(text.len() * 16, |bytes, buffer| {
                bytes + buffer.capacity().max(buffer.len())
            }),
        None => array.get_array_memory_size(),
    });
    bytes.sum::<usize>().try_into().unwrap_or(u32::MAX)
}
