//! Manifests, and opening a database: its newest manifest, then the log since.

use std::sync::Arc;

use crate::change::{Change, Record, TableChange};
use crate::format::frame::{self, Frame, HEADER_BYTES};
use crate::log::Log;
use crate::storage::{DATA, LOG, Listed, MANIFEST, NOTES, Storage, numbered, on_disk};
use crate::table::deletions::Deletions;
use crate::{Disk, Error, Result, Segment, Snapshot, Table};

/// A database as opening found it.
pub(crate) struct Recovered {
    pub snapshot: Snapshot,
    pub log: Log,
    /// What replaying the log cost.
    pub log_bytes: u64,
    /// The data files that were there before the log was read. Those that the snapshot lacks are
    /// garbage, unless another process is still about to commit them.
    pub data_files: Vec<Listed>,
}

/// Locks a database's folder, and lays it out if it is new.
pub(crate) async fn lock_folder(
    storage: &Storage,
    disk: &Arc<dyn Disk>,
) -> Result<Box<dyn Send + Sync>> {
    let prepare = |disk: &dyn Disk, _: &str| {
        let lock = match disk.lock() {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return Ok(None),
            lock => lock?,
        };
        for folder in [DATA, LOG, MANIFEST, NOTES] {
            disk.create_folder(folder)?;
        }
        // A killed process may have left a rename unsynced, on which this one is about to rely.
        for folder in ["", LOG, MANIFEST] {
            disk.sync_folder(folder)?;
        }
        Ok(Some(lock))
    };
    let lock = on_disk(disk, "open", "", prepare).await?;
    lock.ok_or_else(|| Error::Locked {
        location: storage.describe(""),
    })
}

pub(crate) async fn recover(storage: &Storage) -> Result<Recovered> {
    loop {
        let data_files = storage.list(DATA).await?;
        let Some(number) = newest(storage).await? else {
            create(storage, &data_files).await?;
            return recover_from(storage, 0, data_files).await;
        };
        let recovered = recover_from(storage, number, data_files).await;
        // On an object store, another process's checkpoint may have deleted the log meanwhile.
        if newest(storage).await? == Some(number) {
            return recovered;
        }
    }
}

/// The number of the newest manifest.
pub(crate) async fn newest(storage: &Storage) -> Result<Option<u64>> {
    Ok(storage
        .list(MANIFEST)
        .await?
        .iter()
        .filter_map(Listed::number)
        .max())
}

async fn recover_from(
    storage: &Storage,
    number: u64,
    data_files: Vec<Listed>,
) -> Result<Recovered> {
    let path = numbered(MANIFEST, number);
    let name = storage.describe(&path);
    let payload = frame::read_file(&name, &storage.get(&path, None).await?)?;
    let mut snapshot = Snapshot::default();
    for record in Record::decode_all(&name, &payload)? {
        replay(&mut snapshot, &name, &record)?;
    }

    let (log, logged) = Log::recover(storage, number).await?;
    let mut log_bytes = 0;
    for (name, payload) in logged {
        log_bytes += log.replay_cost(payload.len());
        for record in Record::decode_all(&name, &payload)? {
            if record.commit != snapshot.commit + 1 {
                let cause = format!("commit {} follows {}", record.commit, snapshot.commit);
                return Err(Error::damaged(&name, cause));
            }
            replay(&mut snapshot, &name, &record)?;
        }
    }
    Ok(Recovered {
        snapshot,
        log,
        log_bytes,
        data_files,
    })
}

fn replay(snapshot: &mut Snapshot, file: &str, record: &Record) -> Result<()> {
    snapshot.commit = record.commit;
    (record.changes.iter())
        .try_for_each(|change| snapshot.apply(change))
        .map_err(|cause| Error::damaged(file, cause))
}

/// Starts a database, unless there are signs of one that has lost its manifest.
async fn create(storage: &Storage, data_files: &[Listed]) -> Result<()> {
    let mut used = !data_files.is_empty();
    for log in storage.list(LOG).await? {
        used = used
            || log.number().is_some_and(|number| number > 0)
            || storage.get(&log.path, None).await?.len() > HEADER_BYTES;
    }
    if used {
        let cause = "it has no manifest, and its data or log folder is not empty";
        return Err(Error::damaged(&storage.describe(""), cause));
    }
    Log::create(storage).await?;
    write(storage, 0, &Snapshot::default()).await
}

/// Saves `snapshot` as the state before log file `number`, and deletes what that outdates.
pub(crate) async fn write(storage: &Storage, number: u64, snapshot: &Snapshot) -> Result<()> {
    let mut frame = Frame::new();
    record_of(snapshot).encode(frame.buffer())?;
    let path = numbered(MANIFEST, number);
    storage.put(&path, frame.into_file()).await?;

    for folder in [MANIFEST, LOG] {
        for file in storage.list(folder).await? {
            // A `.partial` file here is a crash's: only checkpoints write them, one at a time.
            let outdated = match file.number() {
                Some(older) => older < number,
                None => folder == MANIFEST && file.path.ends_with(".partial"),
            };
            if outdated && file.past_grace {
                storage.delete(&file.path).await?;
            }
        }
    }
    Ok(())
}

fn record_of(snapshot: &Snapshot) -> Record {
    let mut changes = vec![Change::NextTable(snapshot.next_table)];
    changes.extend(snapshot.migrations.iter().cloned().map(Change::Migrated));
    for (name, view) in snapshot.views() {
        changes.push(Change::View(name.to_owned(), Some(view.clone())));
    }
    for table in snapshot.tables.values() {
        changes.extend(changes_building(table, &table.segments));
    }
    Record {
        commit: snapshot.commit,
        changes,
    }
}

/// The changes that make a table with these segments from nothing.
pub(crate) fn changes_building(table: &Table, segments: &[Segment]) -> Vec<Change> {
    let mut changes = vec![Change::Define(table.id, table.definition.clone())];
    let mut push = |change| changes.push(Change::Table(table.id, change));
    push(TableChange::Arrange(table.layout.clone()));
    push(TableChange::Clock(table.clock));
    for segment in segments {
        push(TableChange::adding(segment.id, &segment.rows));
        if segment.deletions.count() > 0 {
            push(TableChange::Delete {
                segment: segment.id,
                positions: segment.deletions.since(&Deletions::default()),
            });
        }
    }
    changes
}
