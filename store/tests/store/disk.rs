//! A disk in memory that can fail, and that forgets at a power cut what was not synced.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use parking_lot::{Mutex, MutexGuard};
use rand::prelude::*;
use terrane_store::{Disk, DiskFile};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// This call and every later one fails.
    PowerCut(usize),
    /// This call alone fails, for lack of space.
    Full(usize),
}

/// A kind of sync: of the files in a folder, or of the folder's entries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sync {
    Files(&'static str),
    Entries(&'static str),
}

#[derive(Clone, Debug, Default)]
struct Contents {
    now: Vec<u8>,
    synced: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct State {
    files: Vec<Contents>,
    entries: BTreeMap<String, usize>,
    synced_entries: BTreeMap<String, usize>,
    /// The calls so far that change anything.
    pub calls: usize,
    pub fault: Fault,
    /// Acts as if the store had left these syncs out.
    pub skipped: Option<Sync>,
    /// Makes the next data file tell that it is about to be written, and wait for an answer.
    pub gate: Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>,
}

#[derive(Clone, Debug, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    fn call(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.calls += 1;
        match state.fault {
            Fault::PowerCut(at) if state.calls > at => Err(io::Error::other("no power")),
            Fault::Full(at) if state.calls == at + 1 => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(state),
        }
    }

    /// The disk after a power cut. Each unsynced entry may have landed, and so may each sector of each
    /// unsynced write.
    pub fn after_power_cut(&self, random: &mut StdRng) -> Self {
        let old = self.state();
        let luck = [0.0, 0.5, 1.0].choose(random).copied().unwrap();
        let mut new = State {
            skipped: old.skipped,
            ..State::default()
        };
        let paths: std::collections::BTreeSet<_> = old
            .entries
            .keys()
            .chain(old.synced_entries.keys())
            .collect();
        for path in paths {
            let entries = if random.random_bool(luck) {
                &old.entries
            } else {
                &old.synced_entries
            };
            let Some(Contents { now, synced }) = entries.get(path).map(|&file| &old.files[file])
            else {
                continue;
            };
            let mut bytes = synced.clone();
            if random.random_bool(luck) {
                bytes.resize(now.len(), 0);
            }
            for (kept, written) in bytes.chunks_mut(512).zip(now.chunks(512)) {
                if kept.len() == written.len() && kept != written && random.random_bool(luck) {
                    kept.copy_from_slice(written);
                }
            }
            new.entries.insert(path.clone(), new.files.len());
            new.files.push(Contents {
                now: bytes.clone(),
                synced: bytes,
            });
        }
        new.synced_entries = new.entries.clone();
        Self(Arc::new(Mutex::new(new)))
    }
}

struct OpenFile {
    disk: SimulatedDisk,
    path: String,
    file: usize,
}

impl DiskFile for OpenFile {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // A write that fails has still written some.
        let outcome = self.disk.call().map(drop);
        let bytes = if outcome.is_ok() {
            bytes
        } else {
            &bytes[..bytes.len() / 2]
        };
        let mut state = self.disk.state();
        if outcome.is_ok() || matches!(state.fault, Fault::Full(_)) {
            let (contents, offset) = (&mut state.files[self.file].now, offset as usize);
            contents.resize(contents.len().max(offset + bytes.len()), 0);
            contents[offset..offset + bytes.len()].copy_from_slice(bytes);
        }
        outcome
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.disk.call()?.files[self.file]
            .now
            .resize(length as usize, 0);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.disk.call()?;
        if !matches!(state.skipped, Some(Sync::Files(folder)) if self.path.starts_with(folder)) {
            let contents = &mut state.files[self.file];
            contents.synced.clone_from(&contents.now);
        }
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn describe(&self, path: &str) -> String {
        format!("disk/{path}")
    }

    fn lock(&self) -> io::Result<Box<dyn Send + std::marker::Sync>> {
        Ok(Box::new(()))
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        let gate = self.state().gate.take_if(|_| path.starts_with("data"));
        if let Some((arrived, go_on)) = gate {
            arrived.send(()).unwrap();
            go_on.recv().unwrap();
        }
        let mut state = self.call()?;
        let next = state.files.len();
        let file = *state.entries.entry(path.to_owned()).or_insert(next);
        state.files.resize(next.max(file + 1), Contents::default());
        let (disk, path) = (self.clone(), path.to_owned());
        Ok(Box::new(OpenFile { disk, path, file }))
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
        let state = self.state();
        let bytes = &state.files[*state.entries.get(path).ok_or(io::ErrorKind::NotFound)?].now;
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let within = |offset: u64| offset.min(bytes.len() as u64) as usize;
        Ok(bytes[within(start)..within(end)].to_vec())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let (state, prefix) = (self.state(), format!("{folder}/"));
        let names = state
            .entries
            .keys()
            .filter_map(|path| path.strip_prefix(&prefix));
        Ok(names.map(str::to_owned).collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.call()?;
        let file = state.entries.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.entries.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        Ok(self
            .call()?
            .entries
            .remove(path)
            .map(drop)
            .ok_or(io::ErrorKind::NotFound)?)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let state = &mut *self.call()?;
        if !matches!(state.skipped, Some(Sync::Entries(skipped)) if skipped == folder) {
            let inside = |path: &String| path.starts_with(&format!("{folder}/"));
            state.synced_entries.retain(|path, _| !inside(path));
            let entries = state.entries.iter().filter(|(path, _)| inside(path));
            state
                .synced_entries
                .extend(entries.map(|(path, &file)| (path.clone(), file)));
        }
        Ok(())
    }
}
