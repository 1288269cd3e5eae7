//! Runs a statement, and sends its rows.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use pgwire::messages::data::{FieldDescription, NoData, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};
use sqlparser::ast;
use terrane_sql::CopyDirection;

use super::connection::{Connection, watched};
use super::copy::CopyFormat;
use super::encode::{Columns, is_binary};
use super::statement::{Kind, Statement};
use super::types::PgType;
use super::wire::{Outcome, without_nul};
use crate::error::refuse;
use crate::{Rows, ScalarValue};

/// Rows are turned into bytes so many at a time.
const ROWS_AT_ONCE: usize = 1024;
const MOST_COLUMNS: usize = i16::MAX as usize;

/// A statement that has been started.
pub(super) struct Started {
    rows: Option<Rows>,
    /// What is left of the latest batch.
    unsent: Option<RecordBatch>,
    written: Option<u64>,
    /// Set if its rows go as COPY data.
    copy: Option<CopyFormat>,
    is_rolled_back: bool,
}

impl Started {
    fn of(rows: Option<Rows>) -> Self {
        let written = rows.as_ref().and_then(Rows::rows_affected);
        Self {
            rows: rows.filter(Rows::is_query),
            unsent: None,
            written,
            copy: None,
            is_rolled_back: false,
        }
    }

    pub fn columns(&self) -> Option<SchemaRef> {
        Some(
            self.rows
                .as_ref()
                .filter(|_| self.copy.is_none())?
                .schema()
                .clone(),
        )
    }
}

impl Connection<'_> {
    pub async fn start(
        &mut self,
        statement: &Statement,
        parameters: &[ScalarValue],
    ) -> Outcome<Started> {
        let (shared, canceller) = (&*self.clients.shared, self.session.canceller());
        let standard = statement
            .prepared()
            .and_then(|prepared| prepared.standard());
        let ends_transaction = matches!(
            standard,
            Some(
                ast::Statement::Commit { .. }
                    | ast::Statement::Rollback {
                        savepoint: None,
                        ..
                    }
            )
        );
        if !ends_transaction && !matches!(standard, Some(ast::Statement::Rollback { .. })) {
            self.session.check_usable()?;
        }
        let prepared = match &statement.kind {
            Kind::Engine(prepared) => prepared,
            Kind::Local(local) => return Ok(Started::of(self.run_local(local).await?)),
            Kind::Catalog(query) => {
                let work = self.clients.catalog().await?.run(
                    query,
                    self.session.snapshot(),
                    self.settings.clone(),
                    parameters,
                );
                let rows = self.session.run_other(&query.sql, query.stack_bytes, work);
                return Ok(Started::of(Some(
                    watched(&mut self.inbox, shared, &canceller, rows).await?,
                )));
            }
        };
        let copy = statement
            .copy()
            .map(|copy| CopyFormat::new(&copy.options))
            .transpose()?;
        if let (Some(format), Some(CopyDirection::From(table, _))) =
            (&copy, statement.copy().map(|copy| &copy.direction))
        {
            return Ok(Started {
                written: Some(self.copy_in(prepared, table, format).await?),
                ..Started::of(None)
            });
        }
        let is_rolled_back = self.session.has_failed();
        if ends_transaction {
            self.portals.clear();
        }
        self.is_implicit &=
            !ends_transaction && !matches!(standard, Some(ast::Statement::StartTransaction { .. }));
        let rows = watched(
            &mut self.inbox,
            shared,
            &canceller,
            self.session.execute(prepared, parameters),
        )
        .await?;
        Ok(Started {
            copy,
            is_rolled_back,
            ..Started::of(Some(rows))
        })
    }

    pub fn describe_columns(&mut self, columns: Option<&SchemaRef>, formats: &[i16]) -> Outcome {
        let Some(columns) = columns else {
            return self.outbox.send(NoData::new());
        };
        let described = columns.fields().iter().enumerate().map(|(place, field)| {
            let own = PgType::of(field);
            FieldDescription::new(
                without_nul(field.name()),
                0,
                0,
                own.oid(),
                own.size(),
                PgType::modifier(field),
                is_binary(formats, place).into(),
            )
        });
        if described.len() > MOST_COLUMNS {
            refuse!(TooComplex, "a result has at most {MOST_COLUMNS} columns");
        }
        self.outbox.send(RowDescription::new(described.collect()))
    }

    /// Sends up to `most` rows, and then says whether those were all.
    pub async fn send_result(
        &mut self,
        statement: &Statement,
        started: &mut Started,
        formats: &[i16],
        most: usize,
    ) -> Outcome {
        let (shared, canceller, mut sent) = (&*self.clients.shared, self.session.canceller(), 0);
        if let Some(rows) = &mut started.rows {
            rows.obey(&canceller);
            let most = started.copy.as_ref().map_or(most, |_| usize::MAX);
            started
                .copy
                .iter_mut()
                .try_for_each(|format| format.begin(rows.schema(), &mut self.outbox))?;
            loop {
                if self.outbox.is_full() || rows.is_endless() && started.unsent.is_none() {
                    self.outbox.flush().await?;
                }
                if sent == most {
                    return self.outbox.send(PortalSuspended::new());
                }
                let batch = match started.unsent.take() {
                    Some(batch) => batch,
                    None => {
                        match watched(&mut self.inbox, shared, &canceller, rows.try_next()).await? {
                            Some(batch) => batch,
                            None => break,
                        }
                    }
                };
                let count = batch.num_rows().min(ROWS_AT_ONCE).min(most - sent);
                started.unsent = (count < batch.num_rows())
                    .then(|| batch.slice(count, batch.num_rows() - count));
                let columns = Columns::new(&if count < batch.num_rows() {
                    batch.slice(0, count)
                } else {
                    batch
                })?;
                match &mut started.copy {
                    Some(format) => format.send(&columns, &mut self.outbox)?,
                    None => columns.send(b'D', formats, &[], &mut self.outbox)?,
                }
                sent += count;
            }
            started
                .copy
                .take()
                .iter_mut()
                .try_for_each(|format| format.end(&mut self.outbox))?;
            started.rows = None;
        }
        match statement.tag(started.written.unwrap_or(sent as u64)) {
            Some(_) if started.is_rolled_back => self
                .outbox
                .send(CommandComplete::new("ROLLBACK".to_owned())),
            Some(tag) => self.outbox.send(CommandComplete::new(tag)),
            None => self.outbox.send(EmptyQueryResponse::new()),
        }
    }
}
