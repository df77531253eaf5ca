//! Buffers that the other ranks of a node use directly, with no staging.
//!
//! Calls find such buffers by their addresses. Any mix of them and plain ones gives the same bits.

use std::ops::Range;

use super::Task;
use crate::rank::Rank;
pub use crate::rank::{RegistrationId, WindowId, WindowKind};
use crate::{Communicator, DataType, Result};

/// A write to a peer's window, for [`Group::put`](super::Group::put).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Put {
    /// Where the elements are, in any window of this rank.
    pub address: usize,
    /// How many there are.
    pub count: usize,
    /// What they are.
    pub datatype: DataType,
    /// Whose window they go to.
    pub peer: usize,
    /// This rank's name for that window.
    pub window: WindowId,
    /// The byte of the peer's part at which they start.
    pub offset: usize,
}

impl Put {
    /// A write of `count` elements at `address` to byte `offset` of the part of `peer` in `window`.
    pub fn new(
        address: usize,
        count: usize,
        datatype: DataType,
        peer: usize,
        window: WindowId,
        offset: usize,
    ) -> Self {
        Self { address, count, datatype, peer, window, offset }
    }
}

/// Whether every rank can be put to. GPUs can if they are all connected via P2P.
pub fn can_put(comm: &Communicator) -> bool {
    comm.rank.can_put()
}

/// Lets the node's other ranks read `bytes` at `address` during this rank's calls. They need not
/// call anything. Memory that they cannot map is registered all the same, and staged.
///
/// It gives `None` for an empty buffer, and under `NCCL_LOCAL_REGISTER=0`.
///
/// # Safety
/// The memory stays allocated until it is deregistered.
pub unsafe fn register(
    comm: &Communicator,
    address: usize,
    bytes: usize,
) -> Result<Option<RegistrationId>> {
    // SAFETY: the caller's contract.
    unsafe { comm.rank.register(address, bytes) }
}

/// Ends a registration. It needs no other rank to call, and works on a communicator that has failed.
pub fn deregister(comm: &Communicator, registration: RegistrationId) -> Result<()> {
    comm.rank.deregister(registration)
}

/// Makes a window of `bytes` at `address`, which is a multiple of 4096. Every rank calls it, and
/// their sizes may differ. If any rank's memory cannot be shared, all get `None`.
///
/// # Safety
/// The memory stays allocated until the window is deregistered. After an abort, the other ranks may
/// write to it until they have stopped too.
pub unsafe fn register_window(
    comm: &Communicator,
    address: usize,
    bytes: usize,
    kind: WindowKind,
) -> Result<Task<Option<WindowId>>> {
    // SAFETY: the caller's contract.
    unsafe { comm.rank.register_window(address, bytes, kind) }
}

/// Ends a window. It needs no other rank, and works on a communicator that has failed.
pub fn deregister_window(comm: &Communicator, window: WindowId) -> Result<()> {
    comm.rank.deregister_window(window)
}

/// The addresses that this rank registered.
pub fn window_range(comm: &Communicator, window: WindowId) -> Result<Range<usize>> {
    comm.rank.window_range(window)
}

/// Where the window's own rank finds the byte at `offset` in the window of `peer`. `None` if the two
/// share no memory.
pub fn peer_address(window: WindowId, peer: usize, offset: usize) -> Result<Option<usize>> {
    Rank::with_the_window(window)?.window_address(window, peer, offset, 1)
}

/// As [`peer_address`], for the `seat`-th of the ranks that share memory with the window's own.
pub fn neighbour_address(window: WindowId, seat: usize, offset: usize) -> Result<Option<usize>> {
    peer_address(window, Rank::with_the_window(window)?.team_member(seat)?, offset)
}
