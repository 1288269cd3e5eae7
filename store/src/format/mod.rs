//! Bytes on storage: column chunks, the Parquet files made of them, and checksummed frames.

pub(crate) mod chunk;
pub(crate) mod file;
pub(crate) mod frame;
pub(crate) mod statistics;

pub use chunk::is_storable;

/// The version at the head of every manifest, log and note. Any other is refused.
pub const FORMAT_VERSION: u32 = 1;
