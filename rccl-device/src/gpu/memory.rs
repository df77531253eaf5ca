//! A GPU as a [`Device`].

use super::api::call;
use super::vendor::{Peer, Sharing};
use super::{Current, Gpu, OwnedStream, ipc, vmm};
use crate::{Device, DeviceInfo, Handle, Region, Result};

impl Device for &'static Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<Region> {
        let (vendor, api) = (self.vendor, self.api());
        self.outside_capture(|current| {
            let mut address = 0;
            // SAFETY: the output is a local, and the memory is freed once, after its last use.
            let owner = unsafe {
                call!(vendor, api.allocate, &mut address, bytes.max(1))?;
                self.on_drop(move || call!(vendor, api.free, address))
            };
            current.zeroed(Region::new(address, bytes, owner))
        })
    }

    fn allocate_shared(&self, bytes: usize) -> Result<(Region, Handle)> {
        self.outside_capture(|current| current.allocate_shared(bytes, Sharing::DuringKernels))
    }

    fn allocate_buffer(&self, bytes: usize) -> Result<(Region, Handle)> {
        self.outside_capture(|current| current.allocate_shared(bytes, Sharing::BetweenKernels))
    }

    fn open(&self, handle: &Handle) -> Result<Region> {
        // The peer chose the kind of handle, and may have another release of the runtime.
        self.outside_capture(|_| match handle.as_descriptor() {
            Ok((descriptor, bytes)) => vmm::import(self, descriptor, bytes, None),
            Err(_) => ipc::import(self, handle),
        })
    }

    fn reserve(&self, bytes: usize) -> Result<Region> {
        self.outside_capture(|_| vmm::reserve(self, bytes))
    }

    fn open_within(&self, handle: &Handle, range: &Region, offset: usize) -> Result<Region> {
        let (descriptor, bytes) = handle.as_descriptor()?;
        self.outside_capture(|_| vmm::import(self, descriptor, bytes, Some((range, offset))))
    }

    fn map_host(&self, memory: Region) -> Result<Region> {
        let (vendor, api) = (self.vendor, self.api());
        let (host, bytes) = (memory.address(), memory.bytes());
        self.outside_capture(|_| {
            let mut address = 0;
            // SAFETY: the release owns `memory`, so the pages stay mapped while they are pinned.
            unsafe {
                vendor.pin(host, bytes)?;
                let pinned =
                    self.on_drop(move || call!(vendor, api.host_unregister, memory.address()));
                call!(vendor, api.host_device_address, &mut address, host, 0)?;
                Ok(Region::new(address, bytes, pinned))
            }
        })
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        self.outside_capture(|current| {
            let stream = current.housekeeping()?;
            // SAFETY: the caller's contract, and the copy has ended when we return.
            unsafe { self.vendor.copy(to, from, bytes, stream.handle())? };
            stream.synchronize()
        })
    }
}

impl Gpu {
    /// Why a NIC must not write into this GPU's memory while a kernel reads it.
    pub fn nic_obstacle(&self) -> Result<Option<String>> {
        self.vendor.obstacle(self.info.index as _, Peer::Nic)
    }

    /// Memory like [`Device::allocate_shared`]'s, with any contents. Nothing is put on a stream,
    /// where it could queue behind a kernel that waits.
    pub fn allocate_unfilled(&'static self, bytes: usize) -> Result<Region> {
        self.outside_capture(|_| {
            Ok(self.vendor.allocate_shared(self, bytes, Sharing::DuringKernels)?.0)
        })
    }
}

impl Current {
    fn allocate_shared(&self, bytes: usize, sharing: Sharing) -> Result<(Region, Handle)> {
        let (region, handle) = self.gpu.vendor.allocate_shared(self.gpu, bytes, sharing)?;
        Ok((self.zeroed(region)?, handle))
    }

    fn zeroed(&self, region: Region) -> Result<Region> {
        let (gpu, stream) = (self.gpu, self.housekeeping()?);
        // SAFETY: the range is the new region's, and the fill has ended when we return.
        unsafe {
            call!(
                gpu.vendor,
                gpu.api().fill,
                region.address(),
                0,
                region.bytes(),
                stream.handle().0
            )?
        };
        stream.synchronize()?;
        Ok(region)
    }

    fn housekeeping(&self) -> Result<&'static OwnedStream> {
        if let Some(stream) = self.gpu.housekeeping.get() {
            return Ok(stream);
        }
        let stream = self.create_stream()?;
        Ok(self.gpu.housekeeping.get_or_init(|| stream))
    }
}
