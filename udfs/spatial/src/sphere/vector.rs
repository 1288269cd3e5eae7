//! Vectors from the centre of the earth.

use std::ops::{Add, Mul, Sub};

use crate::geometry::Coord;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Vector(pub [f64; 3]);

impl Vector {
    /// The unit vector towards a longitude and latitude.
    #[inline]
    pub fn at([longitude, latitude]: Coord) -> Self {
        let (east_sine, east_cosine) = longitude.to_radians().sin_cos();
        let (north_sine, north_cosine) = latitude.to_radians().sin_cos();
        Self([
            north_cosine * east_cosine,
            north_cosine * east_sine,
            north_sine,
        ])
    }

    pub fn position(self) -> Coord {
        let [x, y, z] = self.0;
        [y.atan2(x), z.atan2(x.hypot(y))].map(f64::to_degrees)
    }

    #[inline]
    pub fn dot(self, other: Self) -> f64 {
        self.0[0] * other.0[0] + self.0[1] * other.0[1] + self.0[2] * other.0[2]
    }

    #[inline]
    pub fn cross(self, other: Self) -> Self {
        let ([a, b, c], [x, y, z]) = (self.0, other.0);
        Self([b * z - c * y, c * x - a * z, a * y - b * x])
    }

    #[inline]
    pub fn length(self) -> f64 {
        self.dot(self).sqrt()
    }

    /// The zero vector stays as it is.
    #[inline]
    pub fn unit(self) -> Self {
        self * (1.0 / self.length().max(f64::MIN_POSITIVE))
    }

    /// In radians, between unit vectors.
    #[inline]
    pub fn angle_to(self, other: Self) -> f64 {
        2.0 * (self - other).length().atan2((self + other).length())
    }
}

impl Add for Vector {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self([0, 1, 2].map(|i| self.0[i] + other.0[i]))
    }
}

impl Sub for Vector {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self([0, 1, 2].map(|i| self.0[i] - other.0[i]))
    }
}

impl Mul<f64> for Vector {
    type Output = Self;

    #[inline]
    fn mul(self, factor: f64) -> Self {
        Self(self.0.map(|n| n * factor))
    }
}
