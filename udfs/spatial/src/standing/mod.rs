//! Indexes for standing joins, in which rows of both sides come, move and go at any time.
//!
//! The caller keeps the rows. It knows each by a slot, and gives back the key that was made for it.

mod cluster;
mod condition;
mod dispatcher;
mod grid;
mod key;
mod matcher;
mod neighbours;
mod shard;

pub use self::cluster::{RtCluster, Rule};
pub use self::condition::{NearestTest, SpatialTest};
pub use self::dispatcher::{Couriers, Dispatcher};
pub use self::key::keys;
pub use self::matcher::{KeyOf, Keywords, MatchRule, Matcher, Side};
pub use self::neighbours::Neighbours;
pub use self::shard::{Outbox, Reply, Shard};
