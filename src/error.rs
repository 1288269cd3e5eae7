//! Errors, and their SQLSTATEs.

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use terrane_store::{Error as StoreError, TableId};

/// The result of anything that terrane does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed. Unless the kind is [`ErrorKind::OutcomeUnknown`], nothing was changed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// For a conflict, the table whose rows it was about.
    pub(crate) contended: Option<TableId>,
}

macro_rules! kinds {
    ($($kind:ident $state:literal $meaning:literal,)*) => {
        /// The kinds of [`Error`]. Each has the SQLSTATE that PostgreSQL gives it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $(#[doc = concat!("`", $state, "`: ", $meaning)] $kind,)*
        }

        impl ErrorKind {
            /// The five-character code.
            pub fn sqlstate(self) -> &'static str {
                match self {
                    $(Self::$kind => $state,)*
                }
            }

            pub(crate) fn of_sqlstate(state: &str) -> Option<Self> {
                match state {
                    $($state => Some(Self::$kind),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    Unsupported "0A000" "valid SQL that terrane does not run.",
    Protocol "08P01" "a client's message that makes no sense.",
    Cardinality "21000" "more rows than the statement allows.",
    BadData "22000" "a value that the operation cannot take.",
    TooLong "22001" "text longer than its column allows.",
    OutOfRange "22003" "a number that does not fit its type.",
    DivisionByZero "22012" "a division by zero.",
    BadOption "22023" "an unknown option, or a wrong value for one.",
    BadCast "22P02" "a value that cannot become the type asked for.",
    BadFile "22P04" "an input file that is not in its format.",
    NotNull "23502" "NULL in a column that takes none.",
    DuplicateKey "23505" "a primary key that is taken.",
    Check "23514" "a row that breaks a CHECK.",
    InTransaction "25001" "a statement that cannot run inside a transaction.",
    ReadOnly "25006" "a write where none is allowed.",
    TransactionFailed "25P02" "a statement after an error, before ROLLBACK.",
    Stalled "25P03" "a client kept the server waiting too long.",
    UndefinedStatement "26000" "no such prepared statement.",
    BadPassword "28P01" "a client that is not let in.",
    HasDependents "2BP01" "dropping something that a view or a continuous query needs.",
    UndefinedPortal "34000" "no such portal.",
    Conflict "40001" "a concurrent transaction won. Run this one again.",
    OutcomeUnknown "40003" "storage failed in mid-commit. Reopen the database to see whether it holds.",
    Invalid "42000" "a statement that makes no sense for these tables and types.",
    Forbidden "42501" "a file that the session may not reach.",
    Syntax "42601" "text that is not SQL.",
    UndefinedColumn "42703" "no such column.",
    Grouping "42803" "a column that is neither grouped nor aggregated.",
    UndefinedFunction "42883" "no such function, or none for these arguments.",
    UndefinedTable "42P01" "no such table or view.",
    AlreadyExists "42P07" "a name that is taken.",
    DiskFull "53100" "no space is left.",
    OutOfMemory "53200" "the memory limit is too low for the statement.",
    TooManyConnections "53300" "the server has as many clients as it takes.",
    TooComplex "54001" "a statement past a stated limit.",
    InUse "55006" "another process has the database.",
    Cancelled "57014" "a statement that was refused or stopped, for its deadline or on request.",
    ShuttingDown "57P01" "the server is stopping.",
    PositionExpired "72000" "changes that a reader asks for are no longer kept.",
    WorkerLost "58000" "a worker stopped answering. Run the statement again.",
    Io "58030" "storage failed.",
    MissingFile "58P01" "no such file.",
    Internal "XX000" "a fault in terrane or DataFusion.",
    Damaged "XX001" "a file of the database is damaged.",
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl Into<String>) -> Error {
        Error {
            kind: self,
            message: message.into(),
            contended: None,
        }
    }
}

/// Returns an error of the given kind, with a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::ErrorKind::$kind.because(format!($($message)*)).into())
    };
}
pub(crate) use refuse;

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// PostgreSQL's code for it.
    pub fn sqlstate(&self) -> &'static str {
        self.kind.sqlstate()
    }

    /// The same error, told as happening in `place`.
    pub(crate) fn within(mut self, place: impl std::fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    pub(crate) fn no_continuous_query(name: &str) -> Self {
        ErrorKind::UndefinedTable.because(format!("continuous query \"{name}\" does not exist"))
    }

    pub(crate) fn no_table(name: impl std::fmt::Display) -> Self {
        ErrorKind::UndefinedTable.because(format!("table \"{name}\" does not exist"))
    }
}

/// Carries an error through a plan whole, so that its SQLSTATE reaches the client.
impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<terrane_sql::Error> for Error {
    fn from(error: terrane_sql::Error) -> Self {
        match error {
            terrane_sql::Error::Syntax(_) => ErrorKind::Syntax,
            _ => ErrorKind::TooComplex,
        }
        .because(error.to_string())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::DuplicateKey { .. } => ErrorKind::DuplicateKey,
            StoreError::Conflict { .. } => ErrorKind::Conflict,
            StoreError::Locked { .. } | StoreError::Superseded { .. } => ErrorKind::InUse,
            StoreError::Damaged { .. } => ErrorKind::Damaged,
            StoreError::Missing { .. } => ErrorKind::MissingFile,
            StoreError::UnknownFormat { .. } => ErrorKind::Unsupported,
            StoreError::DiskFull { .. } => ErrorKind::DiskFull,
            StoreError::Io { .. } | StoreError::Closed => ErrorKind::Io,
            StoreError::OutcomeUnknown { .. } => ErrorKind::OutcomeUnknown,
            StoreError::ReadOnly { .. } => ErrorKind::ReadOnly,
            StoreError::Cancelled => ErrorKind::Cancelled,
            StoreError::Encoding(_) => ErrorKind::BadData,
            StoreError::Derived(cause) => return Self::from_cause(&*cause),
        };
        let mut converted = kind.because(error.to_string());
        if let StoreError::Conflict { table, .. } = error {
            converted.contended = table;
        }
        converted
    }
}

impl From<terrane_spatial::Error> for Error {
    fn from(error: terrane_spatial::Error) -> Self {
        Self::from_spatial(&error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::from_cause(&error)
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::from_cause(&error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::from_cause(&error)
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::from_cause(&error)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::from_cause(&error)
    }
}

impl Error {
    /// Classifies an error of a dependency, looking through the wrappers that each layer adds.
    fn from_cause(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut chain = std::iter::successors(Some(error), |error| error.source());
        if let Some(ours) = chain.clone().find_map(|error| error.downcast_ref::<Self>()) {
            return ours.clone();
        }
        if let Some(spatial) = chain.clone().find_map(|error| error.downcast_ref()) {
            return Self::from_spatial(spatial);
        }
        if let Some(mining) = chain.clone().find_map(|error| error.downcast_ref()) {
            return Self::from_mining(mining);
        }
        let io_kind = chain.find_map(|error| Some(error.downcast_ref::<std::io::Error>()?.kind()));
        if let Some(error) = error.downcast_ref::<DataFusionError>() {
            return Self::from_datafusion(error.find_root());
        }
        let kind = match (io_kind, error.downcast_ref::<ArrowError>()) {
            (Some(std::io::ErrorKind::StorageFull), _) => ErrorKind::DiskFull,
            (Some(std::io::ErrorKind::NotFound), _) => ErrorKind::MissingFile,
            (None, Some(error)) => return Self::from_arrow(error),
            (None, None) if error.is::<ParquetError>() => ErrorKind::BadFile,
            _ => ErrorKind::Io,
        };
        kind.because(error.to_string())
    }

    fn from_spatial(error: &terrane_spatial::Error) -> Self {
        use terrane_spatial::Error::*;
        let kind = match error {
            Arrow(cause) => return Self::from_arrow(cause),
            Malformed { .. } => ErrorKind::BadCast,
            BadCall(_) => ErrorKind::Invalid,
            TooLarge(_) => ErrorKind::TooComplex,
            _ => ErrorKind::BadData,
        };
        kind.because(error.to_string())
    }

    fn from_mining(error: &terrane_mining::Error) -> Self {
        use terrane_mining::Error::*;
        let kind = match error {
            BadArgument(_) => ErrorKind::BadOption,
            TooLarge(_) => ErrorKind::TooComplex,
            OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Invalid,
        };
        kind.because(error.to_string())
    }

    fn from_arrow(error: &ArrowError) -> Self {
        use ArrowError::*;
        match error {
            DivideByZero => ErrorKind::DivisionByZero.because("division by zero"),
            ArithmeticOverflow(cause) => {
                ErrorKind::OutOfRange.because(format!("value out of range: {cause}"))
            }
            CastError(cause) | InvalidArgumentError(cause)
                if [
                    "Can't cast value",
                    "Overflow",
                    "overflow",
                    "too large",
                    "too small",
                ]
                .iter()
                .any(|sign| cause.contains(sign)) =>
            {
                ErrorKind::OutOfRange.because(format!("value out of range: {cause}"))
            }
            CastError(cause) | ParseError(cause) => ErrorKind::BadCast.because(cause),
            CsvError(cause) | JsonError(cause) => ErrorKind::BadFile.because(cause),
            NotYetImplemented(cause) => ErrorKind::Unsupported.because(cause),
            ExternalError(cause) => Self::from_cause(cause.as_ref()),
            _ => ErrorKind::BadData.because(error.to_string()),
        }
    }

    fn from_datafusion(error: &DataFusionError) -> Self {
        use DataFusionError::*;
        let message = error.message();
        let correlated = [
            "OuterReferenceColumn",
            "ScalarSubquery",
            "Exists(",
            "InSubquery(",
        ];
        match error {
            ArrowError(cause, _) => Self::from_cause(cause.as_ref()),
            ParquetError(cause) => Self::from_cause(cause.as_ref()),
            ObjectStore(cause) => Self::from_cause(cause.as_ref()),
            IoError(cause) => Self::from_cause(cause),
            Collection(errors) if !errors.is_empty() => Self::from_cause(&errors[0]),
            SchemaError(cause, _) if matches!(**cause, self::SchemaError::FieldNotFound { .. }) => {
                ErrorKind::UndefinedColumn.because(message)
            }
            NotImplemented(_) if correlated.iter().any(|sign| message.contains(sign)) => {
                ErrorKind::Unsupported
                    .because("a subquery in this place, or correlated in this way, is not supported; write it as a join")
            }
            NotImplemented(_) => ErrorKind::Unsupported.because(format!("not supported: {message}")),
            // A plain mistake in a call, which DataFusion words as a fault of its own.
            _ if message.contains("failed to match any signature") => {
                let advice = message.find("No function matches").unwrap_or(0);
                ErrorKind::UndefinedFunction.because(&message[advice..])
            }
            Plan(_) if message.starts_with("Invalid function") || message.contains("No function matches") => {
                ErrorKind::UndefinedFunction.because(message)
            }
            Plan(_) if message.contains("must appear in the GROUP BY clause") => ErrorKind::Grouping.because(message),
            Execution(_) if message.starts_with("Scalar subquery returned more") => ErrorKind::Cardinality.because(message),
            SQL(..) => ErrorKind::Syntax.because(message),
            Plan(_) | SchemaError(..) => ErrorKind::Invalid.because(message),
            Configuration(_) => ErrorKind::BadOption.because(message),
            ResourcesExhausted(_) => {
                ErrorKind::OutOfMemory.because(format!("out of memory; raise the memory limit. {message}"))
            }
            Execution(_) | External(_) => ErrorKind::BadData.because(message),
            _ => ErrorKind::Internal.because(message),
        }
    }
}
