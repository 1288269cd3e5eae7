//! Finds the data files that nothing needs.
//!
//! Snapshots, transactions and running jobs all hold a file's path by `Arc`, so a file is garbage
//! when the count falls to zero. Replaying the log reads no data file, so that can be before the
//! next checkpoint.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::Snapshot;
use crate::storage::{DATA, Listed};

struct Tracked {
    users: Option<Weak<str>>,
    /// When it may be deleted, once it is known to be unused.
    due: Option<Instant>,
}

/// The statements for which workers write files, whose names are not known here until they are delivered.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Outworks {
    begun: u64,
    ended: u64,
    has_strays: bool,
}

#[derive(Default)]
pub(crate) struct Garbage {
    outworks: Mutex<Outworks>,
    files: Mutex<HashMap<String, Tracked>>,
    grace: Duration,
}

impl Garbage {
    pub fn new(snapshot: &Snapshot, found: Vec<Listed>, grace: Duration) -> Self {
        let segments = snapshot.tables.values().flat_map(|table| &table.segments);
        let used: HashSet<&Arc<str>> = segments
            .filter_map(|segment| segment.files())
            .flat_map(|files| files.files.iter().map(|file| &file.path))
            .collect();
        let orphans = found
            .into_iter()
            .filter(|file| is_ours(&file.path) && !used.contains(&Arc::from(file.path.as_str())))
            .map(|file| {
                let due = file.past_grace.then(Instant::now);
                (file.path, Tracked { users: None, due })
            });
        Self {
            outworks: Mutex::default(),
            files: Mutex::new(used.iter().copied().map(tracked).chain(orphans).collect()),
            grace,
        }
    }

    /// A name for a new data file, which is deleted again unless a commit keeps it.
    pub fn new_path(&self) -> Arc<str> {
        let path = format!("{DATA}/{}.parquet", Uuid::new_v4().simple()).into();
        self.track(&path);
        path
    }

    pub fn track(&self, path: &Arc<str>) {
        self.files.lock().extend([tracked(path)]);
    }

    pub fn begin_outwork(&self) {
        self.outworks.lock().begun += 1;
    }

    pub fn end_outwork(&self, is_finished: bool) {
        let mut outworks = self.outworks.lock();
        outworks.ended += 1;
        outworks.has_strays |= !is_finished;
    }

    /// `Some` if workers may have left files, and none is writing now.
    pub fn strays_to_find(&self) -> Option<Outworks> {
        Some(*self.outworks.lock()).filter(|now| now.has_strays && now.begun == now.ended)
    }

    /// Takes the unknown files of a listing for garbage, unless workers have begun to write since `before`.
    pub fn note_strays(&self, before: Outworks, found: Vec<Listed>) {
        let (mut outworks, mut files) = (self.outworks.lock(), self.files.lock());
        if *outworks == before {
            outworks.has_strays = false;
            // A file that is being written here has a known name, and `.partial` after it.
            let is_stray = |path: &str| {
                is_ours(path) && !files.contains_key(path.trim_end_matches(".partial"))
            };
            let strays: Vec<_> = found
                .into_iter()
                .filter(|file| is_stray(&file.path))
                .collect();
            files.extend(strays.into_iter().map(|file| {
                (
                    file.path,
                    Tracked {
                        users: None,
                        due: None,
                    },
                )
            }));
        }
    }

    /// The files to delete now, and whether any file fell out of use since the last call.
    pub fn due(&self) -> (Vec<String>, bool) {
        let now = Instant::now();
        let (mut due, mut newly_unused) = (Vec::new(), false);
        for (path, file) in self.files.lock().iter_mut() {
            if file.due.is_none() && file.users.as_ref().is_none_or(|u| u.strong_count() == 0) {
                file.due = Some(now + self.grace);
                newly_unused = true;
            }
            if file.due.is_some_and(|due| due <= now) {
                due.push(path.clone());
            }
        }
        (due, newly_unused)
    }

    /// Notes that a file has been deleted.
    pub fn forget(&self, path: &str) {
        self.files.lock().remove(path);
    }
}

fn tracked(path: &Arc<str>) -> (String, Tracked) {
    let users = Some(Arc::downgrade(path));
    (path.to_string(), Tracked { users, due: None })
}

/// Whether the store could have made this name. Files that a person put there are left alone.
pub(crate) fn is_ours(path: &str) -> bool {
    let name = path.trim_end_matches(".partial").strip_suffix(".parquet");
    name.and_then(|name| name.split_once('/'))
        .is_some_and(|(folder, name)| {
            folder == DATA && name.len() == 32 && Uuid::try_parse(name).is_ok()
        })
}
