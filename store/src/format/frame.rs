//! The envelope of manifests, logs and notes: a file header, then checksummed frames.
//!
//! ```text
//! header   "terrane\0"  version: u32  crc of those: u32
//! frame    "frm\0"  payload length: u64  payload crc: u32  crc of those and the frame's offset: u32
//!          payload
//! ```
//!
//! Numbers are little-endian. The offset in the checksum keeps a user's value that spells a frame
//! from being taken for one.

use bytes::Bytes;

use crate::{Error, FORMAT_VERSION, Result};

const FILE_MAGIC: &[u8; 8] = b"terrane\0";
const FRAME_MAGIC: &[u8; 4] = b"frm\0";
pub(crate) const HEADER_BYTES: usize = 16;
pub(crate) const FRAME_HEADER_BYTES: usize = 20;

pub(crate) fn header() -> Vec<u8> {
    let mut bytes = FILE_MAGIC.to_vec();
    bytes.extend(FORMAT_VERSION.to_le_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn check_header(file: &str, bytes: &[u8]) -> Result<()> {
    if bytes.len() < HEADER_BYTES || !bytes.starts_with(FILE_MAGIC) {
        return Err(Error::damaged(file, "it lacks terrane's file header"));
    }
    match u32::from_le_bytes(field(bytes, 8)) {
        FORMAT_VERSION if bytes[..HEADER_BYTES] == header() => Ok(()),
        FORMAT_VERSION => Err(Error::damaged(file, "its header fails its checksum")),
        version => Err(Error::UnknownFormat {
            file: file.to_owned(),
            version,
        }),
    }
}

/// A frame being filled. Room for its header comes first, so that the payload is never copied.
pub(crate) struct Frame(Vec<u8>);

impl Frame {
    pub fn new() -> Self {
        Self(vec![0; FRAME_HEADER_BYTES])
    }

    /// The buffer to append the payload to.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }

    /// The bytes to write at `offset` of a file.
    pub fn seal(mut self, offset: u64) -> Vec<u8> {
        let (head, payload) = self.0.split_at_mut(FRAME_HEADER_BYTES);
        head[..4].copy_from_slice(FRAME_MAGIC);
        head[4..12].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        head[12..16].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let checksum = head_checksum(head, offset);
        head[16..].copy_from_slice(&checksum.to_le_bytes());
        self.0
    }

    /// A whole file that holds only this frame.
    pub fn into_file(self) -> Bytes {
        [header(), self.seal(HEADER_BYTES as u64)].concat().into()
    }
}

fn head_checksum(head: &[u8], offset: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&head[..16]);
    hasher.update(&offset.to_le_bytes());
    hasher.finalize()
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the slice has N bytes")
}

fn head_at(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let head = bytes.get(offset..offset + FRAME_HEADER_BYTES)?;
    (head.starts_with(FRAME_MAGIC)
        && head_checksum(head, offset as u64) == u32::from_le_bytes(field(head, 16)))
    .then_some(head)
}

fn payload_at(bytes: &Bytes, offset: usize) -> Option<Bytes> {
    let head = head_at(bytes, offset)?;
    let start = offset + FRAME_HEADER_BYTES;
    let end = start.checked_add(u64::from_le_bytes(field(head, 4)) as usize)?;
    let intact = crc32fast::hash(bytes.get(start..end)?) == u32::from_le_bytes(field(head, 12));
    intact.then(|| bytes.slice(start..end))
}

/// The intact frames at the start of a file.
pub(crate) struct Frames {
    pub payloads: Vec<Bytes>,
    /// Where they end.
    pub end: u64,
    /// Whether anything but zeros follows: a write that a crash cut short.
    pub torn: bool,
}

/// Reads a file that is appended to. A frame is only begun once the one before it is synced, so a
/// bad frame with another after it is damage, not a torn write.
pub(crate) fn read_frames(file: &str, bytes: &Bytes) -> Result<Frames> {
    check_header(file, bytes)?;
    let mut payloads = Vec::new();
    let mut end = HEADER_BYTES;
    while let Some(payload) = payload_at(bytes, end) {
        end += FRAME_HEADER_BYTES + payload.len();
        payloads.push(payload);
    }
    let torn = bytes[end..].iter().fold(0, |bits, byte| bits | byte) != 0;
    if torn && (end + 1..bytes.len()).any(|offset| head_at(bytes, offset).is_some()) {
        let cause = format!("the record at byte {end} fails its checksum");
        return Err(Error::damaged(file, cause));
    }
    Ok(Frames {
        payloads,
        end: end as u64,
        torn,
    })
}

/// Reads a file made by [`Frame::into_file`].
pub(crate) fn read_file(file: &str, bytes: &Bytes) -> Result<Bytes> {
    check_header(file, bytes)?;
    payload_at(bytes, HEADER_BYTES).ok_or_else(|| Error::damaged(file, "it fails its checksum"))
}
