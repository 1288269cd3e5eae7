//! Seeded comparisons with brute force, through SQL in a stock DataFusion session.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, ListArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int32Type, Int64Type};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::Itertools;
use rand::prelude::*;

use crate::Mining;

type Basket = BTreeSet<i32>;
/// The lists of a row, and then its count and its other numbers.
type Row = (Vec<Vec<i32>>, i64, Vec<u64>);

#[derive(Clone, Copy, Debug)]
struct Ask {
    /// A kind, or `rules`.
    what: &'static str,
    min_count: usize,
    min_support: Option<f64>,
    max_size: usize,
}

const MIN_CONFIDENCE: f64 = 0.6;
const EVERYTHING: [&str; 4] = ["all", "closed", "maximal", "rules"];

impl Ask {
    fn sql(self, input: &str) -> String {
        let threshold = self
            .min_support
            .map_or(format!("min_count => {}", self.min_count), |support| {
                format!("min_support => {support}")
            });
        let arguments = format!(
            "(SELECT * FROM {input}), {threshold}, max_size => {}",
            self.max_size
        );
        match self.what {
            "rules" => format!(
                "SELECT * FROM association_rules({arguments}, min_confidence => {MIN_CONFIDENCE})"
            ),
            kind => format!("SELECT * FROM frequent_itemsets({arguments}, kind => '{kind}')"),
        }
    }

    /// By the definitions: grows every frequent itemset by every item.
    fn brute_force(self, baskets: &[Basket]) -> Vec<Row> {
        let total = baskets.len() as f64;
        let is_frequent = |count: usize| {
            self.min_support.map_or(count >= self.min_count, |support| {
                count as f64 / total >= support
            })
        };
        let (mut found, mut open) = (
            BTreeMap::new(),
            vec![(Vec::new(), baskets.iter().collect_vec())],
        );
        while let Some((set, holders)) = open.pop() {
            let others = holders
                .iter()
                .copied()
                .flatten()
                .filter(|item| !set.contains(*item))
                .counts();
            let best = others.values().copied().max().unwrap_or(0);
            for (&item, _) in others.iter().filter(|&(&&item, &count)| {
                set.last() < Some(&item) && is_frequent(count) && set.len() < self.max_size
            }) {
                open.push((
                    [&set[..], &[*item]].concat(),
                    holders
                        .iter()
                        .copied()
                        .filter(|basket| basket.contains(item))
                        .collect(),
                ));
            }
            found.insert(set, (holders.len(), best));
        }
        let mut rows = Vec::new();
        for (set, &(count, best)) in found.iter().filter(|(set, _)| !set.is_empty()) {
            let support = count as f64 / total;
            for &item in set.iter().filter(|_| self.what == "rules" && set.len() > 1) {
                let antecedent = set
                    .iter()
                    .copied()
                    .filter(|&other| other != item)
                    .collect_vec();
                let confidence = count as f64 / found[&antecedent].0 as f64;
                let numbers = [
                    support,
                    confidence,
                    confidence / (found[&vec![item]].0 as f64 / total),
                ];
                rows.extend((confidence >= MIN_CONFIDENCE).then(|| {
                    (
                        vec![antecedent, vec![item]],
                        count as i64,
                        numbers.map(f64::to_bits).to_vec(),
                    )
                }));
            }
            if self.what == "all"
                || self.what == "closed" && best < count
                || self.what == "maximal" && !is_frequent(best)
            {
                rows.push((vec![set.clone()], count as i64, vec![support.to_bits()]));
            }
        }
        rows.into_iter().sorted().collect()
    }
}

fn rows_of(columns: &[ArrayRef]) -> Vec<Row> {
    let row = |row: usize| {
        let lists = columns
            .iter()
            .filter_map(|column| column.as_list_opt::<i32>());
        let floats = columns
            .iter()
            .filter_map(|column| column.as_primitive_opt::<Float64Type>());
        (
            lists
                .map(|lists| {
                    lists
                        .value(row)
                        .as_primitive::<Int32Type>()
                        .values()
                        .to_vec()
                })
                .collect(),
            columns[2].as_primitive::<Int64Type>().value(row),
            floats.map(|floats| floats.value(row).to_bits()).collect(),
        )
    };
    (0..columns.first().map_or(0, |column| column.len()))
        .map(row)
        .collect()
}

fn as_lists<'a>(baskets: impl Iterator<Item = &'a Basket>) -> Vec<ArrayRef> {
    let lists = baskets.map(|basket| Some(basket.iter().rev().copied().map(Some)));
    vec![Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
        lists,
    ))]
}

/// Each basket also has a row with a NULL item, so that an empty one counts.
fn as_pairs<'a>(baskets: impl Iterator<Item = (i32, &'a Basket)>) -> Vec<ArrayRef> {
    let rows = baskets.flat_map(|(key, basket)| {
        basket
            .iter()
            .copied()
            .map(Some)
            .chain([None])
            .map(move |item| (key, item))
    });
    let (keys, items): (Vec<_>, Vec<_>) = rows.unzip();
    vec![
        Arc::new(Int32Array::from(keys)),
        Arc::new(Int32Array::from(items)),
    ]
}

fn session(baskets: &[Basket], threads: usize) -> SessionContext {
    let config = SessionConfig::new()
        .with_target_partitions(threads)
        .with_batch_size(100);
    let context = SessionContext::from(
        crate::extend(SessionStateBuilder::new_with_default_features().with_config(config)).build(),
    );
    for (name, columns) in [
        ("lists", as_lists(baskets.iter())),
        ("pairs", as_pairs((0..).zip(baskets))),
    ] {
        context
            .register_batch(
                name,
                RecordBatch::try_from_iter(["a", "b"].into_iter().zip(columns)).unwrap(),
            )
            .unwrap();
    }
    context
}

/// Noise, and a few patterns with items missing.
fn random_baskets(
    random: &mut StdRng,
    count: usize,
    items: i32,
    noise: f64,
    pattern_length: usize,
) -> Vec<Basket> {
    let patterns = (0..4)
        .map(|_| (0..items).sample(random, pattern_length))
        .collect_vec();
    let basket = |_| {
        let pattern = patterns.choose(random).unwrap();
        (0..items)
            .filter(|item| random.random_bool(if pattern.contains(item) { 0.8 } else { noise }))
            .collect()
    };
    (0..count).map(basket).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_representation_equals_brute_force() {
    // Baskets, items, noise, pattern length, min_count, and a size past which brute force is too slow.
    let shapes = [
        (12, 6, 0.3, 3, 1, 99),     // a table of subsets
        (60, 22, 0.15, 8, 4, 99),   // masks
        (30, 64, 0.05, 6, 2, 99),   // masks, with every bit in use
        (50, 110, 0.03, 7, 2, 99),  // columns
        (600, 90, 0.02, 7, 8, 99),  // lists, then masks, with a ledger
        (400, 700, 0.01, 6, 2, 99), // lists under lists
        (24, 80, 0.6, 4, 9, 3),     // N-lists, joined
        (160, 70, 0.6, 4, 50, 3),   // wide masks
        (100, 75, 0.25, 4, 9, 99),  // N-lists, then masks
    ];
    for (seed, (count, items, noise, pattern, min_count, most)) in shapes
        .into_iter()
        .cycle()
        .take(2 * shapes.len())
        .enumerate()
    {
        let mut random = StdRng::seed_from_u64(seed as u64);
        let baskets = random_baskets(&mut random, count, items, noise, pattern);
        let context = session(&baskets, 1 + seed % 3);
        for what in EVERYTHING {
            let max_size = if seed < shapes.len() {
                most
            } else {
                random.random_range(1..4)
            };
            let ask = Ask {
                what,
                min_count,
                min_support: None,
                max_size,
            };
            let sql = ask.sql(["lists", "pairs"].choose(&mut random).unwrap());
            let batches = context.sql(&sql).await.unwrap().collect().await.unwrap();
            let rows = batches
                .iter()
                .flat_map(|batch| rows_of(batch.columns()))
                .sorted()
                .collect_vec();
            assert!(rows == ask.brute_force(&baskets), "seed {seed}: {sql}");

            // Sizes alone are listed another way.
            if what == "all" {
                let sizes = context
                    .sql(&sql.replacen('*', "size", 1))
                    .await
                    .unwrap()
                    .collect()
                    .await
                    .unwrap();
                let sizes = sizes
                    .iter()
                    .flat_map(|batch| batch.column(0).as_primitive::<Int32Type>().values());
                assert_eq!(
                    sizes.map(|&size| size as usize).counts(),
                    rows.iter().map(|row| row.0[0].len()).counts()
                );
            }
        }
    }
}

#[tokio::test]
async fn a_window_equals_brute_force_after_every_slide() {
    for seed in 0..16 {
        let mut random = StdRng::seed_from_u64(seed);
        let ask = Ask {
            what: EVERYTHING[seed as usize % 4],
            min_count: random.random_range(2..7),
            min_support: random.random_bool(0.5).then_some(0.15),
            max_size: *[2, 3, 99].choose(&mut random).unwrap(),
        };
        let (is_pairs, context) = (seed & 4 == 0, session(&[], 1));
        let plan = context
            .sql(&ask.sql(if is_pairs { "pairs" } else { "lists" }))
            .await
            .unwrap()
            .into_optimized_plan()
            .unwrap();
        let call = std::iter::successors(Some(&plan), |node| node.inputs().first().copied())
            .find_map(Mining::of)
            .unwrap();
        let memory = MemoryConsumer::new("test").register(&context.runtime_env().memory_pool);
        let mut window = call
            .window((0..plan.schema().fields().len()).collect(), 2, memory)
            .unwrap();

        // The patterns and the items drift.
        let stream = (0..6)
            .flat_map(|era| random_baskets(&mut random, 60, 8 + era, 0.1, 4))
            .collect_vec();
        let (mut held, mut answer) = (0..0, BTreeMap::<Row, i64>::new());
        while held.end < stream.len() {
            let step = if random.random_bool(0.05) { 30 } else { 3 };
            let end = stream.len().min(held.end + random.random_range(0..=step));
            let start =
                end.min(held.start + random.random_range(0..=step) * usize::from(held.len() > 30));
            let moved = (held.start..start)
                .map(|place| (place, -1))
                .chain((held.end..end).map(|place| (place, 1)))
                .collect_vec();
            let baskets = moved
                .iter()
                .map(|&(place, _)| (place as i32, &stream[place]));
            let columns = if is_pairs {
                as_pairs(baskets)
            } else {
                as_lists(baskets.map(|(_, basket)| basket))
            };
            let weights = moved.iter().flat_map(|&(place, weight)| {
                vec![weight; if is_pairs { stream[place].len() + 1 } else { 1 }]
            });
            for (rows, weight) in window
                .slide(&columns, &weights.collect_vec())
                .unwrap()
                .into_iter()
                .zip([-1, 1])
            {
                rows_of(&rows.columns)
                    .into_iter()
                    .for_each(|row| *answer.entry(row).or_default() += weight);
            }
            answer.retain(|_, copies| *copies != 0);
            held = start..end;
            let expected = ask
                .brute_force(&stream[held.clone()])
                .into_iter()
                .map(|row| (row, 1));
            assert!(
                answer == expected.collect(),
                "seed {seed}, baskets {held:?}: {ask:?}"
            );
        }
    }
}
