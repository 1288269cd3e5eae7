//! One file's bytes, as they come: uncompressed, and for text, in UTF-8.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use crate::Result;

/// How much text, from its first byte that is not ASCII, tells its encoding.
const EVIDENCE_BYTES: u64 = 1 << 18;

pub(super) type Reader = Box<dyn Read + Send>;

#[derive(Clone, Debug)]
pub(super) struct Source {
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
    pub compression: FileCompressionType,
    pub encoding: Option<&'static Encoding>,
}

impl Source {
    /// Reading from it blocks.
    pub async fn bytes(&self) -> Result<Reader> {
        let bytes: Reader = match self.store.get(&self.path).await?.payload {
            GetResultPayload::File(file, _) => Box::new(file),
            GetResultPayload::Stream(stream) => Box::new(Download {
                runtime: Handle::current(),
                stream,
                chunk: Bytes::new(),
            }),
        };
        Ok(self.compression.convert_read(bytes)?)
    }

    /// What is taken for UTF-8 passes unchecked, so that a later flaw can be refused with its line.
    pub async fn text(&self) -> Result<Reader> {
        let bytes = self.bytes().await?;
        Ok(match self.encoding {
            Some(encoding) => decoded(bytes, encoding),
            None => Box::new(Undecided {
                bytes,
                is_decoded: false,
                name: self.path.filename().unwrap_or_default().to_owned(),
            }),
        })
    }
}

/// A byte-order mark overrides `encoding`.
fn decoded(bytes: impl Read + Send + 'static, encoding: &'static Encoding) -> Reader {
    let reader = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding).filter(|&encoding| encoding != UTF_8))
        .utf8_passthru(true)
        .bom_override(true)
        .strip_bom(true)
        .build(bytes);
    Box::new(reader)
}

/// ASCII is the same in every encoding, so the choice waits for the first other byte, however late it comes.
struct Undecided {
    bytes: Reader,
    is_decoded: bool,
    name: String,
}

impl Read for Undecided {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        if self.is_decoded || buffer[..count].is_ascii() {
            return Ok(count);
        }
        let mut rest = std::mem::replace(&mut self.bytes, Box::new(io::empty()));
        let mut evidence = buffer[..count].to_vec();
        let more = rest
            .by_ref()
            .take(EVIDENCE_BYTES)
            .read_to_end(&mut evidence)?;
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&evidence, more < EVIDENCE_BYTES as usize);
        // The domain leans it to Windows-1252 where the evidence is as little as one `£`.
        let encoding = detector.guess(Some(b"uk"), Utf8Detection::Allow);
        if encoding != UTF_8 && Encoding::for_bom(&evidence).is_none() {
            let (name, guess) = (&self.name, encoding.name());
            tracing::info!(
                "{name} is read as {guess}; if its letters look wrong, give its encoding"
            );
        }
        self.bytes = decoded(Read::chain(Cursor::new(evidence), rest), encoding);
        self.is_decoded = true;
        self.bytes.read(buffer)
    }
}

struct Download {
    runtime: Handle,
    stream: BoxStream<'static, object_store::Result<Bytes>>,
    chunk: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.stream.next()) {
                Some(chunk) => self.chunk = chunk?,
                None => break,
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
