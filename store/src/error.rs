//! What can go wrong in the store.

use std::io;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

use crate::{FORMAT_VERSION, TableId};

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Unless it is [`Error::OutcomeUnknown`], an error means that nothing changed.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum Error {
    #[error("duplicate key in table \"{table}\": {key} already exists")]
    DuplicateKey { table: String, key: String },
    #[error("\"{name}\" conflicts with a concurrent transaction, which {cause}; run it again")]
    Conflict {
        name: String,
        table: Option<TableId>,
        cause: String,
    },
    #[error("database {location} is open in another process")]
    Locked { location: String },
    #[error("another process has written to database {location}; reopen it to see that and write")]
    Superseded { location: String },
    #[error("{file} is damaged: {cause}")]
    Damaged { file: String, cause: String },
    #[error("{file} is missing from the database")]
    Missing { file: String },
    #[error(
        "{file} has format version {version}, and this terrane reads version {FORMAT_VERSION}; upgrade terrane"
    )]
    UnknownFormat { file: String, version: u32 },
    #[error("no space is left to write {file}")]
    DiskFull { file: String },
    #[error("cannot {action} {file}: {cause}")]
    Io {
        action: &'static str,
        file: String,
        cause: String,
    },
    #[error("the commit may or may not be durable ({cause}); reopen the database to find out")]
    OutcomeUnknown { cause: String },
    #[error("the database takes no writes until it is reopened, because its log failed: {cause}")]
    ReadOnly { cause: String },
    #[error("the statement was cancelled before it could commit")]
    Cancelled,
    #[error("the database is closed")]
    Closed,
    #[error("cannot store these rows: {0}")]
    Encoding(String),
    #[error(transparent)]
    Derived(std::sync::Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn io(action: &'static str, file: String, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull { file },
            io::ErrorKind::NotFound if action == "read" => Self::Missing { file },
            _ => Self::Io {
                action,
                file,
                cause: error.to_string(),
            },
        }
    }

    pub(crate) fn damaged(file: &str, cause: impl ToString) -> Self {
        Self::Damaged {
            file: file.to_owned(),
            cause: cause.to_string(),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Encoding(error.to_string())
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::Encoding(error.to_string())
    }
}
