//! Where errors and panics become codes and messages.

use std::any::Any;
use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::*};

use rccl::{Error, ErrorKind, Result, Status};

pub(crate) type ncclResult_t = c_int;

/// An `InvalidArgument` error with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => {
        rccl::Error::new(rccl::ErrorKind::InvalidArgument, format_args!($($message)+))
    };
}

/// An `InvalidUsage` error with a formatted message.
macro_rules! misuse {
    ($($message:tt)+) => {
        rccl::Error::new(rccl::ErrorKind::InvalidUsage, format_args!($($message)+))
    };
}

pub(crate) use {invalid, misuse};

/// What a body returns when it has not failed.
pub(crate) trait Success {
    fn code(self) -> ncclResult_t;
}

impl Success for () {
    fn code(self) -> ncclResult_t {
        0
    }
}

impl Success for Status {
    fn code(self) -> ncclResult_t {
        match self {
            Self::Ready => 0,
            Self::InProgress => 7,
        }
    }
}

/// Runs the body of the entry point `name`.
#[inline]
pub(crate) fn enter<T: Success>(name: &str, body: impl FnOnce() -> Result<T>) -> ncclResult_t {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(success)) => success.code(),
        Ok(Err(error)) => refuse(name, &error),
        Err(panic) => refuse(name, &explain(&*panic)),
    }
}

#[cold]
fn explain(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(
        ErrorKind::Internal,
        format_args!("the library panicked ({text}); please report this"),
    )
}

#[cold]
fn refuse(name: &str, error: &Error) -> ncclResult_t {
    let message = format!("{name}: {error}");
    if !LOGGING.load(Relaxed) {
        read_log_settings();
    }
    tracing::warn!(target: "INIT", "{message}");
    LAST_ERROR.set(&message);
    code(error)
}

/// The code for an error that a query has found, whose message becomes the last one.
#[cold]
pub(crate) fn report(error: &Error) -> ncclResult_t {
    LAST_ERROR.set(&error.to_string());
    code(error)
}

fn code(error: &Error) -> ncclResult_t {
    match error.kind() {
        ErrorKind::Device => 1,
        ErrorKind::System => 2,
        ErrorKind::InvalidArgument => 4,
        ErrorKind::InvalidUsage | ErrorKind::Aborted => 5,
        // Clients built for older headers do not know `ncclTimeout`.
        ErrorKind::Remote | ErrorKind::Timeout => 6,
        _ => 3,
    }
}

static LOGGING: AtomicBool = AtomicBool::new(false);

pub(crate) fn read_log_settings() {
    LOGGING.store(true, Relaxed);
    rccl::log::install();
}

pub(crate) static LAST_ERROR: Messages = Messages {
    texts: [const { [const { AtomicU8::new(0) }; Messages::BYTES] }; Messages::KEPT],
    claimed: AtomicUsize::new(0),
    latest: AtomicUsize::new(0),
};

/// The last few messages, so that one which a thread is reading is not overwritten by the next.
/// It takes no lock, which a fork could leave held.
pub(crate) struct Messages {
    texts: [[AtomicU8; Self::BYTES]; Self::KEPT],
    claimed: AtomicUsize,
    latest: AtomicUsize,
}

impl Messages {
    const KEPT: usize = 16;
    const BYTES: usize = 2048;

    /// Valid for ever, and always terminated.
    pub(crate) fn latest(&self) -> *const c_char {
        self.texts[self.latest.load(Acquire)].as_ptr().cast()
    }

    fn set(&self, message: &str) {
        let fits = |&end: &usize| message.is_char_boundary(end);
        let end = (0..Self::BYTES).rfind(fits).unwrap_or(0);
        let index = self.claimed.fetch_add(1, Relaxed) % Self::KEPT;
        let bytes = message[..end].bytes().chain([0]);
        self.texts[index].iter().zip(bytes).for_each(|(cell, byte)| cell.store(byte, Relaxed));
        self.latest.store(index, Release);
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error_whose_long_message_is_cut_between_characters() {
        assert_eq!(enter::<()>("ncclCall", || panic!("{}", "é".repeat(Messages::BYTES))), 3);
        // SAFETY: the text is terminated, and nothing else in this process fails.
        let message = unsafe { CStr::from_ptr(LAST_ERROR.latest()) }.to_str().unwrap();
        assert!(message.starts_with("ncclCall: the library panicked (éé"), "{message}");
        assert!(message.len() >= Messages::BYTES - 2);
    }
}
