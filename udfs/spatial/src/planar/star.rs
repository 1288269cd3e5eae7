//! What a geometry looks like from very close to a point: the rays that leave it, and what lies between.

use smallvec::SmallVec;

use super::edge::side;
use super::prepared::Role;
use super::{Edge, Location, Prepared};
use crate::geometry::Coord;
use crate::index::Rect;

#[derive(Clone, Copy, Debug)]
pub(super) struct Ray {
    pub to: Coord,
    kind: RayKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RayKind {
    /// With its edge's place.
    Line(usize),
    AreaOnLeft,
    AreaOnRight,
}

#[derive(Debug)]
pub(super) struct Star {
    centre: Coord,
    pub rays: SmallVec<Ray, 4>,
    /// Of the centre.
    pub location: Location,
    /// Whether polygons are all around.
    surrounded: bool,
}

/// What a geometry has along the start of a ray.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Along {
    pub area_on_left: bool,
    pub area_on_right: bool,
    /// The first edge of a line that runs there.
    pub line: Option<usize>,
}

impl Along {
    pub fn has_area(self) -> bool {
        self.area_on_left || self.area_on_right
    }

    pub fn is_covered(self) -> bool {
        self.has_area() || self.line.is_some()
    }

    pub fn location(self) -> Location {
        match self {
            _ if self.area_on_left != self.area_on_right => Location::Boundary,
            _ if self.is_covered() => Location::Interior,
            _ => Location::Exterior,
        }
    }
}

impl Star {
    pub fn empty(centre: Coord) -> Self {
        Self {
            centre,
            rays: SmallVec::new(),
            location: Location::Exterior,
            surrounded: false,
        }
    }

    pub fn around(geometry: &Prepared, centre: Coord) -> Self {
        let mut star = Self::empty(centre);
        if geometry.bounds.meets(&Rect::at(centre)) {
            geometry.tree.search(&Rect::at(centre), |place| {
                let edge = geometry.edges[place];
                if edge.from == centre || edge.to == centre || edge.side_of(centre) == 0 {
                    star.add(edge, geometry.role(place), place);
                }
            });
            star.settle(geometry, centre);
        }
        star
    }

    /// Adds an edge that holds the centre.
    pub fn add(&mut self, edge: Edge, role: Role, place: usize) {
        let kinds = match role {
            Role::Ring => [RayKind::AreaOnLeft, RayKind::AreaOnRight],
            _ => [RayKind::Line(place); 2],
        };
        for (to, kind) in [edge.to, edge.from].into_iter().zip(kinds) {
            self.rays
                .extend((to != self.centre).then_some(Ray { to, kind }));
        }
        if self.location != Location::Boundary {
            self.location = if role == Role::Ring {
                Location::Boundary
            } else {
                Location::Interior
            };
        }
    }

    /// Once the edges are added, takes from the whole geometry what they do not tell.
    pub fn settle(&mut self, geometry: &Prepared, position: Coord) {
        if self.location != Location::Boundary {
            self.surrounded = geometry.locate_in_area(position) == Location::Interior;
            if self.surrounded {
                self.location = Location::Interior;
            } else if self.location == Location::Interior {
                self.location = geometry.location_on_line(position);
            }
        }
    }

    /// What lies along the ray from the centre towards `to`.
    pub fn along(&self, to: Coord) -> Along {
        let (direction, mut along) = (Edge::new(self.centre, to), Along::default());
        // The first ring counter-clockwise from the ray, and in which half turn it is.
        let mut next: Option<(i8, Ray)> = None;
        for &ray in &self.rays {
            let turn = if ray.to == to {
                0
            } else {
                direction.side_of(ray.to)
            };
            let is_same = turn == 0 && direction.runs_with(&Edge::new(self.centre, ray.to));
            match ray.kind {
                RayKind::Line(edge) if is_same => {
                    along.line = Some(along.line.map_or(edge, |first| first.min(edge)))
                }
                RayKind::Line(_) => {}
                RayKind::AreaOnLeft if is_same => along.area_on_left = true,
                RayKind::AreaOnRight if is_same => along.area_on_right = true,
                _ => {
                    let is_sooner = |(half, best): (i8, Ray)| {
                        turn > half || turn == half && side(self.centre, ray.to, best.to) > 0
                    };
                    if next.is_none_or(is_sooner) {
                        next = Some((turn, ray));
                    }
                }
            }
        }
        if !along.has_area() {
            let inside = next.map_or(self.surrounded, |(_, ray)| ray.kind == RayKind::AreaOnRight);
            (along.area_on_left, along.area_on_right) = (inside, inside);
        }
        along
    }
}
