//! The statements that are about the session itself: transactions and settings.

use sqlparser::ast::{self, TransactionAccessMode, TransactionIsolationLevel, TransactionMode};

use super::rows::Running;
use super::{OpenTransaction, Prepared, Rows, Session, scheduled, settings};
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
                Some(Commit { chain: false, .. }) => self.commit(&mut running).await,
                Some(
                    step @ (Savepoint { name }
                    | ReleaseSavepoint { name }
                    | Rollback {
                        savepoint: Some(name),
                        ..
                    }),
                ) => self.savepoint(step, name.value.to_lowercase()).await,
                Some(Set(set)) => {
                    settings::assignment(set).and_then(|(name, value)| self.set(&name, &value))
                }
                Some(Reset(reset)) => settings::reset(&mut self.state, &self.defaults, reset),
                Some(_) => Err(ErrorKind::Unsupported
                    .because("chained transactions and blocks are not supported")),
            };
        self.finish(running, outcome.map(|()| Rows::none()))
    }

    async fn commit(&mut self, running: &mut Running) -> Result<()> {
        let open = self.open.take().map(OpenTransaction::into_committed);
        let Some(mut transaction) = open.transpose()?.flatten() else {
            return Ok(());
        };
        transaction.count_io_in(running.trace.io.clone());
        transaction.set_urgency(running.trace.urgency.clone());
        let commit = stack::guarded_future(0, Box::pin(async { Ok(transaction.commit().await?) }));
        let how = (Class::Ordinary, None);
        scheduled(&self.database, &self.canceller, how, running, commit).await
    }

    async fn savepoint(&mut self, step: &ast::Statement, name: String) -> Result<()> {
        let Some(open) = &mut self.open else {
            refuse!(Invalid, "savepoints are for use after BEGIN");
        };
        match step {
            ast::Statement::Savepoint { .. } => open.save(name),
            ast::Statement::ReleaseSavepoint { .. } => open.release(&name),
            _ => open.go_back_to(&name).await,
        }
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
        let read_only = TransactionMode::AccessMode(TransactionAccessMode::ReadOnly);
        self.open
            .get_or_insert_with(|| OpenTransaction::new(transaction, modes.contains(&read_only)));
        Ok(())
    }
}
