//! Seeded scripts against a model, with a power cut or a full disk at every I/O call in turn.

use std::collections::BTreeMap;

use rand::prelude::*;
use terrane_store::{Error, Layout, Result, Store};

use crate::disk::{Fault, SimulatedDisk, Sync};
use crate::fixture::{self, Rows};

type Model = BTreeMap<String, Rows>;

#[derive(Clone, Debug)]
enum Write {
    Upsert(Rows),
    Delete(Rows),
    Update(Rows, i64),
    Truncate,
    /// Schema changes, with new files and without.
    Convert,
    Recast,
    /// Drops the table if it exists, and creates it.
    Recreate,
}

#[derive(Clone, Debug)]
enum Step {
    Transaction(Vec<(&'static str, Write)>),
    UpsertAlone(&'static str, Rows),
    Rearrange(&'static str, Vec<Vec<usize>>),
    Maintain,
    Reopen,
}

fn script(seed: u64) -> Vec<Step> {
    let random = &mut StdRng::seed_from_u64(seed);
    let name = |random: &mut StdRng| *["a", "b"].choose(random).unwrap();
    let rows = |random: &mut StdRng| {
        let count = *[1, 3, 6, 25].choose(random).unwrap();
        (0..count)
            .map(|_| (random.random_range(0..40), random.random_range(0..1000)))
            .collect()
    };
    let write = |random: &mut StdRng| match random.random_range(0..25) {
        20..23 => Write::Convert,
        23.. => Write::Recast,
        0 => Write::Truncate,
        1 => Write::Recreate,
        2..6 => Write::Delete(rows(random)),
        6..12 => Write::Update(rows(random), random.random_range(0..1000)),
        _ => Write::Upsert(rows(random)),
    };
    let layouts = [
        vec![vec![0, 1, 2]],
        vec![vec![2, 0], vec![1]],
        vec![vec![0], vec![1, 2]],
    ];
    let mut steps = vec![Step::Transaction(vec![
        ("a", Write::Recreate),
        ("b", Write::Recreate),
    ])];
    steps.extend((0..24).map(|index| match random.random_range(0..8) {
        _ if index % 6 == 5 => Step::Maintain,
        0 => Step::Reopen,
        1 => Step::Rearrange(name(random), layouts.choose(random).unwrap().clone()),
        2..5 => Step::UpsertAlone(name(random), rows(random)),
        _ => Step::Transaction((0..3).map(|_| (name(random), write(random))).collect()),
    }));
    steps
}

fn predict(model: &Model, step: &Step) -> Model {
    let mut model = model.clone();
    let writes = match step.clone() {
        Step::Transaction(writes) => writes,
        Step::UpsertAlone(name, rows) => vec![(name, Write::Upsert(rows))],
        _ => Vec::new(),
    };
    for (name, write) in writes {
        let table = model.entry(name.to_owned()).or_default();
        match write {
            Write::Upsert(rows) => table.extend(rows),
            Write::Delete(rows) => table.retain(|key, _| !rows.contains_key(key)),
            Write::Update(rows, new) => {
                let hit = table.iter_mut().filter(|(key, _)| rows.contains_key(key));
                hit.for_each(|(_, value)| *value = new);
            }
            Write::Convert => table.retain(|key, value| {
                *value += 1;
                key % 7 != 0
            }),
            Write::Recast => {}
            Write::Truncate | Write::Recreate => table.clear(),
        }
    }
    model
}

async fn perform(store: &mut Option<Store>, disk: &SimulatedDisk, step: &Step) -> Result<()> {
    if store.is_none() || matches!(step, Step::Reopen) {
        *store = None;
        *store = Some(fixture::open(disk.clone()).await?);
    }
    let store = store.as_ref().unwrap();
    let id = |name| store.snapshot().table(name).unwrap().id();
    match step {
        Step::Reopen => Ok(()),
        Step::Maintain => store.maintain().await,
        Step::UpsertAlone(name, rows) => fixture::upsert_alone(store, id(name), rows).await,
        Step::Rearrange(name, groups) => {
            let mut transaction = store.begin();
            let ids = transaction
                .reader(id(name))
                .table()
                .definition()
                .column_ids();
            let groups = groups
                .iter()
                .map(|group| group.iter().map(|&place| ids[place]).collect())
                .collect();
            transaction.set_layout(
                id(name),
                Layout {
                    groups,
                    fixed: true,
                },
            )?;
            transaction.commit().await?;
            store.optimize(id(name), &Default::default()).await
        }
        Step::Transaction(writes) => {
            let mut transaction = store.begin();
            for (name, write) in writes {
                let (t, table) = (
                    transaction.snapshot().table(name).map(|t| t.id()),
                    &mut transaction,
                );
                match write {
                    Write::Upsert(rows) => fixture::upsert(table, t.unwrap(), rows).await?,
                    Write::Delete(rows) => fixture::delete(table, t.unwrap(), rows).await?,
                    Write::Update(rows, new) => {
                        fixture::update(table, t.unwrap(), rows, *new).await?
                    }
                    Write::Convert => fixture::convert(table, t.unwrap()).await?,
                    Write::Recast => fixture::recast(table, t.unwrap()).await?,
                    Write::Truncate => table.truncate(t.unwrap())?,
                    Write::Recreate => {
                        t.map_or(Ok(()), |t| table.drop_table(t))?;
                        fixture::create(table, name)?;
                    }
                }
            }
            transaction.commit().await
        }
    }
}

/// Runs the script to its first failure. Returns the acknowledged state, and that with the step in flight.
async fn run(disk: &SimulatedDisk, script: &[Step]) -> [Model; 2] {
    let (mut store, mut model) = (None, Model::new());
    for step in script {
        let next = predict(&model, step);
        if perform(&mut store, disk, step).await.is_err() {
            return [model, next];
        }
        model = next;
    }
    [model.clone(), model]
}

async fn calls_in(script: &[Step]) -> usize {
    let disk = SimulatedDisk::default();
    run(&disk, script).await;
    disk.state().calls
}

/// Cuts the power at each call, and again during recovery. Returns the first thing that went wrong.
async fn first_loss(seed: u64, skipped: Option<Sync>) -> Option<String> {
    let (script, random) = (script(seed), &mut StdRng::seed_from_u64(seed));
    for call in 0..=calls_in(&script).await {
        let disk = SimulatedDisk::default();
        disk.state().skipped = skipped;
        disk.state().fault = Fault::PowerCut(call);
        let allowed = run(&disk, &script).await;

        let disk = disk.after_power_cut(random);
        disk.state().fault = Fault::PowerCut(random.random_range(0..8));
        drop(fixture::open(disk.clone()).await);
        let disk = disk.after_power_cut(random);
        let found = async {
            let store = fixture::open(disk).await?;
            store.maintain().await?;
            fixture::everything(&store).await
        };
        match found.await {
            Ok(found) if allowed.contains(&found) => {}
            found => {
                return Some(format!(
                    "seed {seed}, call {call}: {found:?}, not {allowed:?}"
                ));
            }
        }
    }
    None
}

#[tokio::test]
async fn a_power_cut_at_any_call_keeps_what_was_acknowledged() {
    for seed in 0..3 {
        assert_eq!(first_loss(seed, None).await, None);
    }
}

#[tokio::test]
async fn the_model_notices_each_missing_sync() {
    for folder in ["data", "log", "manifest"] {
        for sync in [Sync::Files(folder), Sync::Entries(folder)] {
            assert!(
                first_loss(0, Some(sync)).await.is_some(),
                "{sync:?} is not needed"
            );
        }
    }
}

#[tokio::test]
async fn a_full_disk_at_any_call_changes_nothing_and_writing_goes_on() {
    let script = script(3);
    for call in 0..calls_in(&script).await {
        let disk = SimulatedDisk::default();
        disk.state().fault = Fault::Full(call);
        let (mut store, mut model) = (None, Model::new());
        for step in &script {
            if let Err(error) = perform(&mut store, &disk, step).await {
                assert!(
                    matches!(error, Error::DiskFull { .. }),
                    "call {call}: {error}"
                );
                if let Some(store) = &store {
                    assert_eq!(
                        fixture::everything(store).await.unwrap(),
                        model,
                        "call {call}"
                    );
                }
                perform(&mut store, &disk, step).await.unwrap();
            }
            model = predict(&model, step);
        }
        disk.state().fault = Fault::PowerCut(0);
        drop(store);
        let disk = disk.after_power_cut(&mut StdRng::seed_from_u64(call as u64));
        let store = fixture::open(disk).await.unwrap();
        assert_eq!(
            fixture::everything(&store).await.unwrap(),
            model,
            "call {call}"
        );
    }
}
