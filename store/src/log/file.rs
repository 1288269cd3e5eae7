//! The log as a file that is appended to and synced.

use std::io;
use std::sync::Arc;

use super::Logged;
use crate::format::frame::{self, FRAME_HEADER_BYTES, Frame, HEADER_BYTES};
use crate::storage::{LOG, Storage, numbered, on_disk, put_file};
use crate::{Disk, DiskFile, Error, Result};

/// Small commits go into zeros written ahead of time. Syncing those need not record a new file
/// length, which on a journalling file system is most of the cost.
const PADDING_BYTES: usize = 256 << 10;

pub(crate) struct FileLog {
    disk: Arc<dyn Disk>,
    number: u64,
    file: Box<dyn DiskFile>,
    /// Where the next frame goes.
    end: u64,
    /// The length of the file, padding included.
    length: u64,
    /// Whether a frame of commits is the last thing in the file.
    unsealed: bool,
    /// Whether the next log file may exist, after a rotation that failed.
    rotating: bool,
}

impl FileLog {
    pub async fn create(disk: &Arc<dyn Disk>) -> Result<()> {
        let create = |disk: &dyn Disk, path: &str| put_file(disk, path, &frame::header());
        on_disk(disk, "write", &numbered(LOG, 0), create).await
    }

    pub async fn recover(
        storage: &Storage,
        disk: &Arc<dyn Disk>,
        first: u64,
        last: u64,
    ) -> Result<(Self, Vec<Logged>)> {
        let mut logged = Vec::new();
        let (mut end, mut length, mut torn) = (0, 0, false);
        for number in first..=last {
            let path = numbered(LOG, number);
            let name = storage.describe(&path);
            let bytes = storage.get(&path, None).await?;
            let frames = frame::read_frames(&name, &bytes)?;
            if frames.torn && number < last {
                return Err(Error::damaged(&name, "its last record fails its checksum"));
            }
            (end, length, torn) = (frames.end, bytes.len() as u64, frames.torn);
            logged.extend(frames.payloads.into_iter().map(|p| (name.clone(), p)));
        }
        let reopen = move |disk: &dyn Disk, path: &str| {
            let mut file = disk.open(path)?;
            if torn {
                file.truncate(end)?;
            }
            // A killed process may have left a whole frame unsynced, which is about to be shown.
            file.sync()?;
            Ok(file)
        };
        let log = Self {
            disk: disk.clone(),
            number: last,
            file: on_disk(disk, "write", &numbered(LOG, last), reopen).await?,
            end,
            length: if torn { end } else { length },
            unsealed: logged.last().is_some_and(|(_, frame)| !frame.is_empty()),
            rotating: false,
        };
        Ok((log, logged))
    }

    fn failure(&self, number: u64, error: &io::Error) -> Error {
        Error::io("write", self.disk.describe(&numbered(LOG, number)), error)
    }

    pub fn append(&mut self, frame: Frame) -> Result<()> {
        if self.rotating {
            // Recovery allows a torn write only in the last file.
            self.rotate()?;
        }
        let bytes = frame.seal(self.end);
        let Err(error) = self.write(&bytes) else {
            self.end += bytes.len() as u64;
            self.unsealed = true;
            return Ok(());
        };
        // A second sync could succeed with the frame half lost, so cut it off. Earlier frames were
        // synced before, and are safe.
        let error = self.failure(self.number, &error);
        self.length = self.end;
        match self.file.truncate(self.end).and_then(|()| self.file.sync()) {
            Ok(()) => Err(error),
            Err(_) => Err(Error::OutcomeUnknown {
                cause: error.to_string(),
            }),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_at(self.end, bytes)?;
        let end = self.end + bytes.len() as u64;
        if end > self.length {
            self.length = end;
            // Padding is only for speed, so a disk too full for it is no failure.
            if bytes.len() < PADDING_BYTES / 16
                && self.file.write_at(end, &vec![0; PADDING_BYTES]).is_ok()
            {
                self.length += PADDING_BYTES as u64;
            }
        }
        self.file.sync()
    }

    pub fn rotate(&mut self) -> Result<u64> {
        self.rotating = true;
        let number = self.number + 1;
        let path = numbered(LOG, number);
        self.file = put_file(self.disk.as_ref(), &path, &frame::header())
            .and_then(|()| self.disk.open(&path))
            .map_err(|error| self.failure(number, &error))?;
        self.number = number;
        (self.end, self.length) = (HEADER_BYTES as u64, HEADER_BYTES as u64);
        (self.unsealed, self.rotating) = (false, false);
        Ok(number)
    }
}

impl Drop for FileLog {
    /// Ends the log with an empty frame, so that later damage to the last commit is reported and
    /// not taken for a torn write. Nothing is lost if this does not reach the disk.
    fn drop(&mut self) {
        if self.unsealed && !self.rotating {
            let sealed = self.file.write_at(self.end, &Frame::new().seal(self.end));
            let _ = sealed.and_then(|()| self.file.truncate(self.end + FRAME_HEADER_BYTES as u64));
        }
    }
}
