//! The decoded arrays that were used last, up to a limit in bytes. Decimals are [narrow](crate::narrow) here.
//!
//! Stored values never change, and deletions are applied afterwards, so nothing goes stale.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use hashbrown::HashSet;
use itertools::Itertools;
use lru::LruCache;
use parking_lot::Mutex;

use crate::ColumnId;
use crate::narrow::{is_decimal, narrowed};

/// The address of a stored column's identity, the column that it is read as, and a row group.
type Key = (usize, (ColumnId, usize));

struct Decoded {
    arrays: Arc<[ArrayRef]>,
    bytes: u64,
    /// Keeps the address in the key from being reused, and tells when the column is gone.
    identity: Weak<()>,
}

/// Memory that one store's cache may use beyond its own, until its lender wants it back.
#[derive(Debug, Default)]
pub struct Loan {
    bytes: AtomicU64,
    borrower: OnceLock<Weak<Cache>>,
}

impl Loan {
    /// How much is lent.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The cache has dropped whatever no longer fits when this returns.
    pub fn set(&self, bytes: u64) {
        if self.bytes.swap(bytes, Relaxed) > bytes
            && let Some(cache) = self.borrower.get().and_then(Weak::upgrade)
        {
            cache.trim();
        }
    }
}

pub(crate) struct Cache {
    own_bytes: u64,
    loan: Arc<Loan>,
    entries: Mutex<LruCache<Key, Decoded>>,
    /// Changed only under the lock, and read without it.
    held_bytes: AtomicU64,
}

impl Cache {
    pub fn new(own_bytes: u64, loan: Option<Arc<Loan>>) -> Arc<Self> {
        let cache = Arc::new(Self {
            own_bytes,
            loan: loan.unwrap_or_default(),
            entries: Mutex::new(LruCache::unbounded()),
            held_bytes: 0.into(),
        });
        cache.loan.borrower.get_or_init(|| Arc::downgrade(&cache));
        cache
    }

    fn limit(&self) -> u64 {
        self.own_bytes.saturating_add(self.loan.bytes())
    }

    pub fn get(&self, identity: &Arc<()>, chunk: (ColumnId, usize)) -> Option<Arc<[ArrayRef]>> {
        Some(
            self.entries
                .lock()
                .get(&key(identity, chunk))?
                .arrays
                .clone(),
        )
    }

    pub fn contains(&self, identity: &Arc<()>, chunk: (ColumnId, usize)) -> bool {
        self.entries.lock().contains(&key(identity, chunk))
    }

    /// Gives the arrays back as it keeps them.
    pub fn insert(
        &self,
        identity: &Arc<()>,
        chunk: (ColumnId, usize),
        data_type: &DataType,
        arrays: &[ArrayRef],
    ) -> Arc<[ArrayRef]> {
        if self.own_bytes == 0 {
            return arrays.into();
        }
        let arrays = shrunk(arrays, data_type);
        let decoded = Decoded {
            arrays: arrays.clone(),
            bytes: weight(&arrays),
            identity: Arc::downgrade(identity),
        };
        if decoded.bytes <= self.limit() {
            self.remove(|entries| {
                self.held_bytes.fetch_add(decoded.bytes, Relaxed);
                entries.put(key(identity, chunk), decoded)
            });
            self.trim();
        }
        arrays
    }

    /// Drops the entry that `take` takes out, after the lock is free again. Tells whether there was one.
    fn remove(&self, take: impl FnOnce(&mut LruCache<Key, Decoded>) -> Option<Decoded>) -> bool {
        let mut entries = self.entries.lock();
        let taken = take(&mut entries);
        let bytes = taken.as_ref().map_or(0, |decoded| decoded.bytes);
        self.held_bytes.fetch_sub(bytes, Relaxed);
        drop(entries);
        taken.is_some()
    }

    fn trim(&self) {
        while self.held_bytes.load(Relaxed) > self.limit() {
            if !self.remove(|entries| Some(entries.pop_lru()?.1)) {
                break;
            }
        }
    }

    /// Frees the arrays of columns that no snapshot has any more.
    pub fn sweep(&self) {
        let gone = (self.entries.lock().iter())
            .filter(|(_, decoded)| decoded.identity.strong_count() == 0)
            .map(|(&key, decoded)| (key, decoded.identity.clone()))
            .collect_vec();
        for (key, _address_in_use) in gone {
            self.remove(|entries| entries.pop(&key));
        }
    }
}

fn key(identity: &Arc<()>, chunk: (ColumnId, usize)) -> Key {
    (Arc::as_ptr(identity) as usize, chunk)
}

/// Equal neighbours become one array, as in a column of dates or tenants by which the rows are sorted.
fn shrunk(arrays: &[ArrayRef], data_type: &DataType) -> Arc<[ArrayRef]> {
    let runs = arrays.chunk_by(|a, b| data_type.is_primitive() && a == b);
    let shared = runs.flat_map(|run| match is_decimal(data_type) {
        true => vec![narrowed(&run[0]); run.len()],
        false => vec![run[0].clone(); run.len()],
    });
    shared.collect()
}

/// The memory that the arrays keep alive. Text arrays of one chunk share their pages.
fn weight(arrays: &[ArrayRef]) -> u64 {
    let mut counted = HashSet::new();
    let arrays = arrays.iter().dedup_by(|a, b| Arc::ptr_eq(a, b));
    let bytes = arrays.map(|array| match array.as_string_view_opt() {
        Some(text) => (text.data_buffers().iter())
            .filter(|buffer| counted.insert(buffer.data_ptr()))
            .fold(text.len() * 16, |bytes, buffer| {
                bytes + buffer.capacity().max(buffer.len())
            }),
        None => array.get_array_memory_size(),
    });
    bytes.sum::<usize>() as u64
}

#[cfg(test)]
mod tests {
    use arrow::array::Float64Array;

    use super::*;

    #[test]
    fn a_loan_that_is_recalled_takes_the_arrays_that_were_used_longest_ago() {
        let arrays = [Arc::new(Float64Array::from(vec![1.0; 100])) as ArrayRef];
        let (each, loan, identity) = (weight(&arrays), Arc::<Loan>::default(), Arc::new(()));
        let cache = Cache::new(2 * each, Some(loan.clone()));
        let chunk = |row_group| (ColumnId::default(), row_group);
        let held = || (0..5).filter(|&group| cache.contains(&identity, chunk(group)));

        loan.set(2 * each);
        for group in [0, 1, 2, 2, 3, 4] {
            cache.insert(&identity, chunk(group), &DataType::Float64, &arrays);
        }
        assert_eq!(held().collect_vec(), [1, 2, 3, 4]);
        assert_eq!(*cache.get(&identity, chunk(1)).unwrap(), arrays);
        loan.set(0);
        assert_eq!(held().collect_vec(), [1, 4]);

        drop(identity);
        cache.sweep();
        assert_eq!(cache.held_bytes.load(Relaxed), 0);
    }

    #[test]
    fn only_arrays_of_the_very_same_values_are_shared() {
        let arrays = [Some(0.0), Some(0.0), Some(-0.0), None, None, Some(0.0)]
            .map(|value| Arc::new(Float64Array::from(vec![value; 100])) as ArrayRef);
        let kept = shrunk(&arrays, &DataType::Float64);
        let are_shared = kept.array_windows().map(|[a, b]| Arc::ptr_eq(a, b));
        assert_eq!(are_shared.collect_vec(), [true, false, false, true, false]);
        assert_eq!(*kept, arrays);
        assert!(weight(&kept) < weight(&arrays) * 3 / 4);
    }
}
