//! What can go wrong.

use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::MemoryReservation;

/// Why mining was refused. Inside a plan it is a [`DataFusionError::External`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call whose input has the wrong shape or types.
    #[error("{0}")]
    BadCall(String),
    /// A threshold or another argument that is missing, unknown or out of range.
    #[error("{0}")]
    BadArgument(String),
    /// Input or results past a stated limit.
    #[error("{0}")]
    TooLarge(String),
    /// The baskets, the search or the results that are still held do not fit in the memory limit.
    #[error(
        "mining needs more memory than the limit allows; {FEWER_ITEMSETS}. If the baskets themselves do not fit, mine fewer or raise the memory limit"
    )]
    OutOfMemory,
}

pub(crate) const FEWER_ITEMSETS: &str = "raise min_support or min_count, set a lower max_size, or ask frequent_itemsets for kind => 'closed'";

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

pub(crate) fn reserve(memory: &MemoryReservation, bytes: usize) -> Result<(), Error> {
    memory.try_resize(bytes).map_err(|_| Error::OutOfMemory)
}
