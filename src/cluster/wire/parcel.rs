//! All that one task is told: its plan, the parts of tables that it reads, and perhaps an errand.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use terrane_store::{TableReader, Transaction, compacted};

use super::Expressions;
use super::errors::garbled;
use super::nodes::{self, Node, Packer};
use crate::Result;
use crate::optimizer::scan_of;
use crate::table::Share;
use crate::workers::Errand;

/// Its last blob is its [`Contents`], which name the others by their places.
#[derive(Clone, PartialEq, prost::Message)]
pub(in crate::cluster) struct Parcel {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub blobs: Vec<Bytes>,
}

/// What is the same for all of a statement's tasks.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::cluster) struct Manner {
    /// The database's folder or URL.
    pub home: String,
    /// Those that are not as they were when it was opened.
    pub settings: Vec<(String, String)>,
    pub has_own_operators: bool,
    pub in_order: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Contents {
    manner: Manner,
    nodes: Vec<Node>,
    /// For each scan, with its excerpt.
    shares: Vec<(Arc<Share>, usize)>,
    errand: Option<PackedErrand>,
    /// The excerpt of the errand's table.
    table: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
struct PackedErrand {
    orders: usize,
    expressions: Vec<usize>,
    batches: Vec<usize>,
    now: i64,
    /// For each tile, what to put in its place so that the shuffle takes its rows to its worker.
    labels: Vec<u32>,
}

/// A stage's parcel, without what differs between its tasks.
#[derive(Clone)]
pub(in crate::cluster) struct Draft {
    contents: Contents,
    blobs: Vec<Bytes>,
}

impl Draft {
    /// Also gives the plan's scans of stored tables, each of which needs a share.
    pub fn new(
        manner: &Manner,
        plan: &LogicalPlan,
        errand: Option<(&Errand, Vec<u32>)>,
        expressions: &Expressions,
    ) -> Result<(Self, Vec<TableScan>)> {
        let mut packer = Packer {
            expressions,
            nodes: Vec::new(),
            blobs: Vec::new(),
            scans: Vec::new(),
        };
        packer.plan(plan)?;
        let errand = errand.map(|(errand, labels)| {
            let expressions = packer.list(&errand.expressions)?;
            let mut put = |blob: Bytes| {
                packer.blobs.push(blob);
                packer.blobs.len() - 1
            };
            let batch = |batch: &RecordBatch| Result::<_>::Ok(put(packed_rows(batch)?));
            Result::<_>::Ok(PackedErrand {
                batches: errand.batches.iter().map(batch).try_collect()?,
                orders: put(errand.orders.clone()),
                expressions,
                now: errand.now,
                labels,
            })
        });
        let contents = Contents {
            manner: manner.clone(),
            errand: errand.transpose()?,
            nodes: packer.nodes,
            shares: Vec::new(),
            table: None,
        };
        Ok((
            Self {
                contents,
                blobs: packer.blobs,
            },
            packer.scans,
        ))
    }

    pub fn finish(
        mut self,
        shares: Vec<(Arc<Share>, Bytes)>,
        table: Option<Bytes>,
    ) -> Result<Parcel> {
        let mut put = |blob| {
            self.blobs.push(blob);
            self.blobs.len() - 1
        };
        self.contents.shares = shares
            .into_iter()
            .map(|(share, excerpt)| (share, put(excerpt)))
            .collect();
        self.contents.table = table.map(&mut put);
        put(serde_json::to_vec(&self.contents).map_err(garbled)?.into());
        Ok(Parcel { blobs: self.blobs })
    }
}

/// A parcel as its worker has opened it.
pub(in crate::cluster) struct Opened {
    pub manner: Manner,
    pub plan: LogicalPlan,
    /// Of the stored tables that it scans.
    pub rows: usize,
    /// With a transaction that has its table, and its labels.
    pub errand: Option<(Errand, Transaction, Vec<u32>)>,
}

impl Parcel {
    /// `open` reads an excerpt of a table of the database at some home.
    pub fn open(
        &self,
        expressions: &Expressions,
        open: impl Fn(&str, &[u8]) -> Result<(Transaction, TableReader)>,
    ) -> Result<Opened> {
        let (contents, blobs) = self
            .blobs
            .split_last()
            .ok_or_else(|| garbled("a parcel is empty"))?;
        let Contents {
            manner,
            nodes,
            shares,
            errand,
            table,
        } = serde_json::from_slice(contents).map_err(garbled)?;
        let mut rows = 0;
        let plan = nodes::unpack(nodes, blobs, expressions, |place, columns| {
            let (share, excerpt) = &shares[place];
            let (table, projection, count) = share.open(open(&manner.home, &blobs[*excerpt])?.1);
            rows += count;
            let mut scan = scan_of(provider_as_source(Arc::new(table)), columns);
            if let LogicalPlan::TableScan(scan) = &mut scan {
                scan.projection = Some(projection);
            }
            Ok(scan)
        })?;
        let errand = errand.zip(table).map(|(packed, table)| {
            let (transaction, table) = open(&manner.home, &blobs[table])?;
            rows += table.table().undeleted_rows();
            let errand = Errand {
                orders: blobs[packed.orders].clone(),
                expressions: packed
                    .expressions
                    .iter()
                    .map(|&blob| expressions.decode(&blobs[blob], &[]))
                    .try_collect()?,
                batches: packed
                    .batches
                    .iter()
                    .map(|&blob| unpacked_rows(&blobs[blob]))
                    .try_collect()?,
                table,
                now: packed.now,
            };
            Result::<_>::Ok((errand, transaction, packed.labels))
        });
        let errand = errand.transpose()?;
        Ok(Opened {
            manner,
            plan: Arc::unwrap_or_clone(plan),
            rows,
            errand,
        })
    }
}

fn packed_rows(rows: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(&compacted(rows)?)?;
    Ok(writer.into_inner()?.into())
}

fn unpacked_rows(bytes: &[u8]) -> Result<RecordBatch> {
    Ok(StreamReader::try_new(bytes, None)?
        .next()
        .ok_or_else(|| garbled("a merged input is missing"))??)
}
