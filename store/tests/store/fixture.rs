//! Keyed tables of `(key, value, value as text)`, with sizes so small that a few rows reach every path.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Int64Type};
use futures::{StreamExt, TryStreamExt};
use terrane_store::*;

pub type Rows = BTreeMap<i64, i64>;

#[derive(Debug)]
struct Stopped;

impl Clock for Stopped {
    fn now_micros(&self) -> i64 {
        0
    }
}

pub fn options() -> Options {
    Options {
        clock: Arc::new(Stopped),
        cache_bytes: 0,
        cache_loan: None,
        index_bytes: u64::MAX,
        index_meter: None,
        background: false,
        locator: None,
        deriver: None,
        pacer: None,
        sizes: Sizes {
            row_group_rows: 8,
            segment_rows: 32,
            log_bytes: 6000,
        },
    }
}

pub async fn open(disk: impl Disk + 'static) -> Result<Store> {
    Store::open(Location::Folder(Arc::new(disk)), options()).await
}

pub fn create(transaction: &mut Transaction, name: &str) -> Result<TableId> {
    let types = [DataType::Int64, DataType::Int64, DataType::Utf8View];
    let columns = (0..)
        .zip(types)
        .map(|(id, t)| Column::new(id, format!("c{id}"), t));
    let mut definition = Definition::new(name, columns.collect());
    definition.key = vec![0];
    transaction.create_table(definition)
}

pub async fn with_table(store: &Store, rows: &Rows) -> Result<TableId> {
    let mut transaction = store.begin();
    let table = create(&mut transaction, "t")?;
    upsert(&mut transaction, table, rows).await?;
    transaction.commit().await.map(|()| table)
}

pub fn rows(keys: std::ops::Range<i64>, value: i64) -> Rows {
    keys.map(|key| (key, value)).collect()
}

fn value_columns(values: impl Iterator<Item = i64> + Clone) -> [ArrayRef; 2] {
    let texts = values.clone().map(|value| format!("the value is {value}"));
    [
        Arc::new(Int64Array::from_iter_values(values)),
        Arc::new(StringViewArray::from_iter_values(texts)),
    ]
}

pub async fn stage(transaction: &Transaction, table: TableId, rows: &Rows) -> Result<Staged> {
    let reader = transaction.reader(table);
    let mut columns: Vec<ArrayRef> =
        vec![Arc::new(Int64Array::from_iter_values(rows.keys().copied()))];
    columns.extend(value_columns(rows.values().copied()));
    let mut loader = reader.loader();
    loader
        .push(RecordBatch::try_new(
            reader.table().definition().schema().clone(),
            columns,
        )?)
        .await?;
    loader.finish().await
}

pub async fn upsert(transaction: &mut Transaction, table: TableId, rows: &Rows) -> Result<()> {
    let staged = stage(transaction, table, rows).await?;
    transaction
        .insert(staged, OnConflict::Replace)
        .await
        .map(drop)
}

/// An upsert that is a whole transaction, and is resolved by the committer.
pub async fn upsert_alone(store: &Store, table: TableId, rows: &Rows) -> Result<()> {
    let transaction = store.begin();
    let staged = stage(&transaction, table, rows).await?;
    transaction
        .insert_and_commit(staged, OnConflict::Replace)
        .await
        .map(drop)
}

async fn find(transaction: &Transaction, table: TableId, rows: &Rows) -> Result<Vec<RowAddress>> {
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.keys().copied()));
    Ok(transaction
        .reader(table)
        .locate(&[keys])
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// Deletes those of the keys that exist.
pub async fn delete(transaction: &mut Transaction, table: TableId, rows: &Rows) -> Result<()> {
    let found = find(transaction, table, rows).await?;
    transaction.delete(table, found)
}

/// Gives `value` to those of the keys that exist.
pub async fn update(
    transaction: &mut Transaction,
    table: TableId,
    rows: &Rows,
    value: i64,
) -> Result<()> {
    let found = find(transaction, table, rows).await?;
    let values = value_columns(std::iter::repeat_n(value, found.len()));
    let ids = transaction.reader(table).table().definition().column_ids();
    transaction
        .update(table, &found, &ids[1..], &values)
        .await
        .map(drop)
}

/// Gives the table new columns for its values, which are one more, and drops the keys that 7 divides.
pub async fn convert(transaction: &mut Transaction, table: TableId) -> Result<()> {
    let mut definition = transaction.reader(table).table().definition().edited();
    let inputs = definition.column_ids()[..2].to_vec();
    for place in [1, 2] {
        definition.columns[place].id = definition.new_column_id();
    }
    let convert = |columns: Vec<ArrayRef>| {
        let [keys, values] =
            [0, 1].map(|place| columns[place].as_primitive::<Int64Type>().values());
        let kept: BooleanArray = keys.iter().map(|key| key % 7 != 0).collect();
        let outputs = value_columns(values.iter().map(|value| value + 1))
            .into_iter()
            .chain([columns[2].clone()]);
        outputs
            .map(|column| arrow::compute::filter(&column, &kept).unwrap())
            .collect()
    };
    let conversion = Conversion {
        inputs,
        outputs: definition.column_ids()[1..].to_vec(),
        convert: Arc::new(move |rows| rows.map_ok(convert).boxed()),
        threads: 1,
        progress: Arc::default(),
    };
    transaction
        .migrate(table, definition, Some((conversion, Vec::new())))
        .await
}

/// Replaces the table's last column with a cast of it, in the catalog alone.
pub async fn recast(transaction: &mut Transaction, table: TableId) -> Result<()> {
    let mut definition = transaction.reader(table).table().definition().edited();
    definition.columns[2].origin = Some(Origin::Cast(Arc::new(definition.columns[2].clone())));
    definition.columns[2].id = definition.new_column_id();
    transaction.migrate(table, definition, None).await
}

/// Scans a table, and checks that no key repeats and that its columns are in step.
pub async fn scan(transaction: &Transaction, table: TableId) -> Result<Rows> {
    let (reader, mut rows) = (transaction.reader(table), Rows::new());
    for group in reader.table().row_groups() {
        let segment = reader.segment(
            group.segment,
            &reader.table().definition().column_ids(),
            vec![group.index],
        );
        for piece in segment.read(group.index).await? {
            let (count, columns) = piece.into_live()?;
            for row in 0..count {
                let [key, value] =
                    [0, 1].map(|c| columns[c].as_primitive::<Int64Type>().value(row));
                assert_eq!(
                    columns[2].as_string_view().value(row),
                    format!("the value is {value}")
                );
                assert_eq!(rows.insert(key, value), None, "key {key} repeats");
            }
        }
    }
    Ok(rows)
}

pub async fn everything(store: &Store) -> Result<BTreeMap<String, Rows>> {
    let (transaction, mut tables) = (store.begin(), BTreeMap::new());
    for table in transaction.snapshot().tables() {
        tables.insert(
            table.definition().name.clone(),
            scan(&transaction, table.id()).await?,
        );
    }
    Ok(tables)
}
