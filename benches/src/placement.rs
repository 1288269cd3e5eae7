//! Three ways to place skewed, drifting subscriptions on workers: DRt-Cluster, a kd-tree and hashing.
//!
//! The workers are the shards that `terrane worker` holds, and get the same letters, but in this process and one at a
//! time. So each one's time is its own, whatever the number of cores.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use itertools::Itertools;
use rand::distr::weighted::WeightedIndex;
use rand::prelude::*;
use terrane::arrow::array::{BinaryArray, BinaryBuilder, ListBuilder};
use terrane::spatial::standing::{
    Couriers, Dispatcher, Keywords, MatchRule, Matcher, Outbox, Reply, Shard, Side, keys,
};

const SUBSCRIPTIONS: usize = 500_000;
const TOWNS: usize = 50;
const KEYWORDS: usize = 10_000;
const BATCH: usize = 1000;
/// In each of these rounds the towns' shares move on, and a tenth of the subscriptions are replaced.
const DRIFTING_ROUNDS: usize = 10;
const OBJECTS_PER_ROUND: usize = 200_000;
/// The most subscriptions in a leaf of the kd-tree.
const LEAF: usize = 64;

#[derive(Clone)]
struct Row {
    rectangle: [f32; 4],
    key: Vec<u8>,
}

/// Towns and keywords are both drawn by Zipf's law. The drift takes the towns from one ranking to another.
struct World {
    chance: StdRng,
    towns: Vec<[f64; 2]>,
    later_ranks: Vec<usize>,
    keywords: WeightedIndex<f64>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut chance = StdRng::seed_from_u64(seed);
        let mut later_ranks = (0..TOWNS).collect_vec();
        later_ranks.shuffle(&mut chance);
        Self {
            towns: (0..TOWNS)
                .map(|_| [(); 2].map(|()| chance.random_range(0.0..50.0)))
                .collect(),
            keywords: WeightedIndex::new((1..=KEYWORDS).map(|rank| 1.0 / rank as f64))
                .expect("they are positive"),
            later_ranks,
            chance,
        }
    }

    fn rows(&mut self, count: usize, drift: f64, side: Side) -> Vec<Row> {
        let share = |town: usize| {
            (1.0 - drift) / (town + 1) as f64 + drift / (self.later_ranks[town] + 1) as f64
        };
        let (towns, chance) = (
            WeightedIndex::new((0..TOWNS).map(share)).expect("they are positive"),
            &mut self.chance,
        );
        let (mut shapes, mut rectangles, mut words) = (
            Vec::new(),
            Vec::new(),
            ListBuilder::new(BinaryBuilder::new()),
        );
        for _ in 0..count {
            let [x, y] = self.towns[towns.sample(chance)].map(|centre| {
                centre
                    + (0..3)
                        .map(|_| chance.random_range(-0.85..0.85))
                        .sum::<f64>()
            });
            let [width, height] = [(); 2].map(|()| {
                if side == Side::Objects {
                    0.0
                } else {
                    chance.random_range(0.02..0.5)
                }
            });
            let corners = [x, y, x + width, y + height].map(|bound| bound as f32);
            let ring = [[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]
                .map(|pair| pair.map(|bound| f64::from(corners[bound])));
            let (header, points, keywords): (&[u32], _, _) = match side {
                Side::Objects => (&[1], &ring[..1], 6),
                Side::Subscriptions => (&[3, 1, 5], &ring[..], chance.random_range(1..=3)),
            };
            let wkb = [1]
                .into_iter()
                .chain(header.iter().flat_map(|number| number.to_le_bytes()));
            shapes.push(
                wkb.chain(
                    points
                        .as_flattened()
                        .iter()
                        .flat_map(|number| number.to_le_bytes()),
                )
                .collect_vec(),
            );
            words.append_value(
                (0..keywords).map(|_| Some(self.keywords.sample(chance).to_string())),
            );
            rectangles.push(corners);
        }
        let keys = keys(
            &BinaryArray::from_iter_values(shapes),
            None,
            Some(&words.finish()),
        )
        .expect("they are geometries");
        keys.iter()
            .flatten()
            .zip(rectangles)
            .map(|(key, rectangle)| Row {
                rectangle,
                key: key.to_vec(),
            })
            .collect()
    }
}

/// Each shard, with the seconds that it has taken.
#[derive(Clone)]
struct Workers(Arc<Mutex<Vec<(Shard, f64)>>>);

impl Couriers for Workers {
    fn reachable(&self) -> Vec<bool> {
        vec![true; self.0.lock().expect("nothing panics").len()]
    }

    fn exchange(&self, letters: Vec<(usize, Vec<u8>)>) -> Vec<Option<Vec<u8>>> {
        let mut workers = self.0.lock().expect("nothing panics");
        let deliver = |(worker, letter): (usize, Vec<u8>)| {
            let ((shard, seconds), started) = (&mut workers[worker], Instant::now());
            let answer = shard.answer(&letter);
            *seconds += started.elapsed().as_secs_f64();
            answer
        };
        letters.into_iter().map(deliver).collect()
    }
}

/// Split at the median centre along the wider axis, on the first subscriptions. Each worker has a subtree.
struct KdTree {
    rectangle: [f32; 4],
    /// The axis, twice the centre at which it is split, and the halves.
    split: Option<(usize, f32, Box<[KdTree; 2]>)>,
    worker: usize,
}

fn around(a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
    std::array::from_fn(|bound| {
        if bound < 2 {
            a[bound].min(b[bound])
        } else {
            a[bound].max(b[bound])
        }
    })
}

impl KdTree {
    fn new(rectangles: &mut [[f32; 4]], workers: std::ops::Range<usize>) -> Self {
        let rectangle = rectangles
            .iter()
            .copied()
            .reduce(around)
            .expect("it has some");
        let split = (rectangles.len() > LEAF).then(|| {
            let (axis, half) = (
                usize::from(rectangle[3] - rectangle[1] > rectangle[2] - rectangle[0]),
                rectangles.len() / 2,
            );
            let centre = |own: &[f32; 4]| own[axis] + own[axis + 2];
            let median = centre(
                rectangles
                    .select_nth_unstable_by(half, |a, b| centre(a).total_cmp(&centre(b)))
                    .1,
            );
            let ((lower, upper), middle) = (
                rectangles.split_at_mut(half),
                workers.start + workers.len() / 2,
            );
            (
                axis,
                median,
                Box::new([
                    Self::new(lower, workers.start..middle),
                    Self::new(upper, middle..workers.end),
                ]),
            )
        });
        Self {
            rectangle,
            split,
            worker: workers.start,
        }
    }

    fn insert(&mut self, rectangle: [f32; 4]) -> usize {
        self.rectangle = around(self.rectangle, rectangle);
        match &mut self.split {
            Some((axis, median, halves)) => halves
                [usize::from(rectangle[*axis] + rectangle[*axis + 2] >= *median)]
            .insert(rectangle),
            None => self.worker,
        }
    }

    fn search(&self, point: [f32; 4], workers: &mut [bool]) {
        match &self.split {
            _ if around(self.rectangle, point) != self.rectangle => {}
            Some((.., halves)) => halves.iter().for_each(|half| half.search(point, workers)),
            None => workers[self.worker] = true,
        }
    }
}

enum Placement {
    Categories(Box<Dispatcher>),
    /// Without a tree, subscriptions are hashed, and every object goes to every worker.
    Fixed {
        tree: Option<KdTree>,
        outboxes: Vec<Outbox>,
        homes: Vec<usize>,
    },
}

fn rule() -> MatchRule {
    MatchRule::intersecting(Keywords::All)
}

impl Placement {
    fn insert(&mut self, slots: &[u32], rows: &[Row]) {
        match self {
            Self::Categories(dispatcher) => {
                dispatcher.insert(Side::Subscriptions, slots, &|slot| &rows[slot as usize].key)
            }
            Self::Fixed {
                tree,
                outboxes,
                homes,
            } => {
                for &slot in slots {
                    let row = &rows[slot as usize];
                    homes[slot as usize] = tree
                        .as_mut()
                        .map_or(slot as usize % outboxes.len(), |tree| {
                            tree.insert(row.rectangle)
                        });
                    outboxes[homes[slot as usize]].add(slot, &row.key);
                }
            }
        }
    }

    fn remove(&mut self, slots: &[u32], rows: &[Row]) {
        match self {
            Self::Categories(dispatcher) => {
                dispatcher.remove(Side::Subscriptions, slots, &|slot| &rows[slot as usize].key)
            }
            Self::Fixed {
                outboxes, homes, ..
            } => slots
                .iter()
                .for_each(|&slot| outboxes[homes[slot as usize]].remove(slot)),
        }
    }

    /// How many matches there are.
    fn probe(&mut self, objects: &[Row], rows: &[Row], workers: &Workers) -> usize {
        let (tree, outboxes) = match self {
            Self::Fixed { tree, outboxes, .. } => (tree, outboxes),
            Self::Categories(dispatcher) => {
                let keys = objects.iter().map(|object| &object.key[..]).collect_vec();
                return dispatcher
                    .probe(Side::Objects, &keys, &|slot| &rows[slot as usize].key)
                    .len();
            }
        };
        for object in objects {
            let mut wanted = vec![tree.is_none(); outboxes.len()];
            tree.iter()
                .for_each(|tree| tree.search(object.rectangle, &mut wanted));
            wanted
                .into_iter()
                .positions(|is_wanted| is_wanted)
                .for_each(|worker| outboxes[worker].ask(&object.key));
        }
        let answers = workers.exchange(
            outboxes
                .iter_mut()
                .map(|outbox| outbox.seal(rule()))
                .enumerate()
                .collect(),
        );
        answers
            .iter()
            .flatten()
            .flat_map(|answer| Reply::all_of(answer))
            .map(|reply| reply.matches().count())
            .sum()
    }
}

/// Prints the round before the drift and the one after it, and returns the matches of all.
fn follow(name: &str, count: usize, seed: u64) -> usize {
    let (mut world, workers) = (
        World::new(seed),
        Workers(Arc::new(Mutex::new(
            (0..count).map(|_| (Shard::new(1), 0.0)).collect(),
        ))),
    );
    let mut rows = world.rows(SUBSCRIPTIONS, 0.0, Side::Subscriptions);
    let mut placement = match name {
        "DRt-Cluster" => Placement::Categories(Box::new(Dispatcher::new(
            Matcher::new(rule(), 1),
            Some((Box::new(workers.clone()), 0)),
        ))),
        _ => Placement::Fixed {
            tree: (name == "kd-tree").then(|| {
                KdTree::new(
                    &mut rows.iter().map(|row| row.rectangle).collect_vec(),
                    0..count,
                )
            }),
            outboxes: (0..count).map(|_| Outbox::default()).collect(),
            homes: vec![0; SUBSCRIPTIONS],
        },
    };
    let (slots, mut matches) = ((0..SUBSCRIPTIONS as u32).collect_vec(), 0);
    slots
        .chunks(32_768)
        .for_each(|slots| placement.insert(slots, &rows));
    // Two rounds stand still at each end, and the second of each is shown.
    for round in 0..DRIFTING_ROUNDS + 4 {
        let drift = (round.saturating_sub(1) as f64 / DRIFTING_ROUNDS as f64).min(1.0);
        if (2..DRIFTING_ROUNDS + 2).contains(&round) {
            let slots = slots
                .chunks(SUBSCRIPTIONS / DRIFTING_ROUNDS)
                .nth(round - 2)
                .expect("there is a part for each round");
            placement.remove(slots, &rows);
            rows[slots[0] as usize..][..slots.len()].clone_from_slice(&world.rows(
                slots.len(),
                drift,
                Side::Subscriptions,
            ));
            placement.insert(slots, &rows);
        }
        let (objects, started) = (
            world.rows(OBJECTS_PER_ROUND, drift, Side::Objects),
            Instant::now(),
        );
        matches += objects
            .chunks(BATCH)
            .map(|batch| placement.probe(batch, &rows, &workers))
            .sum::<usize>();
        let (elapsed, mut shards) = (
            started.elapsed().as_secs_f64(),
            workers.0.lock().expect("nothing panics"),
        );
        let (work, seconds): (Vec<_>, Vec<_>) = shards
            .iter_mut()
            .map(|(shard, seconds)| (shard.take_work(), std::mem::take(seconds)))
            .unzip();
        if round == 1 || round == DRIFTING_ROUNDS + 3 {
            let each = |total: f64| total / OBJECTS_PER_ROUND as f64;
            let [messages, examined] =
                [0, 1].map(|figure| work.iter().map(|work| work[figure] as f64).sum::<f64>());
            let (most_examined, most_seconds, all_seconds) = (
                work.iter().map(|work| work[1]).max().unwrap_or(0) as f64,
                seconds.iter().copied().fold(0.0, f64::max),
                seconds.iter().sum::<f64>(),
            );
            println!(
                "{count:<8}{name:<13}{:<7}{:>9.2}{:>10.1}{:>13.1}%{:>10.1}%{:>10.2}{:>11.2}{:>11.2}",
                if round == 1 { "before" } else { "after" },
                each(messages),
                each(examined),
                100.0 * most_examined / examined,
                100.0 * most_seconds / all_seconds,
                most_seconds / all_seconds * count as f64,
                each(most_seconds) * 1e6,
                each(elapsed - all_seconds) * 1e6,
            );
        }
    }
    matches
}

pub fn compare() {
    for seed in 1..=3 {
        println!(
            "\nseed {seed}: for each object; the busiest worker's share of the candidates and of the time; microseconds an object"
        );
        println!(
            "workers placement    drift   messages  examined  of candidates    of time   of mean    busiest     router"
        );
        for count in [4, 8] {
            let matches =
                ["DRt-Cluster", "kd-tree", "hashing"].map(|name| follow(name, count, seed));
            assert!(matches.iter().all_equal(), "they found {matches:?} matches");
        }
    }
}
