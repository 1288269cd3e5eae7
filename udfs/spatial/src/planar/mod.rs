//! Algorithms in the plane. Every decision about which side of a line a point lies on is exact.

mod areas;
pub(crate) mod buffer;
pub(crate) mod distance;
mod edge;
pub(crate) mod edit;
pub(crate) mod hull;
pub(crate) mod linear;
pub(crate) mod measure;
mod meetings;
mod outline;
pub(crate) mod overlay;
mod prepared;
mod relate;
pub(crate) mod simplify;
mod split;
mod star;
pub(crate) mod surface_point;
pub(crate) mod validity;

pub(crate) use self::edge::{Edge, Location, Winding};
pub(crate) use self::outline::Outline;
pub(crate) use self::prepared::{Prepared, add_ring_edges};
pub(crate) use self::relate::{Matrix, Predicate};
