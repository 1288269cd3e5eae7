//! Real files: damaged, missing, of another version, in use, and read by other Parquet readers.

use std::fs;
use std::path::{Path, PathBuf};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rand::prelude::*;
use terrane_store::{Error, LocalDisk, Result};

use crate::fixture::{self, Rows};

/// A database with a data file, and two commits in its log.
async fn database(folder: &Path) -> Rows {
    let store = fixture::open(LocalDisk::new(folder)).await.unwrap();
    let table = fixture::with_table(&store, &fixture::rows(0..10, 1))
        .await
        .unwrap();
    fixture::upsert_alone(&store, table, &fixture::rows(9..11, 2))
        .await
        .unwrap();
    fixture::scan(&store.begin(), table).await.unwrap()
}

fn only_file(folder: &Path, subfolder: &str) -> PathBuf {
    let files: Vec<_> = fs::read_dir(folder.join(subfolder)).unwrap().collect();
    assert_eq!(files.len(), 1);
    files[0].as_ref().unwrap().path()
}

async fn read(folder: &Path) -> Result<Rows> {
    let store = fixture::open(LocalDisk::new(folder)).await?;
    Ok(fixture::everything(&store)
        .await?
        .remove("t")
        .unwrap_or_default())
}

#[tokio::test]
async fn a_flipped_byte_is_harmless_or_names_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let expected = database(folder.path()).await;
    for subfolder in ["data", "log", "manifest"] {
        let file = only_file(folder.path(), subfolder);
        let (intact, mut noticed) = (fs::read(&file).unwrap(), 0);
        for place in (0..intact.len()).step_by(7) {
            let mut damaged = intact.clone();
            damaged[place] ^= 0x10;
            fs::write(&file, damaged).unwrap();
            match read(folder.path()).await {
                Ok(found) => assert_eq!(found, expected, "byte {place} of {subfolder}"),
                Err(error) => {
                    assert!(
                        error.to_string().contains(file.to_str().unwrap()),
                        "{error}"
                    );
                    noticed += 1;
                }
            }
        }
        assert!(noticed > 5, "{subfolder}");
        fs::write(&file, intact).unwrap();
    }
    assert_eq!(read(folder.path()).await.unwrap(), expected);
}

#[tokio::test]
async fn a_mangled_log_or_manifest_is_harmless_or_names_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let (expected, random) = (database(folder.path()).await, &mut StdRng::seed_from_u64(1));
    // The frame that ends a log is spared. Without it, damage to the last commit is a torn write.
    for (subfolder, spared) in [("log", 20), ("manifest", 0)] {
        let file = only_file(folder.path(), subfolder);
        let (intact, mut noticed) = (fs::read(&file).unwrap(), 0);
        for round in 0..300 {
            let (mut damaged, length) = (intact.clone(), random.random_range(1..60));
            let [from, to] =
                [(); 2].map(|()| random.random_range(0..intact.len() - spared - length));
            let range = to..to + length;
            match random.random_range(0..4) {
                0 => damaged[range].fill(*[0, 255].choose(random).unwrap()),
                1 => random.fill(&mut damaged[range]),
                2 => damaged.copy_within(from..from + length, to),
                _ => damaged[range].reverse(),
            }
            fs::write(&file, damaged).unwrap();
            match read(folder.path()).await {
                Ok(found) => assert_eq!(found, expected, "round {round} of {subfolder}"),
                Err(error) => {
                    assert!(
                        error.to_string().contains(file.to_str().unwrap()),
                        "{error}"
                    );
                    noticed += 1;
                }
            }
        }
        assert!(noticed > 150, "{subfolder}");
        fs::write(&file, intact).unwrap();
    }
}

#[tokio::test]
async fn a_missing_or_short_file_is_an_error_and_nothing_else_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let expected = database(folder.path()).await;
    for subfolder in ["data", "log", "manifest"] {
        let file = only_file(folder.path(), subfolder);
        let intact = fs::read(&file).unwrap();
        fs::write(&file, &intact[..10]).unwrap();
        assert!(matches!(
            read(folder.path()).await,
            Err(Error::Damaged { .. })
        ));
        fs::remove_file(&file).unwrap();
        let message = read(folder.path()).await.unwrap_err().to_string();
        assert!(message.contains(subfolder), "{message}");
        fs::write(&file, intact).unwrap();
        assert_eq!(read(folder.path()).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn another_format_version_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    database(folder.path()).await;
    let file = only_file(folder.path(), "manifest");
    let mut bytes = fs::read(&file).unwrap();
    bytes[8] = 99;
    fs::write(&file, &bytes).unwrap();
    let error = read(folder.path()).await.unwrap_err();
    assert!(
        matches!(error, Error::UnknownFormat { version: 99, .. }),
        "{error}"
    );
    assert_eq!(fs::read(&file).unwrap(), bytes);
}

#[tokio::test]
async fn a_folder_has_one_store_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let first = fixture::open(LocalDisk::new(folder.path())).await.unwrap();
    assert!(matches!(
        read(folder.path()).await,
        Err(Error::Locked { .. })
    ));
    drop(first);
    assert_eq!(read(folder.path()).await.unwrap(), Rows::new());
}

#[tokio::test]
async fn data_files_are_ordinary_parquet() {
    let folder = tempfile::tempdir().unwrap();
    database(folder.path()).await;
    let file = fs::File::open(only_file(folder.path(), "data")).unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
    assert_eq!(reader.metadata().num_row_groups(), 2);
    let batch = reader.build().unwrap().next().unwrap().unwrap();
    assert_eq!(
        batch.column(0).as_primitive::<Int64Type>().values()[..],
        Vec::from_iter(0..10)
    );
    assert_eq!(batch.column(2).as_string_view().value(9), "the value is 1");
}

#[tokio::test]
async fn garbage_goes_once_no_snapshot_needs_it_and_strangers_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    let expected = database(folder.path()).await;
    let (old, data) = (only_file(folder.path(), "data"), folder.path().join("data"));
    let (orphan, foreign) = (
        data.join(format!("{}.parquet", "a".repeat(32))),
        data.join("mine.parquet"),
    );
    fs::write(&orphan, "x").unwrap();
    fs::write(&foreign, "x").unwrap();

    let store = fixture::open(LocalDisk::new(folder.path())).await.unwrap();
    let reader = store.begin();
    let table = reader.snapshot().table("t").unwrap().id();
    store.optimize(table, &Default::default()).await.unwrap();
    assert_eq!(fixture::scan(&reader, table).await.unwrap(), expected);
    assert!(old.exists() && !orphan.exists());
    drop(reader);
    store.maintain().await.unwrap();
    assert!(!old.exists() && foreign.exists());
}
