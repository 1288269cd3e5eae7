//! `GET /changes/NAME`: a continuous query's changes as server-sent events.

use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use hyper::http::request::Parts;
use tokio::time::timeout;

use super::answer::{self, Answer};
use super::rows::Format;
use super::{Call, options};
use crate::error::refuse;
use crate::{Result, Rows};

/// After so long without an event a comment is sent, which keeps proxies open and shows whether the client has gone.
const QUIET_TIME: Duration = Duration::from_secs(15);

pub(super) async fn follow(mut call: Call, query: &str, request: Parts) -> Result<Answer> {
    let [format, since] = options(&request.uri, ["format", "since"])?;
    let format = Format::named(format.as_deref())?;
    let resumed = request.headers.get("last-event-id");
    let resumed = resumed.map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    let session = &mut call.session;
    let (answer, since) = match resumed.or(since).as_deref() {
        None => (None, session.snapshot().commit()),
        Some("answer") => {
            let (answer, commit) = session.answer_of(query).await?;
            (Some(answer), commit)
        }
        Some(since) => match since.parse() {
            Ok(commit) => (None, commit),
            Err(_) => refuse!(
                BadOption,
                "since = {since} is neither a commit's number nor \"answer\""
            ),
        },
    };
    let changes = session.subscribe(query, since).await?;

    let answer = stream::iter(answer).flatten();
    let answer = answer.and_then(move |batch| async move {
        Ok(event("answer", None, &written(format, batch).await?))
    });
    let ready = stream::iter([Ok(event("ready", Some(since as i64), b"{}"))]);
    let events = answer.chain(ready).chain(events(changes, format));
    // An error is the last event, and then the body ends as a whole one does.
    let events = events.scan(false, |has_failed, part| {
        let last = |error| {
            event(
                "error",
                None,
                answer::described(&error).to_string().as_bytes(),
            )
        };
        let is_over = std::mem::replace(has_failed, part.is_err());
        std::future::ready((!is_over).then(|| Ok(part.unwrap_or_else(last))))
    });
    Ok(answer::streamed(call, "text/event-stream", events))
}

fn events(changes: Rows, format: Format) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(changes, move |mut changes| async move {
        let part = match timeout(QUIET_TIME, changes.try_next()).await {
            Err(_) => Some(Bytes::from_static(b":\n\n")),
            Ok(batch) => match batch? {
                Some(batch) => Some(changed(batch, format).await?),
                None => None,
            },
        };
        Ok(part.map(|part| (part, changes)))
    })
}

/// A batch holds whole commits, so its last is where to go on from.
async fn changed(batch: RecordBatch, format: Format) -> Result<Bytes> {
    let commit = batch
        .column(0)
        .as_primitive::<Int64Type>()
        .values()
        .last()
        .copied();
    Ok(event("changes", commit, &written(format, batch).await?))
}

async fn written(format: Format, batch: RecordBatch) -> Result<Vec<u8>> {
    let schema = batch.schema();
    let parts = format.encode(stream::iter([Ok(batch)]).boxed(), schema, 1)?;
    Ok(parts.try_collect::<Vec<_>>().await?.concat())
}

fn event(name: &str, id: Option<i64>, data: &[u8]) -> Bytes {
    let id = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
    let mut event = format!("event: {name}\n{id}").into_bytes();
    // A CR would end the line too, and what follows it could pass for a field.
    for line in data
        .strip_suffix(b"\n")
        .unwrap_or(data)
        .split(|byte| b"\r\n".contains(byte))
    {
        event.extend([b"data: ", line, b"\n"].into_iter().flatten());
    }
    event.push(b'\n');
    event.into()
}
