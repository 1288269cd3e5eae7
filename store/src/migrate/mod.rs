//! Schema changes while a table is in use.
//!
//! A change that needs only the catalog is a new [`Definition`]: old segments are read through each column's
//! [`Origin`](crate::Origin). Any other converts the transaction's snapshot, a segment at a time, into new
//! files beside the old. Its commit then converts the rows that came meanwhile, until few are left, and holds
//! the table's writers only for those. One log record has the definition and the files, so before it they
//! are garbage and after it the change is whole.

mod catch_up;
mod convert;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::ArrayRef;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub(crate) use self::catch_up::CatchUp;
pub use self::convert::ConvertedSegments;
pub(crate) use self::convert::Step;
use crate::change::{Change, TableChange};
use crate::holds::Level;
use crate::{ColumnId, Definition, Result, Rewrite, TableId, TableReader, Transaction, maintain};

/// Some rows' columns, the last of which has their addresses in ascending order.
pub type AddressedRows = BoxStream<'static, Result<Vec<ArrayRef>>>;

/// What a schema change does to each row.
#[derive(Clone)]
pub struct Conversion {
    /// The columns that it reads, of the old definition.
    pub inputs: Vec<ColumnId>,
    /// The columns that it gives, which are new. With none, it only checks rows.
    pub outputs: Vec<ColumnId>,
    /// Turns inputs into outputs. It is given only rows that exist, and those that it leaves out are deleted.
    /// An error refuses the change.
    pub convert: Arc<dyn Fn(AddressedRows) -> AddressedRows + Send + Sync>,
    /// How many segments to convert at once.
    pub threads: usize,
    /// Counts the rows that have been read.
    pub progress: Arc<AtomicU64>,
}

/// A schema change that was committed. The store only keeps these for its caller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the columns of system.migrations")]
pub struct Migration {
    pub table_name: String,
    pub sql: String,
    pub method: String,
    pub started_at: i64,
    pub elapsed_ms: f64,
    pub rows: u64,
    pub bytes_written: u64,
}

impl TableReader {
    /// A worker's part of [`Transaction::migrate`]: it converts every segment of an excerpt, all of them stored.
    pub async fn convert(
        &self,
        definition: Definition,
        conversion: Conversion,
    ) -> Result<ConvertedSegments> {
        let mut step = Step::new(
            self.table.definition.clone(),
            definition.finished(),
            conversion,
        );
        step.run(self, |_| false).await?;
        Ok(step.into_converted())
    }
}

impl Transaction {
    /// Readies a table for a change that goes through its rows, and moves on to the newest commit. The
    /// transaction must have no changes. With `holds_writers`, no other commits rows there until it ends.
    pub async fn prepare_to_migrate(&mut self, table: TableId, holds_writers: bool) -> Result<()> {
        self.holds.push(self.shared.holds.hold(table, Level::Calm));
        if holds_writers {
            self.hold_writers(table).await;
        } else {
            maintain::flush_large_tails(&self.shared, table).await?;
        }
        self.restart();
        Ok(())
    }

    /// For planning as if a table had another definition. It cannot be committed.
    pub fn preview(&self, table: TableId, definition: Definition) -> Result<Self> {
        let mut view = self.snapshot().clone();
        Arc::make_mut(&mut view).apply(&Change::Define(table, definition.finished()))?;
        Ok(Self::reading(&self.shared, view).begun_at(self.now()))
    }

    /// Gives a table any new definition. Its new columns have ids from [`Definition::new_column_id`], and get
    /// their values from the conversion, or else from their origins. A new key is checked for repeats. The
    /// conversion leaves out the segments that workers have converted, as this transaction sees them.
    pub async fn migrate(
        &mut self,
        table: TableId,
        definition: Definition,
        conversion: Option<(Conversion, Vec<ConvertedSegments>)>,
    ) -> Result<()> {
        let (before, after) = (self.reader(table), definition.finished());
        if let Some((conversion, by_workers)) = conversion {
            self.holds.push(self.shared.holds.hold(table, Level::Calm));
            let mut step = Step::new(before.table.definition.clone(), after.clone(), conversion);
            for converted in by_workers {
                step.accept(&before, converted).await?;
            }
            for change in step.run(&before, |_| false).await?.0 {
                self.apply(table, change)?;
            }
            self.written.entry(table).or_default().steps.push(step);
        }
        self.edit_catalog(Change::Define(table, after.clone()))?;
        if !after.has_keys_of(&before.table.definition) {
            let (keys, latest) = self.reader(table).index_of_distinct_keys().await?;
            self.written.entry(table).or_default().keys = Arc::new(keys.into());
            self.apply(table, TableChange::Clock(latest))?;
        }
        Ok(())
    }

    /// Claims as many of a table's segments as it can, to be written again in another order.
    pub async fn begin_rewrite(&mut self, table: TableId) -> Result<Rewrite> {
        let (reader, mut claims) = (self.reader(table), Vec::new());
        for segment in reader
            .table
            .segments
            .iter()
            .filter(|segment| !self.is_own(table, segment.id))
        {
            claims.extend(
                self.shared
                    .claims
                    .try_claim(table, segment.id)
                    .map(|claim| (segment, claim)),
            );
        }
        // Through the committer, which may be adding rows to a tail that it saw unclaimed.
        let newest = self.shared.ask(crate::commit::Request::Snapshot).await?;
        claims.retain(|(segment, _)| {
            let now = newest
                .tables
                .get(&table)
                .and_then(|newest| newest.segment(segment.id));
            now.is_some_and(|now| {
                now.row_count == segment.row_count && Arc::ptr_eq(&now.lineage, &segment.lineage)
            })
        });
        let (segments, claims): (Vec<_>, _) = claims
            .into_iter()
            .map(|(segment, claim)| (segment.clone(), claim))
            .unzip();
        let mut claimed = reader.table.clone();
        Arc::make_mut(&mut claimed).segments = segments;
        Ok(Rewrite::new(
            TableReader::plain(&self.shared, claimed, &reader.io),
            claims,
        ))
    }

    /// Makes the rewrite part of the commit. Only then does the order of the rows change.
    pub async fn finish_rewrite(&mut self, rewrite: Rewrite) -> Result<()> {
        if !rewrite.reader().table.segments.is_empty() {
            let mut swap = rewrite.finish().await?;
            swap.definition = self.snapshot().tables[&swap.table].definition.clone();
            self.written
                .entry(swap.table)
                .or_default()
                .swap
                .replace(swap);
        }
        Ok(())
    }

    /// Adds to the history that is committed with the transaction.
    pub fn record_migration(&mut self, migration: Migration) -> Result<()> {
        self.edit_catalog(Change::Migrated(Arc::new(migration)))
    }
}
