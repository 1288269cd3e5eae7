//! A continuous query's two hidden tables, and the writing of its changes to them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, TimestampMicrosecondArray,
    UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use hashbrown::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;
use terrane_store::{
    ClockKind, Column, Continuous, Definition, Derivation, EventTime, HIDDEN, Table, TableId,
    Transaction, is_storable,
};

use super::delta::{Codec, Delta, net};
use crate::error::refuse;
use crate::table::changes::{COMMIT_COLUMN, DIFF_COLUMN};
use crate::table::read_all;
use crate::{Result, types};

/// The most changes in one commit to one query. A join that has lost its condition passes it at once.
const MOST_CHANGES: i64 = 1 << 28;

/// The query's columns as they are stored. Refuses those that cannot be.
pub(crate) fn check_columns(fields: &[Field]) -> Result<Vec<Field>> {
    let check = |field: &Field| {
        let stored = types::stored_field(field);
        if !is_storable(stored.data_type()) || Codec::new([stored.data_type().clone()]).is_err() {
            refuse!(
                Unsupported,
                "column \"{}\" has type {}, which a continuous query cannot keep",
                field.name(),
                types::column_type_name(field)
            );
        } else if [COMMIT_COLUMN, DIFF_COLUMN].contains(&&*field.name().to_lowercase()) {
            refuse!(
                Invalid,
                "changes() has a column \"{}\" of its own; give the query's another name",
                field.name()
            );
        }
        Ok(stored)
    };
    fields.iter().map(check).collect()
}

/// The answer has the query's columns, then a serial key. The log has the columns of `changes()`, then
/// when the change was made, and the commit of the changes before it. Rows expire from the log after `retain`.
pub(crate) fn define_tables(
    transaction: &mut Transaction,
    name: &str,
    columns: &Schema,
    retain: i64,
) -> Result<Continuous> {
    let own = columns.fields().iter().map(|field| field.as_ref().clone());
    let plain = |name: &str, data_type| Field::new(name, data_type, true);
    let definition = |kind: &str, fields: Vec<Field>| {
        let column = |(id, field): (_, Field)| Column {
            metadata: field.metadata().clone(),
            ..Column::new(id, field.name(), field.data_type().clone())
        };
        Definition::new(
            format!("{HIDDEN}{kind} of {name}"),
            (0..).zip(fields).map(column).collect(),
        )
    };
    let mut answer = definition(
        "answer",
        own.clone()
            .chain([plain("terrane serial", DataType::Int64)])
            .collect(),
    );
    answer.key = vec![columns.fields().len() as u32];
    let first = [
        plain(COMMIT_COLUMN, DataType::Int64),
        plain(DIFF_COLUMN, DataType::Int32),
    ];
    let last = [
        plain("terrane time", types::TIMESTAMP),
        plain("terrane previous", DataType::Int64),
    ];
    let mut changes = definition(
        "changes",
        first.into_iter().chain(own).chain(last).collect(),
    );
    changes.event_time = Some(EventTime {
        column: changes.columns.len() as u32 - 2,
        valid_for: Some(retain),
        clock: ClockKind::Wall,
    });
    Ok(Continuous {
        answer: transaction.create_table(answer)?,
        changes: transaction.create_table(changes)?,
    })
}

/// A query's answer or log, as far as the commit has been made.
pub(super) fn hidden_table<'a>(commit: &'a Derivation, id: TableId) -> &'a Arc<Table> {
    commit
        .after()
        .table_by_id(id)
        .expect("it is dropped with its query")
}

/// The stored answer, by row.
pub(super) struct Answer {
    tables: Continuous,
    types: Vec<DataType>,
    codec: Codec,
    /// A serial for each copy of a row.
    serials: HashMap<Vec<u8>, SmallVec<i64, 1>>,
    next_serial: i64,
}

impl Answer {
    pub async fn load(commit: &Derivation<'_, '_>, tables: Continuous) -> Result<Self> {
        let table = hidden_table(commit, tables.answer);
        let (_, mut columns) =
            read_all(&commit.reader(table), &table.definition().column_ids()).await?;
        let serials = columns.pop().expect("it has a key");
        let types = columns
            .iter()
            .map(|column| column.data_type().clone())
            .collect_vec();
        let mut answer = Self {
            tables,
            codec: Codec::new(types.clone())?,
            types,
            serials: HashMap::new(),
            next_serial: 0,
        };
        let rows = answer.codec.encode(&columns)?;
        for (row, &serial) in serials
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .enumerate()
        {
            answer
                .serials
                .entry_ref(rows.get(row))
                .or_default()
                .push(serial);
            answer.next_serial = answer.next_serial.max(serial + 1);
        }
        Ok(answer)
    }

    /// The columns in their stored types.
    fn stored(&self, delta: Delta) -> Result<Delta> {
        let columns = delta
            .columns
            .iter()
            .zip(&self.types)
            .map(|(column, to)| types::cast(column, to, false));
        Ok(Delta {
            columns: columns.try_collect()?,
            ..delta
        })
    }

    /// Makes the answer these rows, and logs only how they differ from it.
    pub async fn replace(&mut self, commit: &mut Derivation<'_, '_>, rows: Delta) -> Result<()> {
        let columns = self.codec.decode(self.serials.keys().map(|row| &**row))?;
        let old = Delta {
            columns,
            weights: self
                .serials
                .values()
                .map(|copies| -(copies.len() as i64))
                .collect(),
        };
        self.apply(commit, Delta::concat(vec![old, self.stored(rows)?])?)
            .await
    }

    pub async fn apply(&mut self, commit: &mut Derivation<'_, '_>, delta: Delta) -> Result<()> {
        if delta.is_empty() {
            return Ok(());
        }
        let delta = self.stored(delta)?;
        let rows = self.codec.encode(&delta.columns)?;
        let net = net((0..delta.len()).map(|row| rows.get(row)), &delta.weights);
        if net
            .iter()
            .map(|(_, weight)| weight.abs())
            .fold(0, i64::saturating_add)
            > MOST_CHANGES
        {
            refuse!(
                TooComplex,
                "one commit would make over {MOST_CHANGES} changes to the answer"
            );
        }
        let (mut left, mut entered, mut gone, first_serial) =
            (Vec::new(), Vec::new(), Vec::new(), self.next_serial);
        for (place, weight) in net {
            let (row, copies) = (
                rows.get(place as usize),
                std::iter::repeat_n(place, weight.unsigned_abs() as usize),
            );
            let serials = self.serials.entry_ref(row).or_default();
            if weight > 0 {
                serials.extend(self.next_serial..self.next_serial + weight);
                self.next_serial += weight;
                entered.extend(copies);
                continue;
            }
            let Some(kept) = serials.len().checked_sub(copies.len()) else {
                refuse!(Internal, "a row left the answer that was not in it");
            };
            gone.extend(serials.drain(kept..));
            left.extend(copies);
            if kept == 0 {
                self.serials.remove(row);
            }
        }
        let (exits, count) = (left.len(), left.len() + entered.len());
        if count == 0 {
            return Ok(());
        }
        let places = UInt32Array::from([left, entered].concat());
        let changed: Vec<_> = delta
            .columns
            .iter()
            .map(|column| take(column, &places, None))
            .try_collect()?;

        let Continuous { answer, changes } = self.tables;
        if exits > 0 {
            commit
                .delete(answer, &[Arc::new(Int64Array::from(gone))])
                .await?;
        }

        let batch = |commit: &Derivation, id, columns| {
            RecordBatch::try_new(
                hidden_table(commit, id).definition().schema().clone(),
                columns,
            )
        };
        if exits < count {
            let serials: ArrayRef =
                Arc::new(Int64Array::from_iter_values(first_serial..self.next_serial));
            let columns = changed
                .iter()
                .map(|column| column.slice(exits, count - exits))
                .chain([serials]);
            commit
                .insert(answer, batch(commit, answer, columns.collect())?)
                .await?;
        }
        // The answer has no use for its clock, which keeps the commit of its last change instead.
        let (number, previous) = (
            commit.after().commit() as i64,
            hidden_table(commit, answer).clock().max(0),
        );
        commit.advance_clock(answer, number)?;
        let now = commit.now().max(hidden_table(commit, changes).clock());
        let diffs = (0..count).map(|row| if row < exits { -1 } else { 1 });
        let first: [ArrayRef; 2] = [
            Arc::new(Int64Array::from_value(number, count)),
            Arc::new(Int32Array::from_iter_values(diffs)),
        ];
        let last: [ArrayRef; 2] = [
            Arc::new(TimestampMicrosecondArray::from_value(now, count)),
            Arc::new(Int64Array::from_value(previous, count)),
        ];
        Ok(commit
            .insert(
                changes,
                batch(commit, changes, [&first[..], &changed, &last].concat())?,
            )
            .await?)
    }
}
