//! Errors: a complete message, and a kind that says what the caller can do about it.

use std::fmt::Display;
use std::sync::Arc;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Its text names the rank, the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The classes of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting is wrong. Nothing was done, and the communicator is still usable.
    InvalidArgument,
    /// The call does not fit the communicator's state, or the calls of the other ranks.
    InvalidUsage,
    /// Another rank died, left or failed.
    Remote,
    /// Other ranks did not come in time.
    Timeout,
    /// The communicator was aborted or revoked.
    Aborted,
    /// A GPU's runtime is missing or failed.
    Device,
    /// A system call failed.
    System,
    /// A bug in this library.
    Internal,
}

impl Error {
    /// An error of `kind` that reads `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where the error arose.
    #[cold]
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {self}"))
    }

    /// For `map_err`: says what the operating system would not do.
    pub(crate) fn system(action: &str) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| failure!(System, "could not {action}: {cause}")
    }
}

/// An [`Error`] of the named kind, with a formatted message.
macro_rules! failure {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns a [`failure!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            return Err($crate::error::failure!($($failure)+));
        }
    };
}

pub(crate) use {ensure, failure};

#[doc(hidden)]
impl From<rccl_device::Error> for Error {
    fn from(error: rccl_device::Error) -> Self {
        let kind = match error {
            rccl_device::Error::NoSuchDevice { .. } => ErrorKind::InvalidArgument,
            rccl_device::Error::System { .. } => ErrorKind::System,
            _ => ErrorKind::Device,
        };
        Self::new(kind, error)
    }
}

#[doc(hidden)]
impl From<rccl_bootstrap::Error> for Error {
    fn from(error: rccl_bootstrap::Error) -> Self {
        use rccl_bootstrap::Error::*;
        let kind = match error {
            InvalidArgument(_) | BadId(_) => ErrorKind::InvalidArgument,
            BadSetting(_) | Mismatch(_) => ErrorKind::InvalidUsage,
            Timeout(_) => ErrorKind::Timeout,
            Remote(_) => ErrorKind::Remote,
            Cancelled => ErrorKind::Aborted,
            _ => ErrorKind::System,
        };
        Self::new(kind, error)
    }
}
