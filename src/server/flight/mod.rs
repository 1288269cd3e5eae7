//! Arrow Flight SQL. Each connection has a session of its own, which ends with it.

mod catalog;
mod client;
mod ingest;
mod link;
mod results;
mod service;

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::stream;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Code, Request, Status};
use uuid::Uuid;

use self::link::Link;
use self::service::Service;
use super::{Listener, MOST_MESSAGE_BYTES, MOST_OPEN_RESULTS, Shared, bad_password, has_secret};
use crate::{Error, ErrorKind, Result};

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let code = match error.kind() {
            Unsupported => Code::Unimplemented,
            BadPassword => Code::Unauthenticated,
            Forbidden => Code::PermissionDenied,
            UndefinedTable | UndefinedStatement | UndefinedPortal | MissingFile => Code::NotFound,
            AlreadyExists | DuplicateKey => Code::AlreadyExists,
            Conflict | TransactionFailed => Code::Aborted,
            Cancelled => Code::Cancelled,
            DiskFull | OutOfMemory | TooManyConnections | TooComplex => Code::ResourceExhausted,
            ShuttingDown | InUse | WorkerLost => Code::Unavailable,
            Io | Internal | OutcomeUnknown => Code::Internal,
            Damaged => Code::DataLoss,
            _ => Code::InvalidArgument,
        };
        // It travels in a header, and clients refuse long ones.
        let message = error.to_string();
        Self::new(
            code,
            format!(
                "{} (SQLSTATE {})",
                &message[..message.floor_char_boundary(1500)],
                error.sqlstate()
            ),
        )
    }
}

pub(super) fn serve(listener: Listener, shared: Arc<Shared>) -> Result<impl Future<Output = ()>> {
    let token = Uuid::new_v4().simple().to_string();
    let service = FlightServiceServer::new(Service {
        token: token.clone(),
    })
    .max_decoding_message_size(MOST_MESSAGE_BYTES);
    let check = {
        let shared = shared.clone();
        move |request: Request<()>| {
            let given = request
                .metadata()
                .get("authorization")
                .and_then(|header| header.to_str().ok());
            if !given.is_some_and(|given| has_secret(given, &[&shared.password, &token])) {
                return Err(bad_password().into());
            }
            Link::of(&request)?.seat()?;
            Ok(request)
        }
    };
    let mut server = Server::builder()
        .max_concurrent_streams(2 * MOST_OPEN_RESULTS as u32)
        .http2_adaptive_window(Some(true));
    if let Some(identity) = &shared.identity {
        let config = ServerTlsConfig::new().identity(identity.for_grpc.clone());
        server = server.tls_config(config).map_err(|cause| {
            ErrorKind::BadOption
                .because(format!("the certificate cannot serve Flight SQL: {cause}"))
        })?;
    }
    let stopping = shared.stopping.clone();
    let incoming = stream::unfold((listener, shared), |(listener, shared)| async {
        let socket = link::socket(listener.accept(&shared.stopping).await?, &shared);
        Some((std::io::Result::Ok(socket), (listener, shared)))
    });
    Ok(async move {
        let router = server.add_service(InterceptedService::new(service, check));
        if let Err(cause) = router
            .serve_with_incoming_shutdown(incoming, stopping.cancelled())
            .await
        {
            tracing::warn!("the Flight SQL server has stopped: {cause}");
        }
    })
}
