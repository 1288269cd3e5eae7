//! `POST /sql`.

use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use itertools::{Either, Itertools};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::answer::{self, Answer};
use super::rows::Format;
use super::{Call, options};
use crate::error::refuse;
use crate::server::MOST_MESSAGE_BYTES;
use crate::{ErrorKind, Prepared, Result, Rows, ScalarValue, Script, Session};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    sql: String,
    #[serde(default)]
    parameters: Vec<Value>,
}

/// Runs the statements in turn, and answers with the last one's result.
pub(super) async fn run(mut call: Call, request: Request<Incoming>) -> Result<Answer> {
    let [format] = options(request.uri(), ["format"])?;
    let (format, shared) = (Format::named(format.as_deref())?, call.link.shared.clone());
    let Ok(body) = timeout(shared.stall_timeout, read(request)).await else {
        refuse!(Stalled, "the request's body took too long");
    };
    let canceller = call.session.canceller();
    let started = async {
        let rows = last_result(&mut call.session, body?).await?;
        if !rows.is_query() {
            return Ok(Either::Left(json!({"rows_affected": rows.rows_affected()})));
        }
        let schema = rows.schema().clone();
        let mut parts = format.encode(rows.boxed(), schema, call.session.threads())?;
        // Most errors come before the first rows, and so can have their status.
        let first = parts.try_next().await?;
        Ok(Either::Right(stream::iter(first.map(Ok)).chain(parts)))
    };
    Ok(match shared.until_stopped(&canceller, started).await? {
        Either::Left(outcome) => answer::whole("application/json", format!("{outcome}\n")),
        Either::Right(parts) => answer::streamed(call, format.content_type, parts),
    })
}

async fn read(request: Request<Incoming>) -> Result<Body> {
    let content_type = request.headers().get(CONTENT_TYPE);
    let is_json =
        content_type.is_some_and(|given| given.as_bytes().starts_with(b"application/json"));
    let bytes = match Limited::new(request.into_body(), MOST_MESSAGE_BYTES)
        .collect()
        .await
    {
        Ok(body) => body.to_bytes(),
        Err(cause) if cause.is::<LengthLimitError>() => {
            refuse!(
                TooComplex,
                "a request has at most {MOST_MESSAGE_BYTES} bytes"
            )
        }
        Err(cause) => refuse!(Protocol, "cannot read the request: {cause}"),
    };
    let unreadable = |cause: &dyn std::error::Error, wanted: &str| {
        ErrorKind::Protocol.because(format!("the request's body is not {wanted}: {cause}"))
    };
    if is_json {
        let wanted = r#"{"sql": "…", "parameters": […]}"#;
        return serde_json::from_slice(&bytes).map_err(|cause| unreadable(&cause, wanted));
    }
    let sql = str::from_utf8(&bytes).map_err(|cause| unreadable(&cause, "UTF-8"))?;
    Ok(Body {
        sql: sql.trim_start_matches('\u{feff}').to_owned(),
        parameters: Vec::new(),
    })
}

async fn last_result(session: &mut Session, body: Body) -> Result<Rows> {
    let mut script = Script::default();
    script.push(&body.sql);
    script.end();
    let parameters: Vec<_> = body.parameters.into_iter().map(parameter).try_collect()?;
    let mut last: Option<Rows> = None;
    for sql in script {
        if let Some(rows) = &mut last {
            while rows.try_next().await?.is_some() {}
        }
        let prepared = Prepared::new(&sql)?;
        let taken = prepared.parameter_count().min(parameters.len());
        let rows = last.insert(session.execute(&prepared, &parameters[..taken]).await?);
        if rows.is_endless() {
            refuse!(
                Unsupported,
                "SUBSCRIBE has a path of its own: GET /changes/NAME"
            );
        }
    }
    if session.in_transaction() {
        refuse!(
            InTransaction,
            "the request ended inside a transaction, which was rolled back; end it with COMMIT"
        );
    }
    last.ok_or_else(|| ErrorKind::Syntax.because("the request's body has no statement"))
}

fn parameter(value: Value) -> Result<ScalarValue> {
    Ok(match value {
        Value::Null => ScalarValue::Null,
        Value::Bool(value) => value.into(),
        Value::String(value) => value.into(),
        Value::Number(number) if number.is_f64() => number.as_f64().into(),
        Value::Number(number) if number.is_i64() => number.as_i64().into(),
        other => refuse!(
            BadOption,
            "a parameter is null, a boolean, a string or a number of 64 bits, and not {other}"
        ),
    })
}
