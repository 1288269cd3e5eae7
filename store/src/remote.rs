//! Lets workers read and write a database's data files while one process has it open.
//!
//! A worker takes no lock, reads no log and deletes nothing. It is told what to read by an excerpt of a table, and
//! describes the files that it writes, which are garbage unless the owner commits them.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::cache::Cache;
use crate::change::{Change, Record, TableChange};
use crate::format::file::DataFile;
use crate::garbage::{Garbage, is_ours};
use crate::manifest::changes_building;
use crate::storage::Storage;
use crate::store::Shared;
use crate::table::segment::{Files, Rows};
use crate::{
    ColumnId, Error, IoCounters, Location, Options, Result, Segment, Snapshot, Staged, TableReader,
    Transaction,
};

/// The stored columns whose decoded values a worker can find again.
const MOST_KNOWN_COLUMNS: u64 = 1 << 20;

/// A worker's way to the files of any database, with one cache for them all.
pub struct WorkerStore {
    options: Options,
    cache: Arc<Cache>,
    /// By file, whose name is never used again.
    identities: moka::sync::Cache<(Arc<str>, ColumnId), Arc<()>>,
}

impl WorkerStore {
    /// With an empty cache.
    pub fn new(options: Options) -> Self {
        Self {
            cache: Cache::new(options.cache_bytes, options.cache_loan.clone()),
            identities: moka::sync::Cache::new(MOST_KNOWN_COLUMNS),
            options,
        }
    }

    /// A transaction that sees only the table of a [`TableReader::excerpt`], and cannot commit, with its reader.
    pub fn open(
        &self,
        location: &Location,
        excerpt: &[u8],
        io: &Arc<IoCounters>,
    ) -> Result<(Transaction, TableReader)> {
        let (mut snapshot, mut options) = (Snapshot::default(), self.options.clone());
        let Some((sizes, excerpt)) = excerpt.split_first_chunk::<8>() else {
            return Err(Error::Encoding("an excerpt is empty".to_owned()));
        };
        let sizes = u64::from_le_bytes(*sizes);
        options.sizes.segment_rows = (sizes >> 32) as usize;
        options.sizes.row_group_rows = sizes as u32 as usize;
        let records = Record::decode_all("an excerpt", excerpt)?;
        for mut change in records.into_iter().flat_map(|record| record.changes) {
            if let Change::Table(_, TableChange::Store { files, .. }) = &mut change {
                self.recognise(Arc::get_mut(files).expect("it was just read"))?;
            }
            snapshot.apply(&change)?;
        }
        let Ok(&table) = snapshot.tables.keys().exactly_one() else {
            return Err(Error::Encoding("an excerpt has one table".to_owned()));
        };
        let shared = Arc::new(Shared::new(
            options,
            Storage::new(location),
            self.cache.clone(),
            Garbage::default(),
            mpsc::channel(1).0,
            Snapshot::default(),
        ));
        let mut transaction = Transaction::reading(&shared, Arc::new(snapshot));
        transaction.count_io_in(io.clone());
        let reader = transaction.reader(table);
        Ok((transaction, reader))
    }

    fn recognise(&self, files: &mut Files) -> Result<()> {
        for file in &mut files.files {
            check_name(file)?;
            for column in &mut file.columns {
                let column = Arc::get_mut(column).expect("it was just read");
                let key = (file.path.clone(), column.id);
                column.identity = self.identities.get_with(key, Arc::default);
            }
        }
        Ok(())
    }
}

fn check_name(file: &DataFile) -> Result<()> {
    match is_ours(&file.path) {
        true => Ok(()),
        false => Err(Error::Encoding(format!("{} is no data file", file.path))),
    }
}

/// The segments that a worker has written.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Delivery(pub(crate) Vec<Files>);

/// Held while workers write for a statement. Unless it is [`Self::finish`]ed, what they left is looked for.
pub struct Outwork {
    shared: Arc<Shared>,
    is_finished: bool,
}

impl Outwork {
    /// Says that every file has been accepted.
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for Outwork {
    fn drop(&mut self) {
        self.shared.garbage.end_outwork(self.is_finished);
        self.shared.committed.notify_one();
    }
}

impl TableReader {
    /// What a worker needs in order to read some columns of the segments at these places: their files or their
    /// unflushed rows, their deletions, and the table's clock.
    pub fn excerpt(&self, columns: &[ColumnId], places: &[usize]) -> Result<Vec<u8>> {
        let definition = &self.table.definition;
        let time = definition.event_time.map(|time| time.column);
        let wanted = columns.iter().copied().chain(time);
        let wanted = wanted.flat_map(|id| definition.column(id).ancestry());
        let wanted: hashbrown::HashSet<_> = wanted.map(|column| column.id).collect();
        let narrowed = |&place: &usize| {
            let mut segment = self.table.segments[place].clone();
            segment.rows = match &segment.rows {
                Rows::Tail(tail) => Rows::Tail(tail.narrowed(|id| wanted.contains(&id))?.into()),
                Rows::Stored(stored) => {
                    let files = stored.files.iter();
                    let files = files.map(|file| file.narrowed(|id| wanted.contains(&id)));
                    let files = files.filter(|file| !file.columns.is_empty());
                    Rows::Stored(stored.with_files(files.collect()).into())
                }
            };
            Result::Ok(segment)
        };
        let segments = places.iter().map(narrowed).collect::<Result<Vec<_>>>()?;
        let sizes = self.shared.options.sizes;
        let [segment_rows, group_rows] =
            [sizes.segment_rows, sizes.row_group_rows].map(|rows| rows.min(1 << 31) as u64);
        let mut bytes = (segment_rows << 32 | group_rows).to_le_bytes().to_vec();
        let record = Record {
            commit: 0,
            changes: changes_building(&self.table, &segments),
        };
        record.encode(&mut bytes)?;
        Ok(bytes)
    }

    /// To be held from before workers write until their files have been accepted.
    pub fn begin_outwork(&self) -> Outwork {
        self.shared.garbage.begin_outwork();
        Outwork {
            shared: self.shared.clone(),
            is_finished: false,
        }
    }

    /// Takes workers' segments, in order, as rows to insert.
    pub async fn accept(&self, deliveries: Vec<Delivery>) -> Result<Staged> {
        let mut segments = Vec::new();
        for files in deliveries.into_iter().flat_map(|delivery| delivery.0) {
            self.adopt(&files.files).await?;
            segments.push(Segment::new(0, Rows::Stored(Arc::new(files))));
        }
        Ok(Staged {
            table: self.table.clone(),
            segments,
        })
    }

    /// A worker may have a folder of the same name that is not shared, so each file must be seen from here.
    pub(crate) async fn adopt(&self, files: &[DataFile]) -> Result<()> {
        for file in files {
            check_name(file)?;
            self.shared.garbage.track(&file.path);
            self.shared.storage.get(&file.path, Some(0..1)).await?;
            self.io.count_write(file.chunk_bytes as usize);
        }
        Ok(())
    }
}
