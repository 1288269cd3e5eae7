//! Responses: whole, streamed or refusing.

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Call;
use crate::server::shutting_down;
use crate::{Error, ErrorKind, Result};

pub(super) type Answer = Response<UnsyncBoxBody<Bytes, Error>>;

/// The page runs only its own scripts, reaches only this server, and is shown in no other page's frame.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(super) fn whole(content_type: &'static str, bytes: impl Into<Bytes>) -> Answer {
    let body = Full::new(bytes.into()).map_err(|never| match never {});
    typed(content_type, body.boxed_unsync())
}

/// An error cuts the body short, so that no client takes a part for the whole.
pub(super) fn streamed(
    call: Call,
    content_type: &'static str,
    parts: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Answer {
    let (sender, mut receiver) = mpsc::channel(1);
    // In a task of its own, since nothing polls the body of a client that does not read.
    call.link.shared.clone().spawn(async move {
        let (call, mut parts) = (call, std::pin::pin!(parts));
        let shared = &call.link.shared;
        loop {
            let part = tokio::select! {
                () = sender.closed() => return,
                () = shared.stopping.cancelled() => Some(Err(shutting_down())),
                part = parts.next() => part,
            };
            let is_last = !matches!(part, Some(Ok(_)));
            if sender
                .send_timeout(part, shared.stall_timeout)
                .await
                .is_err()
            {
                return call.link.cut.cancel();
            } else if is_last {
                return;
            }
        }
    });
    let frames = stream::poll_fn(move |context| {
        let part = receiver.poll_recv(context);
        part.map(|part| part.unwrap_or(Some(Err(shutting_down()))))
    });
    let frames = frames.fuse().map(|part| part.map(Frame::data));
    typed(content_type, StreamBody::new(frames).boxed_unsync())
}

fn typed(content_type: &'static str, body: UnsyncBoxBody<Bytes, Error>) -> Answer {
    let mut answer = Response::new(body);
    (answer.headers_mut()).insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer
}

pub(super) fn guarded(mut answer: Answer) -> Answer {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        (answer.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    answer
}

pub(super) fn described(error: &Error) -> Value {
    json!({"error": error.to_string(), "sqlstate": error.sqlstate()})
}

pub(super) struct Refusal {
    status: StatusCode,
    error: Error,
    allowed: Option<&'static str>,
}

impl Refusal {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self {
            status,
            error,
            allowed: None,
        }
    }

    pub fn wrong_method(allowed: &'static str) -> Self {
        let error = ErrorKind::Protocol.because(format!("this path takes {allowed}"));
        Self {
            allowed: Some(allowed),
            ..Self::new(StatusCode::METHOD_NOT_ALLOWED, error)
        }
    }

    pub fn into_answer(self) -> Answer {
        let mut answer = whole("application/json", format!("{}\n", described(&self.error)));
        *answer.status_mut() = self.status;
        let extra = match self.status {
            // Not Basic, whose password a browser would keep and send unasked.
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => self.allowed.map(|allowed| (header::ALLOW, allowed)),
        };
        (answer.headers_mut())
            .extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        answer
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            BadPassword => StatusCode::UNAUTHORIZED,
            Forbidden => StatusCode::FORBIDDEN,
            Conflict => StatusCode::CONFLICT,
            PositionExpired => StatusCode::GONE,
            Stalled => StatusCode::REQUEST_TIMEOUT,
            Cancelled | ShuttingDown | TooManyConnections | WorkerLost => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            OutcomeUnknown | DiskFull | OutOfMemory | Io | Internal | Damaged => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error)
    }
}
