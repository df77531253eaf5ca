//! What every entry point shares: statuses, outputs, handles, tracing and failure on demand.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::machine::MACHINE;
use crate::stream::queues;

/// The `hipError_t`s that are given here.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Error {
    InvalidValue = 1,
    OutOfMemory = 2,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    NoBinaryForGpu = 209,
    InvalidHandle = 400,
    IllegalState = 401,
    NotFound = 500,
    NotReady = 600,
    PeerAccessAlreadyEnabled = 704,
    HostMemoryAlreadyRegistered = 712,
    HostMemoryNotRegistered = 713,
    StreamCaptureUnsupported = 900,
    StreamCaptureInvalidated = 901,
    StreamCaptureMerge = 902,
    StreamCaptureUnmatched = 903,
    StreamCaptureUnjoined = 904,
    StreamCaptureIsolation = 905,
    CapturedEvent = 907,
    StreamCaptureWrongThread = 908,
    /// Only on demand.
    Unknown = 999,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

pub(crate) fn require(condition: bool, otherwise: Error) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

thread_local! {
    pub(crate) static CALL: Cell<&'static str> = const { Cell::new("") };
    pub(crate) static IS_TO_FAIL: Cell<bool> = const { Cell::new(false) };
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

/// Ends the process if the caller has done what HIP leaves undefined.
macro_rules! undefined_if {
    ($condition:expr, $($what:tt)+) => {
        if $condition {
            eprintln!("stand-in HIP: {} {}", $crate::call::CALL.get(), format_args!($($what)+));
            std::process::abort();
        }
    };
}
pub(crate) use undefined_if;

/// Exports functions that return a status. Their bodies end in a [`Result`].
macro_rules! entry {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            $crate::call::run(stringify!($name), || $body)
        }
    )*};
}
pub(crate) use entry;

pub(crate) fn run(name: &'static str, body: impl FnOnce() -> Result) -> c_int {
    const ENDINGS: [&str; 7] =
        ["Free", "Release", "Destroy", "Unmap", "Close", "Unregister", "End"];
    static MATCHES: AtomicUsize = AtomicUsize::new(0);
    CALL.set(name);
    let is_due =
        |(call, nth): &(String, _)| call == name && MATCHES.fetch_add(1, Relaxed) + 1 == *nth;
    IS_TO_FAIL.set(MACHINE.fail.as_ref().is_some_and(is_due));
    let result = match IS_TO_FAIL.get() {
        // No caller could make up for what these leave undone, so they fail after their work.
        true if ENDINGS.iter().any(|word| name.contains(word)) => body().and(Err(Error::Unknown)),
        true => Err(Error::Unknown),
        false => body(),
    };
    if MACHINE.trace {
        // One write, so that the lines of several threads stay whole.
        let line = format!("stand-in HIP: {name} gives {result:?}\n");
        eprint!("{line}");
    }
    let Err(error) = result else { return 0 };
    if error != Error::NotReady {
        LAST_ERROR.set(error as c_int);
    }
    error as c_int
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> c_int {
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(_code: c_int) -> *const c_char {
    c"an error of the stand-in".as_ptr()
}

/// Where the caller wants a result. Only a caller of the C ABI can make one.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T> Out<T> {
    pub(crate) fn set(&self, value: T) -> Result {
        require(!self.0.is_null(), Error::InvalidValue)?;
        // SAFETY: HIP's contract for an output that is not null.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    pub(crate) fn set_if_wanted(&self, value: T) {
        let _ = self.set(value);
    }
}

/// A list that the caller passes as a pointer and a length.
///
/// # Safety
/// HIP's contract: `first` has `count` items, which outlive the call.
pub(crate) unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's contract.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// Stands for a stream, event, graph or the like. None is given twice.
pub(crate) type Handle = usize;

pub(crate) fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x100);
    NEXT.fetch_add(0x10, Relaxed)
}

static LIVE: AtomicUsize = AtomicUsize::new(0);

/// How many allocations, mappings, events and graphs, and how many streams, have not been released.
#[unsafe(no_mangle)]
extern "C" fn standInLiveObjects(others: Out<usize>, streams: Out<usize>) {
    let mut queues = queues();
    let count = queues.streams.iter().count();
    others.set_if_wanted(LIVE.load(Relaxed) - count);
    streams.set_if_wanted(count);
}

/// Objects that the caller has to release, by handle or by address.
pub(crate) struct Objects<T>(BTreeMap<usize, T>);

impl<T> Objects<T> {
    pub(crate) const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(crate) fn insert(&mut self, key: usize, object: T) -> usize {
        LIVE.fetch_add(1, Relaxed);
        assert!(self.0.insert(key, object).is_none());
        key
    }

    pub(crate) fn add(&mut self, object: T) -> Handle {
        self.insert(new_handle(), object)
    }

    pub(crate) fn get(&mut self, key: usize) -> Result<&mut T> {
        self.0.get_mut(&key).ok_or(Error::InvalidHandle)
    }

    pub(crate) fn remove(&mut self, key: usize) -> Result<T> {
        let object = self.0.remove(&key).ok_or(Error::InvalidHandle)?;
        LIVE.fetch_sub(1, Relaxed);
        Ok(object)
    }

    pub(crate) fn at_or_below(&self, key: usize) -> Option<(usize, &T)> {
        self.0.range(..=key).next_back().map(|(key, object)| (*key, object))
    }

    pub(crate) fn iter(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }
}
