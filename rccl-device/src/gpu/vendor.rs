//! Where the runtimes differ by more than a name.

use std::ffi::c_int;

use super::api::{self, Api, Batches, Opaque, call};
use super::{Gpu, Launch, Stream};
use crate::{Error, Handle, Region, Result};

/// What [`DeviceInfo`](crate::DeviceInfo) needs beyond the shared calls.
pub(super) struct Description {
    pub(super) architecture: String,
    pub(super) compute_units: usize,
}

/// When peers touch shared memory.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    DuringKernels,
    BetweenKernels,
}

pub(super) trait Vendor: Send + Sync {
    fn api(&self) -> &Api;

    fn batches(&self) -> &Batches;

    /// The release, as its users name it.
    fn version(&self) -> Result<String>;

    /// The runtime's words for a status.
    fn explain(&self, code: c_int) -> String;

    /// Keeps a failure of ours from the user's next check of the thread's last error.
    fn forget_error(&self) {}

    fn describe(&self, index: c_int) -> Result<Description>;

    /// Why kernels on `peer`, which has access or else is hidden, must not write to device `index`.
    fn obstacle(&self, _index: c_int, _peer: Peer) -> Result<Option<String>> {
        Ok(None)
    }

    /// The calling thread's device, which is 0 until it chooses one.
    fn current_device(&self) -> Result<c_int>;

    /// What [`Self::switch`] takes to make a device current.
    fn context(&self, index: c_int) -> Result<Opaque>;

    /// Makes `context` the calling thread's, and returns the one that was.
    fn switch(&self, context: Opaque) -> Result<Opaque>;

    /// A number that no other stream has or will have, if the runtime can give one.
    ///
    /// # Safety
    /// `stream` is live.
    unsafe fn stream_id(&self, stream: Stream) -> Result<Option<u64>>;

    /// Whether a kernel was compiled to wait for the one before it by itself.
    fn starts_early(&self, _function: Opaque) -> Result<bool> {
        Ok(false)
    }

    /// # Safety
    /// As for [`Current::launch`](super::Current::launch).
    unsafe fn launch(&self, launch: &Launch<'_>, stream: Stream) -> Result<()>;

    /// # Safety
    /// As for [`Device::copy`](crate::Device::copy), until `stream` has done the copy.
    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Stream) -> Result<()>;

    /// Registers host memory with every device.
    ///
    /// # Safety
    /// The range stays mapped until it is unregistered.
    unsafe fn pin(&self, address: usize, bytes: usize) -> Result<()> {
        let flags = api::HOST_REGISTER_PORTABLE_MAPPED;
        // SAFETY: the caller's contract.
        unsafe { call!(self, self.api().host_register, address, bytes, flags) }
    }

    /// [`Device::allocate_shared`](crate::Device::allocate_shared) without the zeroing, with `gpu`
    /// current.
    fn allocate_shared(
        &'static self,
        gpu: &'static Gpu,
        bytes: usize,
        sharing: Sharing,
    ) -> Result<(Region, Handle)>;

    /// Whether an import takes a descriptor in place of a pointer, and not its address.
    fn takes_descriptor_by_value(&self) -> bool {
        true
    }

    /// Lets the current device use the plain allocations of device `peer` of this process.
    fn enable_peer_access(&self, peer: c_int) -> Result<()>;

    fn attribute(&self, attribute: c_int, index: c_int) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the output is a local.
        unsafe { call!(self, self.api().device_attribute, &mut value, attribute, index)? };
        Ok(value)
    }

    fn check(&self, call: &'static str, code: c_int) -> Result<()> {
        match code {
            0 => Ok(()),
            _ => {
                // "Not ready" is an answer, and leaves the user's last error as it was.
                if code != api::ERROR_NOT_READY {
                    self.forget_error();
                }
                Err(Error::Runtime { call, code, message: self.explain(code) })
            }
        }
    }
}

/// What would work in a device's memory.
#[derive(Clone, Copy)]
pub(super) enum Peer {
    Gpu(c_int),
    /// A GPU that this process cannot see.
    Hidden,
    Nic,
}
