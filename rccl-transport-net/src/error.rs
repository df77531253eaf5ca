use std::fmt::Display;

use rccl_device::link;

/// The result of opening something.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an endpoint, a link or a NIC could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The arguments cannot work, or do not fit a peer's.
    #[error("{0}")]
    Invalid(String),

    /// This machine lacks the library or the hardware, so the next kind of network may be tried.
    #[error("{0}")]
    Unavailable(String),

    /// The system refused.
    #[error("cannot {action}: {source}")]
    System {
        /// What was tried.
        action: String,
        /// What came of it.
        source: std::io::Error,
    },
}

impl Error {
    /// Says what is unavailable.
    pub(crate) fn about(self, subject: &str) -> Self {
        match self {
            Self::Unavailable(reason) => {
                Self::Unavailable(format!("cannot use {subject}: {reason}"))
            }
            other => other,
        }
    }
}

/// The innermost cause of `error`, where the loader keeps its own words.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// For `map_err`, while opening.
pub(crate) fn cannot<E: Into<std::io::Error>>(action: impl Display) -> impl FnOnce(E) -> Error {
    move |source| Error::System { action: action.to_string(), source: source.into() }
}

/// The result of working on a link.
pub(crate) type LinkResult<T> = Result<T, link::Error>;

/// For `map_err`, on a link.
pub(crate) fn failed<E: Display>(action: impl Display) -> impl FnOnce(E) -> link::Error {
    move |cause| link::Error::Failed(format!("cannot {action}: {cause}"))
}

pub(crate) fn cut_short() -> link::Error {
    link::Error::Failed("the peer closed the link in the middle of a message".to_owned())
}
