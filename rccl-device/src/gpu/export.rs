//! Shares memory that is allocated already: the user's with peers, and ours with NICs.

use std::ffi::c_int;
use std::os::fd::{FromRawFd, OwnedFd};

use rustix::io::{FdFlags, fcntl_setfd};

use super::api::{self, call};
use super::lease::Leases;
use super::{Gpu, ipc, vmm};
use crate::{Error, Handle, Region, Result};

/// One `hipMalloc` or `cudaMalloc`, or one mapping made by the virtual-memory calls. A user's
/// buffer may span several of the latter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Allocation {
    /// Its first address.
    pub start: usize,
    /// Its length.
    pub bytes: usize,
    /// Tells it from whatever else has had, or will have, its address.
    pub id: u64,
}

/// An offer of an [`Allocation`] to peers.
pub struct Export {
    /// What they [`open`](crate::Device::open). They get the whole allocation.
    pub handle: Handle,
    leases: Option<Leases>,
}

impl Export {
    /// Whether the memory lives as long as any peer maps it, so that it needs no recall.
    pub fn outlives_its_owner(&self) -> bool {
        self.leases.is_none()
    }

    /// Whether the user may free the memory now. Once true, it stays so: a late `open` fails.
    pub fn try_recall(&self) -> bool {
        self.leases.as_ref().is_none_or(Leases::try_end)
    }
}

impl Gpu {
    /// The allocation around `address`. `None` if that is not this GPU's own memory, as host and
    /// managed memory are not.
    pub fn allocation(&'static self, address: usize) -> Result<Option<Allocation>> {
        self.outside_capture(|_| {
            let is_ours = match self.pointer_attribute(api::POINTER_MEMORY_TYPE, address) {
                Err(Error::Runtime { code: api::ERROR_INVALID_VALUE, .. }) => false,
                kind => kind? == api::MEMORY_TYPE_DEVICE,
            } && self.pointer_attribute(api::POINTER_IS_MANAGED, address)? == 0
                && self.pointer_attribute(api::POINTER_DEVICE, address)? == self.info.index.into();
            if !is_ours {
                return Ok(None);
            }
            let (mut start, mut bytes) = (0, 0);
            // SAFETY: the outputs are locals, and the address is only looked up.
            unsafe {
                call!(self.vendor, self.api().address_range, &mut start, &mut bytes, address)?
            };
            let id = self.pointer_attribute(api::POINTER_BUFFER_ID, address)?;
            Ok(Some(Allocation { start, bytes, id }))
        })
    }

    /// Whether `allocation` has not been freed or unmapped.
    pub fn still_has(&'static self, allocation: &Allocation) -> bool {
        let id = self
            .enter()
            .and_then(|_current| self.pointer_attribute(api::POINTER_BUFFER_ID, allocation.start));
        id.is_ok_and(|id| id == allocation.id)
    }

    /// Whether the GPUs that [reach](super::Runtime::reach) this one can use `address` as it is. That
    /// holds for `hipMalloc` and `cudaMalloc`, but not for pools or the virtual-memory calls.
    pub fn is_open_to_peers(&'static self, address: usize) -> bool {
        let is = |attribute, wanted| {
            self.pointer_attribute(attribute, address).is_ok_and(|value| value == wanted)
        };
        self.enter().is_ok_and(|_current| {
            is(api::POINTER_IS_IPC_CAPABLE, 1) && is(api::POINTER_DEVICE, self.info.index.into())
        })
    }

    /// Fails for memory that its allocator did not make shareable, such as that of a stream's pool.
    ///
    /// # Safety
    /// `allocation` is from [`Self::allocation`], and is not freed before [`Export::try_recall`]
    /// has returned true.
    pub unsafe fn export(&'static self, allocation: &Allocation) -> Result<Export> {
        let &Allocation { start, bytes, .. } = allocation;
        // SAFETY: the caller's contract.
        self.outside_capture(|_| unsafe {
            if let Some(handle) = vmm::export(self, start, bytes)? {
                return Ok(Export { handle, leases: None });
            }
            let (leases, handle) = ipc::export(self, start, bytes)?;
            Ok(Export { handle, leases: Some(leases) })
        })
    }

    /// A dma-buf by which a NIC can reach `region`, which is this GPU's and has whole pages.
    pub fn dma_buf(&'static self, region: &Region) -> Result<OwnedFd> {
        let old = Error::OldRuntime { backend: self.info.backend, symbol: "dma-buf export" };
        let (ranges, mut descriptor) = (self.vendor.batches().ranges.as_ref().ok_or(old)?, -1);
        let (out, start, bytes) = ((&raw mut descriptor).cast(), region.address(), region.bytes());
        // SAFETY: the output is a local, the range is mapped, and the descriptor is a new one.
        let file = unsafe {
            self.outside_capture(|_| {
                call!(self.vendor, ranges.export, out, start, bytes, api::RANGE_DMA_BUF, 0)
            })?;
            OwnedFd::from_raw_fd(descriptor)
        };
        fcntl_setfd(&file, FdFlags::CLOEXEC).map_err(Error::system("fcntl(F_SETFD)"))?;
        Ok(file)
    }

    fn pointer_attribute(&self, attribute: c_int, address: usize) -> Result<u64> {
        // The runtimes write 1, 4 or 8 bytes of it.
        let mut value = 0_u64;
        let out = (&raw mut value).cast();
        // SAFETY: the output is a local that holds any of our attributes.
        unsafe { call!(self.vendor, self.api().pointer_attribute, out, attribute, address)? };
        Ok(value)
    }
}
