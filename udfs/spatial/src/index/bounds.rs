//! Boxes in two dimensions for the plane, and in three for the sphere.

use std::array::from_fn;

/// The points between two corners, the faces included.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Bounds<const N: usize> {
    pub min: [f64; N],
    pub max: [f64; N],
}

pub(crate) type Rect = Bounds<2>;

// Coordinates are never NaN, so a bare comparison does, which unlike `f64::min` is one instruction.
#[inline(always)]
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

#[inline(always)]
fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline(always)]
pub(crate) fn squared_distance<const N: usize>(a: [f64; N], b: [f64; N]) -> f64 {
    (0..N).fold(0.0, |sum, i| sum + (a[i] - b[i]) * (a[i] - b[i]))
}

impl<const N: usize> Default for Bounds<N> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<const N: usize> Bounds<N> {
    /// Holds nothing, and meets no finite box.
    pub const EMPTY: Self = Self {
        min: [f64::INFINITY; N],
        max: [f64::NEG_INFINITY; N],
    };

    #[inline]
    pub(crate) fn at(point: [f64; N]) -> Self {
        Self {
            min: point,
            max: point,
        }
    }

    #[inline]
    pub(crate) fn between(a: [f64; N], b: [f64; N]) -> Self {
        Self::at(a).union(&Self::at(b))
    }

    #[inline]
    pub(crate) fn around(points: &[[f64; N]]) -> Self {
        (points.iter()).fold(Self::EMPTY, |all, &point| all.union(&Self::at(point)))
    }

    #[inline]
    pub(crate) fn of_all(boxes: impl IntoIterator<Item = Self>) -> Self {
        boxes
            .into_iter()
            .fold(Self::EMPTY, |all, one| all.union(&one))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        (0..N).any(|i| self.min[i] > self.max[i])
    }

    /// The least box that holds both.
    #[inline]
    pub fn union(&self, other: &Self) -> Self {
        Self {
            min: from_fn(|i| lesser(self.min[i], other.min[i])),
            max: from_fn(|i| greater(self.max[i], other.max[i])),
        }
    }

    #[inline]
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        Self {
            min: from_fn(|i| greater(self.min[i], other.min[i])),
            max: from_fn(|i| lesser(self.max[i], other.max[i])),
        }
    }

    #[inline]
    pub(crate) fn meets(&self, other: &Self) -> bool {
        (0..N).fold(true, |all, i| {
            all & (self.min[i] <= other.max[i]) & (other.min[i] <= self.max[i])
        })
    }

    #[inline]
    pub(crate) fn contains(&self, other: &Self) -> bool {
        (0..N).fold(true, |all, i| {
            all & (self.min[i] <= other.min[i]) & (other.max[i] <= self.max[i])
        })
    }

    /// Holds every point within `distance` of the box, however its distance is rounded.
    #[inline]
    pub(crate) fn grown(&self, distance: f64) -> Self {
        let margin = distance * (1.0 + 1e-12);
        match self.is_empty() || distance == 0.0 {
            true => *self,
            false => Self {
                min: self.min.map(|min| (min - margin).next_down()),
                max: self.max.map(|max| (max + margin).next_up()),
            },
        }
    }

    #[inline]
    pub(crate) fn centre(&self) -> [f64; N] {
        from_fn(|i| self.min[i] / 2.0 + self.max[i] / 2.0)
    }

    #[inline]
    pub(crate) fn width(&self, axis: usize) -> f64 {
        self.max[axis] - self.min[axis]
    }

    #[inline]
    pub(crate) fn squared_gap(&self, other: &Self) -> f64 {
        let gap = |i: usize| {
            greater(
                greater(self.min[i] - other.max[i], other.min[i] - self.max[i]),
                0.0,
            )
        };
        (0..N).fold(0.0, |sum, i| sum + gap(i) * gap(i))
    }

    /// The same box in more dimensions, where it lies at 0, or its shadow in fewer.
    pub(crate) fn resized<const M: usize>(&self) -> Bounds<M> {
        let resize = |corner: [f64; N]| from_fn(|i| corner.get(i).copied().unwrap_or(0.0));
        Bounds {
            min: resize(self.min),
            max: resize(self.max),
        }
    }
}

impl Bounds<3> {
    /// The corners as integers, which can be compared, hashed and stored exactly.
    pub fn to_bits(self) -> [u64; 6] {
        from_fn(|i| [self.min, self.max][i / 3][i % 3].to_bits())
    }

    /// The inverse of [`Self::to_bits`].
    pub fn from_bits(bits: [u64; 6]) -> Self {
        let [min, max] = [0, 3].map(|first| from_fn(|i| f64::from_bits(bits[first + i])));
        Self { min, max }
    }
}

impl Rect {
    /// Clockwise from the lower left, as PostGIS lists them.
    pub(crate) fn corners(&self) -> [[f64; 2]; 4] {
        let Self { min, max } = *self;
        [min, [min[0], max[1]], max, [max[0], min[1]]]
    }
}
