//! Runs the protocol on sockets: one reactor and one thread for the whole process.
//!
//! Both start when a session or an id needs them and end when the last is gone. Callers work on the
//! reactor themselves, under its lock, so what they send has been written when they return.

mod connection;
mod os;
mod reactor;

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::thread::{self, JoinHandle};

use self::os::Poller;
pub(crate) use self::reactor::{Callback, Reactor};
use crate::error::cannot;
use crate::{Result, identity};

struct Hub {
    token: Option<[u8; 16]>,
    reactor: Option<Reactor>,
    /// The reactor's thread, or that of the last reactor until it is reaped.
    thread: Option<JoinHandle<()>>,
}

static HUB: Mutex<Hub> = Mutex::new(Hub { token: None, reactor: None, thread: None });
static CHANGED: Condvar = Condvar::new();

thread_local! {
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<MutexGuard<'static, Hub>>>> = const { Cell::new(None) };
}

/// Random, and new in a forked child. Pids would not do: containers repeat them.
pub(crate) fn process_token() -> Result<[u8; 16]> {
    let fresh = identity::random()?;
    Ok(*lock().token.get_or_insert(fresh))
}

/// Calls the reactor, starting one if there is none.
pub(crate) fn start<T>(call: impl FnOnce(&mut Reactor) -> Result<T>) -> Result<T> {
    let mut hub = lock();
    if hub.reactor.is_none() {
        let reactor = Reactor::new()?;
        let poller = Arc::clone(&reactor.poller);
        let builder = thread::Builder::new().name("rccl-control".into());
        let spawned = os::without_signals(|| builder.spawn(move || run(&poller)));
        hub.thread = Some(spawned.map_err(cannot("start a thread"))?);
        hub.reactor = Some(reactor);
    }
    hub.call(call).expect("the reactor has just been seen")
}

/// Calls the reactor, if there is one.
pub(crate) fn with<T>(call: impl FnOnce(&mut Reactor) -> T) -> Option<T> {
    lock().call(call)
}

/// Asks `ready` after every change until it gives something, or the reactor ends.
pub(crate) fn wait<T>(mut ready: impl FnMut(&mut Reactor) -> Option<T>) -> Option<T> {
    let mut hub = lock();
    loop {
        if let Some(outcome) = ready(hub.reactor.as_mut()?) {
            return Some(outcome);
        }
        hub = CHANGED.wait(hub).unwrap_or_else(PoisonError::into_inner);
    }
}

/// If the reactor has ended, waits for its thread, so that the process is left as it was found.
pub(crate) fn reap() {
    let mut hub = lock();
    let ended = hub.reactor.is_none();
    let thread = hub.thread.take_if(|it| ended && it.thread().id() != thread::current().id());
    drop(hub);
    if let Some(thread) = thread {
        // A panic there has been printed already.
        let _ = thread.join();
    }
}

impl Hub {
    /// A call from outside the I/O thread, which then has new timers or events to look at.
    fn call<T>(&mut self, call: impl FnOnce(&mut Reactor) -> T) -> Option<T> {
        self.step(|reactor| {
            reactor.poller.wake();
            call(reactor)
        })
    }

    fn step<T>(&mut self, call: impl FnOnce(&mut Reactor) -> T) -> Option<T> {
        let reactor = self.reactor.as_mut()?;
        reactor.read_clock();
        let outcome = call(reactor);
        reactor.settle();
        self.reactor.take_if(|reactor| reactor.is_idle());
        CHANGED.notify_all();
        Some(outcome)
    }
}

fn run(poller: &Arc<Poller>) {
    let mut ready = Vec::with_capacity(256);
    loop {
        let mut hub = lock();
        if !hub.reactor.as_ref().is_some_and(|reactor| Arc::ptr_eq(&reactor.poller, poller)) {
            return;
        }
        hub.step(|reactor| reactor.handle_ready(&ready));
        let Some(reactor) = &mut hub.reactor else { return };
        let (events, timeout) = (reactor.take_events(), reactor.time_to_next_timer());
        drop(hub);
        for (callback, event) in events {
            // One session's faulty callback must not stop the watch for all.
            let _ = catch_unwind(AssertUnwindSafe(|| callback(event)));
        }
        poller.wait(&mut ready, timeout);
    }
}

fn lock() -> MutexGuard<'static, Hub> {
    static FORK_HANDLERS: Once = Once::new();
    FORK_HANDLERS.call_once(|| os::at_fork(before_fork, after_fork_in_parent, after_fork_in_child));
    HUB.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    HELD_OVER_FORK.set(Some(ManuallyDrop::new(HUB.lock().unwrap_or_else(PoisonError::into_inner))));
}

extern "C" fn after_fork_in_parent() {
    drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner));
}

/// Closes the child's copies of the sockets, which sends nothing, and starts afresh.
extern "C" fn after_fork_in_child() {
    let Some(mut hub) = HELD_OVER_FORK.take().map(ManuallyDrop::into_inner) else { return };
    hub.token = None;
    mem::forget(hub.thread.take());
    if let Some(mut reactor) = hub.reactor.take() {
        // What the callbacks own is the parent's to tear down.
        mem::forget(mem::take(&mut reactor.callbacks));
    }
}
