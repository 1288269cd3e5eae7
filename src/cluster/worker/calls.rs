//! The two calls that are not stages: a heartbeat, and a letter to a shard. Each takes bytes and gives bytes.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::BoxFuture;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::server::{Grpc, NamedService};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

use super::Workshop;
use crate::cluster::wire::link::{HEARTBEAT, MATCH, MOST_REQUEST_BYTES, SERVICE};

#[derive(Clone)]
pub(super) struct Calls(pub Arc<Workshop>);

impl Calls {
    async fn answer(
        self,
        path: String,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Status> {
        let (Self(workshop), request) = (self, request.into_inner());
        let answer = match &*path {
            HEARTBEAT => serde_json::from_slice(&request).ok().and_then(|heartbeat| {
                workshop.shards.keep_only(&heartbeat);
                serde_json::to_vec(&workshop.load()).ok()
            }),
            // Off the runtime, which must go on answering heartbeats while many subscriptions are filed.
            MATCH => tokio::task::spawn_blocking(move || workshop.shards.answer(&request))
                .await
                .ok()
                .flatten(),
            _ => return Err(Status::unimplemented(path)),
        };
        answer
            .map(|answer| Response::new(answer.into()))
            .ok_or_else(|| Status::aborted("the request does not follow from the last"))
    }
}

impl NamedService for Calls {
    const NAME: &'static str = SERVICE;
}

impl tower::Service<http::Request<Body>> for Calls {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (calls, path) = (self.clone(), request.uri().path().to_owned());
        let method = tower::service_fn(move |request| calls.clone().answer(path.clone(), request));
        Box::pin(async move {
            Ok(Grpc::new(ProstCodec::default())
                .max_decoding_message_size(MOST_REQUEST_BYTES)
                .unary(method, request)
                .await)
        })
    }
}
