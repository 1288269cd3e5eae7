//! Reading a continuous query's log: `changes()`, and subscriptions.
//!
//! A reader is only a position. So one that stops slows no writer and holds no memory, and learns when it
//! goes on whether `retain` has dropped anything that it has not seen.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryStreamExt, stream};
use terrane_store::{
    Continuous, Definition, Snapshot, Store, Table, TableReader, Transaction, View,
};

use super::{find_view, folded, stored_name};
use crate::error::refuse;
use crate::{Error, Result};

pub(crate) const COMMIT_COLUMN: &str = "_commit";
pub(crate) const DIFF_COLUMN: &str = "_diff";
/// A batch ends with the commit that takes it past this many rows.
const BATCH_ROWS: usize = 8192;

/// A continuous query's stored name and its tables.
pub(crate) fn find_continuous<'a>(
    snapshot: &'a Snapshot,
    name: &str,
) -> Result<(&'a str, Continuous)> {
    let stored = stored_name(snapshot, name).ok_or_else(|| Error::no_continuous_query(name))?;
    match find_view(snapshot, name).and_then(|view| view.continuous) {
        Some(tables) => Ok((stored, tables)),
        None => refuse!(Invalid, "\"{stored}\" is not a continuous query"),
    }
}

/// What is stored about a continuous query, as the metadata of its answer's last column.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Status {
    /// The commit that created it.
    pub created: i64,
    /// Why its answer is behind: it failed on the rows that were left when others expired.
    pub failure: Option<String>,
}

impl Status {
    pub fn of(answer: &Table) -> Self {
        let metadata = &answer
            .definition()
            .columns
            .last()
            .expect("it has a key")
            .metadata;
        Self {
            created: metadata
                .get("created")
                .and_then(|commit| commit.parse().ok())
                .unwrap_or(0),
            failure: metadata.get("failure").cloned(),
        }
    }

    /// The answer's definition with this status.
    pub fn stored_in(self, answer: &Table) -> Definition {
        let entries = [
            ("created", Some(self.created.to_string())),
            ("failure", self.failure),
        ];
        let metadata = entries
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let definition = Definition::clone(answer.definition());
        let last = definition.columns.len() - 1;
        definition.with_metadata(last, metadata.collect())
    }
}

/// Whether the view is, or is built on, a continuous query whose stored answer is behind.
pub(crate) fn is_behind(snapshot: &Snapshot, view: &View) -> bool {
    let answer = view
        .continuous
        .and_then(|tables| snapshot.table_by_id(tables.answer));
    let mut under = view
        .depends_on
        .iter()
        .filter_map(|name| find_view(snapshot, name));
    answer.is_some_and(|answer| Status::of(answer).failure.is_some())
        || under.any(|view| is_behind(snapshot, view))
}

/// A log at one snapshot.
#[derive(Clone, Debug)]
pub(crate) struct Log {
    pub name: String,
    reader: TableReader,
    /// The commit of the newest change, kept or not.
    last: i64,
    /// The snapshot's own.
    newest: i64,
    status: Status,
    /// `_commit`, `_diff`, and the query's columns.
    pub schema: SchemaRef,
}

impl Log {
    pub fn open(transaction: &Transaction, name: &str, tables: Continuous) -> Result<Self> {
        let Some(answer) = transaction.snapshot().table_by_id(tables.answer) else {
            refuse!(UndefinedTable, "continuous query \"{name}\" was dropped");
        };
        let reader = transaction.reader(tables.changes);
        let fields = reader.table().definition().schema().fields();
        let schema = Arc::new(Schema::new(&fields[..fields.len() - 2]));
        Ok(Self {
            name: name.to_owned(),
            last: answer.clock().max(0),
            newest: transaction.snapshot().commit() as i64,
            status: Status::of(answer),
            reader,
            schema,
        })
    }

    /// The log and the position that the arguments of `changes()` name.
    pub fn called_with(transaction: &Transaction, arguments: &[Expr]) -> Result<(Self, i64)> {
        let name = arguments
            .first()
            .and_then(|name| name.as_literal()?.try_as_str()?);
        let position = |since: &Expr| {
            since
                .as_literal()
                .filter(|since| since.data_type().is_integer())?
                .cast_to(&DataType::Int64)
                .ok()?
                .try_into()
                .ok()
        };
        let (Some(name), Some(since @ 0..), ..=2) = (
            name,
            arguments.get(1).map_or(Some(0), position),
            arguments.len(),
        ) else {
            refuse!(
                Invalid,
                "write changes('name', since => 0), with a continuous query's name and the number of a commit"
            );
        };
        let (name, tables) = find_continuous(transaction.snapshot(), name)?;
        Ok((Self::open(transaction, name, tables)?, since))
    }

    /// Refuses a position that this query never gave.
    fn check(&self, since: i64) -> Result<()> {
        let (name, created, newest) = (&self.name, self.status.created, self.newest);
        if since > newest {
            refuse!(
                BadOption,
                "there has been no commit {since} yet; the newest is {newest}"
            );
        } else if (1..created).contains(&since) {
            refuse!(
                PositionExpired,
                "\"{name}\" was created in commit {created}, so {since} is no position of its; start again from 0"
            );
        }
        Ok(())
    }

    /// The row groups that may have changes after `since`, in order.
    async fn row_groups_after(&self, since: i64) -> Result<Vec<(usize, usize)>> {
        let mut found = Vec::new();
        for (place, segment) in self.reader.table().segments().iter().enumerate().rev() {
            for index in (0..segment.row_group_count()).rev() {
                let newest = match segment
                    .statistics(0, index)
                    .and_then(|commits| commits.integer_range())
                {
                    Some((_, newest)) => Some(newest as i64),
                    None => {
                        let (_, commits) = self
                            .reader
                            .segment(place, &[0], vec![index])
                            .read(index)
                            .await?
                            .remove(0)
                            .into_live()?;
                        commits[0]
                            .as_primitive::<Int64Type>()
                            .values()
                            .last()
                            .copied()
                    }
                };
                if newest.is_none_or(|newest| newest <= since) {
                    return Ok(found.into_iter().rev().collect());
                }
                found.push((place, index));
            }
        }
        Ok(found.into_iter().rev().collect())
    }

    /// The changes of the next few commits after `since`, each commit whole, and the last of those commits.
    pub async fn read(&self, since: i64) -> Result<Option<(RecordBatch, i64)>> {
        self.check(since)?;
        if since >= self.last {
            if let Some(failure) = &self.status.failure {
                refuse!(
                    PositionExpired,
                    "continuous query \"{}\" has failed since rows expired, and goes on at the first write that lets it: {failure}",
                    self.name
                );
            }
            return Ok(None);
        }
        let (ids, width) = (
            self.reader.table().definition().column_ids(),
            self.schema.fields().len(),
        );
        let (mut batches, mut count, mut last, mut oldest) = (Vec::new(), 0, since, self.last);
        'log: for (place, index) in self.row_groups_after(since).await? {
            for piece in self
                .reader
                .segment(place, &ids, vec![index])
                .read(index)
                .await?
            {
                let (_, columns) = piece.into_live()?;
                let commits = columns[0].as_primitive::<Int64Type>().values();
                let start = commits.partition_point(|&commit| commit <= since);
                let end = if count < BATCH_ROWS {
                    commits.len()
                } else {
                    commits.partition_point(|&commit| commit <= last)
                };
                if start < end {
                    if count == 0 {
                        oldest = columns[width + 1].as_primitive::<Int64Type>().value(start);
                    }
                    (count, last) = (count + end - start, commits[end - 1]);
                    batches.push(
                        RecordBatch::try_new(self.schema.clone(), columns[..width].to_vec())?
                            .slice(start, end - start),
                    );
                }
                if end < commits.len() {
                    break 'log;
                }
            }
        }
        if oldest > since {
            refuse!(
                PositionExpired,
                "the changes of \"{}\" that are kept start after commit {oldest}, not {since}; read its answer again, or raise retain",
                self.name
            );
        }
        Ok(Some((concat_batches(&self.schema, &batches)?, last)))
    }

    /// The table that `changes()` gives.
    pub fn since(mut self, since: i64) -> Result<Arc<dyn TableProvider>> {
        self.schema = folded(&self.schema);
        Ok(Arc::new(StreamingTable::try_new(
            self.schema.clone(),
            vec![Arc::new(Since(self, since))],
        )?))
    }
}

#[derive(Debug)]
struct Since(Log, i64);

impl PartitionStream for Since {
    fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let next = |(log, since): (Log, i64)| async move {
            Result::<_>::Ok(
                log.read(since)
                    .await?
                    .map(|(batch, last)| (batch, (log, last))),
            )
        };
        let batches = stream::try_unfold((self.0.clone(), self.1), next).err_into();
        Box::pin(RecordBatchStreamAdapter::new(
            self.0.schema.clone(),
            batches,
        ))
    }
}

/// The changes after `since`, and then each as it is committed. Without a position, it starts from now.
pub(crate) fn subscribe(
    store: Store,
    name: &str,
    since: Option<u64>,
) -> Result<SendableRecordBatchStream> {
    let (published, transaction) = (store.watch(), store.begin());
    let (name, tables) = find_continuous(transaction.snapshot(), name)?;
    let (name, newest) = (name.to_owned(), transaction.snapshot().commit());
    let since = since.unwrap_or(newest).min(i64::MAX as u64);
    let log = Log::open(&transaction, &name, tables)?;
    log.check(since as i64)?;
    let schema = log.schema;
    let next = move |(mut published, since): (tokio::sync::watch::Receiver<()>, i64)| {
        let (store, name) = (store.clone(), name.clone());
        async move {
            loop {
                published.mark_unchanged();
                let log = Log::open(&store.begin(), &name, tables)?;
                if let Some((batch, last)) = log.read(since).await? {
                    return Result::<_>::Ok(Some((batch, (published, last))));
                }
                drop(log);
                if published.changed().await.is_err() {
                    return Ok(None);
                }
            }
        }
    };
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        schema,
        stream::try_unfold((published, since as i64), next).err_into(),
    )))
}
