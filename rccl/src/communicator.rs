//! The public handle to a rank.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice, thread};

use crate::rank::Rank;
use crate::status::Report;
use crate::sync::lock;
use crate::{Config, Device, Result, UniqueId};

/// One rank's membership in a group of ranks. Its calls are the [`Collectives`](crate::Collectives).
///
/// Dropping it lets queued work finish and then frees everything, with no need for the other ranks.
/// To them a rank that has left is no error, until a call needs it.
pub struct Communicator {
    pub(crate) rank: Arc<Rank>,
}

/// Whether a sound communicator is busy with something that a non-blocking call began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It is not.
    Ready,
    /// It is, and takes no call but [`abort`](Communicator::abort).
    InProgress,
}

/// What [`Communicator::shrink`] does with the parent's unfinished work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shrink {
    /// Leaves it, and a sound parent stays usable.
    Keep,
    /// [Revokes](Communicator::revoke) the parent first.
    Abort,
}

/// The memory that a rank holds on its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The bytes that [`Communicator::suspend`] gives back, or has given back.
    pub releasable: usize,
    /// The bytes that it keeps, because captured graphs use them.
    pub persistent: usize,
    /// Whether the communicator is suspended.
    pub suspended: bool,
}

impl Communicator {
    /// Becomes `rank` of the `size` ranks that join with `id`, and waits for the others. If one of
    /// them cannot join, all fail with its reason.
    ///
    /// A [non-blocking](Config::blocking) communicator is returned at once: poll its
    /// [`status`](Self::status).
    pub fn join(id: &UniqueId, rank: usize, size: usize, config: Config) -> Result<Self> {
        let (communicator, connect) = Rank::join(slice::from_ref(id), rank, size, config)?;
        communicator.complete(connect)
    }

    /// A communicator with one rank for each of `devices`, all in this process.
    ///
    /// ```
    /// use rccl::{Collectives, Communicator, Device};
    ///
    /// let ranks = Communicator::all(&[Device::HOST; 2])?;
    /// let mut received = [0_u8; 5];
    /// rccl::group(|group| {
    ///     group.on(&ranks[0]).send(b"hello", 1)?;
    ///     group.on(&ranks[1]).recv(&mut received, 0)
    /// })?;
    /// assert_eq!(&received, b"hello");
    /// # Ok::<(), rccl::Error>(())
    /// ```
    pub fn all(devices: &[Device]) -> Result<Vec<Self>> {
        if devices.is_empty() {
            return Ok(Vec::new());
        }
        let id = [UniqueId::generate()?];
        let start = |(rank, &device)| {
            let (comm, connect) =
                Rank::join(&id, rank, devices.len(), Config::default().device(device))?;
            Ok((comm, connect.spawn(Ok)?))
        };
        let started = devices.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        started.into_iter().map(|(comm, connecting)| connecting.wait().map(|()| comm)).collect()
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank.index
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.rank.size
    }

    /// Where this rank's buffers are, and where its work runs.
    pub fn device(&self) -> Device {
        self.rank.device
    }

    /// Its configuration, after the settings' overrides.
    pub fn config(&self) -> &Config {
        &self.rank.config
    }

    /// The communicator's failure, if it has one. Any thread may ask at any time, and never waits.
    pub fn status(&self) -> Result<Status> {
        self.rank.status()
    }

    /// How long this rank's calls may wait for other ranks before the communicator fails, in place
    /// of `RCCL_TIMEOUT`. With `None` they wait for ever.
    pub fn set_timeout(&self, limit: Option<Duration>) {
        *lock(&self.rank.call_timeout) = limit;
    }

    /// What `rccl status` would show of this rank.
    pub fn report(&self) -> Result<Report> {
        self.rank.expect_own().map(|()| self.rank.report())
    }

    /// Makes one communicator for each `color`. Every rank calls it; one without a colour gets
    /// `None`. New ranks are ordered by `key`, then by their rank here. Without a `config`, this
    /// communicator's is used.
    ///
    /// ```
    /// # use rccl::{Communicator, Device};
    /// # let ranks = Communicator::all(&[Device::HOST; 4])?;
    /// # let halve = |world: Communicator| {
    /// let half = world.split(Some(world.rank() as i32 / 2), 0, None)?.unwrap();
    /// assert_eq!((half.rank(), half.size()), (world.rank() % 2, 2));
    /// # Ok::<(), rccl::Error>(()) };
    /// # let threads = Vec::from_iter(ranks.into_iter().map(|r| std::thread::spawn(move || halve(r))));
    /// # threads.into_iter().try_for_each(|thread| thread.join().unwrap())?;
    /// # Ok::<(), rccl::Error>(())
    /// ```
    pub fn split(
        &self,
        color: Option<i32>,
        key: i32,
        config: Option<Config>,
    ) -> Result<Option<Self>> {
        self.rank.split(color, key, config)?.run()
    }

    /// Makes a communicator without the `excluded` ranks, which may be dead. Only the others call
    /// it, and they keep their order. A parent that has failed is [revoked](Self::revoke).
    pub fn shrink(&self, excluded: &[usize], mode: Shrink, config: Option<Config>) -> Result<Self> {
        self.rank.shrink(excluded, mode, config)?.run()
    }

    /// Makes a communicator of `size` ranks, in which the present ones keep their numbers. Every
    /// rank calls it, and at least one passes a new `id`, with which the others [`join`](Self::join).
    pub fn grow(&self, size: usize, id: Option<UniqueId>, config: Option<Config>) -> Result<Self> {
        let (communicator, connect) = self.rank.grow(size, id, config)?;
        communicator.complete(connect)
    }

    /// Waits for queued work and gives back the communicator's memory. Every rank calls it.
    pub fn suspend(&self) -> Result<()> {
        self.rank.suspend()?.run()
    }

    /// Makes a suspended communicator usable again. Every rank calls it.
    pub fn resume(&self) -> Result<()> {
        self.rank.resume()?.run()
    }

    /// How much memory this rank holds.
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        self.rank.memory_stats()
    }

    /// Waits for queued work and leaves. Unlike a drop, it says whether that work succeeded.
    pub fn finalize(&self) -> Result<()> {
        self.rank.finalize()?.run()
    }

    /// Ends this rank's work, clears its failure and refuses further communication. The
    /// communicator can still be split, shrunk or grown.
    pub fn revoke(&self) -> Result<()> {
        self.rank.revoke()?.run()
    }

    /// Ends this rank's work and frees what it holds. It works from any thread and in any state,
    /// needs no other rank, and returns within two seconds. Unfinished output is undefined.
    pub fn abort(&self) {
        self.rank.abort();
    }

    fn complete(self, connect: crate::raw::Task<()>) -> Result<Self> {
        if self.config().is_blocking() {
            connect.run()?
        } else {
            drop(connect.spawn(Ok)?)
        }
        Ok(self)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // The calls that queued work waits for may never come.
        if thread::panicking() { self.rank.abort() } else { self.rank.destroy() }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator({})", self.rank)
    }
}
