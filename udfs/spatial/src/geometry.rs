//! The one form in which algorithms see a geometry.
//!
//! It is flat: all vertices in one list, and the tree of members in another. So a kernel decodes row
//! after row into one [`Geometry`] without allocating, and most measures are a loop over a slice.

use std::ops::Range;

use crate::Result;
use crate::index::Rect;

/// The deepest that collections can be nested.
pub(crate) const MAX_NESTING: usize = 32;
/// The most vertices that a function makes for one geometry.
pub(crate) const MAX_MADE_VERTICES: usize = 1 << 24;

/// x and y; for geography, longitude and latitude in degrees.
pub(crate) type Coord = [f64; 2];

/// The seven kinds of geometry, numbered as in WKB.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[allow(missing_docs)]
pub enum Kind {
    Point = 1,
    LineString,
    /// Its members are its rings, each a closed `LineString`, the outer one first.
    Polygon,
    MultiPoint,
    MultiLineString,
    MultiPolygon,
    GeometryCollection,
}

impl Kind {
    pub(crate) const ALL: [Self; 7] = [
        Self::Point,
        Self::LineString,
        Self::Polygon,
        Self::MultiPoint,
        Self::MultiLineString,
        Self::MultiPolygon,
        Self::GeometryCollection,
    ];

    /// Its name in GeoJSON and in SQL types.
    pub fn name(self) -> &'static str {
        match self {
            Self::Point => "Point",
            Self::LineString => "LineString",
            Self::Polygon => "Polygon",
            Self::MultiPoint => "MultiPoint",
            Self::MultiLineString => "MultiLineString",
            Self::MultiPolygon => "MultiPolygon",
            Self::GeometryCollection => "GeometryCollection",
        }
    }

    /// Reads a name such as `PointZ`, in any letter case.
    pub(crate) fn with_dims(name: &str) -> Option<(Self, Dims)> {
        Self::ALL.into_iter().find_map(|kind| {
            let (start, rest) = name.split_at_checked(kind.name().len())?;
            start
                .eq_ignore_ascii_case(kind.name())
                .then_some((kind, Dims::named(rest)?))
        })
    }

    pub(crate) fn is_collection(self) -> bool {
        self > Self::Polygon
    }

    /// The kind of collection that holds only this kind.
    pub(crate) fn multi(self) -> Self {
        match self {
            Self::Point => Self::MultiPoint,
            Self::LineString => Self::MultiLineString,
            Self::Polygon => Self::MultiPolygon,
            _ => Self::GeometryCollection,
        }
    }

    /// The only kind that its members can have.
    pub(crate) fn member(self) -> Option<Self> {
        match self {
            Self::MultiPoint => Some(Self::Point),
            Self::MultiLineString | Self::Polygon => Some(Self::LineString),
            Self::MultiPolygon => Some(Self::Polygon),
            _ => None,
        }
    }

    /// The simple kind of dimension 0, 1 or 2.
    pub(crate) fn of_dimension(dimension: i32) -> Self {
        Self::ALL[dimension.clamp(0, 2) as usize]
    }
}

/// Which of Z and M a geometry's vertices have.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
#[allow(missing_docs)]
pub struct Dims {
    pub z: bool,
    pub m: bool,
}

impl Dims {
    /// Neither.
    pub const XY: Self = Self { z: false, m: false };

    pub(crate) fn count(self) -> usize {
        2 + usize::from(self.z) + usize::from(self.m)
    }

    pub(crate) fn suffix(self) -> &'static str {
        ["", "Z", "M", "ZM"][usize::from(self.z) + 2 * usize::from(self.m)]
    }

    pub(crate) fn named(suffix: &str) -> Option<Self> {
        let all = [(false, false), (true, false), (false, true), (true, true)];
        let mut all = all.into_iter().map(|(z, m)| Self { z, m });
        all.find(|dims| dims.suffix().eq_ignore_ascii_case(suffix))
    }

    /// The dimensions that two to four bare numbers stand for.
    pub(crate) fn of_count(numbers: usize) -> Self {
        Self {
            z: numbers > 2,
            m: numbers > 3,
        }
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            z: self.z || other.z,
            m: self.m || other.m,
        }
    }

    /// The vertex that has these numbers, in the order of WKT and WKB.
    pub(crate) fn vertex(self, numbers: [f64; 4]) -> Vertex {
        let [x, y, third, fourth] = numbers;
        let zm = if self.z {
            [third, fourth]
        } else {
            [0.0, third]
        };
        Vertex { xy: [x, y], zm }
    }

    /// The numbers of a vertex, in the order of WKT and WKB.
    pub(crate) fn numbers(self, vertex: Vertex) -> impl Iterator<Item = f64> {
        let (Vertex { xy, zm: [z, m] }, third) = (vertex, usize::from(!self.z));
        [xy[0], xy[1], [z, m][third], m]
            .into_iter()
            .take(self.count())
    }
}

/// A position, with 0 for a Z or M that its geometry lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Vertex {
    pub xy: Coord,
    pub zm: [f64; 2],
}

impl From<Coord> for Vertex {
    fn from(xy: Coord) -> Self {
        Self { xy, zm: [0.0; 2] }
    }
}

impl Vertex {
    /// The point `fraction` of the way to `end`.
    pub(crate) fn toward(self, end: Self, fraction: f64) -> Self {
        let mix = |a: Coord, b: Coord| [0, 1].map(|i| a[i] + (b[i] - a[i]) * fraction);
        match fraction {
            1.0.. => end,
            _ => Self {
                xy: mix(self.xy, end.xy),
                zm: mix(self.zm, end.zm),
            },
        }
    }
}

/// A geometry, or one of its members or rings.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    kind: Kind,
    vertices: Range<u32>,
    /// The place of the first node that is not under this one.
    after: u32,
}

/// A geometry that is built in order: [`Self::open`], then vertices or members, then [`Self::close`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Geometry {
    pub(crate) dims: Dims,
    pub(crate) xy: Vec<Coord>,
    /// As long as `xy`, or empty without Z and M.
    pub(crate) zm: Vec<[f64; 2]>,
    /// Each before its members.
    nodes: Vec<Node>,
}

/// A member that is being built.
#[must_use]
#[derive(Debug)]
pub(crate) struct Open(usize);

impl Geometry {
    /// Starts again, and keeps the memory.
    #[inline]
    pub fn reset(&mut self, dims: Dims) {
        self.dims = dims;
        self.xy.clear();
        self.zm.clear();
        self.nodes.clear();
    }

    /// Begins the geometry, or a member of the one that is open.
    #[inline]
    pub fn open(&mut self, kind: Kind) -> Open {
        let start = self.xy.len() as u32;
        self.nodes.push(Node {
            kind,
            vertices: start..start,
            after: 0,
        });
        Open(self.nodes.len() - 1)
    }

    /// Ends what [`Self::open`] began.
    #[inline]
    pub fn close(&mut self, open: Open) {
        let (vertices, nodes) = (self.xy.len() as u32, self.nodes.len() as u32);
        let node = &mut self.nodes[open.0];
        (node.vertices.end, node.after) = (vertices, nodes);
    }

    /// Ends a member, or takes it back if it fails `keep`.
    pub(crate) fn close_if(&mut self, open: Open, keep: impl FnOnce(Shape) -> bool) -> bool {
        let place = open.0;
        self.close(open);
        let kept = keep(Shape { whole: self, place });
        if !kept {
            let start = self.nodes[place].vertices.start as usize;
            self.xy.truncate(start);
            self.zm.truncate(start);
            self.nodes.truncate(place);
        }
        kept
    }

    /// Adds a vertex to the open point or line.
    #[inline]
    pub fn push(&mut self, vertex: impl Into<Vertex>) {
        let vertex = vertex.into();
        self.xy.push(vertex.xy);
        if self.dims != Dims::XY {
            self.zm.push(vertex.zm);
        }
    }

    /// Adds a whole point, line or ring.
    #[inline]
    pub fn add<V: Into<Vertex>>(&mut self, kind: Kind, vertices: impl IntoIterator<Item = V>) {
        let open = self.open(kind);
        vertices.into_iter().for_each(|vertex| self.push(vertex));
        self.close(open);
    }

    pub(crate) fn add_empty(&mut self, kind: Kind) {
        self.add::<Coord>(kind, []);
    }

    /// Adds a polygon with one ring, which `corners` leave open.
    pub(crate) fn add_polygon(&mut self, corners: impl IntoIterator<Item = Coord>) {
        let (polygon, mut corners) = (self.open(Kind::Polygon), corners.into_iter().peekable());
        let first = corners.peek().copied();
        self.add(Kind::LineString, corners.chain(first));
        self.close(polygon);
    }

    /// Adds a shape's vertices to the open point or line.
    #[inline]
    pub(crate) fn extend_with(&mut self, shape: Shape) {
        self.xy.extend_from_slice(shape.xy());
        if self.dims != Dims::XY {
            self.zm.extend(shape.vertices().map(|vertex| vertex.zm));
        }
    }

    pub(crate) fn reverse_last(&mut self, count: usize) {
        let start = self.xy.len() - count;
        self.xy[start..].reverse();
        self.zm.get_mut(start..).unwrap_or_default().reverse();
    }

    /// Gains a Z or an M, which is 0 in the vertices so far.
    pub(crate) fn widen(&mut self, dims: Dims) {
        self.dims = self.dims.union(dims);
        if self.dims != Dims::XY {
            self.zm.resize(self.xy.len(), [0.0; 2]);
        }
    }

    /// Adds a copy of another geometry.
    pub(crate) fn append(&mut self, shape: Shape) {
        let open = self.open(shape.kind());
        match shape.kind() {
            Kind::Point | Kind::LineString => self.extend_with(shape),
            _ => shape.members().for_each(|member| self.append(member)),
        }
        self.close(open);
    }

    /// Adds the shapes as the members of the narrowest kind of collection that holds them.
    pub(crate) fn collect<'a>(&mut self, shapes: impl Iterator<Item = Shape<'a>> + Clone) {
        let mut kinds = shapes.clone().map(|shape| shape.kind().multi());
        let first = kinds
            .next()
            .filter(|&first| kinds.all(|kind| kind == first));
        let open = self.open(first.unwrap_or(Kind::GeometryCollection));
        shapes.for_each(|shape| self.append(shape));
        self.close(open);
    }

    /// Becomes a collection of just this shape, unless the shape is one.
    pub(crate) fn set_to_multi(&mut self, shape: Shape) {
        self.reset(shape.dims());
        match shape.kind() {
            kind if kind.is_collection() => self.append(shape),
            kind if shape.is_empty() => self.add_empty(kind.multi()),
            _ => self.collect([shape].into_iter()),
        }
    }

    /// Becomes a copy of another geometry.
    pub(crate) fn set(&mut self, shape: Shape) {
        self.reset(shape.dims());
        self.append(shape);
    }

    /// Becomes a point, which is empty without a position.
    pub(crate) fn set_to_point(&mut self, position: Option<Coord>) {
        self.reset(Dims::XY);
        self.add(Kind::Point, position);
    }

    pub(crate) fn drop_z_and_m(&mut self) {
        self.dims = Dims::XY;
        self.zm.clear();
    }

    /// The finished geometry.
    #[inline]
    pub(crate) fn shape(&self) -> Shape<'_> {
        Shape {
            whole: self,
            place: 0,
        }
    }

    /// Refuses what no algorithm can work on, and what [`crate::encoding::wkb`] would not read back.
    pub(crate) fn check(&self) -> Result<()> {
        let finite = |all, number: &f64| all & number.is_finite();
        if !self.xy.as_flattened().iter().fold(true, finite) {
            return Err(not_finite());
        }
        if self.nodes.len() > MAX_NESTING && self.shape().nesting() > MAX_NESTING {
            return Err(too_deep());
        }
        Ok(())
    }
}

pub(crate) fn not_finite() -> crate::Error {
    crate::Error::BadValue("a coordinate is NaN or infinite".to_owned())
}

pub(crate) fn too_deep() -> crate::Error {
    crate::Error::TooLarge(format!(
        "collections are nested more than {MAX_NESTING} deep"
    ))
}

/// A finished geometry, or a member or ring of one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape<'a> {
    whole: &'a Geometry,
    place: usize,
}

impl<'a> Shape<'a> {
    #[inline]
    fn node(self) -> &'a Node {
        &self.whole.nodes[self.place]
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.node().kind
    }

    pub fn dims(self) -> Dims {
        self.whole.dims
    }

    #[inline]
    fn range(self) -> Range<usize> {
        let vertices = &self.node().vertices;
        vertices.start as usize..vertices.end as usize
    }

    /// Every vertex, of all its members.
    #[inline]
    pub fn xy(self) -> &'a [Coord] {
        &self.whole.xy[self.range()]
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.node().vertices.is_empty()
    }

    #[inline]
    pub fn vertex(self, index: usize) -> Vertex {
        let place = self.range().start + index;
        Vertex {
            xy: self.whole.xy[place],
            zm: self.whole.zm.get(place).copied().unwrap_or_default(),
        }
    }

    pub fn vertices(self) -> impl DoubleEndedIterator<Item = Vertex> + Clone + 'a {
        (0..self.range().len()).map(move |index| self.vertex(index))
    }

    /// A collection's members, or a polygon's rings.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = Self> + Clone {
        self.walk(self.place + 1, |_| false)
    }

    /// Its points, lines and polygons that are not empty, however deep in collections.
    #[inline]
    pub fn parts(self) -> impl Iterator<Item = Self> + Clone {
        (self.walk(self.place, Kind::is_collection)).filter(|part| !part.is_empty())
    }

    pub fn parts_of(self, kind: Kind) -> impl Iterator<Item = Self> + Clone {
        self.parts().filter(move |part| part.kind() == kind)
    }

    #[inline]
    fn walk(self, mut place: usize, enter: fn(Kind) -> bool) -> impl Iterator<Item = Self> + Clone {
        let end = self.node().after as usize;
        std::iter::from_fn(move || {
            while place < end {
                let found = Self { place, ..self };
                if !enter(found.kind()) {
                    place = found.node().after as usize;
                    return Some(found);
                }
                place += 1;
            }
            None
        })
    }

    fn nesting(self) -> usize {
        match self.kind().is_collection() {
            true => 1 + self.members().map(Self::nesting).max().unwrap_or(0),
            false => 0,
        }
    }

    /// 0 for points, 1 for lines and 2 for polygons, empty or not; a collection has its members' greatest.
    pub fn dimension(self) -> i32 {
        match self.kind() {
            Kind::GeometryCollection => self.members().map(Self::dimension).max().unwrap_or(0),
            kind => (kind as i32 - 1) % 3,
        }
    }

    #[inline]
    pub fn bounds(self) -> Rect {
        Rect::around(self.xy())
    }

    /// Whether all its vertices are in one place.
    pub fn is_spot(self) -> bool {
        self.xy().iter().all(|xy| *xy == self.xy()[0])
    }

    /// The position of a point that is not empty.
    #[inline]
    pub fn as_point(self) -> Option<Coord> {
        self.xy()
            .first()
            .copied()
            .filter(|_| self.kind() == Kind::Point)
    }
}
