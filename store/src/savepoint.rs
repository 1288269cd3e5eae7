//! What a transaction can go back to.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::keys::KeyIndex;
use crate::{Result, Transaction};

/// A transaction as it once was. It keeps that transaction's snapshot and claims.
pub struct Savepoint(Transaction);

impl Transaction {
    /// `None` once it has converted a table's rows, since what that holds has one owner.
    pub fn savepoint(&self) -> Option<Savepoint> {
        self.copy().map(Savepoint)
    }
}

impl Savepoint {
    /// The transaction, without all that it did afterwards.
    pub async fn restore(&self) -> Result<Transaction> {
        let mut transaction = self.0.copy().expect("it was copied before");
        // The indexes of its own rows went on changing. Making them again is the cost of going back, so that a
        // savepoint that is only released has none.
        for &table in self.0.written.keys() {
            let (reader, mut index) = (transaction.reader(table), KeyIndex::default());
            for segment in &reader.table.segments {
                if transaction.is_own(table, segment.id) {
                    let pieces = reader.keyed_rows(segment).await?;
                    pieces.iter().for_each(|rows| index.absorb(rows));
                }
            }
            transaction.written.entry(table).or_default().keys = Arc::new(RwLock::new(index));
        }
        Ok(transaction)
    }
}
