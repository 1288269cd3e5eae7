//! The DE-9IM matrix, and the predicates that are read from it.

use std::fmt;

use super::Location::{self, Boundary, Exterior, Interior};
use super::{Prepared, meetings};
use crate::Result;
use crate::error::refuse;
use crate::index::Rect;

/// The dimension of what each location of one geometry shares with each of another; -1 for nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Matrix([[i8; 3]; 3]);

impl Matrix {
    pub fn of(a: &Prepared, b: &Prepared) -> Self {
        Self::until(a, b, |_| false)
    }

    /// Entries only ever rise, so a predicate can often stop before the matrix is whole.
    fn until(a: &Prepared, b: &Prepared, is_decided: impl Fn(&Self) -> bool) -> Self {
        let mut matrix = Self([[-1, -1, -1], [-1, -1, -1], [-1, -1, 2]]);
        let area = |inside: bool| if inside { Interior } else { Exterior };
        meetings::visit(a, b, |meeting| {
            matrix.raise(meeting.stars.each_ref().map(|star| star.location), 0);
            for both in meeting.rays() {
                matrix.raise(both.map(|along| along.location()), 1);
                matrix.raise(both.map(|along| area(along.area_on_left)), 2);
                matrix.raise(both.map(|along| area(along.area_on_right)), 2);
            }
            is_decided(&matrix)
        });
        matrix
    }

    fn raise(&mut self, [a, b]: [Location; 2], dimension: i8) {
        let entry = &mut self.0[a as usize][b as usize];
        *entry = dimension.max(*entry);
    }

    fn has(&self, a: Location, b: Location) -> bool {
        self.0[a as usize][b as usize] >= 0
    }

    fn first_sticks_out(&self) -> bool {
        self.has(Interior, Exterior) || self.has(Boundary, Exterior)
    }

    fn second_sticks_out(&self) -> bool {
        self.has(Exterior, Interior) || self.has(Exterior, Boundary)
    }

    pub fn matches(&self, pattern: &str) -> Result<bool> {
        if pattern.len() != 9 || !pattern.bytes().all(|symbol| b"TtFf*012".contains(&symbol)) {
            refuse!(
                BadValue,
                "a DE-9IM pattern is nine of T, F, *, 0, 1 and 2, unlike '{pattern}'"
            );
        }
        let fits = |(symbol, &entry): (u8, &i8)| match symbol.to_ascii_uppercase() {
            b'*' => true,
            b'T' => entry >= 0,
            b'F' => entry < 0,
            digit => entry == (digit - b'0') as i8,
        };
        Ok(pattern.bytes().zip(self.0.as_flattened()).all(fits))
    }
}

impl fmt::Display for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let symbol = |&entry: &i8| ["F", "0", "1", "2"][(entry + 1) as usize];
        self.0
            .as_flattened()
            .iter()
            .map(symbol)
            .try_for_each(|symbol| f.write_str(symbol))
    }
}

/// A relation that holds only between geometries that share a point; empty ones that are equal aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Predicate {
    Intersects,
    Contains,
    Within,
    Covers,
    CoveredBy,
    Touches,
    Crosses,
    Overlaps,
    Equals,
}

impl Predicate {
    /// The same relation with its operands swapped.
    pub fn converse(self) -> Self {
        match self {
            Self::Contains => Self::Within,
            Self::Within => Self::Contains,
            Self::Covers => Self::CoveredBy,
            Self::CoveredBy => Self::Covers,
            symmetric => symmetric,
        }
    }

    /// Whether it can hold between geometries with these boxes, neither of them empty.
    #[inline]
    pub fn allows(self, a: &Rect, b: &Rect) -> bool {
        match self {
            Self::Contains | Self::Covers => a.contains(b),
            Self::Within | Self::CoveredBy => b.contains(a),
            Self::Equals => a == b,
            _ => a.meets(b),
        }
    }

    /// The answer if the second operand is a point at `location`, unless that alone does not tell.
    #[inline]
    pub fn for_point(self) -> Option<[bool; 3]> {
        match self {
            Self::Intersects | Self::Covers => Some([true, true, false]),
            Self::Contains => Some([true, false, false]),
            Self::Touches => Some([false, true, false]),
            Self::Crosses | Self::Overlaps => Some([false; 3]),
            Self::Within | Self::CoveredBy | Self::Equals => None,
        }
    }

    pub fn holds(self, a: &Prepared, b: &Prepared) -> bool {
        if a.is_empty() || b.is_empty() {
            return self == Self::Equals && a.is_empty() == b.is_empty();
        } else if !self.allows(&a.bounds, &b.bounds) {
            return false;
        }
        let dimensions = (a.dimension(), b.dimension());
        let interiors_meet = |matrix: &Matrix| matrix.has(Interior, Interior);
        let decide = |test: &dyn Fn(&Matrix) -> bool| test(&Matrix::until(a, b, test));
        match self {
            Self::Intersects => a.shared_point(b).is_some(),
            Self::Within | Self::CoveredBy => self.converse().holds(b, a),
            Self::Covers => !decide(&Matrix::second_sticks_out),
            Self::Contains => {
                let matrix = Matrix::until(a, b, Matrix::second_sticks_out);
                !matrix.second_sticks_out() && interiors_meet(&matrix)
            }
            Self::Equals => !decide(&|m| m.first_sticks_out() || m.second_sticks_out()),
            Self::Touches => a.shared_point(b).is_some() && !decide(&interiors_meet),
            Self::Crosses => match dimensions {
                (1, 1) => Matrix::until(a, b, |m| m.0[0][0] == 1).0[0][0] == 0,
                (first, second) if first < second => {
                    decide(&|m| interiors_meet(m) && m.has(Interior, Exterior))
                }
                (first, second) => first > second && self.holds(b, a),
            },
            Self::Overlaps => {
                let overlap = |m: &Matrix| {
                    m.0[0][0] >= dimensions.0 % 2
                        && m.has(Interior, Exterior)
                        && m.has(Exterior, Interior)
                };
                dimensions.0 == dimensions.1 && decide(&overlap)
            }
        }
    }
}
