//! What the protocol is built from. Its model check replaces this module.

pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
pub(crate) use std::thread::yield_now;
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

/// Sleeps while `word` is `expected`. It may return early, so errors need no handling.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, limit: Duration) {
    _ = futex::wait(word, Flags::empty(), expected, limit.try_into().ok().as_ref());
}

pub(crate) fn futex_wake(word: &AtomicU32) {
    _ = futex::wake(word, Flags::empty(), 1);
}
