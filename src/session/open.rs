//! The time from BEGIN to COMMIT or ROLLBACK, and its savepoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use terrane_store::{Snapshot, Transaction};

use crate::error::refuse;
use crate::{Error, ErrorKind, Result};

struct Savepoint {
    name: String,
    seen: Arc<Snapshot>,
    /// `None` after a schema change.
    kept: Option<terrane_store::Savepoint>,
}

pub(super) struct OpenTransaction {
    /// A statement takes it, and puts it back only on success. So an error or a cancelled future, which
    /// may leave it half changed, ends it.
    pub transaction: Option<Transaction>,
    /// Set by an error that comes later, while rows are read.
    pub failed: Arc<AtomicBool>,
    pub read_only: bool,
    savepoints: Vec<Savepoint>,
    /// Whether a ROLLBACK TO was refused. Drivers take no notice of that, and expect their COMMIT to hold.
    is_lost: bool,
}

pub(super) fn failed_transaction() -> Error {
    ErrorKind::TransactionFailed
        .because("the transaction has failed, and takes nothing but ROLLBACK")
}

impl OpenTransaction {
    pub fn new(transaction: Transaction, read_only: bool) -> Self {
        Self {
            transaction: Some(transaction),
            failed: Arc::default(),
            read_only,
            savepoints: Vec::new(),
            is_lost: false,
        }
    }

    pub fn usable(&self) -> Option<&Transaction> {
        (self.transaction.as_ref()).filter(|_| !self.failed.load(Ordering::Relaxed))
    }

    pub fn take(&mut self) -> Option<Transaction> {
        (self.transaction.take()).filter(|_| !self.failed.load(Ordering::Relaxed))
    }

    /// As in PostgreSQL, there is nothing to commit if it has failed.
    pub fn into_committed(mut self) -> Result<Option<Transaction>> {
        if self.is_lost {
            refuse!(
                TransactionFailed,
                "the transaction could not go back to a savepoint, and has been rolled back"
            );
        }
        Ok(self.take())
    }

    pub fn save(&mut self, name: String) -> Result<()> {
        let transaction = self.usable().ok_or_else(failed_transaction)?;
        let (seen, kept) = (transaction.snapshot().clone(), transaction.savepoint());
        self.savepoints.push(Savepoint { name, seen, kept });
        Ok(())
    }

    fn place_of(&self, name: &str) -> Result<usize> {
        match (self.savepoints.iter()).rposition(|savepoint| savepoint.name == name) {
            Some(place) => Ok(place),
            None => refuse!(Invalid, "savepoint \"{name}\" does not exist"),
        }
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.usable().ok_or_else(failed_transaction)?;
        self.savepoints.truncate(self.place_of(name)?);
        Ok(())
    }

    pub async fn go_back_to(&mut self, name: &str) -> Result<()> {
        let place = self.place_of(name)?;
        self.savepoints.truncate(place + 1);
        let Savepoint { seen, kept, .. } = &self.savepoints[place];
        if (self.usable()).is_some_and(|transaction| Arc::ptr_eq(transaction.snapshot(), seen)) {
            return Ok(());
        }
        (self.transaction, self.is_lost) = (None, true);
        let Some(kept) = kept else {
            refuse!(
                Unsupported,
                "a savepoint that follows a change of a table's columns cannot be gone back to; ROLLBACK the whole transaction"
            );
        };
        self.transaction = Some(kept.restore().await?);
        (self.failed, self.is_lost) = (Arc::default(), false);
        Ok(())
    }
}
