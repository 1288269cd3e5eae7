//! From a call in FROM to a stream of rows.

mod arguments;
mod exec;
mod node;
mod streams;

pub(crate) use self::exec::MiningPlanner;
pub use self::node::{Mining, MiningFunctions};
