//! What can go wrong.

use std::{fmt, io};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The text is complete; the variant picks the C code.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A bad rank, size, list or length.
    #[error("{0}")]
    InvalidArgument(String),
    /// Not an id of this library and version.
    #[error("{0}")]
    BadId(String),
    /// A setting that is malformed or matches nothing.
    #[error("{0}")]
    BadSetting(String),
    /// Ranks disagree: a repeated rank, another size.
    #[error("{0}")]
    Mismatch(String),
    /// Ranks did not come in time.
    #[error("{0}")]
    Timeout(String),
    /// A rank that is needed died, left or reported a fault.
    #[error("{0}")]
    Remote(String),
    /// A system call failed.
    #[error("{0}")]
    System(String),
    /// `cancel` or `goodbye` was called.
    #[error("the session was cancelled")]
    Cancelled,
    /// Descriptors cannot pass to or from a peer (another container or user).
    #[error("{0}")]
    NoDescriptorPassing(String),
}

/// For `map_err`: says what could not be done.
pub(crate) fn cannot<E: Into<io::Error>>(what: impl fmt::Display) -> impl FnOnce(E) -> Error {
    move |error| Error::System(format!("cannot {what}: {}", error.into()))
}
