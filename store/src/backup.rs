//! Checks an open database's files, and copies it as of one commit. Writers go on during both.

use bytes::Bytes;
use hashbrown::HashMap;

use crate::format::file::DataFile;
use crate::format::frame;
use crate::log::Log;
use crate::storage::{DATA, LOG, MANIFEST, Storage, numbered};
use crate::{Error, Location, Result, Snapshot, Store, manifest};

/// What was checked or copied.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// The commit that it is as of.
    pub commit: u64,
    /// How many data files are sound.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// Why each of the others is not.
    pub faults: Vec<Error>,
}

impl Store {
    /// Reads the manifest and every data file of the newest commit, past the cache, and tests their checksums.
    pub async fn check(&self) -> Result<Inventory> {
        let (snapshot, storage) = (self.snapshot(), &self.shared.storage);
        let mut inventory = Inventory::at(&snapshot);
        for (path, uses) in data_files(&snapshot) {
            match checked(storage, path, &uses).await {
                Ok(bytes) => inventory.count(&bytes),
                Err(fault) => inventory.faults.push(fault),
            }
        }
        // A checkpoint would delete the manifest.
        let _no_checkpoint = self.shared.housekeeping.lock().await;
        if let Some(number) = manifest::newest(storage).await? {
            let path = numbered(MANIFEST, number);
            let read = storage.get(&path, None).await;
            let read = read.and_then(|bytes| frame::read_file(&storage.describe(&path), &bytes));
            inventory.faults.extend(read.err());
        }
        Ok(inventory)
    }

    /// Makes a database at `to` of the newest commit. Its manifest is written last, so a copy that was cut short does
    /// not open. Returns `None`, and writes nothing, if a database is there already.
    pub async fn back_up(&self, to: &Location) -> Result<Option<Inventory>> {
        let (snapshot, target) = (self.snapshot(), Storage::new(to));
        let _lock = match to {
            Location::Folder(disk) => Some(manifest::lock_folder(&target, disk).await?),
            _ => None,
        };
        for folder in [MANIFEST, LOG, DATA] {
            if !target.list(folder).await?.is_empty() {
                return Ok(None);
            }
        }
        let mut inventory = Inventory::at(&snapshot);
        // So that the copy is never taken for a new database, even before it has a data file.
        let unfinished = format!("{DATA}/unfinished-backup");
        target.put(&unfinished, Bytes::new()).await?;
        for (path, uses) in data_files(&snapshot) {
            let bytes = checked(&self.shared.storage, path, &uses).await?;
            inventory.count(&bytes);
            target.put(path, bytes).await?;
        }
        Log::create(&target).await?;
        manifest::write(&target, 0, &snapshot).await?;
        target.delete(&unfinished).await?;
        Ok(Some(inventory))
    }
}

impl Inventory {
    fn at(snapshot: &Snapshot) -> Self {
        Self {
            commit: snapshot.commit(),
            ..Self::default()
        }
    }

    fn count(&mut self, file: &Bytes) {
        self.files += 1;
        self.bytes += file.len() as u64;
    }
}

fn data_files(snapshot: &Snapshot) -> HashMap<&str, Vec<&DataFile>> {
    let segments = snapshot.tables.values().flat_map(|table| &table.segments);
    let mut files = HashMap::<_, Vec<_>>::new();
    for file in segments
        .filter_map(|segment| segment.files())
        .flat_map(|stored| &stored.files)
    {
        files.entry(&*file.path).or_default().push(file);
    }
    files
}

async fn checked(storage: &Storage, path: &str, uses: &[&DataFile]) -> Result<Bytes> {
    let bytes = storage.get(path, None).await?;
    let columns = uses.iter().flat_map(|file| &file.columns);
    for chunk in columns.flat_map(|column| &column.chunks) {
        let stored = bytes.get(chunk.offset as usize..(chunk.offset + chunk.bytes()) as usize);
        if let Err(cause) = chunk.verify(stored.unwrap_or_default()) {
            return Err(Error::damaged(&storage.describe(path), cause));
        }
    }
    Ok(bytes)
}
