//! Links on queues of registered memory, as verbs and plugins offer them.
//!
//! A link has two [`Queue`]s. Each message sends a *head* on the first, into a buffer that the
//! receiver always has ready: the header and, if it is small, the payload. A larger payload follows
//! on the second in *pieces* of a fixed size, for which the receiver makes room once it has seen
//! the head. Each end decides alone whether a piece moves in place or through a buffer of its own.

mod connector;
mod meeting;
mod ring;
mod self_test;
mod stream;

use rccl_device::link::{Memory, Span};

pub(crate) use self::connector::Connector;
pub(crate) use self::meeting::Meeting;
pub(crate) use self::self_test::self_test;
use crate::error::LinkResult;
use crate::switchboard::Half;

/// The most transfers that a queue has in flight.
pub(crate) const DEPTH: usize = 8;
/// The longest transfer.
pub(crate) const PIECE: usize = 256 << 10;

/// What one end of a queue tells the other.
pub(crate) type Card = [u8; 128];
/// A queue's name for registered memory.
pub(crate) type Key = usize;

/// A set of NICs.
pub(crate) trait Fabric: Send + Sync {
    /// Opens one end of a queue. Some fabrics spread `channel`s over their hardware.
    fn open(&self, nic: usize, half: Half, channel: u32) -> LinkResult<Box<dyn Queue>>;
}

/// One end of an ordered, one-way queue of transfers. No call waits.
///
/// The sending end [meets](Self::meet) the receiving one first. Everything after that has to wait
/// for [`connect`](Self::connect).
pub(crate) trait Queue: Send {
    fn card(&self) -> Card;

    fn meet(&mut self, peer: &Card) -> LinkResult<()>;

    /// Goes on connecting, and tells whether that is done.
    fn connect(&mut self) -> LinkResult<bool>;

    /// # Safety
    /// The memory stays mapped until the queue is dropped.
    unsafe fn register(&mut self, memory: &Memory) -> LinkResult<Key>;

    /// Starts to send `span`, or to receive at most that much into it. False means not yet.
    ///
    /// # Safety
    /// The span is not empty and lies in the memory of `key`. It is the queue's until it finishes.
    unsafe fn post(&mut self, span: Span, key: Key) -> LinkResult<bool>;

    /// Ends the oldest transfer if it has finished. For a receive, it tells how much came.
    fn finish(&mut self) -> LinkResult<Option<usize>>;

    /// Makes a finished receive into a GPU's memory visible to the GPU. Repeat it until true.
    fn flush(&mut self, span: Span, key: Key) -> LinkResult<bool>;
}
