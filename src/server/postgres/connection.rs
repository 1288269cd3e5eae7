//! One client's conversation, after it has logged in.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};

use super::Clients;
use super::extended::Portal;
use super::settings::Settings;
use super::statement::Statement;
use super::wire::{Body, Failure, Inbox, Outbox, Outcome};
use crate::error::refuse;
use crate::server::{Shared, shutting_down};
use crate::{Canceller, ErrorKind, Result, Script, Session};

pub(super) struct Connection<'a> {
    pub clients: &'a Clients,
    pub session: Session,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub settings: Settings,
    pub statements: HashMap<String, Arc<Statement>>,
    pub portals: HashMap<String, Portal>,
    /// Whether the open transaction is only for the statements that were sent together.
    pub is_implicit: bool,
}

/// Waits for a step of a statement, which is dropped if the client goes, and cancelled if the server stops.
pub(super) async fn watched<T>(
    inbox: &mut Inbox,
    shared: &Shared,
    canceller: &Canceller,
    work: impl Future<Output = Result<T>>,
) -> Outcome<T> {
    let mut work = pin!(work);
    if let Poll::Ready(outcome) = futures::poll!(&mut work) {
        return Ok(outcome?);
    }
    tokio::select! {
        // Work that never waits would leave the others no turn.
        biased;
        () = inbox.closed() => Err(Failure::Gone),
        outcome = shared.until_stopped(canceller, work) => Ok(outcome?),
    }
}

impl<'a> Connection<'a> {
    pub fn new(clients: &'a Clients, inbox: Inbox, outbox: Outbox) -> Self {
        Self {
            clients,
            session: clients.shared.session.fork(),
            inbox,
            outbox,
            settings: Settings::default(),
            statements: HashMap::new(),
            portals: HashMap::new(),
            is_implicit: false,
        }
    }

    /// Lets go of everything else.
    pub fn into_outbox(self) -> Outbox {
        self.outbox
    }

    pub async fn converse(&mut self) -> Outcome {
        self.ready().await?;
        let (mut stopping, mut is_skipping) =
            (pin!(self.clients.shared.stopping.cancelled()), false);
        loop {
            let at_rest = !self.session.in_transaction() && self.portals.is_empty();
            let (kind, body) = tokio::select! {
                biased;
                // What has been committed is still to be acknowledged.
                () = &mut stopping, if self.outbox.buffer.is_empty() => return Err(shutting_down().into()),
                message = self.inbox.next(at_rest) => message?,
            };
            let outcome = match kind {
                b'X' => return Ok(()),
                b'S' => Ok(()),
                // What is left of a COPY that failed.
                b'd' | b'c' | b'f' => continue,
                _ if is_skipping => continue,
                b'Q' => self.simple_query(body).await,
                b'P' => self.parse(body),
                b'B' => self.bind(body).await,
                b'D' => self.describe(body).await,
                b'E' => self.execute(body).await,
                b'C' => self.close(body),
                b'H' => self.outbox.flush().await,
                b'F' => Err(ErrorKind::Unsupported
                    .because("calls by function id are not supported")
                    .into()),
                _ => refuse!(
                    Protocol,
                    "there is no message of the type {:?}",
                    char::from(kind)
                ),
            };
            is_skipping = self.report(outcome)?;
            if matches!(kind, b'Q' | b'S' | b'F') {
                let ended = self.end_implicit().await;
                self.report(ended)?;
                is_skipping = false;
                self.ready().await?;
            } else if is_skipping || self.outbox.is_full() {
                self.outbox.flush().await?;
            }
        }
    }

    /// Returns whether there was an error that the connection outlives.
    fn report(&mut self, outcome: Outcome) -> Outcome<bool> {
        let Err(Failure::Statement(error)) = outcome else {
            return outcome.map(|()| false);
        };
        self.session.fail();
        self.portals.clear();
        self.outbox.report("ERROR", &error).map(|()| true)
    }

    async fn ready(&mut self) -> Outcome {
        let status = match self.session.in_transaction() {
            true if self.session.has_failed() => TransactionStatus::Error,
            true => TransactionStatus::Transaction,
            false => {
                self.portals.clear();
                TransactionStatus::Idle
            }
        };
        self.outbox.send(ReadyForQuery::new(status))?;
        self.outbox.flush().await
    }

    /// As in PostgreSQL, statements that are sent together take effect together. A lone write needs no
    /// transaction for that, and without one it cannot conflict.
    pub async fn begin_implicit(&mut self, statement: &Statement) -> Outcome {
        if statement.needs_transaction() && !self.session.in_transaction() {
            self.session.sql("BEGIN").await?;
            self.is_implicit = true;
        }
        Ok(())
    }

    async fn end_implicit(&mut self) -> Outcome {
        if std::mem::take(&mut self.is_implicit) {
            watched(
                &mut self.inbox,
                &self.clients.shared,
                &self.session.canceller(),
                self.session.sql("COMMIT"),
            )
            .await?;
        }
        Ok(())
    }

    async fn simple_query(&mut self, mut body: Body) -> Outcome {
        let text = body.text()?;
        let statements = match text.trim_end().trim_end_matches(';').contains(';') {
            false => vec![text],
            true => {
                let mut script = Script::default();
                script.push(&text);
                script.end();
                script.collect()
            }
        };
        if statements.is_empty() {
            self.outbox.send(EmptyQueryResponse::new())?;
        }
        self.portals.remove("");
        for (place, sql) in statements.iter().enumerate() {
            let statement = &Statement::new(sql, Vec::new(), &self.session)?;
            if place + 1 < statements.len() {
                self.begin_implicit(statement).await?;
            }
            let mut result = self.start(statement, &[]).await?;
            if let Some(columns) = result.columns() {
                self.describe_columns(Some(&columns), &[])?;
            }
            self.send_result(statement, &mut result, &[], usize::MAX)
                .await?;
        }
        Ok(())
    }
}
