//! Seeded tests of the algorithms, against the `geo` crate and against each other.

use geo::{Area, Distance, Euclidean, Relate, Validation};
use rand::prelude::*;

use crate::encoding::{geojson, read_text, wkb, wkt};
use crate::geometry::{Geometry, Kind, Shape};
use crate::planar::{Matrix, Prepared, distance, measure, overlay, validity};

/// On a small grid, where shapes touch and overlap in every way.
fn random(chance: &mut StdRng) -> Geometry {
    let mut made = Geometry::default();
    let kind = Kind::of_dimension(chance.random_range(0..4));
    let count = if kind == Kind::Point {
        1
    } else {
        chance.random_range(3..6)
    };
    let vertices: Vec<_> = (0..count)
        .map(|_| [0; 2].map(|_| f64::from(chance.random_range(0..7))))
        .collect();
    match kind {
        Kind::Polygon => made.add_polygon(vertices),
        _ => made.add(kind, vertices),
    }
    made
}

fn in_geo(shape: Shape) -> geo::Geometry {
    let line = geo::LineString::from(shape.xy().to_vec());
    match shape.kind() {
        Kind::Point => geo::Point::from(shape.xy()[0]).into(),
        Kind::LineString => line.into(),
        _ => geo::Polygon::new(line, Vec::new()).into(),
    }
}

fn text(shape: Shape) -> String {
    let mut out = Vec::new();
    wkt::Style::PLAIN.write(shape, &mut out);
    String::from_utf8(out).unwrap()
}

fn valid_pairs(count: usize) -> impl Iterator<Item = [Geometry; 2]> {
    let mut chance = StdRng::seed_from_u64(4);
    let pairs = std::iter::repeat_with(move || [(); 2].map(|()| random(&mut chance)));
    pairs
        .filter(|pair| {
            pair.iter()
                .all(|made| validity::check(made.shape()).is_ok())
        })
        .take(count)
}

#[test]
fn matrices_distances_and_areas_agree_with_geo() {
    // `geo` rounds the points where a line crosses itself, so lines have one edge here.
    let shortened = |mut made: Geometry| {
        if let (Kind::LineString, &[from, to, ..]) = (made.shape().kind(), made.shape().xy()) {
            made = Geometry::default();
            made.add(
                if from == to {
                    Kind::Point
                } else {
                    Kind::LineString
                },
                [from, to].into_iter().skip((from == to).into()),
            );
        }
        made
    };
    for pair in valid_pairs(3000) {
        let pair = pair.map(shortened);
        let [a, b] = pair.each_ref().map(Geometry::shape);
        let (case, ours, theirs) = (
            [a, b].map(text),
            [a, b].map(Prepared::new),
            [a, b].map(in_geo),
        );
        assert!(theirs[0].is_valid(), "{case:?}");
        let matrix = Matrix::of(&ours[0], &ours[1]).to_string();
        assert!(
            theirs[0].relate(&theirs[1]).matches(&matrix).unwrap(),
            "{case:?} {matrix}"
        );
        let gap = distance::between(&ours[0], &ours[1], f64::INFINITY).unwrap();
        assert!(
            (gap - Euclidean.distance(&theirs[0], &theirs[1])).abs() < 1e-12,
            "{case:?}"
        );
        assert_eq!(measure::area(a), theirs[0].unsigned_area(), "{case:?}");
    }
}

#[test]
fn overlays_are_valid_and_their_areas_add_up() {
    let mut out = Geometry::default();
    for pair in valid_pairs(1500) {
        let [a, b] = pair.each_ref().map(Geometry::shape);
        let mut area_of = |operate: &dyn Fn(&mut Geometry)| {
            operate(&mut out);
            assert!(
                validity::check(out.shape()).is_ok(),
                "{} {}",
                text(a),
                text(b)
            );
            measure::area(out.shape())
        };
        let shared = area_of(&|out| overlay::intersection(a, b, out));
        let sums = [
            (
                area_of(&|out| overlay::union(a, b, out)) + shared,
                measure::area(a) + measure::area(b),
            ),
            (
                area_of(&|out| overlay::difference(a, b, false, out)) + shared,
                measure::area(a),
            ),
        ];
        assert!(
            sums.iter()
                .all(|(found, expected)| (found - expected).abs() < 1e-9),
            "{} {}",
            text(a),
            text(b)
        );
    }
}

#[test]
fn damaged_input_is_refused_or_reads_back_the_same() {
    let (mut chance, mut read, mut again) = (
        StdRng::seed_from_u64(9),
        Geometry::default(),
        Geometry::default(),
    );
    let mut refused = 0;
    for pair in valid_pairs(6000) {
        let (mut both, mut bytes) = (Geometry::default(), Vec::new());
        both.collect(pair.iter().map(Geometry::shape));
        let form = chance.random_range(0..3);
        match form {
            0 => wkb::write(both.shape(), &mut bytes),
            1 => bytes = text(both.shape()).into(),
            _ => geojson::write(both.shape(), 0, 9, &mut bytes),
        }
        let place = chance.random_range(0..bytes.len());
        match chance.random_range(0..3) {
            0 => bytes.truncate(place),
            1 => bytes[place] = *bytes.choose(&mut chance).unwrap(),
            _ => bytes[place] = chance.random(),
        }
        let outcome = if form == 0 {
            wkb::read(&bytes, &mut read)
        } else {
            read_text(&String::from_utf8_lossy(&bytes), &mut read)
        };
        if outcome.is_err() {
            refused += 1;
            continue;
        }
        bytes.clear();
        wkb::write(read.shape(), &mut bytes);
        wkb::read(&bytes, &mut again).unwrap();
        assert_eq!(text(read.shape()), text(again.shape()));
        validity::repair(read.shape(), &mut again);
    }
    assert!((3000..5900).contains(&refused), "{refused}");
}
