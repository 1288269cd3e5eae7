//! Continuous queries: answers that are kept current inside each commit.
//!
//! A continuous query is a view with two hidden tables: its answer, and the log of rows that have entered
//! and left. The store calls the [`Keeper`] before it logs a commit, so both change in the same record as
//! the write that caused it. Operators hold nothing that the tables could not give them again.

mod answer;
mod compile;
mod delta;
mod keeper;
mod operators;
mod standing;

pub(crate) use self::answer::{check_columns, define_tables};
pub(crate) use self::compile::Program;
pub(crate) use self::keeper::Keeper;
