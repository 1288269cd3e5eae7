//! Messages, in and out. Those that come in are read here and not by pgwire, which would buffer a gigabyte, panic
//! on one that is cut short, and replace the bytes of a statement that is not UTF-8.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use pgwire::messages::Message;
use pgwire::messages::response::ErrorResponse;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::{Error, ErrorKind};

const READ_BYTES: usize = 16 << 10;
/// A buffer is sent once it has this much, and not kept if it has grown to many times that.
const WRITE_BYTES: usize = 64 << 10;
const KEPT_BYTES: usize = 16 * WRITE_BYTES;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(super) enum Failure {
    /// The client is told, and may go on.
    Statement(Error),
    /// The client is told, and the connection closed.
    Fatal(Error),
    Gone,
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Protocol
            | ErrorKind::Stalled
            | ErrorKind::BadPassword
            | ErrorKind::TooManyConnections
            | ErrorKind::ShuttingDown => Self::Fatal(error),
            _ => Self::Statement(error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}

impl From<bytes::TryGetError> for Failure {
    fn from(_: bytes::TryGetError) -> Self {
        ErrorKind::Protocol
            .because("a message ends too soon")
            .into()
    }
}

/// A message after its type and length.
pub(super) struct Body(pub Bytes);

impl Body {
    pub fn text(&mut self) -> Outcome<String> {
        let end = self
            .0
            .iter()
            .position(|&byte| byte == 0)
            .unwrap_or(self.0.len());
        let text = self.bytes(end + 1)?;
        Ok(utf8(&text[..end])?.to_owned())
    }

    fn bytes(&mut self, count: usize) -> Outcome<Bytes> {
        match self.0.len() {
            available if available < count => Err(bytes::TryGetError {
                requested: count,
                available,
            }
            .into()),
            _ => Ok(self.0.split_to(count)),
        }
    }

    /// A value after its length, which is negative for NULL.
    pub fn value(&mut self) -> Outcome<Option<Bytes>> {
        usize::try_from(self.0.try_get_i32()?)
            .ok()
            .map(|length| self.bytes(length))
            .transpose()
    }

    /// Items after their count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        (0..self.0.try_get_u16()?).map(|_| item(self)).collect()
    }
}

pub(super) fn utf8(bytes: &[u8]) -> crate::Result<&str> {
    str::from_utf8(bytes)
        .map_err(|cause| ErrorKind::BadData.because(format!("the text is not UTF-8: {cause}")))
}

pub(super) struct Inbox {
    reader: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    pub most_bytes: usize,
    stall_timeout: Duration,
}

pub(super) struct Outbox {
    writer: WriteHalf<Box<dyn Socket>>,
    pub buffer: BytesMut,
    stall_timeout: Duration,
}

pub(super) fn split(
    socket: Box<dyn Socket>,
    most_bytes: usize,
    stall_timeout: Duration,
) -> (Inbox, Outbox) {
    let (reader, writer) = tokio::io::split(socket);
    (
        Inbox {
            reader,
            buffer: BytesMut::new(),
            most_bytes,
            stall_timeout,
        },
        Outbox {
            writer,
            buffer: BytesMut::new(),
            stall_timeout,
        },
    )
}

/// The socket that was split, unless the client has sent more than was asked of it.
pub(super) fn unsplit(inbox: Inbox, outbox: Outbox) -> Option<Box<dyn Socket>> {
    inbox
        .buffer
        .is_empty()
        .then(|| inbox.reader.unsplit(outbox.writer))
}

impl Inbox {
    async fn read(&mut self) -> Outcome {
        self.buffer.reserve(READ_BYTES);
        match self.reader.read_buf(&mut self.buffer).await? {
            0 => Err(Failure::Gone),
            _ => Ok(()),
        }
    }

    /// A client that is `at_rest` holds nothing, and may be silent for as long as it likes.
    async fn fill(&mut self, bytes: usize, at_rest: bool) -> Outcome {
        while self.buffer.len() < bytes {
            let limit = self.stall_timeout;
            match at_rest && self.buffer.is_empty() {
                true => self.read().await?,
                false => timeout(limit, self.read()).await.map_err(|_| {
                    ErrorKind::Stalled.because(format!("the client left a transaction, a result or a message unfinished for {limit:?}"))
                })??,
            }
        }
        Ok(())
    }

    /// The type of the next message, which stays unread.
    pub async fn peek(&mut self, at_rest: bool) -> Outcome<u8> {
        self.fill(1, at_rest).await?;
        Ok(self.buffer[0])
    }

    pub async fn next(&mut self, at_rest: bool) -> Outcome<(u8, Body)> {
        Ok((self.peek(at_rest).await?, self.body(1).await?))
    }

    /// The next message, whose length comes after `start` bytes.
    pub async fn body(&mut self, start: usize) -> Outcome<Body> {
        self.fill(start + 4, false).await?;
        let length = (&self.buffer[start..]).get_u32() as usize;
        if !(4..=self.most_bytes).contains(&length) {
            crate::error::refuse!(
                Protocol,
                "a message claims to have {length} bytes, and the limit is {}",
                self.most_bytes
            );
        }
        self.fill(start + length, false).await?;
        let message = self.buffer.split_to(start + length).freeze();
        if length > KEPT_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Body(message.slice(start + 4..)))
    }

    /// Ends when the client has gone. What it sends meanwhile is kept, up to a point.
    pub async fn closed(&mut self) {
        while self.buffer.len() < KEPT_BYTES {
            if self.read().await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }
}

/// Writes something after its length, to which `extra` is added.
pub(super) fn with_length(
    out: &mut BytesMut,
    extra: usize,
    write: impl FnOnce(&mut BytesMut) -> crate::Result<()>,
) -> crate::Result<()> {
    out.put_i32(0);
    let start = out.len();
    write(out)?;
    let length = i32::try_from(out.len() - start + extra)
        .map_err(|_| ErrorKind::TooComplex.because("a row is over 2 GiB long"))?;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

impl Outbox {
    pub fn send(&mut self, message: impl Message) -> Outcome {
        let start = self.buffer.len();
        Ok(message.encode(&mut self.buffer).map_err(|cause| {
            self.buffer.truncate(start);
            ErrorKind::TooComplex.because(cause.to_string())
        })?)
    }

    /// A message whose body `write` appends. It is left out whole if that fails.
    pub fn compose(
        &mut self,
        kind: u8,
        write: impl FnOnce(&mut BytesMut) -> crate::Result<()>,
    ) -> crate::Result<()> {
        let start = self.buffer.len();
        self.buffer.put_u8(kind);
        with_length(&mut self.buffer, 4, write).inspect_err(|_| self.buffer.truncate(start))
    }

    pub fn report(&mut self, severity: &str, error: &Error) -> Outcome {
        let fields = [
            (b'S', severity),
            (b'V', severity),
            (b'C', error.sqlstate()),
            (b'M', &without_nul(&error.to_string())),
        ];
        self.send(ErrorResponse::new(
            fields.map(|(kind, text)| (kind, text.to_owned())).into(),
        ))
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= WRITE_BYTES
    }

    pub async fn flush(&mut self) -> Outcome {
        let is_large = self.buffer.capacity() > KEPT_BYTES;
        while !self.buffer.is_empty() {
            let written =
                timeout(self.stall_timeout, self.writer.write_buf(&mut self.buffer)).await;
            if !matches!(written, Ok(Ok(1..))) {
                return Err(Failure::Gone);
            }
        }
        if is_large {
            self.buffer = BytesMut::new();
        }
        Ok(timeout(self.stall_timeout, self.writer.flush())
            .await
            .map_err(|_| Failure::Gone)??)
    }
}

/// In a name or a message, a NUL would end the text early, and make the rest of it another field.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}
