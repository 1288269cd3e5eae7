//! Decoded arrays, kept up to a limit in bytes. Decimals are [narrow](crate::narrow) here.
//!
//! Stored values never change, and deletions are applied afterwards, so nothing goes stale.

use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray};
use hashbrown::HashSet;
use moka::policy::EvictionPolicy;

use crate::ColumnId;
use crate::narrow::narrowed;

/// The address of a stored column's identity, the column that it is read as, and a row group.
type Key = (usize, (ColumnId, usize));

#[derive(Clone)]
struct Decoded {
    arrays: Arc<[ArrayRef]>,
    /// Keeps the address in the key from being reused, and tells when the column is gone.
    identity: Weak<()>,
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

    pub fn get(&self, identity: &Arc<()>, chunk: (ColumnId, usize)) -> Option<Arc<[ArrayRef]>> {
        Some(self.0.as_ref()?.get(&key(identity, chunk))?.arrays)
    }

    pub fn contains(&self, identity: &Arc<()>, chunk: (ColumnId, usize)) -> bool {
        (self.0.as_ref()).is_some_and(|cache| cache.contains_key(&key(identity, chunk)))
    }

    /// Gives the arrays back as it keeps them.
    pub fn insert(
        &self,
        identity: &Arc<()>,
        chunk: (ColumnId, usize),
        arrays: &[ArrayRef],
    ) -> Arc<[ArrayRef]> {
        let Some(cache) = &self.0 else {
            return arrays.into();
        };
        let decoded = Decoded {
            arrays: arrays.iter().map(narrowed).collect(),
            identity: Arc::downgrade(identity),
        };
        cache.insert(key(identity, chunk), decoded.clone());
        // Entries are large, and moka would otherwise evict only after dozens of them.
        cache.run_pending_tasks();
        decoded.arrays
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
