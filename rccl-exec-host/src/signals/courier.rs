//! Takes the puts and signals of other teams' ranks, whatever this rank's own threads are doing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rccl_device::link::{self, Dialer, Sleep, Span, Traffic};
use rccl_device::loans::{Lent, Loans};
use rccl_plan::Direction::Receive;
use rccl_plan::Fault;

use super::Label;
use crate::Monitor;
use crate::links::{Links, transfer_tag};

/// How soon it notices a new sender, or that it has to stop.
const PERIOD: Duration = Duration::from_millis(10);

/// Has a thread once it has been introduced to a sender. Clones share it.
#[derive(Clone)]
pub struct Courier(Arc<Shared>);

struct Shared {
    monitor: Monitor,
    seat: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` without links, and once it has stopped.
    dialer: Option<Arc<dyn Dialer>>,
    loans: Arc<Loans>,
    thread: Option<JoinHandle<()>>,
    /// Senders that the thread has yet to serve.
    introduced: Vec<usize>,
    senders: HashMap<usize, Account>,
}

#[derive(Default)]
struct Account {
    signals: u64,
    /// Why no more will come.
    end: Option<Fault>,
}

/// The link from one sender.
struct Line {
    peer: usize,
    /// First, so that it lets go of the label and the window before they are freed.
    links: Links,
    label: Box<Label>,
    /// Kept mapped while a piece arrives in it.
    window: Option<Lent>,
}

impl Courier {
    pub(crate) fn new(dialer: Option<Arc<dyn Dialer>>, monitor: Monitor, seat: usize) -> Self {
        Self(Arc::new(Shared {
            monitor,
            seat,
            state: Mutex::new(State { dialer, ..State::default() }),
        }))
    }

    /// Starts to listen to `peer`, a rank of another team that has something to put or to signal.
    pub fn introduce(&self, peer: usize) {
        let mut state = self.state();
        if state.dialer.is_none() || state.senders.contains_key(&peer) {
            return;
        }
        let mut account = Account::default();
        if state.thread.is_none() {
            let courier = self.clone();
            match thread::Builder::new().name("rccl-courier".into()).spawn(move || courier.serve())
            {
                Ok(thread) => state.thread = Some(thread),
                Err(error) => {
                    account.end = Some(broken(peer, format!("no thread can serve it: {error}")))
                }
            }
        }
        state.introduced.push(peer);
        state.senders.insert(peer, account);
    }

    pub(crate) fn use_loans(&self, loans: Arc<Loans>) {
        self.state().loans = loans;
    }

    /// Whether `count` signals of `peer` have come in all, with their puts. Fails if they never will.
    pub(crate) fn has_brought(&self, peer: usize, count: u64) -> Result<bool, Fault> {
        match self.state().senders.get(&peer) {
            Some(Account { signals, .. }) if *signals >= count => Ok(true),
            Some(Account { end, .. }) => end.clone().map_or(Ok(false), Err),
            None => Ok(false),
        }
    }

    /// Closes its links for good. Afterwards it writes to no window.
    pub(crate) fn stop(&self) {
        let mut state = self.state();
        let (_, thread) = (state.dialer.take(), state.thread.take());
        drop(state);
        _ = thread.map(JoinHandle::join);
    }

    fn serve(&self) {
        let mut lines = Vec::new();
        loop {
            let mut state = self.state();
            let Some(dialer) = state.dialer.clone() else { return };
            let (introduced, loans) =
                (std::mem::take(&mut state.introduced), Arc::clone(&state.loans));
            drop(state);
            lines.extend(introduced.into_iter().map(|peer| {
                let links =
                    Links::new(Some(Arc::clone(&dialer)), Traffic::Puts, self.0.monitor.clone());
                Line { peer, links, label: Box::default(), window: None }
            }));
            let mut moved = false;
            lines.retain_mut(|line| {
                let outcome = self.advance(line, &loans).map(|has_moved| moved |= has_moved);
                let end = |fault: &Fault| {
                    self.state().senders.entry(line.peer).or_default().end = Some(fault.clone())
                };
                outcome.inspect_err(end).is_ok()
            });
            if !moved {
                let mut sleep = Sleep::new(PERIOD);
                lines.iter().for_each(|line| line.links.watch(&mut sleep));
                sleep.wait();
            }
        }
    }

    /// Says whether anything happened.
    fn advance(&self, line: &mut Line, loans: &Loans) -> Result<bool, Fault> {
        if !line.links.is_idle() {
            return line.links.poll();
        }
        let Label { window, offset, bytes, signals } = *line.label;
        let room = if bytes > 0 && line.window.is_none() {
            let gone = || {
                let why = "it has put data in a window that is deregistered here";
                let fault = broken(line.peer, why.into());
                // The sender would wait for ever for room in its socket.
                self.0.monitor.record(fault.clone());
                fault
            };
            let lent = line.window.insert(loans.in_window(window, offset, bytes).ok_or_else(gone)?);
            Span {
                address: lent.window().expect("it is in one").starts[self.0.seat] + offset,
                bytes,
            }
        } else {
            self.state().senders.entry(line.peer).or_default().signals += signals;
            line.window = None;
            line.label.span()
        };
        // SAFETY: the line keeps the label, or our own mapping of the window, until the message has come.
        unsafe { line.links.post(Receive, line.peer, transfer_tag(room.bytes), &[room]) }
            .map(|()| true)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn broken(peer: usize, why: String) -> Fault {
    Fault::Link { peer, cause: link::Error::Failed(why) }
}
