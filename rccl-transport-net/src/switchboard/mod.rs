//! Makes authenticated connections in the background, and hands them to connectors.
//!
//! Either end dials as soon as it wants a line, so neither waits for the other to ask, and both
//! learn of a peer that is gone. If the calls cross, the lower rank's stands.

mod handshake;
mod interface;
mod operator;

use std::collections::HashMap;
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{mem, process};

use rccl_device::link::Sleep;
use rustix::event::{EventfdFlags, eventfd};
use socket2::Socket;

pub(crate) use self::handshake::Arrival;
use self::operator::{Operator, Request};
use crate::error::{LinkResult, cannot};
use crate::{Error, Link, Options, Result};

/// One connection of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LineId {
    pub(crate) link: Link,
    pub(crate) strand: u32,
}

/// The direction of a connection that a connector uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Half {
    Sending,
    Receiving,
}

/// Set once, by the operator.
type Outcome = OnceLock<LinkResult<Socket>>;

/// A connection stays open while a half of it is in use or has yet to be claimed.
struct Entry {
    outcome: Weak<Outcome>,
    unclaimed: [Option<Arc<Outcome>>; 2],
    dialled: bool,
}

impl Default for Entry {
    fn default() -> Self {
        let outcome = Arc::new(Outcome::new());
        let unclaimed = [Some(outcome.clone()), Some(outcome.clone())];
        Self { outcome: Arc::downgrade(&outcome), unclaimed, dialled: false }
    }
}

/// What the operator's thread shares with the callers.
struct Shared {
    entries: Mutex<HashMap<LineId, Entry>>,
    bell: OwnedFd,
}

impl Shared {
    fn entries(&self) -> MutexGuard<'_, HashMap<LineId, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Switchboard {
    shared: Arc<Shared>,
    requests: mpsc::Sender<Request>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Switchboard {
    /// Listens at each of `addresses`, and tells on which ports.
    pub(crate) fn start(
        options: &Options,
        addresses: &[IpAddr],
    ) -> Result<(Arc<Self>, Vec<SocketAddr>)> {
        let interfaces = interface::listen(addresses)?;
        let listeners = interfaces.iter().map(|interface| interface.address).collect();
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(cannot("make an eventfd"))?;
        let shared = Arc::new(Shared { entries: Mutex::default(), bell });
        let (requests, inbox) = mpsc::channel();
        let operator = Operator::new(options.clone(), interfaces, shared.clone());
        let thread = thread::Builder::new().name("rccl-net".to_owned());
        let thread =
            thread.spawn(move || operator.run(&inbox)).map_err(cannot("start a thread"))?;
        let switchboard = Self { shared, requests, thread: Some(thread), process: process::id() };
        Ok((Arc::new(switchboard), listeners))
    }

    /// Takes one half of the connection `id`, whose other end listens at `to`.
    pub(crate) fn claim(self: &Arc<Self>, id: LineId, to: SocketAddr, half: Half) -> Result<Line> {
        let mut entries = self.shared.entries();
        let entry = entries.entry(id).or_default();
        let outcome = entry.unclaimed[half as usize]
            .take()
            .ok_or_else(|| Error::Invalid(format!("{:?} has been opened before", id.link)))?;
        if outcome.get().is_none() && !mem::replace(&mut entry.dialled, true) {
            self.request(Request::Dial(id, to));
        }
        Ok(Line { outcome, half, claimed: Instant::now(), switchboard: self.clone() })
    }

    fn request(&self, request: Request) {
        _ = self.requests.send(request);
        _ = rustix::io::write(&self.shared.bell, &1_u64.to_ne_bytes());
    }

    /// A forked child shares the sockets, and lacks the thread.
    fn is_forked(&self) -> bool {
        self.process != process::id()
    }
}

impl Drop for Switchboard {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.is_forked() {
            return mem::forget(thread);
        }
        self.request(Request::Stop);
        thread.map(JoinHandle::join);
    }
}

/// One half of a connection that may still be in the making.
pub(crate) struct Line {
    outcome: Arc<Outcome>,
    half: Half,
    claimed: Instant,
    switchboard: Arc<Switchboard>,
}

impl Line {
    /// The socket, which does not block, once its other end has proved itself.
    pub(crate) fn socket(&self) -> LinkResult<Option<&Socket>> {
        self.outcome.get().map(|outcome| outcome.as_ref().map_err(Clone::clone)).transpose()
    }

    pub(crate) fn is_forked(&self) -> bool {
        self.switchboard.is_forked()
    }

    /// Ends `sleep` when this half can move.
    pub(crate) fn watch<'a>(&'a self, sleep: &mut Sleep<'a>) {
        match (self.socket(), self.half) {
            (Ok(Some(socket)), Half::Sending) => sleep.until_writable(socket.as_fd()),
            (Ok(Some(socket)), Half::Receiving) => sleep.until_readable(socket.as_fd()),
            _ => sleep.nap(self.claimed.elapsed()),
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        // Closing would tell the peer nothing while the other half, or a child, holds the socket.
        if let (Ok(Some(socket)), Half::Sending) = (self.socket(), self.half)
            && !self.is_forked()
        {
            _ = socket.shutdown(Shutdown::Write);
        }
    }
}
