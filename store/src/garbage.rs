//! Finds the data files that nothing needs.
//!
//! Snapshots, transactions and running jobs all hold a file's path by `Arc`, so a file is garbage
//! when the count falls to zero. Replaying the log reads no data file, so that can be before the
//! next checkpoint.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hashbrown::HashSet;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::Snapshot;
use crate::storage::{DATA, Listed};

struct Tracked {
    path: String,
    users: Option<Weak<str>>,
    /// When it may be deleted, once it is known to be unused.
    due: Option<Instant>,
}

pub(crate) struct Garbage {
    files: Mutex<Vec<Tracked>>,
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
            .map(|file| Tracked {
                path: file.path,
                users: None,
                due: file.past_grace.then(Instant::now),
            });
        Self {
            files: Mutex::new(used.iter().copied().map(tracked).chain(orphans).collect()),
            grace,
        }
    }

    /// A name for a new data file, which is deleted again unless a commit keeps it.
    pub fn new_path(&self) -> Arc<str> {
        let path = format!("{DATA}/{}.parquet", Uuid::new_v4().simple()).into();
        self.files.lock().push(tracked(&path));
        path
    }

    /// Takes the files to delete now, and tells whether any file fell out of use since the last call.
    pub fn take_due(&self) -> (Vec<String>, bool) {
        let now = Instant::now();
        let mut newly_unused = false;
        let mut files = self.files.lock();
        let due = files.extract_if(.., |file| {
            if file.due.is_none() && file.users.as_ref().is_none_or(|u| u.strong_count() == 0) {
                file.due = Some(now + self.grace);
                newly_unused = true;
            }
            file.due.is_some_and(|due| due <= now)
        });
        (due.map(|file| file.path).collect(), newly_unused)
    }
}

fn tracked(path: &Arc<str>) -> Tracked {
    Tracked {
        path: path.to_string(),
        users: Some(Arc::downgrade(path)),
        due: None,
    }
}

/// Whether the store could have made this name. Files that a person put there are left alone.
fn is_ours(path: &str) -> bool {
    let name = path.trim_end_matches(".partial").strip_suffix(".parquet");
    name.and_then(|name| name.split_once('/'))
        .is_some_and(|(_, name)| name.len() == 32 && Uuid::try_parse(name).is_ok())
}
