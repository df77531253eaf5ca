//! The two ends of a link: an ordered, one-way stream of tagged messages to a rank of another node.
//!
//! The network transport implements them; the host executor and the proxy drive them. No call
//! waits for a peer, and nothing moves except in [`Connector::poll`].

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use crate::fifo::Fifo;
use crate::{Device, Region};

/// Travels with each message, and means nothing to the link. It has room for a call's sequence
/// number, the two words of its signature, and a scalar.
pub type Tag = [u64; 4];

/// What is known of a message besides its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// As the sender gave it.
    pub tag: Tag,
    /// The payload's length.
    pub bytes: usize,
}

impl Message {
    /// The tag, then the length.
    pub const fn to_words(self) -> [u64; 5] {
        let [a, b, c, d] = self.tag;
        [a, b, c, d, self.bytes as u64]
    }

    /// The inverse of [`Self::to_words`].
    pub const fn from_words([tag @ .., bytes]: [u64; 5]) -> Self {
        Self { tag, bytes: bytes as usize }
    }
}

/// A range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first address.
    pub address: usize,
    /// The length, which may be 0.
    pub bytes: usize,
}

/// Memory to [register](Connector::register).
#[derive(Clone, Debug)]
pub struct Memory {
    /// Where it lies.
    pub span: Span,
    /// Whose it is.
    pub place: Place,
}

/// Whose memory a NIC is to reach.
#[derive(Clone, Debug)]
pub enum Place {
    /// The host's.
    Host,
    /// A GPU's, which the CPU must not touch.
    Gpu {
        /// A dma-buf that starts where the memory does. Without one, the NIC's driver needs a
        /// peer-memory module.
        dma_buf: Option<Arc<OwnedFd>>,
    },
}

impl From<&Region> for Span {
    fn from(region: &Region) -> Self {
        Self { address: region.address(), bytes: region.bytes() }
    }
}

/// Why a link has ended. Every later poll gives the same error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The peer finished or died. A receiver gets this only between messages, and after all that
    /// the peer had sent.
    #[error("the peer has closed the link")]
    Closed,

    /// None of the message was written.
    #[error("the peer sent {} bytes where there is room for {room}", message.bytes)]
    TooLong {
        /// Its tag tells what the peer was doing.
        message: Message,
        /// What the receive offered.
        room: usize,
    },

    /// Anything else, in words.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// For a message that belongs to an earlier or a later call. Some pair of ranks then has two
    /// different calls to show, and its error is on the way.
    pub fn stray_message() -> Self {
        Self::Failed("the peer sent a message of another call".to_owned())
    }
}

/// Either end of a link. Once it is dropped, nothing touches the memory that it was given.
pub trait Connector: Send {
    /// Moves what can move, and returns the oldest queued message if that has finished. Its memory
    /// is then the caller's again. A finished send needs this end no longer.
    fn poll(&mut self) -> Result<Option<Message>, Error>;

    /// Adds to `sleep` what this end waits for, after a poll that returned `None`.
    fn watch<'a>(&'a self, sleep: &mut Sleep<'a>);

    /// Lets a NIC reach `memory` with no copy. Host memory works without this. GPU memory needs it
    /// before the first poll, and a message there has one part. The next poll reports a failure.
    ///
    /// # Safety
    /// The memory stays mapped until the connector is dropped.
    unsafe fn register(&mut self, memory: Memory);
}

/// The end that sends.
pub trait Sender: Connector {
    /// Queues the concatenation of `parts` as one message.
    ///
    /// # Safety
    /// The parts stay readable and unchanged until the message finishes or this end is dropped.
    unsafe fn send(&mut self, tag: Tag, parts: &[Span]);
}

/// The end that receives.
pub trait Receiver: Connector {
    /// Queues room for the next message, which fills `parts` in order and may be shorter.
    ///
    /// # Safety
    /// The parts stay writable and otherwise unused until the message finishes or this end is
    /// dropped.
    unsafe fn receive(&mut self, parts: &[Span]);
}

/// What a link carries. Each kind has links of its own, so none holds up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Traffic {
    Collectives,
    Transfers,
    Puts,
}

impl Traffic {
    /// How many kinds there are.
    pub const KINDS: u32 = 3;
}

/// Names a link. Its two ends give each other's rank, and the same traffic and lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Route {
    pub peer: usize,
    pub traffic: Traffic,
    /// Any number. Consecutive lanes take the NICs in turn.
    pub lane: usize,
}

/// A rank's way to open links, each once. It never waits, not even for the peer to do the same.
pub trait Dialer: Send + Sync {
    /// The lanes that it takes to use every NIC between here and `peer`, which both ends agree on.
    fn lanes(&self, peer: usize) -> usize;

    /// Opens the end that sends.
    fn sender(&self, route: Route) -> Result<Box<dyn Sender>, Error>;

    /// Opens the end that receives.
    fn receiver(&self, route: Route) -> Result<Box<dyn Receiver>, Error>;

    /// Makes a FIFO for one end of `route`, with slots of at least `slot_bytes`, for kernels on
    /// `device`, which is the rank's. It lies in the device's memory if the route's NIC reaches that.
    fn fifo(
        &self,
        device: &dyn Device,
        _route: Route,
        _sending: bool,
        slot_bytes: usize,
    ) -> crate::Result<Fifo> {
        Fifo::new(device, slot_bytes)
    }
}

/// One wait for any of several connectors.
pub struct Sleep<'a> {
    descriptors: Vec<PollFd<'a>>,
    limit: Duration,
}

impl<'a> Sleep<'a> {
    /// The longest that a thread sleeps on something that cannot wake it.
    pub const LONGEST_NAP: Duration = Duration::from_millis(16);

    /// A wait of `limit` at most.
    pub fn new(limit: Duration) -> Self {
        Self { descriptors: Vec::new(), limit }
    }

    /// Ends the wait when `descriptor` has something to read, or fails.
    pub fn until_readable(&mut self, descriptor: BorrowedFd<'a>) {
        self.descriptors.push(PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
    }

    /// Ends the wait when `descriptor` has room to write, or fails.
    pub fn until_writable(&mut self, descriptor: BorrowedFd<'a>) {
        self.descriptors.push(PollFd::from_borrowed_fd(descriptor, PollFlags::OUT));
    }

    /// Ends the wait in time to look at something that cannot wake us, and has been still for
    /// `idle`. A nap adds about 3% at most to a pause.
    pub fn nap(&mut self, idle: Duration) {
        self.limit = self.limit.min(idle / 32).min(Self::LONGEST_NAP);
    }

    /// Waits, perhaps for less than it could.
    pub fn wait(mut self) {
        _ = poll(&mut self.descriptors, self.limit.try_into().ok().as_ref());
    }
}
