//! The write-ahead log. Each group of commits is one frame, made durable by one sync or one put.
//!
//! Log files are numbered, and manifest `n` holds everything that came before log file `n`.

mod file;
mod objects;

use bytes::Bytes;

use self::file::FileLog;
use self::objects::ObjectLog;
use crate::format::frame::Frame;
use crate::storage::{LOG, Listed, Storage, numbered};
use crate::{Error, Result};

pub(crate) enum Log {
    /// A database in memory logs nothing.
    None,
    File(FileLog),
    Objects(ObjectLog),
}

/// A frame's payload, and the name of the file that it came from.
pub(crate) type Logged = (String, Bytes);

impl Log {
    /// Begins the log of a new database.
    pub async fn create(storage: &Storage) -> Result<()> {
        match storage {
            Storage::Folder(disk) => FileLog::create(disk).await,
            Storage::Objects { .. } => Ok(()),
        }
    }

    /// Reads the log from file `first` on, and opens it to append after that.
    pub async fn recover(storage: &Storage, first: u64) -> Result<(Self, Vec<Logged>)> {
        let listed = storage.list(LOG).await?;
        let mut numbers: Vec<u64> = listed.iter().filter_map(Listed::number).collect();
        numbers.retain(|&number| number >= first);
        numbers.sort_unstable();
        if let Some((expected, _)) = (first..).zip(&numbers).find(|(a, b)| a != *b) {
            let file = storage.describe(&numbered(LOG, expected));
            return Err(Error::Missing { file });
        }
        let end = first + numbers.len() as u64;
        Ok(match storage {
            Storage::Folder(disk) => {
                // A folder's log file is made before the manifest that names it, so one must exist.
                let last = end.max(first + 1) - 1;
                let (log, logged) = FileLog::recover(storage, disk, first, last).await?;
                (Self::File(log), logged)
            }
            Storage::Objects { objects, .. } => {
                let (log, logged) = ObjectLog::recover(storage, objects, first..end).await?;
                (Self::Objects(log), logged)
            }
        })
    }

    /// Makes a frame durable. Any error but `OutcomeUnknown` means that it is not in the log.
    pub async fn append(&mut self, frame: Frame) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::File(log) => log.append(frame),
            Self::Objects(log) => log.append(frame).await,
        }
    }

    /// Starts a new log file for a checkpoint, and returns its number.
    pub fn rotate(&mut self) -> Result<u64> {
        match self {
            Self::None => Ok(0),
            Self::File(log) => log.rotate(),
            Self::Objects(log) => Ok(log.next_number()),
        }
    }

    /// What replaying a frame costs, in bytes. An object also costs a request, which takes about as
    /// long as a mebibyte does, though several run at once.
    pub fn replay_cost(&self, frame_bytes: usize) -> u64 {
        match self {
            Self::None => 0,
            Self::File(_) => frame_bytes as u64,
            Self::Objects(_) => frame_bytes as u64 + (256 << 10),
        }
    }
}
