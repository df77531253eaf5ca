//! The [`Communicator`]'s methods of the same names, as [`Task`]s.

use super::Task;
use crate::rank::Rank;
use crate::{Communicator, Config, Result, Shrink, UniqueId};

/// [`Communicator::join`], with several ids to spread the load of a large job. All ranks pass the
/// same list. The communicator is ready when the task has ended.
pub fn join(
    ids: &[UniqueId],
    rank: usize,
    size: usize,
    config: Config,
) -> Result<(Communicator, Task<()>)> {
    Rank::join(ids, rank, size, config)
}

/// [`Communicator::grow`]. The new communicator is ready when the task has ended.
pub fn grow(
    comm: &Communicator,
    size: usize,
    id: Option<UniqueId>,
    config: Option<Config>,
) -> Result<(Communicator, Task<()>)> {
    comm.rank.grow(size, id, config)
}

/// [`Communicator::split`].
pub fn split(
    comm: &Communicator,
    color: Option<i32>,
    key: i32,
    config: Option<Config>,
) -> Result<Task<Option<Communicator>>> {
    comm.rank.split(color, key, config)
}

/// [`Communicator::shrink`].
pub fn shrink(
    comm: &Communicator,
    excluded: &[usize],
    mode: Shrink,
    config: Option<Config>,
) -> Result<Task<Communicator>> {
    comm.rank.shrink(excluded, mode, config)
}

/// [`Communicator::suspend`].
pub fn suspend(comm: &Communicator) -> Result<Task<()>> {
    comm.rank.suspend()
}

/// [`Communicator::resume`].
pub fn resume(comm: &Communicator) -> Result<Task<()>> {
    comm.rank.resume()
}

/// [`Communicator::finalize`].
pub fn finalize(comm: &Communicator) -> Result<Task<()>> {
    comm.rank.finalize()
}

/// [`Communicator::revoke`]. The work is told to end at once; the task waits for it to leave.
pub fn revoke(comm: &Communicator) -> Result<Task<()>> {
    comm.rank.revoke()
}

/// What dropping the communicator does, while other threads may still refer to it.
pub fn destroy(comm: &Communicator) {
    comm.rank.destroy();
}

/// The half of [`Communicator::abort`] that waits for nothing. Communicators whose work waits in
/// one stream or group are best all interrupted before the first is aborted.
pub fn interrupt(comm: &Communicator) {
    comm.rank.interrupt();
}

/// Whether this is a forked child's copy of its parent's communicator. Such a copy refuses all
/// work, and ending it does nothing.
pub fn is_inherited(comm: &Communicator) -> bool {
    comm.rank.is_inherited()
}
