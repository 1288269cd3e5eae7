//! Transactions and rewrites that overlap.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};

use rand::prelude::*;
use terrane_store::{Error, Location, Options, Store, Transaction};

use crate::disk::SimulatedDisk;
use crate::fixture::{self, Rows, rows};

#[tokio::test(flavor = "multi_thread")]
async fn rows_written_during_a_compaction_stay_written() {
    let disk = SimulatedDisk::default();
    let store = fixture::open(disk.clone()).await.unwrap();
    let table = fixture::with_table(&store, &rows(0..20, 1)).await.unwrap();
    fixture::upsert_alone(&store, table, &rows(0..5, 2))
        .await
        .unwrap();

    let ((arrived, has_arrived), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
    disk.state().gate = Some((arrived, may_go_on));
    let compacting = store.clone();
    let compaction =
        tokio::spawn(async move { compacting.optimize(table, &Default::default()).await });
    has_arrived.recv().unwrap();
    fixture::upsert_alone(&store, table, &rows(3..7, 3))
        .await
        .unwrap();
    let mut transaction = store.begin();
    fixture::delete(&mut transaction, table, &rows(10..12, 0))
        .await
        .unwrap();
    fixture::update(&mut transaction, table, &rows(12..18, 0), 4)
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    go_on.send(()).unwrap();
    compaction.await.unwrap().unwrap();
    // The index must point at the rows' new places, or these would repeat keys.
    fixture::upsert_alone(&store, table, &rows(19..21, 5))
        .await
        .unwrap();

    let runs = [
        (0..3, 2),
        (3..7, 3),
        (7..10, 1),
        (12..18, 4),
        (18..19, 1),
        (19..21, 5),
    ];
    let expected: Rows = runs
        .into_iter()
        .flat_map(|(keys, value)| rows(keys, value))
        .collect();
    assert_eq!(
        fixture::scan(&store.begin(), table).await.unwrap(),
        expected
    );
}

struct Open {
    transaction: Transaction,
    sees: Rows,
    /// The keys of the rows that it began with, and of those among them that it has changed.
    began_with: BTreeSet<i64>,
    changed: BTreeSet<i64>,
    /// The keys whose rows others have changed since it began.
    changed_by_others: BTreeSet<i64>,
}

/// Interleaves transactions, lone upserts and rewrites. The model says what each transaction sees, and
/// exactly which commits must fail: a rewrite alone never causes a conflict.
#[tokio::test]
async fn transactions_see_one_snapshot_and_conflict_only_over_rows() {
    let (mut conflicts, mut commits) = (0, 0);
    for seed in 0..40 {
        let random = &mut StdRng::seed_from_u64(seed);
        let options = Options {
            index_bytes: if seed % 4 == 0 { 0 } else { u64::MAX },
            cache_bytes: seed % 2 * (1 << 20),
            ..fixture::options()
        };
        let disk = Location::Folder(Arc::new(SimulatedDisk::default()));
        let store = Store::open(disk, options).await.unwrap();
        let mut committed = rows(0..60, 0);
        let table = fixture::with_table(&store, &committed).await.unwrap();
        let mut open: Vec<Open> = Vec::new();

        for value in 1..80 {
            let start = random.random_range(0..70);
            let keys = rows(start..start + random.random_range(1..10), value);
            let place = random.random_range(0..3);
            let mut newly_changed = BTreeSet::new();
            match (random.random_range(0..10), open.get_mut(place)) {
                (0, _) => store.optimize(table, &Default::default()).await.unwrap(),
                (1, _) => store.maintain().await.unwrap(),
                (2, _) => {
                    fixture::upsert_alone(&store, table, &keys).await.unwrap();
                    newly_changed.extend(keys.keys());
                    committed.extend(keys);
                }
                (_, None) => open.push(Open {
                    transaction: store.begin(),
                    sees: committed.clone(),
                    began_with: committed.keys().copied().collect(),
                    changed: BTreeSet::new(),
                    changed_by_others: BTreeSet::new(),
                }),
                (kind @ 3..7, Some(one)) => {
                    let existing = keys.keys().filter(|key| one.sees.contains_key(key));
                    let existing: Rows = existing.map(|&key| (key, value)).collect();
                    one.changed
                        .extend(existing.keys().filter(|key| one.began_with.contains(key)));
                    let transaction = &mut one.transaction;
                    if kind == 3 {
                        fixture::delete(transaction, table, &keys).await.unwrap();
                        one.sees.retain(|key, _| !keys.contains_key(key));
                    } else if kind == 4 {
                        fixture::upsert(transaction, table, &keys).await.unwrap();
                        one.sees.extend(keys);
                    } else {
                        fixture::update(transaction, table, &keys, value)
                            .await
                            .unwrap();
                        one.sees.extend(existing);
                    }
                    assert_eq!(fixture::scan(transaction, table).await.unwrap(), one.sees);
                }
                (_, Some(_)) => {
                    let one = open.remove(place);
                    let added = one.sees.keys().filter(|key| !one.began_with.contains(key));
                    let must_fail = !one.changed.is_disjoint(&one.changed_by_others)
                        || added.clone().any(|key| committed.contains_key(key));
                    match one.transaction.commit().await {
                        Err(Error::Conflict { .. }) if must_fail => conflicts += 1,
                        Ok(()) if !must_fail => {
                            newly_changed.extend(one.changed.iter().chain(added));
                            committed.retain(|key, _| !newly_changed.contains(key));
                            committed.extend(
                                one.sees.iter().filter(|(k, _)| newly_changed.contains(*k)),
                            );
                            commits += 1;
                        }
                        outcome => panic!("seed {seed}, step {value}: {outcome:?}"),
                    }
                }
            }
            open.iter_mut()
                .for_each(|one| one.changed_by_others.extend(&newly_changed));
            assert_eq!(
                fixture::scan(&store.begin(), table).await.unwrap(),
                committed,
                "seed {seed}"
            );
        }
    }
    assert!(
        conflicts > 20 && commits > 200,
        "{conflicts} conflicts, {commits} commits"
    );
}
