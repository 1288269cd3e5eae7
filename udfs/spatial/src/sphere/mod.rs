//! Geography: longitudes and latitudes joined by great circles, and measured in metres.
//!
//! Positions become unit vectors, so the antimeridian and the poles need no cases. As in PostGIS, the
//! closest points are found on the sphere, and then measured on the WGS 84 spheroid.

mod arc;
pub(crate) mod earth;
mod prepared;
mod vector;

pub(crate) use self::earth::Earth;
pub(crate) use self::prepared::{Prepared, TOLERANCE};
pub(crate) use self::vector::Vector;
