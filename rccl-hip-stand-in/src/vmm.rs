//! The virtual-memory calls. Physical memory is a file, whose name holds its device.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fs::{self, File};
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::call::{Error, Handle, Objects, Out, Result, entry, list, require, undefined_if};
use crate::device::{self, Device};
use crate::machine::MACHINE;
use crate::memory::{Kind, Range, memory, release};
use crate::pages::{self, PAGE, Reservation};

const FILE_NAME: &str = "hip-stand-in-device-";
const PINNED: c_int = 1;
const UNCACHED: c_int = 0x4000_0000;
const DESCRIPTOR: c_int = 1;

/// `hipMemLocation`.
#[repr(C)]
struct Location {
    kind: c_int,
    id: Device,
}

impl Location {
    fn device(&self) -> Result<Device> {
        require(self.kind == 1, Error::InvalidValue).and(device::exists(self.id)).map(|()| self.id)
    }
}

/// The start of `hipMemAllocationProp`.
#[repr(C)]
struct Properties {
    kind: c_int,
    handle_kinds: c_int,
    location: Location,
}

/// `hipMemAccessDesc`.
#[repr(C)]
struct Access {
    location: Location,
    flags: c_int,
}

pub(crate) struct Physical {
    pub(crate) owner: Device,
    file: File,
    can_be_exported: bool,
}

struct Virtual {
    physical: Objects<Arc<Physical>>,
    reservations: Objects<Reservation>,
}

impl Virtual {
    fn map(&self, at: usize, bytes: usize, file: Option<&File>) -> Result {
        self.reservations.at_or_below(at).ok_or(Error::InvalidValue)?.1.map(at, bytes, file)
    }
}

fn state() -> MutexGuard<'static, Virtual> {
    static STATE: Mutex<Virtual> =
        Mutex::new(Virtual { physical: Objects::new(), reservations: Objects::new() });
    STATE.lock().unwrap()
}

fn whole_pages(bytes: usize) -> Result {
    require(bytes > 0 && bytes.is_multiple_of(PAGE), Error::InvalidValue)
}

entry! {
    fn hipMemGetAllocationGranularity(bytes: Out<usize>, properties: &Properties, _option: c_int) {
        properties.location.device()?;
        bytes.set(PAGE)
    }

    fn hipMemCreate(handle: Out<Handle>, bytes: usize, properties: &Properties, flags: u64) {
        let (owner, kind) = (properties.location.device()?, properties.kind);
        let is_known = kind == PINNED || kind == UNCACHED && MACHINE.rocm >= (7, 1);
        require(is_known && flags == 0, Error::InvalidValue).and(whole_pages(bytes))?;
        let file = pages::new_file(&format!("{FILE_NAME}{owner}"), bytes)?;
        let can_be_exported = properties.handle_kinds == DESCRIPTOR;
        handle.set(state().physical.add(Arc::new(Physical { owner, file, can_be_exported })))
    }

    fn hipMemRetainAllocationHandle(handle: Out<Handle>, address: usize) {
        let physical = match memory().find(address) {
            Some((_, Range { kind: Kind::Mapped { physical, .. }, .. })) => Arc::clone(physical),
            _ => return Err(Error::InvalidValue),
        };
        handle.set(state().physical.add(physical))
    }

    fn hipMemRelease(handle: Handle) {
        state().physical.remove(handle).map(drop)
    }

    fn hipMemExportToShareableHandle(descriptor: Out<c_int>, handle: Handle, kind: c_int, flags: u64) {
        let mut state = state();
        let physical = state.physical.get(handle)?;
        require(physical.can_be_exported && kind == DESCRIPTOR && flags == 0, Error::InvalidValue)?;
        descriptor.set(physical.file.try_clone().or(Err(Error::OutOfMemory))?.into_raw_fd())
    }

    // Only for the start of a mapping, whose file then plays the dma-buf.
    fn hipMemGetHandleForAddressRange(
        descriptor: Out<c_int>, address: usize, bytes: usize, kind: c_int, flags: u64,
    ) {
        let mut memory = memory();
        let range = memory.ranges.get(address)?;
        let Kind::Mapped { physical, .. } = &range.kind else { return Err(Error::InvalidValue) };
        require(kind == 1 && flags == 0 && bytes <= range.bytes, Error::InvalidValue)?;
        whole_pages(bytes)?;
        descriptor.set(physical.file.try_clone().or(Err(Error::OutOfMemory))?.into_raw_fd())
    }

    fn hipMemImportFromShareableHandle(handle: Out<Handle>, shared: usize, kind: c_int) {
        require(kind == DESCRIPTOR, Error::InvalidValue)?;
        let (value, wants_value) = (c_int::try_from(shared), MACHINE.rocm >= (7, 1));
        undefined_if!(value.is_ok() != wants_value, "takes a descriptor's address before ROCm 7.1 only");
        // SAFETY: HIP's contract.
        let descriptor = value.unwrap_or_else(|_| unsafe { *(shared as *const c_int) });
        let name = fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap_or_default();
        let name = name.to_string_lossy();
        let owner = name.split_once(FILE_NAME).and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        let owner = owner.ok_or(Error::InvalidValue)?;
        // SAFETY: it has a name, so it is open.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let file = file.or(Err(Error::OutOfMemory))?.into();
        handle.set(state().physical.add(Arc::new(Physical { owner, file, can_be_exported: false })))
    }

    fn hipMemAddressReserve(
        address: Out<usize>, bytes: usize, alignment: usize, _hint: usize, flags: u64,
    ) {
        require(flags == 0, Error::InvalidValue).and(whole_pages(bytes))?;
        let reservation = Reservation::new(bytes, alignment)?;
        address.set(state().reservations.insert(reservation.start, reservation))
    }

    fn hipMemAddressFree(address: usize, bytes: usize) {
        let mut state = state();
        require(state.reservations.get(address)?.bytes == bytes, Error::InvalidValue)?;
        let last = memory().ranges.at_or_below(address + bytes - 1).map(|(start, _)| start);
        require(last < Some(address), Error::InvalidValue)?;
        state.reservations.remove(address).map(drop)
    }

    fn hipMemMap(address: usize, bytes: usize, offset: usize, handle: Handle, flags: u64) {
        let mut state = state();
        let physical = Arc::clone(state.physical.get(handle)?);
        let file = &physical.file;
        let fits = file.metadata().is_ok_and(|file| bytes as u64 <= file.len());
        let is_free = memory().find(address).is_none();
        require(fits && is_free && offset == 0 && flags == 0, Error::InvalidValue)?;
        whole_pages(bytes).and_then(|()| state.map(address, bytes, Some(file)))?;
        let kind = Kind::Mapped { physical, granted: BTreeSet::new() };
        memory().ranges.insert(address, Range::new(bytes, kind, None));
        Ok(())
    }

    fn hipMemUnmap(address: usize, bytes: usize) {
        let range = release(address, |kind| matches!(kind, Kind::Mapped { .. }))?;
        undefined_if!(range.bytes != bytes, "unmaps {bytes} bytes of a mapping of {}", range.bytes);
        state().map(address, bytes, None)
    }

    fn hipMemSetAccess(address: usize, bytes: usize, grants: *const Access, count: usize) {
        const READ_WRITE: c_int = 3;
        let mut memory = memory();
        let range = memory.ranges.get(address)?;
        let Kind::Mapped { physical, granted } = &mut range.kind else { return Err(Error::InvalidValue) };
        // SAFETY: HIP's contract.
        for access in unsafe { list(grants, count) } {
            let device = access.location.device()?;
            require(bytes == range.bytes && access.flags == READ_WRITE, Error::InvalidValue)?;
            require(device::can_reach(device, physical.owner), Error::InvalidDevice)?;
            granted.insert(device);
        }
        Ok(())
    }
}
