//! Buffers that the other ranks of a node use directly, with no staging.
//!
//! Calls find such buffers by their addresses. Any mix of them and plain ones gives the same bits.

use std::ops::Range;

use super::Task;
pub use crate::rank::WindowId;
use crate::{Communicator, Result};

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
) -> Result<Task<Option<WindowId>>> {
    comm.rank.register_window(address, bytes)
}

/// Ends a window. It needs no other rank, and works on a communicator that has failed.
pub fn deregister_window(comm: &Communicator, window: WindowId) -> Result<()> {
    comm.rank.deregister_window(window)
}

/// The addresses that this rank registered.
pub fn window_range(comm: &Communicator, window: WindowId) -> Result<Range<usize>> {
    comm.rank.window_range(window)
}
