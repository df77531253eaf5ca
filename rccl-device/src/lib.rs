//! Element types, and one small interface over HIP, CUDA and the host.
//!
//! [`Device`] is memory: how to get it, share it and copy it. That is all a transport needs.
//! [`Gpu`] adds kernels, streams and graphs for the GPU executor. Vendors' runtimes are opened on
//! first use, so nothing here links against them.

mod element;
mod error;
pub mod fifo;
pub mod gpu;
mod host;
mod huge_pages;
pub mod link;
pub mod loans;
mod region;
pub mod retire;

use std::fmt;

pub use element::{DataType, Fp8Format, Reduction};
pub use error::{Error, Result};
pub use gpu::Gpu;
pub use host::Host;
pub use region::{Handle, Region};

/// What executes a communicator's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// AMD GPUs.
    Hip,
    /// NVIDIA GPUs.
    Cuda,
    /// The CPU, on ordinary memory.
    Host,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hip => "hip",
            Self::Cuda => "cuda",
            Self::Host => "host",
        })
    }
}

/// What a device says about itself.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The runtime that drives it.
    pub backend: Backend,
    /// Its number in this process. Other processes may number it differently.
    pub index: u32,
    /// Its product name.
    pub name: String,
    /// Its PCI address in lower case, which identifies it on its machine. Empty for the host.
    pub bus_id: String,
    /// Its instruction set, such as `gfx942`, `sm_90` or `x86_64`.
    pub architecture: String,
    /// Compute units, multiprocessors or cores.
    pub compute_units: usize,
    /// What the bits of its 8-bit floats mean.
    pub fp8: Fp8Format,
}

/// A processor with memory that peers can map.
pub trait Device: Send + Sync {
    /// Describes the device.
    fn info(&self) -> &DeviceInfo;

    /// Allocates zeroed memory for this process alone.
    fn allocate(&self, bytes: usize) -> Result<Region>;

    /// Allocates zeroed memory that peers may read and write while kernels run, and the handle by
    /// which they [`open`](Self::open) it. It lives as long as anyone maps it.
    fn allocate_shared(&self, bytes: usize) -> Result<(Region, Handle)>;

    /// As [`allocate_shared`](Self::allocate_shared), for a user's data. On AMD it is cached, and
    /// so fast to compute on, but coherent with peers only at a fence or the end of a kernel.
    fn allocate_buffer(&self, bytes: usize) -> Result<(Region, Handle)> {
        self.allocate_shared(bytes)
    }

    /// Maps memory that a device of the same back end shared, from any process of this machine.
    fn open(&self, handle: &Handle) -> Result<Region>;

    /// Sets aside addresses for [`open_within`](Self::open_within).
    fn reserve(&self, bytes: usize) -> Result<Region>;

    /// As [`open`](Self::open), at `offset` in a `range` that this device reserved, where nothing is
    /// mapped yet. The handle [is placeable](Handle::placeable_bytes).
    fn open_within(&self, handle: &Handle, range: &Region, offset: usize) -> Result<Region>;

    /// Makes a region of the [`Host`] addressable by this device.
    fn map_host(&self, memory: Region) -> Result<Region>;

    /// Copies `bytes` between addresses of this device or of the host, and waits for the copy.
    /// It is not ordered with any stream.
    ///
    /// # Safety
    /// Both ranges are valid and disjoint, and nothing else writes to them meanwhile.
    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()>;
}
