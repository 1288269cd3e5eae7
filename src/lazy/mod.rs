//! Rows whose values are gathered only when something reads them.
//!
//! A filter or a join says which rows go on by their positions, and copies no column. A column that comes from a
//! join's table also says so, and then work on it can be done once for each row of that table. Decimals stay in
//! the 4 or 8 bytes that the cache has them in, until they are gathered.

mod batch;
mod column;
mod portions;
mod ranges;
mod runs;
mod settle;

pub(crate) use self::batch::{BATCH_ROWS, LazyBatch, LazyStream};
pub(crate) use self::column::{
    INLINE_BYTES, Integers, LazyColumn, Picks, bytes_of, is_integral, picked_bits,
};
pub(crate) use self::portions::portions;
pub(crate) use self::ranges::{positions, within};
pub(crate) use self::runs::PerRun;
pub(crate) use self::settle::Settler;
