//! GPUs: their memory, kernels, streams and graphs.

mod api;
#[cfg(feature = "check-bindings")]
mod bindings;
mod cuda;
mod engine;
mod export;
mod graph;
mod hip;
mod ipc;
mod kernel;
mod lease;
mod memory;
mod runtime;
mod stream;
mod vendor;
mod vmm;

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::OnceLock;

pub use engine::{BatchedCopy, WordOperation};
pub use export::{Allocation, Export};
pub use graph::{Capture, Graph, Node};
pub use kernel::{Kernel, Launch, Module};
pub use runtime::Runtime;
pub use stream::{Event, OwnedStream, Stream};

use self::api::{Api, Opaque, call};
use self::vendor::Vendor;
use crate::retire::Retiring;
use crate::{DeviceInfo, Error, Result};

/// One GPU, from [`Runtime::device`]. `&'static Gpu` is a [`Device`](crate::Device).
pub struct Gpu {
    vendor: &'static dyn Vendor,
    context: Opaque,
    info: DeviceInfo,
    /// Carries our own fills and copies, which must not wait for the user's null stream.
    housekeeping: OnceLock<OwnedStream>,
}

impl Gpu {
    fn new(vendor: &'static dyn Vendor, info: DeviceInfo) -> Result<Self> {
        let context = vendor.context(info.index as c_int)?;
        Ok(Self { vendor, context, info, housekeeping: OnceLock::new() })
    }

    /// Makes this the calling thread's device until the guard is dropped.
    pub fn enter(&'static self) -> Result<Current> {
        let previous = self.vendor.switch(self.context)?;
        Ok(Current { gpu: self, previous, _same_thread: PhantomData })
    }

    /// Runs `set_up` with this device current. What it allocates or waits for does not spoil a
    /// graph capture that is under way on any thread.
    pub fn outside_capture<T>(
        &'static self,
        set_up: impl FnOnce(&Current) -> Result<T>,
    ) -> Result<T> {
        let current = self.enter()?;
        let mut mode = api::CAPTURE_MODE_RELAXED;
        // SAFETY: the argument is a local.
        let mut exchange = || unsafe { call!(self.vendor, self.api().capture_mode, &mut mode) };
        exchange()?;
        let result = set_up(&current);
        exchange()?;
        result
    }

    /// Lets this GPU, which is current, use the ordinary allocations of device `peer`. That is never
    /// undone, since the user may rely on it too.
    fn reach(&self, peer: c_int) -> Result<()> {
        if peer == self.info.index as c_int {
            return Ok(());
        }
        match self.vendor.enable_peer_access(peer) {
            Err(Error::Runtime { code: api::ERROR_PEER_ACCESS_ALREADY_ENABLED, .. }) => Ok(()),
            enabled => enabled,
        }
    }

    fn api(&self) -> &'static Api {
        self.vendor.api()
    }

    /// A guard that has `release` run in the background, with this device current.
    fn on_drop(
        &'static self,
        release: impl FnOnce() -> Result<()> + Send + Sync + 'static,
    ) -> Retiring {
        Retiring::new(move || {
            let mut pending = Some(release);
            let mut run = || pending.take().map_or(Ok(()), |release| release());
            // A release is worth trying even where the device could not be made current.
            match self.outside_capture(|_| run()).and(run()) {
                // At exit the runtime may have shut down first.
                Ok(()) | Err(Error::Runtime { code: api::ERROR_DEINITIALIZED, .. }) => {}
                Err(error) => tracing::warn!(target: "ALLOC", "releasing a GPU resource: {error}"),
            }
        })
    }
}

/// Proof that a GPU is the calling thread's current one. Dropping it restores the one before.
pub struct Current {
    gpu: &'static Gpu,
    previous: Opaque,
    _same_thread: PhantomData<*const ()>,
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.previous == self.gpu.context {
            return;
        }
        match self.gpu.vendor.switch(self.previous) {
            Ok(_) | Err(Error::Runtime { code: api::ERROR_DEINITIALIZED, .. }) => {}
            Err(error) => {
                tracing::warn!(target: "INIT", "could not restore the current device: {error}");
            }
        }
    }
}
