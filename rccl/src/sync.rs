//! Small tools for waiting.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// Locks despite an earlier panic, after which aborting and reporting must still work.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work).map_err(Error::system("start a thread"))
}

/// Asks, with growing pauses, until there is an answer or `limit` has passed.
pub(crate) fn poll<T>(limit: Duration, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(20));
    loop {
        let answer = ask();
        if answer.is_some() || start.elapsed() >= limit {
            return answer;
        }
        thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(2));
    }
}

/// Lets work on several threads take turns, in the order in which it was issued.
#[derive(Default)]
pub(crate) struct Line {
    occupied: AtomicBool,
    state: Mutex<LineState>,
    moved: Condvar,
}

#[derive(Default)]
struct LineState {
    issued: u64,
    waiting: VecDeque<u64>,
    dissolved: bool,
}

/// A place in a [`Line`], given up when dropped.
pub(crate) struct Ticket {
    line: Arc<Line>,
    number: u64,
}

impl Line {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.occupied.load(Acquire)
    }

    pub(crate) fn join(self: &Arc<Self>) -> Ticket {
        let mut state = lock(&self.state);
        let number = state.issued;
        state.issued += 1;
        state.waiting.push_back(number);
        self.occupied.store(true, Release);
        Ticket { line: Arc::clone(self), number }
    }

    /// Waits for everything that is in the line now.
    #[inline]
    pub(crate) fn drain(self: &Arc<Self>) {
        if !self.is_empty() {
            self.join().wait_for_turn();
        }
    }

    /// Ends all present and later waits.
    pub(crate) fn dissolve(&self) {
        lock(&self.state).dissolved = true;
        self.moved.notify_all();
    }
}

impl Ticket {
    pub(crate) fn wait_for_turn(&self) {
        let behind = |state: &mut LineState| !state.dissolved && state.waiting[0] != self.number;
        drop(self.line.moved.wait_while(lock(&self.line.state), behind));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = lock(&self.line.state);
        if let Ok(place) = state.waiting.binary_search(&self.number) {
            state.waiting.remove(place);
        }
        self.line.occupied.store(!state.waiting.is_empty(), Release);
        self.line.moved.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_follow_the_tickets_and_not_the_threads() {
        let (line, order) = (Arc::new(Line::default()), Mutex::new(Vec::new()));
        let mut tickets = Vec::from_iter((0..8).map(|_| line.join()));
        drop(tickets.remove(3));
        thread::scope(|scope| {
            for ticket in tickets.into_iter().rev() {
                let order = &order;
                scope.spawn(move || {
                    ticket.wait_for_turn();
                    lock(order).push(ticket.number);
                });
            }
        });
        assert_eq!(*lock(&order), [0, 1, 2, 4, 5, 6, 7]);
        assert!(line.is_empty());
    }
}
