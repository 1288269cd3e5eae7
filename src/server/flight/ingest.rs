//! The rows that a client sends, and loading them in bulk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::PeekableFlightDataStream;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use futures::channel::mpsc;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;
use terrane_spatial::SpatialType;
use terrane_sql::quoted_name;
use tokio::time::timeout;

use super::link::Link;
use crate::error::refuse;
use crate::server::MOST_MESSAGE_BYTES;
use crate::system::{CATALOG, SCHEMA};
use crate::types::stored_field;
use crate::{Error, ErrorKind, Result, ScalarValue, Session, stack};

type Batches = BoxStream<'static, Result<RecordBatch>>;

impl Link {
    /// `None` if not even a schema comes.
    async fn receive(
        &self,
        messages: PeekableFlightDataStream,
    ) -> Result<Option<(SchemaRef, Batches)>> {
        let (patience, messages) = (
            self.shared.stall_timeout,
            messages.try_filter(|message| future::ready(!message.data_header.is_empty())),
        );
        let decoded = stream::try_unfold(
            FlightDataDecoder::new(messages.map_err(FlightError::from)),
            move |mut decoder| async move {
                let next = timeout(patience, decoder.try_next()).await.map_err(|_| {
                    ErrorKind::Stalled.because(format!("no rows came for {patience:?}"))
                })?;
                let next = next.map_err(|cause| {
                    ErrorKind::Protocol.because(format!("the rows cannot be read: {cause}"))
                })?;
                if next.is_none() {
                    // tonic gives a cancelled call the same end as a finished one. At a pause, it drops the call.
                    tokio::task::yield_now().await;
                }
                Result::<_>::Ok(next.map(|message| (message.payload, decoder)))
            },
        );
        let mut decoded = stack::guarded_stream(0, decoded.boxed());
        let Some(DecodedPayload::Schema(schema)) = decoded.try_next().await? else {
            return Ok(None);
        };
        let batches = decoded.try_filter_map(|payload| {
            future::ready(match payload {
                DecodedPayload::RecordBatch(batch) => Ok(Some(batch)),
                DecodedPayload::None => Ok(None),
                DecodedPayload::Schema(_) => {
                    Err(ErrorKind::Protocol.because("the rows have a second schema"))
                }
            })
        });
        Ok(Some((schema, batches.boxed())))
    }

    /// All are read before any is used, so that a client that goes has changed nothing.
    pub async fn parameters(&self, messages: PeekableFlightDataStream) -> Result<Vec<RecordBatch>> {
        let Some((schema, mut batches)) = self.receive(messages).await? else {
            return Ok(Vec::new());
        };
        let (mut all, mut bytes) = (vec![RecordBatch::new_empty(schema)], 0);
        while let Some(batch) = batches.try_next().await? {
            bytes += batch.num_rows() + terrane_store::batch_bytes(&batch);
            if bytes > MOST_MESSAGE_BYTES {
                refuse!(
                    TooComplex,
                    "the parameters are over {MOST_MESSAGE_BYTES} bytes long; load large data by bulk ingest"
                );
            }
            all.push(batch);
        }
        Ok(all)
    }

    /// The table is made or replaced in one transaction with its rows.
    pub async fn ingest(
        self: &Arc<Self>,
        command: CommandStatementIngest,
        messages: PeekableFlightDataStream,
    ) -> Result<u64> {
        let is_other = |given: &Option<String>, only: &str| {
            given
                .as_ref()
                .is_some_and(|given| !given.is_empty() && given != only)
        };
        if command.temporary
            || is_other(&command.catalog, CATALOG)
            || is_other(&command.schema, SCHEMA)
        {
            refuse!(
                Unsupported,
                "tables are in {CATALOG}.{SCHEMA}, and none is temporary"
            );
        } else if let Some(option) = command.options.keys().next() {
            refuse!(BadOption, "bulk ingest has no option {option}");
        }
        let Some((schema, batches)) = self.receive(messages).await? else {
            refuse!(Protocol, "bulk ingest needs the schema of its rows");
        };
        let (table, options) = (
            &command.table,
            command.table_definition_options.unwrap_or_default(),
        );
        // ADBC does not name its transaction here, and yet expects a rollback to undo the rows.
        let transaction = command
            .transaction_id
            .clone()
            .or_else(|| self.client.only_transaction());
        let mut shared = self.client.session(transaction.as_ref()).await?;
        let creates = match (
            crate::table::find_table(&shared.snapshot(), table),
            options.if_exists(),
            options.if_not_exist(),
        ) {
            (Some(_), TableExistsOption::Fail, _) => {
                refuse!(AlreadyExists, "table \"{table}\" already exists")
            }
            (Some(_), choice, _) => choice == TableExistsOption::Replace,
            (None, _, TableNotExistOption::Create) => true,
            (None, ..) => return Err(Error::no_table(table)),
        };
        let mut own = (creates && !shared.in_transaction()).then(|| shared.fork());
        if let Some(own) = &mut own {
            own.sql("BEGIN").await?;
        }
        let session = own.as_mut().unwrap_or(&mut shared);
        if creates {
            create(session, table, &schema).await?;
        }
        // Read in this task, where that pause counts.
        let (sender, received) = mpsc::channel(1);
        let passing = batches.map(Ok).forward(sender).then(|_| future::pending());
        let loading = self.watched(session.canceller(), session.load(table, schema, received));
        let rows = future::select(std::pin::pin!(loading), std::pin::pin!(passing))
            .await
            .factor_first()
            .0?;
        if let Some(own) = &mut own {
            self.commit(own).await?;
        }
        Ok(rows)
    }
}

/// The types come as parameters, so that no name inside one is read as SQL.
async fn create(session: &mut Session, table: &str, schema: &Schema) -> Result<()> {
    let columns =
        schema
            .fields()
            .iter()
            .zip(1..)
            .map(|(field, number)| match SpatialType::of(field) {
                Some(spatial) => format!(
                    "CAST(${number} AS {spatial}) AS {}",
                    quoted_name(field.name())
                ),
                None => format!("${number} AS {}", quoted_name(field.name())),
            });
    let nulls: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| ScalarValue::try_new_null(stored_field(field).data_type()))
        .try_collect()?;
    session
        .sql_with(
            &format!(
                "CREATE OR REPLACE TABLE {} AS SELECT {} LIMIT 0",
                quoted_name(table),
                { columns }.join(", ")
            ),
            nulls,
        )
        .await
        .map(drop)
}
