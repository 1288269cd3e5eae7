//! Whole files, in a folder or an object store. A `put` that has returned is durable.

pub(crate) mod disk;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use self::disk::Disk;
use crate::background::unblock;
use crate::{Error, Result};

pub(crate) const DATA: &str = "data";
pub(crate) const LOG: &str = "log";
pub(crate) const MANIFEST: &str = "manifest";
pub(crate) const NOTES: &str = "notes";

/// How long an object store keeps what is no longer needed. No lock keeps other processes out of
/// one, and they may still be reading it.
pub(crate) const GRACE_PERIOD: Duration = Duration::from_secs(15 * 60);

/// Where a database lives.
#[derive(Clone, Debug)]
pub enum Location {
    /// In this process only.
    Memory,
    /// In a folder.
    Folder(Arc<dyn Disk>),
    /// At the root of an object store, which must support create-only puts.
    Objects {
        /// The object store.
        objects: Arc<dyn ObjectStore>,
        /// Its name in messages.
        url: String,
    },
}

/// The storage traffic of one statement.
#[derive(Debug, Default)]
pub struct IoCounters {
    requests: AtomicU64,
    bytes_read: AtomicU64,
    bytes_written: AtomicU64,
}

impl IoCounters {
    /// Ranges read, files written and commits logged.
    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// Bytes fetched, those between the wanted chunks of a range included.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// Bytes written to data files and to the log.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Ordering::Relaxed)
    }

    pub(crate) fn count_read(&self, bytes: usize) {
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.bytes_read.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn count_write(&self, bytes: usize) {
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.bytes_written
            .fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

/// A file found by listing.
pub(crate) struct Listed {
    pub path: String,
    /// Whether it is old enough to delete, should nothing need it.
    pub past_grace: bool,
}

impl Listed {
    /// The number of a manifest or log file; `None` for a half-written or foreign file.
    pub fn number(&self) -> Option<u64> {
        self.path.split_once('/')?.1.parse().ok()
    }
}

/// Zero-padded, so that names sort as their numbers do.
pub(crate) fn numbered(folder: &str, number: u64) -> String {
    format!("{folder}/{number:020}")
}

#[derive(Clone, Debug)]
pub(crate) enum Storage {
    Folder(Arc<dyn Disk>),
    Objects {
        objects: Arc<dyn ObjectStore>,
        url: String,
    },
}

impl Storage {
    pub fn new(location: &Location) -> Self {
        match location.clone() {
            Location::Folder(disk) => Self::Folder(disk),
            Location::Objects { objects, url } => Self::Objects { objects, url },
            Location::Memory => Self::Objects {
                objects: Arc::new(InMemory::new()),
                url: ":memory:".to_owned(),
            },
        }
    }

    pub fn describe(&self, path: &str) -> String {
        let name = match self {
            Self::Folder(disk) => disk.describe(path),
            Self::Objects { url, .. } => format!("{}/{path}", url.trim_end_matches('/')),
        };
        name.trim_end_matches('/').to_owned()
    }

    pub async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        match self {
            Self::Folder(disk) => {
                let read = move |disk: &dyn Disk, path: &str| disk.read(path, range);
                Ok(on_disk(disk, "read", path, read).await?.into())
            }
            Self::Objects { objects, .. } => {
                let key = Path::from(path);
                let bytes = match range {
                    Some(range) => objects.get_range(&key, range).await,
                    None => async { objects.get(&key).await?.bytes().await }.await,
                };
                bytes.map_err(|error| self.object_error("read", path, error))
            }
        }
    }

    /// Writes a file, which appears whole or not at all.
    pub async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        match self {
            Self::Folder(disk) => {
                let write = move |disk: &dyn Disk, path: &str| put_file(disk, path, &bytes);
                on_disk(disk, "write", path, write).await
            }
            Self::Objects { objects, .. } => {
                let put = objects.put(&Path::from(path), bytes.into()).await;
                put.map(drop)
                    .map_err(|error| self.object_error("write", path, error))
            }
        }
    }

    /// Removes a file, if it is there.
    pub async fn delete(&self, path: &str) -> Result<()> {
        match self {
            Self::Folder(disk) => {
                let remove = |disk: &dyn Disk, path: &str| match disk.remove(path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                    other => other,
                };
                on_disk(disk, "delete", path, remove).await
            }
            Self::Objects { objects, .. } => match objects.delete(&Path::from(path)).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(self.object_error("delete", path, error)),
            },
        }
    }

    pub async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        match self {
            Self::Folder(disk) => {
                let names = on_disk(disk, "list", folder, |disk, path| disk.list(path)).await?;
                let listed = names.into_iter().map(|name| Listed {
                    path: format!("{folder}/{name}"),
                    past_grace: true,
                });
                Ok(listed.collect())
            }
            Self::Objects { objects, .. } => {
                let cutoff = chrono::Utc::now() - GRACE_PERIOD;
                let listed = objects
                    .list(Some(&Path::from(folder)))
                    .map_ok(|object| Listed {
                        path: object.location.to_string(),
                        past_grace: object.last_modified < cutoff,
                    });
                let listed = listed.try_collect().await;
                listed.map_err(|error| self.object_error("list", folder, error))
            }
        }
    }

    pub fn object_error(
        &self,
        action: &'static str,
        path: &str,
        error: object_store::Error,
    ) -> Error {
        let file = self.describe(path);
        match error {
            object_store::Error::NotFound { .. } if action == "read" => Error::Missing { file },
            error => Error::Io {
                action,
                file,
                cause: error.to_string(),
            },
        }
    }
}

pub(crate) async fn on_disk<T: Send + 'static>(
    disk: &Arc<dyn Disk>,
    action: &'static str,
    path: &str,
    call: impl FnOnce(&dyn Disk, &str) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let (disk, path) = (disk.clone(), path.to_owned());
    unblock(move || {
        call(disk.as_ref(), &path).map_err(|error| Error::io(action, disk.describe(&path), &error))
    })
    .await
}

pub(crate) fn put_file(disk: &dyn Disk, path: &str, bytes: &[u8]) -> io::Result<()> {
    let partial = format!("{path}.partial");
    let written = disk.open(&partial).and_then(|mut file| {
        file.truncate(0)?;
        file.write_at(0, bytes)?;
        file.sync()?;
        disk.rename(&partial, path)
    });
    if written.is_err() {
        // On a full disk the space matters now, not at the next opening.
        let _ = disk.remove(&partial);
    }
    written?;
    disk.sync_folder(path.split_once('/').map_or("", |(folder, _)| folder))
}
