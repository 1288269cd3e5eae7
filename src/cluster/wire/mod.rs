//! What passes between processes, and how they reach each other.

pub(super) mod errors;
mod expressions;
pub(super) mod link;
mod nodes;
pub(super) mod parcel;

pub(super) use self::expressions::Expressions;
