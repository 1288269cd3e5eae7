//! Flight SQL's calls.

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::*;
use arrow_flight::{
    Action, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse, IpcMessage,
    SchemaAsIpc, Ticket,
};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use itertools::Itertools;
use terrane_store::Snapshot;
use tonic::{Request, Response, Status, Streaming};

use super::catalog;
use super::client::{Statement, rows_of};
use super::link::Link;
use super::results::as_sent;
use crate::error::refuse;
use crate::{Error, ScalarValue};

type Answer<T> = Result<T, Status>;
type Asked = Request<FlightDescriptor>;
type Offer = Answer<Response<FlightInfo>>;
type Sent = Request<PeekableFlightDataStream>;

pub(super) struct Service {
    /// What a client may show in place of the password.
    pub token: String,
}

async fn run(statement: &Statement, parameters: &[ScalarValue], request: Asked) -> Offer {
    let link = Link::of(&request)?;
    Ok(Response::new(
        link.offer(link.run(statement, parameters).await?)?
            .with_descriptor(request.into_inner()),
    ))
}

async fn describe(
    request: Asked,
    answer: impl FnOnce(&Snapshot) -> arrow_flight::error::Result<RecordBatch>,
) -> Offer {
    let link = Link::of(&request)?;
    let rows = answer(&link.client.session(None).await?.snapshot())?;
    Ok(Response::new(
        link.offer(rows.into())?
            .with_descriptor(request.into_inner()),
    ))
}

fn encoded(schema: &Schema) -> crate::Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(
        &as_sent(schema),
        &IpcWriteOptions::default(),
    ))
    .map_err(Error::from)?
    .0)
}

#[async_trait::async_trait]
impl FlightSqlService for Service {
    type FlightService = Self;

    /// The password has been checked, as for every call.
    async fn do_handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Answer<Response<BoxStream<'static, Answer<HandshakeResponse>>>> {
        let mut response = Response::new(
            stream::iter([Ok(HandshakeResponse {
                protocol_version: 0,
                payload: self.token.clone().into(),
            })])
            .boxed(),
        );
        response.metadata_mut().insert(
            "authorization",
            format!("Bearer {}", self.token)
                .parse()
                .expect("it is plain text"),
        );
        Ok(response)
    }

    async fn get_flight_info_statement(
        &self,
        query: CommandStatementQuery,
        request: Asked,
    ) -> Offer {
        run(
            &Statement::new(&query.query, query.transaction_id)?,
            &[],
            request,
        )
        .await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: CommandPreparedStatementQuery,
        request: Asked,
    ) -> Offer {
        let statement = Link::of(&request)?
            .client
            .statement(&query.prepared_statement_handle)?;
        let parameters = statement.bound.lock().clone();
        run(&statement, &parameters, request).await
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Answer<Response<<Self as FlightService>::DoGetStream>> {
        Ok(Response::new(
            Link::of(&request)?.fetch(&ticket.statement_handle)?,
        ))
    }

    async fn do_put_statement_update(
        &self,
        update: CommandStatementUpdate,
        request: Sent,
    ) -> Answer<i64> {
        Ok(Link::of(&request)?
            .update(&Statement::new(&update.query, update.transaction_id)?, &[])
            .await? as i64)
    }

    async fn do_put_statement_ingest(
        &self,
        command: CommandStatementIngest,
        request: Sent,
    ) -> Answer<i64> {
        let link = Link::of(&request)?;
        Ok(link.ingest(command, request.into_inner()).await? as i64)
    }

    async fn do_put_prepared_statement_query(
        &self,
        query: CommandPreparedStatementQuery,
        request: Sent,
    ) -> Answer<DoPutPreparedStatementResult> {
        let link = Link::of(&request)?;
        let (statement, batches) = (
            link.client.statement(&query.prepared_statement_handle)?,
            link.parameters(request.into_inner()).await?,
        );
        let Ok(row) = batches.iter().flat_map(rows_of).at_most_one() else {
            refuse!(
                Unsupported,
                "a query takes one row of parameters; only an update takes several"
            );
        };
        *statement.bound.lock() = row.transpose()?.unwrap_or_default();
        Ok(DoPutPreparedStatementResult {
            prepared_statement_handle: Some(query.prepared_statement_handle),
        })
    }

    async fn do_put_prepared_statement_update(
        &self,
        update: CommandPreparedStatementUpdate,
        request: Sent,
    ) -> Answer<i64> {
        let link = Link::of(&request)?;
        let statement = link.client.statement(&update.prepared_statement_handle)?;
        Ok(link
            .update(&statement, &link.parameters(request.into_inner()).await?)
            .await? as i64)
    }

    async fn do_action_create_prepared_statement(
        &self,
        asked: ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Answer<ActionCreatePreparedStatementResult> {
        let (link, statement) = (
            Link::of(&request)?,
            Statement::new(&asked.query, asked.transaction_id)?,
        );
        let mut session = link
            .client
            .session(statement.transaction().as_ref())
            .await?;
        let parameters = match statement.prepared.parameter_count() {
            0 => Default::default(),
            _ => session.parameters_of(&statement.prepared, &[]).await?,
        };
        let columns = session
            .columns_of(
                &statement.prepared,
                &parameters
                    .iter()
                    .map(|field| field.data_type().clone())
                    .collect_vec(),
            )
            .await?;
        let parameters = parameters
            .iter()
            .zip(1..)
            .map(|(field, number)| Field::clone(field).with_name(format!("${number}")));
        Ok(ActionCreatePreparedStatementResult {
            dataset_schema: encoded(&columns.unwrap_or_else(|| Schema::empty().into()))?,
            parameter_schema: encoded(&Schema::new(parameters.collect_vec()))?,
            prepared_statement_handle: link.client.keep(statement)?,
        })
    }

    async fn do_action_close_prepared_statement(
        &self,
        asked: ActionClosePreparedStatementRequest,
        request: Request<Action>,
    ) -> Answer<()> {
        Link::of(&request)?
            .client
            .close(&asked.prepared_statement_handle);
        Ok(())
    }

    async fn do_action_begin_transaction(
        &self,
        _: ActionBeginTransactionRequest,
        request: Request<Action>,
    ) -> Answer<ActionBeginTransactionResult> {
        Ok(ActionBeginTransactionResult {
            transaction_id: Link::of(&request)?.begin().await?,
        })
    }

    async fn do_action_end_transaction(
        &self,
        asked: ActionEndTransactionRequest,
        request: Request<Action>,
    ) -> Answer<()> {
        Ok(Link::of(&request)?
            .end(
                &asked.transaction_id,
                asked.action() == EndTransaction::Commit,
            )
            .await?)
    }

    async fn get_flight_info_sql_info(&self, question: CommandGetSqlInfo, request: Asked) -> Offer {
        describe(request, |_| catalog::server(question)).await
    }

    async fn get_flight_info_catalogs(
        &self,
        question: CommandGetCatalogs,
        request: Asked,
    ) -> Offer {
        describe(request, |_| catalog::catalogs(question)).await
    }

    async fn get_flight_info_schemas(
        &self,
        question: CommandGetDbSchemas,
        request: Asked,
    ) -> Offer {
        describe(request, |_| catalog::schemas(question)).await
    }

    async fn get_flight_info_table_types(
        &self,
        question: CommandGetTableTypes,
        request: Asked,
    ) -> Offer {
        describe(request, |_| catalog::table_types(question)).await
    }

    async fn get_flight_info_tables(&self, question: CommandGetTables, request: Asked) -> Offer {
        describe(request, |snapshot| catalog::tables(question, snapshot)).await
    }

    async fn get_flight_info_primary_keys(
        &self,
        question: CommandGetPrimaryKeys,
        request: Asked,
    ) -> Offer {
        describe(request, |snapshot| {
            catalog::primary_key(&question, snapshot)
        })
        .await
    }

    async fn get_flight_info_exported_keys(
        &self,
        _: CommandGetExportedKeys,
        request: Asked,
    ) -> Offer {
        describe(request, |_| Ok(catalog::foreign_keys())).await
    }

    async fn get_flight_info_imported_keys(
        &self,
        _: CommandGetImportedKeys,
        request: Asked,
    ) -> Offer {
        describe(request, |_| Ok(catalog::foreign_keys())).await
    }

    async fn get_flight_info_cross_reference(
        &self,
        _: CommandGetCrossReference,
        request: Asked,
    ) -> Offer {
        describe(request, |_| Ok(catalog::foreign_keys())).await
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
