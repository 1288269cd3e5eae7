//! Carries an error's SQLSTATE and words between processes. The transport keeps only text, and adds to it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::error::DataFusionError;

use crate::{Error, ErrorKind};

const START: &str = "<terrane ";
/// It travels in a header.
const MOST_BYTES: usize = 3000;

pub(in crate::cluster) fn sent(error: impl Into<Error>) -> DataFusionError {
    let error = error.into();
    let message = error.to_string();
    let message = BASE64_STANDARD.encode(&message[..message.floor_char_boundary(MOST_BYTES)]);
    DataFusionError::Execution(format!("{START}{} {message}>", error.sqlstate()))
}

/// One that no task sent is the transport's own.
pub(in crate::cluster) fn received(error: DataFusionError) -> Error {
    let text = error.to_string();
    let original = || {
        let (state, message) = text
            .split_once(START)?
            .1
            .split_once('>')?
            .0
            .split_once(' ')?;
        Some(
            ErrorKind::of_sqlstate(state)?
                .because(String::from_utf8(BASE64_STANDARD.decode(message).ok()?).ok()?),
        )
    };
    original().unwrap_or_else(|| match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => error.into(),
        cause => ErrorKind::Io.because(format!(
            "rows could not be passed between workers: {}",
            cause.message()
        )),
    })
}

pub(in crate::cluster) fn garbled(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.because(format!("a message between workers makes no sense: {cause}"))
}
