//! The operators that the optimizer's rules choose.

mod collect_keys;
mod shared;

pub(crate) use self::collect_keys::CollectKeysExec;
pub(crate) use self::shared::SharedTable;
