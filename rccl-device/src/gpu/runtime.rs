//! Finding a vendor's runtime and its devices.

use std::ffi::{CStr, c_char, c_int};
use std::sync::{Mutex, PoisonError};

use super::api::{self, Symbol, call};
use super::vendor::{Peer, Vendor};
use super::{Gpu, cuda, hip};
use crate::{Backend, DeviceInfo, Error, Fp8Format, Result};

/// An initialised GPU runtime with at least one device. It stays for the life of the process.
pub struct Runtime {
    backend: Backend,
    vendor: &'static dyn Vendor,
    devices: Vec<Mutex<Option<&'static Gpu>>>,
}

impl Runtime {
    /// The runtime that the process has loaded if it finds a device, else any that does, else
    /// `None`. A runtime that has a device and fails is an error.
    pub fn find() -> Result<Option<&'static Self>> {
        for load in [false, true] {
            for backend in [Backend::Hip, Backend::Cuda] {
                match Self::get(backend, load) {
                    Err(Error::NoRuntime { .. } | Error::NoDevice { .. }) => {}
                    Err(Error::OldRuntime { backend: Backend::Hip, .. })
                        if !api::open(backend, hip::LIBRARIES, load)
                            .is_ok_and(hip::sees_a_device) => {}
                    found => return found.map(Some),
                }
            }
        }
        Ok(None)
    }

    /// The runtime of `backend`, loaded if need be.
    pub fn open(backend: Backend) -> Result<&'static Self> {
        Self::get(backend, true)
    }

    fn get(backend: Backend, load: bool) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&'static Runtime>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = open.iter().find(|runtime| runtime.backend == backend) {
            return Ok(runtime);
        }
        let vendor: Box<dyn Vendor> = match backend {
            Backend::Cuda => Box::new(cuda::Cuda::new(api::open(backend, cuda::LIBRARIES, load)?)?),
            Backend::Hip => Box::new(hip::Hip::new(api::open(backend, hip::LIBRARIES, load)?)?),
            Backend::Host => return Err(Error::NoDevice { backend }),
        };
        let devices = (0..count_devices(&*vendor, backend)?).map(|_| Mutex::default()).collect();
        let runtime = Box::leak(Box::new(Self { backend, vendor: Box::leak(vendor), devices }));
        open.push(runtime);
        Ok(runtime)
    }

    /// Which runtime this is.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Its release, such as `ROCm 7.2` or `CUDA 13.0`.
    pub fn version(&self) -> Result<String> {
        self.vendor.version()
    }

    /// What `hipDriverGetVersion` or `cuDriverGetVersion` reports, such as 71260610 or 13000.
    pub fn driver_version(&self) -> Result<i32> {
        let mut version = 0;
        // SAFETY: the output is a local.
        unsafe { call!(self.vendor, self.vendor.api().driver_version, &mut version)? };
        Ok(version)
    }

    /// Whether it has the call behind [`Current::copy_batch`](super::Current::copy_batch).
    pub fn has_batched_copies(&self) -> bool {
        self.vendor.batches().copies.is_some()
    }

    /// How many devices this process sees.
    pub fn device_count(&self) -> u32 {
        self.devices.len() as u32
    }

    /// The index of the calling thread's current device.
    pub fn current_device(&self) -> Result<u32> {
        Ok(self.vendor.current_device()? as u32)
    }

    /// Opens a device, which stays open for the life of the process.
    pub fn device(&self, index: u32) -> Result<&'static Gpu> {
        let (backend, count) = (self.backend, self.device_count());
        let slot = self.devices.get(index as usize);
        let slot = slot.ok_or(Error::NoSuchDevice { backend, index, count })?;
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = *slot {
            return Ok(gpu);
        }
        let gpu = Gpu::new(self.vendor, self.describe(index)?)?;
        Ok(*slot.insert(Box::leak(Box::new(gpu))))
    }

    /// Describes a device without opening it, so without using any of its memory.
    pub fn describe(&self, index: u32) -> Result<DeviceInfo> {
        let api = self.vendor.api();
        let description = self.vendor.describe(index as c_int)?;
        Ok(DeviceInfo {
            backend: self.backend,
            index,
            name: self.text(&api.device_name, index)?,
            bus_id: self.text(&api.device_bus_id, index)?.to_lowercase(),
            fp8: match description.architecture.as_str() {
                "gfx942" => Fp8Format::Fnuz,
                _ => Fp8Format::Ocp,
            },
            architecture: description.architecture,
            compute_units: description.compute_units,
        })
    }

    /// Why device `index` and the one at `peer_bus_id` cannot work in each other's memory, as far
    /// as this end can tell. The peer may be hidden from this process.
    pub fn obstacle(&self, index: u32, peer_bus_id: &str) -> Result<Option<String>> {
        let (index, peer) = (index as c_int, self.index_of(peer_bus_id)?);
        let mut has_access = 1;
        if let Some(peer) = peer.filter(|&peer| peer != index) {
            let query = &self.vendor.api().can_access_peer;
            // SAFETY: the output is a local.
            unsafe { call!(self.vendor, query, &mut has_access, index, peer)? };
        }
        match has_access {
            0 => Ok(Some("the runtime gives it no peer access".to_owned())),
            _ => self.vendor.obstacle(index, peer.map_or(Peer::Hidden, Peer::Gpu)),
        }
    }

    /// Lets `gpu` use the ordinary allocations of this process on the device at `peer_bus_id`.
    pub fn reach(&self, gpu: &'static Gpu, peer_bus_id: &str) -> Result<()> {
        let peer = self.index_of(peer_bus_id)?.ok_or(Error::NoDevice { backend: self.backend })?;
        gpu.outside_capture(|_| gpu.reach(peer))
    }

    fn index_of(&self, bus_id: &str) -> Result<Option<c_int>> {
        for index in 0..self.device_count() {
            if self.text(&self.vendor.api().device_bus_id, index)?.eq_ignore_ascii_case(bus_id) {
                return Ok(Some(index as c_int));
            }
        }
        Ok(None)
    }

    fn text(
        &self,
        query: &Symbol<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>,
        index: u32,
    ) -> Result<String> {
        let mut text = [0; 256];
        // SAFETY: the runtime writes at most the 255 bytes it is offered, so a NUL remains.
        unsafe {
            call!(self.vendor, query, text.as_mut_ptr(), 255, index as c_int)?;
            Ok(CStr::from_ptr(text.as_ptr()).to_string_lossy().into_owned())
        }
    }
}

fn count_devices(vendor: &dyn Vendor, backend: Backend) -> Result<c_int> {
    let (api, mut count) = (vendor.api(), 0);
    // SAFETY: the output is a local.
    let counted = unsafe {
        call!(vendor, api.init, 0).and_then(|()| call!(vendor, api.device_count, &mut count))
    };
    match counted {
        Ok(()) if count > 0 => Ok(count),
        Ok(()) | Err(Error::Runtime { code: api::ERROR_NO_DEVICE, .. }) => {
            Err(Error::NoDevice { backend })
        }
        Err(error) => Err(error),
    }
}
