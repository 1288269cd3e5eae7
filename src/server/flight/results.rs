//! A statement runs when its flight is asked for, and its rows wait here until they are fetched.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::sql::{ProstMessageExt, TicketStatementQuery};
use arrow_flight::{FlightData, FlightEndpoint, FlightInfo, Ticket};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use prost::Message;
use tonic::Status;

use super::client::{Handle, new_handle};
use super::link::{Counted, Link};
use crate::error::refuse;
use crate::server::{MOST_OPEN_RESULTS, shutting_down};
use crate::{ErrorKind, Result, Rows};

/// Half of what a gRPC client takes unless it is told otherwise.
const MESSAGE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Unread(Mutex<VecDeque<(Handle, Rows, Counted)>>);

/// Values go in the forms that every client reads, and that carry no bytes of other rows.
pub(super) fn as_sent(schema: &Schema) -> SchemaRef {
    fn plain(data_type: &DataType) -> DataType {
        use DataType::*;
        match data_type {
            Utf8View => Utf8,
            BinaryView => Binary,
            Dictionary(_, values) => plain(values),
            List(item) | LargeList(item) => List(field(item)),
            Struct(fields) => Struct(fields.iter().map(field).collect()),
            other => other.clone(),
        }
    }
    fn field(field: &FieldRef) -> FieldRef {
        Arc::new(Field::clone(field).with_data_type(plain(field.data_type())))
    }
    Arc::new(Schema::new(schema.fields().iter().map(field).collect_vec()))
}

/// Halves a batch until each part fits a message. arrow-flight would cut it by the size of its average row.
fn fitting_parts(batch: RecordBatch) -> Vec<RecordBatch> {
    let (rows, half) = (batch.num_rows(), batch.num_rows() / 2);
    if half == 0 || terrane_store::batch_bytes(&batch) <= MESSAGE_BYTES {
        return vec![batch];
    }
    let halves = [batch.slice(0, half), batch.slice(half, rows - half)];
    halves.into_iter().flat_map(fitting_parts).collect()
}

fn converted(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| arrow::compute::cast(column, field.data_type()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.try_collect()?,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )?)
}

impl Link {
    pub fn offer(self: &Arc<Self>, rows: Rows) -> Result<FlightInfo> {
        let info = FlightInfo::new()
            .try_with_schema(&as_sent(rows.schema()))?
            .with_ordered(true);
        if !rows.is_query() {
            return Ok(info.with_total_records(rows.rows_affected().map_or(-1, |rows| rows as i64)));
        }
        let (mut unread, handle) = (self.client.unread.0.lock(), new_handle());
        if unread.len() >= MOST_OPEN_RESULTS {
            unread.pop_front();
        }
        unread.push_back((handle.clone(), rows, self.holding()));
        let ticket = Ticket::new(
            TicketStatementQuery {
                statement_handle: handle,
            }
            .as_any()
            .encode_to_vec(),
        );
        Ok(info.with_endpoint(FlightEndpoint::new().with_ticket(ticket)))
    }

    pub fn fetch(
        self: Arc<Self>,
        handle: &Handle,
    ) -> Result<BoxStream<'static, Result<FlightData, Status>>> {
        let mut unread = self.client.unread.0.lock();
        let Some((_, rows, held)) = unread
            .iter()
            .position(|(known, ..)| known == handle)
            .and_then(|place| unread.remove(place))
        else {
            refuse!(
                UndefinedPortal,
                "the result has been fetched already, is of another connection, or is older than its {MOST_OPEN_RESULTS} latest"
            );
        };
        drop(unread);
        let schema = as_sent(rows.schema());
        let encoder = FlightDataEncoderBuilder::new()
            .with_max_flight_data_size(usize::MAX / 2)
            .with_schema(schema.clone());
        let batches = stream::try_unfold(
            (rows, self, held, schema),
            |(mut rows, link, held, schema)| async {
                let _working = link.working();
                let batch = link
                    .shared
                    .stopping
                    .run_until_cancelled(rows.try_next())
                    .await
                    .ok_or_else(shutting_down)??;
                let batch = batch.map(|batch| converted(&batch, &schema)).transpose()?;
                Result::<_>::Ok(batch.map(|batch| (batch, (rows, link, held, schema))))
            },
        );
        let batches = batches
            .map_ok(|batch| stream::iter(fitting_parts(batch)).map(Result::<_>::Ok))
            .try_flatten();
        let messages = encoder.build(batches.map_err(|error| Status::from(error).into()));
        Ok(messages
            .map_err(|error| match error {
                arrow_flight::error::FlightError::Tonic(status) => *status,
                other => ErrorKind::Internal.because(other.to_string()).into(),
            })
            .boxed())
    }
}
