//! Device memory through the virtual-memory calls: it is shared by descriptor, and lives as long
//! as any process maps it.

use std::os::fd::{FromRawFd, OwnedFd};

use super::Gpu;
use super::api::{self, Access, AllocationProperties, Location, Opaque, call};
use crate::{Handle, Region, Result};

/// Allocates memory of the vendor's allocation type `kind` on `gpu`, which is current.
pub(super) fn allocate(gpu: &'static Gpu, bytes: usize, kind: i32) -> Result<(Region, Handle)> {
    let (vendor, api) = (gpu.vendor, gpu.api());
    let (mut physical, mut descriptor) = (0, -1);
    let rounded = round_up(gpu, bytes)?;
    // SAFETY: the output is a local.
    unsafe {
        call!(vendor, api.physical_create, &mut physical, rounded, &properties(gpu, kind), 0)?
    };
    let region = map(gpu, physical, bytes, rounded)?;
    // SAFETY: `region` keeps `physical` alive, and on success the descriptor is ours to close.
    let descriptor = unsafe {
        call!(
            vendor,
            api.physical_export,
            &mut descriptor,
            physical,
            api::HANDLE_POSIX_DESCRIPTOR,
            0
        )?;
        OwnedFd::from_raw_fd(descriptor)
    };
    Ok((region, Handle::of_descriptor(descriptor, bytes)))
}

/// Maps a peer's allocation for `gpu`, which is current.
///
/// # Safety
/// `descriptor` denotes an open descriptor in the way that this runtime wants.
pub(super) unsafe fn import(gpu: &'static Gpu, descriptor: usize, bytes: usize) -> Result<Region> {
    let mut physical = 0;
    let rounded = round_up(gpu, bytes)?;
    let kind = api::HANDLE_POSIX_DESCRIPTOR;
    // SAFETY: the caller's contract; the output is a local.
    unsafe { call!(gpu.vendor, gpu.api().physical_import, &mut physical, descriptor, kind)? };
    map(gpu, physical, bytes, rounded)
}

/// Takes over `physical`, also when it fails.
fn map(gpu: &'static Gpu, physical: Opaque, bytes: usize, rounded: usize) -> Result<Region> {
    let (vendor, api) = (gpu.vendor, gpu.api());
    let access = Access { location: location(gpu), flags: api::ACCESS_READ_WRITE };
    let mut address = 0;
    // SAFETY: each call works on what the one before it made, and each release runs once, in the
    // reverse order, when the last clone of the region has gone.
    unsafe {
        let memory = gpu.on_drop(move || call!(vendor, api.physical_release, physical));
        call!(vendor, api.address_reserve, &mut address, rounded, 0, 0, 0)?;
        let range = gpu.on_drop(move || call!(vendor, api.address_free, address, rounded));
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
