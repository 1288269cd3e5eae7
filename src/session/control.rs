//! The statements that are about the session itself: transactions and settings.

use std::sync::Arc;

use sqlparser::ast::{self, TransactionAccessMode, TransactionIsolationLevel, TransactionMode};

use super::rows::Running;
use super::{OpenTransaction, Prepared, Rows, Session, failed_transaction, scheduled, settings};
use crate::error::refuse;
use crate::schedule::Class;
use crate::{ErrorKind, Result, stack};

impl Session {
    /// Runs a statement that is about the session itself. Only a commit can take long, and so has a deadline.
    pub(super) async fn control(
        &mut self,
        prepared: &Prepared,
        mut running: Running,
    ) -> Result<Rows> {
        use ast::Statement::*;
        let outcome =
            match prepared.standard() {
                None => Ok(()),
                Some(StartTransaction {
                    modes, statements, ..
                }) if statements.is_empty() => self.begin(modes).await,
                Some(Rollback {
                    chain: false,
                    savepoint: None,
                }) => {
                    self.open = None;
                    Ok(())
                }
                // As in PostgreSQL, committing a transaction that has failed rolls it back.
                Some(Commit { chain: false, .. }) => {
                    match self.open.take().and_then(|mut open| open.take()) {
                        Some(mut transaction) => {
                            transaction.count_io_in(running.trace.io.clone());
                            transaction.set_urgency(running.trace.urgency.clone());
                            let commit = stack::guarded_future(
                                0,
                                Box::pin(async { Ok(transaction.commit().await?) }),
                            );
                            scheduled(
                                &self.database,
                                &self.canceller,
                                (Class::Ordinary, None),
                                &mut running,
                                commit,
                            )
                            .await
                        }
                        None => Ok(()),
                    }
                }
                Some(
                    step @ (Savepoint { name }
                    | ReleaseSavepoint { name }
                    | Rollback {
                        savepoint: Some(name),
                        ..
                    }),
                ) => self.savepoint(step, name.value.to_lowercase()),
                Some(Set(set)) => {
                    settings::assignment(set).and_then(|(name, value)| self.set(&name, &value))
                }
                Some(Reset(reset)) => settings::reset(&mut self.state, &self.defaults, reset),
                Some(_) => Err(ErrorKind::Unsupported
                    .because("chained transactions and blocks are not supported")),
            };
        self.finish(running, outcome.map(|()| Rows::none()))
    }

    /// Drivers wrap their own reads in savepoints. Nothing that has been written can be taken back to one.
    fn savepoint(&mut self, step: &ast::Statement, name: String) -> Result<()> {
        let has_failed = self.has_failed();
        let Some(OpenTransaction {
            transaction,
            savepoints,
            ..
        }) = &mut self.open
        else {
            refuse!(Invalid, "savepoints are for use after BEGIN");
        };
        let seen = transaction
            .as_ref()
            .filter(|_| !has_failed)
            .ok_or_else(failed_transaction)?
            .snapshot();
        match (
            step,
            savepoints.iter().rposition(|(known, _)| *known == name),
        ) {
            (ast::Statement::Savepoint { .. }, _) => savepoints.push((name, seen.clone())),
            (_, None) => refuse!(Invalid, "savepoint \"{name}\" does not exist"),
            (ast::Statement::ReleaseSavepoint { .. }, Some(place)) => savepoints.truncate(place),
            (_, Some(place)) if Arc::ptr_eq(&savepoints[place].1, seen) => {
                savepoints.truncate(place + 1)
            }
            _ => refuse!(
                Unsupported,
                "writes cannot be rolled back to a savepoint; ROLLBACK the whole transaction"
            ),
        }
        Ok(())
    }

    async fn begin(&mut self, modes: &[TransactionMode]) -> Result<()> {
        if modes.contains(&TransactionMode::IsolationLevel(
            TransactionIsolationLevel::Serializable,
        )) {
            refuse!(
                Unsupported,
                "SERIALIZABLE is not supported; transactions have snapshot isolation"
            );
        }
        let transaction = self.database.0.keeper.begin(&self.database.0.store).await;
        self.open.get_or_insert_with(|| OpenTransaction {
            transaction: Some(transaction),
            failed: Arc::default(),
            savepoints: Vec::new(),
            read_only: modes.contains(&TransactionMode::AccessMode(
                TransactionAccessMode::ReadOnly,
            )),
        });
        Ok(())
    }
}
