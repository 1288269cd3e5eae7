//! Every call to the local file system, behind one trait.
//!
//! object_store's local backend neither syncs nor appends, so a folder is reached this way instead.
//! Tests put in a disk that forgets what was not synced, which is the only way to find a missing sync.

use std::fmt::Debug;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

/// A database's folder. Paths are relative to it, such as `log/7`; the empty path is the folder.
pub trait Disk: Debug + Send + Sync {
    /// The name to show for `path` in a message.
    fn describe(&self, path: &str) -> String;
    /// Makes the folder if need be, and locks it until the result is dropped.
    /// Fails with `WouldBlock` if it is locked already.
    fn lock(&self) -> io::Result<Box<dyn Send + Sync>>;
    /// Makes a subfolder, unless it exists.
    fn create_folder(&self, path: &str) -> io::Result<()>;
    /// Opens a file for writing, and makes it if it is missing.
    fn open(&self, path: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Reads a file, or as much of `range` as it holds.
    fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>>;
    /// The names in a subfolder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Renames a file within its folder, replacing `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &str) -> io::Result<()>;
    /// Makes a folder's entries durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
}

/// A file open for writing.
pub trait DiskFile: Send + Sync {
    /// Writes all of `bytes` at `offset`.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Cuts the file to `length` bytes.
    fn truncate(&mut self, length: u64) -> io::Result<()>;
    /// Makes the contents and the length durable.
    fn sync(&mut self) -> io::Result<()>;
}

/// A folder of the real file system.
#[derive(Debug)]
pub struct LocalDisk {
    root: PathBuf,
}

impl LocalDisk {
    /// The folder at `root`, which a later change of working folder does not move.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self {
            root: std::path::absolute(&root).unwrap_or(root),
        }
    }

    fn open_file(&self, path: &str) -> io::Result<File> {
        OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.root.join(path))
    }
}

impl Disk for LocalDisk {
    fn describe(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }

    fn lock(&self) -> io::Result<Box<dyn Send + Sync>> {
        let new_folders = self.root.ancestors().take_while(|f| !f.exists()).count();
        fs::create_dir_all(&self.root)?;
        for parent in self.root.ancestors().skip(1).take(new_folders) {
            File::open(parent)?.sync_all()?;
        }
        let file = self.open_file("lock")?;
        match file.try_lock() {
            Ok(()) => Ok(Box::new(FolderLock(file))),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn create_folder(&self, path: &str) -> io::Result<()> {
        fs::create_dir_all(self.root.join(path))
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.open_file(path)?))
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
        let path = self.root.join(path);
        let Some(range) = range else {
            return fs::read(path);
        };
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(range.start))?;
        let length = range.end - range.start;
        let mut bytes = Vec::with_capacity(length as usize);
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.root.join(folder))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        File::open(self.root.join(folder))?.sync_all()
    }
}

struct FolderLock(File);

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is just being forked shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl DiskFile for File {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.seek(SeekFrom::Start(offset))?;
        self.write_all(bytes)
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
