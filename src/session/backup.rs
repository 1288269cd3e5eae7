//! BACKUP TO and CHECK DATABASE.

use std::path::Path;

use itertools::Itertools;
use terrane_store::Inventory;

use super::dispatch::Execution;
use super::{Database, Rows};
use crate::error::refuse;
use crate::system::Listing;
use crate::{Result, files};

/// The most damaged files that an error names.
const MOST_FAULTS: usize = 20;

impl Execution<'_> {
    pub(super) async fn back_up(&self, to: &str) -> Result<Rows> {
        if !self.alone {
            refuse!(InTransaction, "BACKUP cannot run inside a transaction");
        } else if to == ":memory:" {
            refuse!(BadOption, "a backup goes to a folder or an s3:// prefix");
        }
        let place = files::reachable_folder(self.state, to)?;
        let has_files = Path::new(&place)
            .read_dir()
            .is_ok_and(|mut files| files.next().is_some());
        let location = Database::builder().locate(place.as_ref())?;
        if !has_files && let Some(inventory) = self.engine.store.back_up(&location).await? {
            return Ok(listed(&[inventory]));
        }
        refuse!(
            AlreadyExists,
            "'{to}' is not empty; a backup needs a place of its own"
        )
    }

    pub(super) async fn check_database(&self) -> Result<Rows> {
        let inventory = self.engine.store.check().await?;
        if inventory.commit == 0 {
            refuse!(
                MissingFile,
                "nothing was ever stored in this database; is its name right?"
            );
        } else if let faults @ [_, ..] = &inventory.faults[..] {
            let named = faults.iter().take(MOST_FAULTS).join("; ");
            refuse!(
                Damaged,
                "the check failed for {} of the database's files: {named}",
                faults.len()
            );
        }
        Ok(listed(&[inventory]))
    }
}

pub(super) fn listed(figures: &[Inventory]) -> Rows {
    let listing = Listing::of(figures)
        .integer("commit", |all| Some(all.commit as i64))
        .integer("files", |all| Some(all.files as i64))
        .integer("bytes", |all| Some(all.bytes as i64));
    listing.finish().into()
}
