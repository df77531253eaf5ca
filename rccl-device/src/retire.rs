//! Releases GPU resources on a background thread.
//!
//! Freeing or unmapping may wait for the whole device, where a kernel may be waiting for the very
//! thread that frees. So `Drop` only queues the release. The thread exists while there is work.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{process, thread};

type Release = Box<dyn FnOnce() + Send>;

struct Queue {
    releases: VecDeque<Release>,
    working: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { releases: VecDeque::new(), working: false });
static IDLE: Condvar = Condvar::new();

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Queues its release when dropped.
pub struct Retiring {
    release: Option<Box<dyn FnOnce() + Send + Sync>>,
    owner: u32,
}

impl Retiring {
    /// `release` runs in the background once the result is dropped, but never in a forked child.
    pub fn new(release: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self { release: Some(Box::new(release)), owner: process::id() }
    }
}

impl Drop for Retiring {
    fn drop(&mut self) {
        // A forked child has copies of the handles, but the resources are its parent's.
        let Some(release) = self.release.take().filter(|_| self.owner == process::id()) else {
            return;
        };
        let mut queue = queue();
        queue.releases.push_back(release);
        if !queue.working {
            // If no thread can be had now, the next release tries again.
            queue.working = thread::Builder::new().name("rccl-retire".into()).spawn(work).is_ok();
        }
    }
}

fn work() {
    loop {
        let mut queue = queue();
        let Some(release) = queue.releases.pop_front() else {
            queue.working = false;
            return IDLE.notify_all();
        };
        drop(queue);
        release();
    }
}

/// Waits at most `limit` for everything dropped so far to be released, and says whether it was.
pub fn flush(limit: Duration) -> bool {
    let waited = IDLE.wait_timeout_while(queue(), limit, |queue| queue.working);
    let (queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
    !queue.working && queue.releases.is_empty()
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    #[test]
    fn dropping_does_not_wait_for_the_release_and_flush_does() {
        let gate = Arc::new(Barrier::new(2));
        let held = Arc::clone(&gate);
        drop(Retiring::new(move || _ = held.wait()));
        assert!(!flush(Duration::from_millis(1)));
        gate.wait();
        assert!(flush(Duration::from_secs(60)));
        assert_eq!(Arc::strong_count(&gate), 1);
    }
}
