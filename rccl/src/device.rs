//! The processor that a rank works on.

use std::fmt;

use rccl_device::gpu::Runtime;
use rccl_device::{DeviceInfo, Gpu, Host};

use crate::error::ensure;
use crate::settings::Settings;
use crate::{Backend, Fp8Format, Result};

/// A GPU, or the host.
#[derive(Clone, Copy)]
pub struct Device {
    pub(crate) gpu: Option<&'static Gpu>,
}

impl Device {
    /// The CPU, with ordinary memory.
    pub const HOST: Self = Self { gpu: None };

    /// Opens a device. The host stands for every index that a rank of a node might ask for.
    pub fn new(backend: Backend, index: u32) -> Result<Self> {
        if backend != Backend::Host {
            return Ok(Self { gpu: Some(Runtime::open(backend)?.device(index)?) });
        }
        let exists = (index as usize) < rccl_plan::MAX_NODE_RANKS;
        ensure!(exists, InvalidArgument, "there is no host device {index}");
        Ok(Self::HOST)
    }

    /// The calling thread's device, of the [default back end](Self::default_backend).
    pub fn current() -> Result<Self> {
        Self::current_of(Self::default_backend()?)
    }

    /// The calling thread's device, as `hipSetDevice` or `cudaSetDevice` chose it.
    pub fn current_of(backend: Backend) -> Result<Self> {
        match backend {
            Backend::Host => Ok(Self::HOST),
            _ => Self::new(backend, Runtime::open(backend)?.current_device()?),
        }
    }

    /// What `RCCL_BACKEND` says; else the GPU runtime that the process has loaded; else one that
    /// finds a device; else the host. A GPU that is present and fails is an error.
    pub fn default_backend() -> Result<Backend> {
        let settings = Settings::read();
        settings.check()?;
        match settings.backend {
            Some(backend) => Ok(backend),
            None => Ok(Runtime::find()?.map_or(Backend::Host, Runtime::backend)),
        }
    }

    /// How many devices of `backend` this process sees.
    pub fn count(backend: Backend) -> Result<u32> {
        match backend {
            Backend::Host => Ok(1),
            _ => Ok(Runtime::open(backend)?.device_count()),
        }
    }

    /// What drives it.
    pub fn backend(&self) -> Backend {
        self.info().backend
    }

    /// Its number in this process. The host's is 0.
    pub fn index(&self) -> u32 {
        self.info().index
    }

    /// Its product name.
    pub fn name(&self) -> &str {
        &self.info().name
    }

    /// Its instruction set, such as `gfx942`, `sm_90` or `x86_64`.
    pub fn architecture(&self) -> &str {
        &self.info().architecture
    }

    /// Its PCI address. Empty for the host.
    pub fn bus_id(&self) -> &str {
        &self.info().bus_id
    }

    /// What the bits of its 8-bit floats mean.
    pub fn fp8_format(&self) -> Fp8Format {
        self.info().fp8
    }

    pub(crate) fn memory(&self) -> &dyn rccl_device::Device {
        match &self.gpu {
            Some(gpu) => gpu,
            None => &Host,
        }
    }

    fn info(&self) -> &DeviceInfo {
        self.memory().info()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.gpu.map(std::ptr::from_ref) == other.gpu.map(std::ptr::from_ref)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gpu {
            Some(_) => write!(f, "{} device {}", self.backend(), self.index()),
            None => f.write_str("the host"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
