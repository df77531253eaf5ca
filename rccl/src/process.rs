//! What keeps a forked child away from its parent's state.
//!
//! A child has copies of our descriptors and locks, but none of our threads. So it never touches
//! what it inherited, and starts afresh if it makes communicators of its own.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its descendants, with no system call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Generation(u32);

impl Generation {
    pub(crate) fn current() -> Self {
        static COUNTING: AtomicBool = AtomicBool::new(false);
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        if !COUNTING.swap(true, Relaxed) {
            // SAFETY: the handler is async-signal-safe.
            unsafe { libc::pthread_atfork(None, None, Some(count)) };
        }
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A global that is made on first use, and made again in a forked child.
pub(crate) struct PerProcess<T>(AtomicPtr<(Generation, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// The value, if this process has made it.
    pub(crate) fn existing(&'static self) -> Option<&'static T> {
        Self::own(self.0.load(Acquire))
    }

    pub(crate) fn get(&'static self) -> &'static T {
        loop {
            let found = self.0.load(Acquire);
            if let Some(value) = Self::own(found) {
                return value;
            }
            // The loser of a race leaks an empty value, once.
            let fresh = Box::leak(Box::new((Generation::current(), T::default())));
            _ = self.0.compare_exchange(found, fresh, Release, Relaxed);
        }
    }

    fn own(found: *mut (Generation, T)) -> Option<&'static T> {
        // SAFETY: the pointer is null or from `Box::leak`, and never written through.
        let (generation, value) = unsafe { found.as_ref() }?;
        generation.is_current().then_some(value)
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
