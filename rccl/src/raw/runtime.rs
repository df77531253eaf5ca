//! The little of a GPU's runtime that a program needs around its calls, for language bindings that
//! have no other way to reach it.

use rccl_device::{Gpu, gpu};

use crate::error::failure;
use crate::{Device, Result};

/// Makes `device` the calling thread's, as `hipSetDevice` or `cudaSetDevice` does.
pub fn make_current(device: Device) -> Result<()> {
    std::mem::forget(device.gpu.map(Gpu::enter).transpose()?);
    Ok(())
}

/// Waits for the work on a `hipStream_t` or `cudaStream_t`.
///
/// # Safety
/// `stream` is a live stream of `device`.
pub unsafe fn synchronize(device: Device, stream: usize) -> Result<()> {
    // SAFETY: the caller's contract.
    Ok(unsafe { gpu_of(device)?.enter()?.synchronize(gpu::Stream(stream)) }?)
}

/// Moves a `hipEvent_t` or `cudaEvent_t` to the present end of a stream.
///
/// # Safety
/// Both are live, and of `device`.
pub unsafe fn record(device: Device, event: usize, stream: usize) -> Result<()> {
    // SAFETY: the caller's contract.
    Ok(unsafe { gpu_of(device)?.enter()?.record_raw(event, gpu::Stream(stream)) }?)
}

/// A point in the work of a GPU's stream.
pub struct Event(gpu::Event);

impl Event {
    /// One that has not been [recorded](record).
    pub fn new(device: Device) -> Result<Self> {
        Ok(Self(gpu_of(device)?.outside_capture(gpu::Current::create_event)?))
    }

    /// Its `hipEvent_t` or `cudaEvent_t`.
    pub fn handle(&self) -> usize {
        self.0.handle()
    }

    /// Whether the work before its last record has finished.
    pub fn is_reached(&self) -> Result<bool> {
        Ok(self.0.is_reached()?)
    }
}

fn gpu_of(device: Device) -> Result<&'static Gpu> {
    device.gpu.ok_or_else(|| failure!(InvalidArgument, "the host has no GPU runtime"))
}
