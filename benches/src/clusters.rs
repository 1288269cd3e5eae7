//! Four ways to find an object's subscriptions, on one thread and the workload of `geofences`.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use itertools::Itertools;
use terrane::arrow::array::{AsArray, BinaryArray, RecordBatch};
use terrane::arrow::compute::cast;
use terrane::arrow::datatypes::{DataType, Float32Type, UInt32Type};
use terrane::spatial::standing::{Keywords, MatchRule, Matcher, RtCluster, Rule, Side, keys};
use terrane::{Database, Result};

use crate::geofences::read;

/// The most subscriptions in a leaf of the kd-tree.
const LEAF: usize = 64;
const OBJECTS: usize = 20_000;

struct Row {
    rectangle: [f32; 4],
    keywords: Vec<u32>,
}

/// The rows of a batch of a geometry, keywords as text, the same as numbers, and four bounds.
fn rows(batch: &RecordBatch) -> Result<(Vec<Row>, BinaryArray)> {
    let row = |row| Row {
        rectangle: [3, 4, 5, 6]
            .map(|bound| batch.column(bound).as_primitive::<Float32Type>().value(row)),
        keywords: batch
            .column(2)
            .as_list::<i32>()
            .value(row)
            .as_primitive::<UInt32Type>()
            .values()
            .to_vec(),
    };
    let geometries = cast(batch.column(0), &DataType::Binary)?;
    let words = cast(batch.column(1), &DataType::new_list(DataType::Binary, true))?;
    Ok((
        (0..batch.num_rows()).map(row).collect(),
        keys(geometries.as_binary(), None, Some(words.as_list()))?,
    ))
}

fn holds(rectangle: [f32; 4], [x, y, ..]: [f32; 4]) -> bool {
    rectangle[0] <= x && x <= rectangle[2] && rectangle[1] <= y && y <= rectangle[3]
}

/// Split at the median centre along the wider axis. It needs the subscriptions in advance.
struct KdTree {
    rectangle: [f32; 4],
    halves: Vec<KdTree>,
    members: Vec<u32>,
}

impl KdTree {
    fn new(ids: &mut [u32], all: &[Row]) -> Self {
        let bound = |id: &u32, bound: usize| all[*id as usize].rectangle[bound];
        let extreme = [f32::min, f32::min, f32::max, f32::max];
        let rectangle: [f32; 4] =
            std::array::from_fn(|i| ids.iter().map(|id| bound(id, i)).fold(f32::NAN, extreme[i]));
        let (mut halves, mut members) = (Vec::new(), Vec::new());
        if ids.len() <= LEAF {
            members = ids.to_vec();
        } else {
            let axis = usize::from(rectangle[3] - rectangle[1] > rectangle[2] - rectangle[0]);
            let (half, centre) = (ids.len() / 2, |id: &u32| {
                bound(id, axis) + bound(id, axis + 2)
            });
            ids.select_nth_unstable_by(half, |a, b| centre(a).total_cmp(&centre(b)));
            let (lower, upper) = ids.split_at_mut(half);
            halves = vec![Self::new(lower, all), Self::new(upper, all)];
        }
        Self {
            rectangle,
            halves,
            members,
        }
    }

    fn search(&self, object: &Row, visit: &mut dyn FnMut(&[u32])) {
        if holds(self.rectangle, object.rectangle) {
            visit(&self.members);
            self.halves
                .iter()
                .for_each(|half| half.search(object, visit));
        }
    }
}

/// `search` returns how many subscriptions it compared with the objects, and how many matched.
fn measure<T>(name: &str, build: impl FnOnce() -> T, search: impl FnOnce(&T) -> (usize, usize)) {
    let started = Instant::now();
    let (index, building) = (build(), started.elapsed().as_secs_f64());
    let (compared, matches) = search(&index);
    let rate = OBJECTS as f64 / (started.elapsed().as_secs_f64() - building);
    let compared = compared as f64 / OBJECTS as f64;
    println!("{name:<24}{building:>9.2}{compared:>11.2}{rate:>12.0}{matches:>9}");
}

pub async fn compare(workload: &Path, count: usize) -> Result<()> {
    let mut session = Database::open(":memory:").await?.session();
    let select = |file: &str, words: &str, bounds: [&str; 4], limit: usize| {
        let bounds = bounds.map(|bound| format!("{bound}::REAL"));
        format!(
            "SELECT ST_Envelope(ST_MakeLine(ST_Point(a, b), ST_Point(c, d))), words, arrow_cast(words, 'List(UInt32)'), a, b, c, d
             FROM (SELECT {words}, {} FROM '{}' LIMIT {limit}) t(words, a, b, c, d)",
            bounds.iter().zip("abcd".chars()).map(|(bound, name)| format!("{bound} AS {name}")).join(", "),
            workload.join(file).display()
        )
    };
    let fences = select(
        "fences.parquet",
        "keywords",
        ["xmin", "ymin", "xmax", "ymax"],
        count,
    );
    let (subscriptions, subscription_keys) = rows(&read(&mut session, &fences).await?)?;
    let moves = select("moves.parquet", "tags", ["x", "y", "x", "y"], OBJECTS);
    let (objects, object_keys) = rows(&read(&mut session, &moves).await?)?;
    let ids = (0..subscriptions.len() as u32).collect_vec();

    type Search<'a> = &'a dyn Fn(&Row, &mut dyn FnMut(&[u32]));
    let compare_members = |search: Search| {
        let (mut compared, mut matches) = (0, 0);
        for object in &objects {
            search(object, &mut |members| {
                let members = members.iter().map(|&id| &subscriptions[id as usize]);
                compared += members.len();
                matches += members
                    .filter(|member| holds(member.rectangle, object.rectangle))
                    .filter(|member| {
                        member
                            .keywords
                            .iter()
                            .all(|word| object.keywords.contains(word))
                    })
                    .count();
            });
        }
        (compared, matches)
    };
    println!("\n{count} subscriptions      build s   compared   objects/s  matches");
    for (name, rule) in [
        ("Rt-Cluster, published", Rule::Published),
        ("Rt-Cluster, repaired", Rule::Repaired),
    ] {
        let build = || {
            let mut cluster = RtCluster::new(rule, 2);
            for (id, row) in (0..).zip(&subscriptions) {
                cluster.insert(id, row.rectangle, row.keywords.iter().copied());
            }
            cluster
        };
        measure(name, build, |cluster| {
            compare_members(&|object, visit| {
                cluster
                    .candidates(object.rectangle, &object.keywords)
                    .for_each(visit)
            })
        });
    }
    measure(
        "kd-tree",
        || KdTree::new(&mut ids.clone(), &subscriptions),
        |tree| compare_members(&|object, visit| tree.search(object, visit)),
    );
    let build = || {
        let mut matcher = Matcher::new(MatchRule::intersecting(Keywords::All), 1);
        matcher.insert(Side::Subscriptions, &ids, &|slot| {
            subscription_keys.value(slot as usize)
        });
        matcher
    };
    measure("keyword grids", build, |matcher| {
        let compared = AtomicUsize::new(0);
        let pairs = matcher.probe(
            Side::Objects,
            &object_keys.iter().flatten().collect_vec(),
            &|slot| {
                compared.fetch_add(1, Ordering::Relaxed);
                subscription_keys.value(slot as usize)
            },
        );
        (compared.into_inner(), pairs.len())
    });
    Ok(())
}
