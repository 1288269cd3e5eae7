//! What can go wrong.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// The result of anything in this crate that needs no DataFusion.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a geometry or a call was refused. Inside a plan it is a [`DataFusionError::External`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Text or bytes that are no geometry.
    #[error("invalid {format}: {cause}")]
    Malformed {
        /// Such as `WKT`.
        format: &'static str,
        /// What is wrong, and where.
        cause: String,
    },
    /// Two coordinate systems meet.
    #[error("SRIDs {0} and {1} differ; convert one with ST_Transform")]
    MixedSrids(i32, i32),
    /// A value that the operation cannot take.
    #[error("{0}")]
    BadValue(String),
    /// A call or a query whose types or shape make no sense.
    #[error("{0}")]
    BadCall(String),
    /// A value past a stated limit.
    #[error("{0}")]
    TooLarge(String),
    /// Arrow failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    /// The same error, told as happening in a function.
    pub(crate) fn within(self, function: &str) -> Self {
        match self {
            Self::BadValue(cause) => Self::BadValue(format!("{function}: {cause}")),
            Self::BadCall(cause) => Self::BadCall(format!("{function}: {cause}")),
            Self::TooLarge(cause) => Self::TooLarge(format!("{function}: {cause}")),
            other => other,
        }
    }
}

/// Returns an error of the kind named, with a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::$kind(format!($($message)+)).into())
    };
}
pub(crate) use refuse;

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
