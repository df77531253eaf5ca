//! Device memory through the virtual-memory calls: it is shared by descriptor, and lives as long
//! as any process maps it.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use super::Gpu;
use super::api::{self, Access, AllocationProperties, Location, Opaque, call};
use crate::{Error, Handle, Region, Result};

/// A reserved range and an offset in it, or `None` for any address.
type Place<'a> = Option<(&'a Region, usize)>;

/// Allocates memory of the vendor's allocation type `kind` on `gpu`, which is current.
pub(super) fn allocate(gpu: &'static Gpu, bytes: usize, kind: i32) -> Result<(Region, Handle)> {
    let (vendor, api) = (gpu.vendor, gpu.api());
    let mut physical = 0;
    let rounded = round_up(gpu, bytes)?;
    // SAFETY: the output is a local.
    unsafe {
        call!(vendor, api.physical_create, &mut physical, rounded, &properties(gpu, kind), 0)?
    };
    let region = map(gpu, physical, bytes, rounded, None)?;
    // SAFETY: `region` keeps `physical` alive.
    Ok((region, unsafe { handle_of(gpu, physical, bytes)? }))
}

/// A handle to the memory behind someone's mapping of `bytes` at `start`, or `None` if it did not
/// come from the virtual-memory calls.
///
/// # Safety
/// The mapping lives during the call.
pub(super) unsafe fn export(
    gpu: &'static Gpu,
    start: usize,
    bytes: usize,
) -> Result<Option<Handle>> {
    let (vendor, api, mut physical) = (gpu.vendor, gpu.api(), 0);
    // SAFETY: the caller's contract; the output is a local, and is released once, after its use.
    unsafe {
        match call!(vendor, api.physical_retain, &mut physical, start) {
            Err(Error::Runtime { code: api::ERROR_INVALID_VALUE, .. }) => return Ok(None),
            retained => retained?,
        }
        let handle = handle_of(gpu, physical, bytes);
        call!(vendor, api.physical_release, physical).and(handle).map(Some)
    }
}

/// # Safety
/// `physical` is live.
unsafe fn handle_of(gpu: &Gpu, physical: Opaque, bytes: usize) -> Result<Handle> {
    let mut descriptor = -1;
    let (out, kind) = ((&raw mut descriptor).cast(), api::HANDLE_POSIX_DESCRIPTOR);
    // SAFETY: the caller's contract. On success the descriptor is ours to close.
    unsafe {
        call!(gpu.vendor, gpu.api().physical_export, out, physical, kind, 0)?;
        Ok(Handle::of_descriptor(OwnedFd::from_raw_fd(descriptor), bytes))
    }
}

/// Maps a peer's allocation for `gpu`, which is current.
pub(super) fn import(
    gpu: &'static Gpu,
    descriptor: &OwnedFd,
    bytes: usize,
    place: Place<'_>,
) -> Result<Region> {
    let (rounded, descriptor) = (round_up(gpu, bytes)?, descriptor.as_raw_fd());
    let shared = match gpu.vendor.takes_descriptor_by_value() {
        true => descriptor as usize,
        false => &raw const descriptor as usize,
    };
    let (mut physical, kind) = (0, api::HANDLE_POSIX_DESCRIPTOR);
    // SAFETY: the form that this release takes, of an open descriptor; the output is a local.
    unsafe { call!(gpu.vendor, gpu.api().physical_import, &mut physical, shared, kind)? };
    map(gpu, physical, bytes, rounded, place)
}

/// Sets aside addresses on `gpu`, which is current.
pub(super) fn reserve(gpu: &'static Gpu, bytes: usize) -> Result<Region> {
    let (vendor, api, mut address) = (gpu.vendor, gpu.api(), 0);
    // SAFETY: the output is a local, and the range is freed once, after the mappings that hold it.
    unsafe {
        call!(vendor, api.address_reserve, &mut address, bytes, 0, 0, 0)?;
        let range = gpu.on_drop(move || call!(vendor, api.address_free, address, bytes));
        Ok(Region::new(address, bytes, range))
    }
}

/// Takes over `physical`, also when it fails.
fn map(
    gpu: &'static Gpu,
    physical: Opaque,
    bytes: usize,
    rounded: usize,
    place: Place<'_>,
) -> Result<Region> {
    let (vendor, api) = (gpu.vendor, gpu.api());
    let access = Access { location: location(gpu), flags: api::ACCESS_READ_WRITE };
    // SAFETY: each call works on what the one before it made, and each release runs once, in the
    // reverse order, when the last clone of the region has gone.
    unsafe {
        let memory = gpu.on_drop(move || call!(vendor, api.physical_release, physical));
        let (range, offset) = match place {
            Some((range, offset)) => (range.clone(), offset),
            None => (reserve(gpu, rounded)?, 0),
        };
        let address = range.place(offset, rounded)?;
        call!(vendor, api.map, address, rounded, 0, physical, 0)?;
        let mapping = gpu.on_drop(move || call!(vendor, api.unmap, address, rounded));
        call!(vendor, api.set_access, address, rounded, &access, 1)?;
        Ok(Region::new(address, bytes, (mapping, range, memory)))
    }
}

fn round_up(gpu: &Gpu, bytes: usize) -> Result<usize> {
    let mut unit = 0;
    let properties = properties(gpu, api::ALLOCATION_PINNED);
    // SAFETY: the output is a local.
    unsafe {
        call!(gpu.vendor, gpu.api().granularity, &mut unit, &properties, api::GRANULARITY_MINIMUM)?
    };
    // A size that overflows is left for the runtime to refuse.
    Ok(bytes.max(1).checked_next_multiple_of(unit).unwrap_or(bytes))
}

fn properties(gpu: &Gpu, kind: i32) -> AllocationProperties {
    AllocationProperties {
        kind,
        handle_kinds: api::HANDLE_POSIX_DESCRIPTOR,
        location: location(gpu),
        windows_metadata: 0,
        flags: [0; 8],
    }
}

fn location(gpu: &Gpu) -> Location {
    Location { kind: api::LOCATION_DEVICE, id: gpu.info.index as i32 }
}
