//! The CPU as a device. Its shared memory is a sealed memfd, so nothing outlives the last mapping
//! and the size of `/dev/shm` does not matter.

use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::{ptr, thread};

use memmap2::MmapOptions;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::{Backend, Device, DeviceInfo, Error, Fp8Format, Handle, Region, Result, huge_pages};

/// The CPU and its ordinary memory.
#[derive(Clone, Copy, Debug)]
pub struct Host;

impl Device for Host {
    fn info(&self) -> &DeviceInfo {
        static INFO: LazyLock<DeviceInfo> = LazyLock::new(|| DeviceInfo {
            backend: Backend::Host,
            index: 0,
            name: "CPU".to_owned(),
            bus_id: String::new(),
            architecture: std::env::consts::ARCH.to_owned(),
            compute_units: thread::available_parallelism().map_or(1, usize::from),
            fp8: Fp8Format::Ocp,
        });
        &INFO
    }

    fn allocate(&self, bytes: usize) -> Result<Region> {
        let mut map = MmapOptions::new().len(bytes).map_anon().map_err(Error::system("mmap"))?;
        Ok(Region::new(map.as_mut_ptr() as usize, bytes, map))
    }

    fn allocate_shared(&self, bytes: usize) -> Result<(Region, Handle)> {
        let file = fs::memfd_create("rccl", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(Error::system("memfd_create"))?;
        fs::ftruncate(&file, bytes as u64).map_err(Error::system("ftruncate"))?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .map_err(Error::system("fcntl(F_ADD_SEALS)"))?;
        Ok((map(&file, bytes, &self.reserve(bytes)?, 0)?, Handle::of_descriptor(file, bytes)))
    }

    fn allocate_buffer(&self, bytes: usize) -> Result<(Region, Handle)> {
        self.allocate_shared(bytes).inspect(|(region, _)| huge_pages::gather(region))
    }

    fn open(&self, handle: &Handle) -> Result<Region> {
        let (file, bytes) = sealed(handle)?;
        map(file, bytes, &self.reserve(bytes)?, 0)
    }

    fn reserve(&self, bytes: usize) -> Result<Region> {
        let alignment = if bytes < huge_pages::BYTES { 1 } else { huge_pages::BYTES };
        let room = bytes.saturating_add(alignment - 1);
        // SAFETY: the kernel chooses the address.
        let address =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), room, ProtFlags::empty(), VACANT) };
        let address = address.map_err(Error::system("mmap"))? as usize;
        let start = address.next_multiple_of(alignment);
        Ok(Region::new(start, bytes, Reservation { address, bytes: room }))
    }

    fn open_within(&self, handle: &Handle, range: &Region, offset: usize) -> Result<Region> {
        let (file, bytes) = sealed(handle)?;
        map(file, bytes, range, offset)
    }

    fn map_host(&self, memory: Region) -> Result<Region> {
        Ok(memory)
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches that both ranges are valid and disjoint.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }
}

/// How addresses are held with no memory behind them.
const VACANT: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

struct Reservation {
    address: usize,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: our own mapping, in which no tenant is left.
        _ = unsafe { mm::munmap(self.address as _, self.bytes) };
    }
}

/// A mapping within a [`Reservation`].
struct Tenant {
    address: usize,
    bytes: usize,
    _range: Region,
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let flags = VACANT | MapFlags::FIXED;
        // SAFETY: our own mapping, whose last region has gone.
        _ = unsafe { mm::mmap_anonymous(self.address as _, self.bytes, ProtFlags::empty(), flags) };
    }
}

fn sealed(handle: &Handle) -> Result<(&OwnedFd, usize)> {
    let (file, bytes) = handle.as_descriptor()?;
    // Touching a page past a file's end raises SIGBUS.
    let sealed = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    let length = fs::fstat(file).map_err(Error::system("fstat"))?.st_size as usize;
    if !sealed || length < bytes {
        return Err(Error::BadHandle("it is not a sealed memfd of the stated length"));
    }
    Ok((file, bytes))
}

/// Maps a sealed `file` at `offset` in a reserved `range`.
fn map(file: &OwnedFd, bytes: usize, range: &Region, offset: usize) -> Result<Region> {
    let address = range.place(offset, bytes)?;
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
    // SAFETY: it replaces pages of the reservation, to which there is no reference.
    unsafe { mm::mmap(address as _, bytes, access, flags, file, 0) }
        .map_err(Error::system("mmap"))?;
    Ok(Region::new(address, bytes, Tenant { address, bytes, _range: range.clone() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_memory_outlives_the_region_that_made_it() {
        let (first, handle) = Host.allocate_shared(4096).unwrap();
        let second = Host.open(&handle).unwrap();
        let (sent, mut received) = (0x1234_5678_u32, 0_u32);
        // SAFETY: four bytes of a live region and of a local.
        unsafe { Host.copy(first.address(), &raw const sent as usize, 4).unwrap() };
        drop((first, handle));
        // SAFETY: as above.
        unsafe { Host.copy(&raw mut received as usize, second.address(), 4).unwrap() };
        assert_eq!(received, sent);
    }

    #[test]
    fn a_handle_that_could_raise_sigbus_is_refused() {
        let unsealed = fs::memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
        fs::ftruncate(&unsealed, 8192).unwrap();
        let short = Host.allocate_shared(4096).unwrap().1.descriptor.unwrap();
        for file in [unsealed, short] {
            let refusal = Host.open(&Handle::of_descriptor(file, 8192)).unwrap_err();
            assert!(matches!(refusal, Error::BadHandle(_)), "{refusal}");
        }
    }
}
