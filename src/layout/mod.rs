//! Chooses which columns share a file, from a table's recent statements: VPA-RTSBD, with a cost that
//! is true of Parquet files.
//!
//! The algorithms here are plain functions of a [`Workload`], in which columns are numbered from 0.
//! [`Database::workload`](crate::Database::workload) gives a table's.

pub(crate) mod advisor;
mod baselines;
mod cost;
mod matching;
mod search;
pub(crate) mod setting;
mod window;

pub use self::baselines::{o2p, paper_split};
pub use self::cost::{Pattern, Workload};
pub use self::search::choose;

/// Column groups: each file's columns, in order.
pub type Groups = Vec<Vec<usize>>;
