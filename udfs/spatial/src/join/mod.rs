//! The indexed join. One side is gathered and indexed once, and the other streams through the index.

mod condition;
mod exec;
mod index;
mod nearest;
mod rule;
mod stream;

pub(crate) use self::condition::{Test, constant_of, nearest_arguments};
pub use self::exec::SpatialJoinExec;
pub(crate) use self::index::{Distances, Index, Pairs, Search};
pub(crate) use self::rule::IndexedJoins;
