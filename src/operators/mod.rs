//! The operators that the optimizer's rules choose.

mod arithmetic;
mod condition;
mod exec;
mod formula;
mod group;
mod join;
mod keys;
mod lookup;
pub(crate) mod plain;
mod select;
mod shared;
mod total;
mod window;

pub(crate) use self::arithmetic::{Arithmetic, Sign};
pub(crate) use self::condition::{Condition, Term};
pub(crate) use self::exec::{OperatorExec, Plan, pool_bytes};
pub(crate) use self::formula::{Computed, Formula};
pub(crate) use self::group::{Call, Group};
pub(crate) use self::join::{Join, JoinRules, NullKeys};
pub(crate) use self::lookup::{Apply, AsOf, DomainRows};
pub(crate) use self::select::{Filter, Select};
pub(crate) use self::shared::Shared;
pub(crate) use self::total::Total;
pub(crate) use self::window::{
    Frame, FrameEnd, Leaders, Reach, Window, WindowFunction, WindowRules,
};
