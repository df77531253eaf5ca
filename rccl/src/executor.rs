//! What runs a rank's work: kernels on a GPU, or the calling thread.

use std::sync::Arc;
use std::time::Duration;

use rccl_device::gpu::Stream;
use rccl_device::loans::Loans;
use rccl_plan::{Fault, Progress, Work};
use smallvec::SmallVec;
use {rccl_exec_gpu as gpu, rccl_exec_host as host};

use crate::{Error, ErrorKind, Result};

pub(crate) trait Executor: Send {
    fn monitor(&self) -> Box<dyn Monitor>;

    /// Lets calls on buffers within `loans` skip the scratch memory.
    fn use_loans(&mut self, loans: Arc<Loans>);

    /// Enqueues `work` on a GPU's `streams`, or does it on the host.
    ///
    /// # Safety
    /// The streams are live, and the buffers stay valid until the work has finished.
    unsafe fn submit(&mut self, work: Work<'_>, streams: &[Stream]) -> Result<()>;

    /// Adds `work` to a launch, for a group that spans communicators.
    fn enlist<'a>(&'a mut self, work: Work<'a>, streams: &'a [Stream], launch: &mut Launch<'a>);

    /// Whether the work just submitted is known to have ended unfinished.
    fn gave_up(&self) -> bool;

    fn is_idle(&self) -> Result<bool>;

    /// Whether a captured graph may still use its memory.
    fn has_graphs(&self) -> bool;

    /// Closes its links, when it has no work left and will get none.
    fn hang_up(&mut self);

    /// Stops and frees it, waiting at most `limit`.
    fn close(self: Box<Self>, limit: Duration);
}

/// Steers and watches an executor from any thread, with no lock.
pub(crate) trait Monitor: Send + Sync {
    /// Ends all present and later work.
    fn abort(&self);

    /// Ends the work that would wait for `peer`.
    fn depart(&self, peer: usize);

    fn fault(&self) -> Option<Fault>;

    fn progress(&self) -> Progress;

    /// Starts to take the puts and signals of `peer`, a rank of another team.
    fn introduce(&self, _peer: usize) {}
}

/// The work of several executors, which has to make progress together.
#[derive(Default)]
pub(crate) struct Launch<'a> {
    gpu: SmallVec<[gpu::Batch<'a>; 8]>,
    host: SmallVec<[host::Batch<'a>; 8]>,
}

impl Launch<'_> {
    /// # Safety
    /// As for [`Executor::submit`].
    pub(crate) unsafe fn submit(&mut self) -> Result<()> {
        // SAFETY: the caller's contract. Kernels go first, since the host's part blocks.
        unsafe {
            if !self.gpu.is_empty() {
                gpu::submit(&mut self.gpu)?;
            }
            host::run(&mut self.host);
        }
        Ok(())
    }
}

impl Executor for gpu::Executor {
    fn monitor(&self) -> Box<dyn Monitor> {
        Box::new(self.monitor())
    }

    fn use_loans(&mut self, loans: Arc<Loans>) {
        self.use_loans(loans);
    }

    unsafe fn submit(&mut self, work: Work<'_>, streams: &[Stream]) -> Result<()> {
        // SAFETY: the caller's contract.
        Ok(unsafe { gpu::submit(&mut [gpu::Batch { executor: self, work, streams }]) }?)
    }

    fn enlist<'a>(&'a mut self, work: Work<'a>, streams: &'a [Stream], launch: &mut Launch<'a>) {
        launch.gpu.push(gpu::Batch { executor: self, work, streams });
    }

    fn gave_up(&self) -> bool {
        false
    }

    fn is_idle(&self) -> Result<bool> {
        Ok(self.is_idle()?)
    }

    fn has_graphs(&self) -> bool {
        self.has_graphs()
    }

    fn hang_up(&mut self) {
        self.hang_up();
    }

    fn close(self: Box<Self>, limit: Duration) {
        (*self).close(limit);
    }
}

impl Executor for host::Executor {
    fn monitor(&self) -> Box<dyn Monitor> {
        Box::new((self.monitor(), self.courier()))
    }

    fn use_loans(&mut self, loans: Arc<Loans>) {
        self.use_loans(loans);
    }

    unsafe fn submit(&mut self, work: Work<'_>, _: &[Stream]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { host::run(&mut [host::Batch { executor: self, work }]) };
        Ok(())
    }

    fn enlist<'a>(&'a mut self, work: Work<'a>, _: &'a [Stream], launch: &mut Launch<'a>) {
        launch.host.push(host::Batch { executor: self, work });
    }

    fn gave_up(&self) -> bool {
        self.fault().is_some()
    }

    fn is_idle(&self) -> Result<bool> {
        Ok(true)
    }

    fn has_graphs(&self) -> bool {
        false
    }

    fn hang_up(&mut self) {
        self.hang_up();
    }

    fn close(self: Box<Self>, _: Duration) {}
}

impl Monitor for gpu::Monitor {
    fn abort(&self) {
        self.abort();
    }

    fn depart(&self, peer: usize) {
        self.depart(peer);
    }

    fn fault(&self) -> Option<Fault> {
        self.fault()
    }

    fn progress(&self) -> Progress {
        self.progress()
    }
}

impl Monitor for (host::Monitor, host::Courier) {
    fn abort(&self) {
        self.0.abort();
    }

    fn depart(&self, peer: usize) {
        self.0.depart(peer);
    }

    fn fault(&self) -> Option<Fault> {
        self.0.fault()
    }

    fn progress(&self) -> Progress {
        self.0.progress()
    }

    fn introduce(&self, peer: usize) {
        self.1.introduce(peer);
    }
}

#[doc(hidden)]
impl From<gpu::Error> for Error {
    fn from(error: gpu::Error) -> Self {
        let kind = if error.is_usage() { ErrorKind::InvalidUsage } else { ErrorKind::Device };
        Self::new(kind, error)
    }
}
