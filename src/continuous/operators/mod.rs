//! Operators that turn their inputs' changes into their own.

mod aggregate;
mod exact_sum;
mod index;
mod join;
mod mining;
mod nearest;
mod row_set;
mod stateless;
mod top;

pub(super) use self::aggregate::{Aggregate, Call, Kind};
pub(super) use self::index::{Index, KeyColumns};
pub(super) use self::join::Join;
pub(super) use self::mining::SlidingMiner;
pub(super) use self::nearest::NearestJoin;
pub(super) use self::row_set::Input;
pub(super) use self::stateless::{Constant, Filter, Projection, Scan, Union};
pub(super) use self::top::Top;
use super::delta::Delta;
use crate::Result;

/// A step either succeeds or leaves the operator unfit for use. The first brings all of the tables' rows.
pub(super) trait Operator: Send + Sync {
    /// `tables` has a delta for each scan.
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta>;
}

pub(super) type Node = Box<dyn Operator>;
