//! Where the runtimes differ by more than a name.

use std::ffi::c_int;

use super::api::{Api, Opaque};
use super::{Gpu, Launch, Stream};
use crate::{Error, Handle, Region, Result};

/// What [`DeviceInfo`](crate::DeviceInfo) needs beyond the shared calls.
pub(super) struct Description {
    pub(super) architecture: String,
    pub(super) compute_units: usize,
}

pub(super) trait Vendor: Send + Sync {
    fn api(&self) -> &Api;

    /// The runtime's words for a status.
    fn explain(&self, code: c_int) -> String;

    fn describe(&self, index: c_int) -> Result<Description>;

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

    /// [`Device::allocate_shared`](crate::Device::allocate_shared) without the zeroing, with `gpu`
    /// current.
    fn allocate_shared(&self, gpu: &'static Gpu, bytes: usize) -> Result<(Region, Handle)>;

    /// [`Device::open`](crate::Device::open), with `gpu` current.
    fn open(&self, gpu: &'static Gpu, handle: &Handle) -> Result<Region>;

    fn check(&self, call: &'static str, code: c_int) -> Result<()> {
        match code {
            0 => Ok(()),
            _ => Err(Error::Runtime { call, code, message: self.explain(code) }),
        }
    }
}
