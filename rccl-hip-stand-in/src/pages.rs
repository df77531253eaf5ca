//! Address ranges, and the files that hold a device's memory so that other processes can map it.

use std::ffi::c_void;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr;

use rustix::fs::{self, MemfdFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::call::{Error, Result, require};

pub(crate) const PAGE: usize = 4096;
/// What one allocation can have.
const DEVICE_BYTES: usize = 64 << 30;
const UNBACKED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// New memory. HIP does not clear it, so its start is filled with junk.
pub(crate) fn new_file(name: &str, bytes: usize) -> Result<File> {
    require(bytes <= DEVICE_BYTES, Error::OutOfMemory)?;
    let file = File::from(fs::memfd_create(name, MemfdFlags::CLOEXEC).or(Err(Error::OutOfMemory))?);
    let filled = file.write_all_at(&[0xa5; PAGE], 0);
    filled.and(file.set_len(bytes.next_multiple_of(PAGE) as u64)).or(Err(Error::OutOfMemory))?;
    Ok(file)
}

/// Addresses that fault until a file is mapped there, with a page on each side that always does.
pub(crate) struct Reservation {
    outer: (usize, usize),
    pub(crate) start: usize,
    pub(crate) bytes: usize,
}

impl Reservation {
    pub(crate) fn new(bytes: usize, alignment: usize) -> Result<Self> {
        let alignment = alignment.max(PAGE);
        let length = bytes.checked_add(alignment + 2 * PAGE).ok_or(Error::OutOfMemory)?;
        // SAFETY: a new mapping.
        let outer =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), length, ProtFlags::empty(), UNBACKED) };
        let outer = outer.or(Err(Error::OutOfMemory))? as usize;
        Ok(Self { outer: (outer, length), start: (outer + 1).next_multiple_of(alignment), bytes })
    }

    pub(crate) fn of_file(file: &File, bytes: usize) -> Result<Self> {
        let reservation = Self::new(bytes, PAGE)?;
        reservation.map(reservation.start, bytes, Some(file)).map(|()| reservation)
    }

    /// Puts the start of a file, or else nothing, at a part of the range.
    pub(crate) fn map(&self, at: usize, bytes: usize, file: Option<&File>) -> Result {
        require(at >= self.start && at + bytes <= self.start + self.bytes, Error::InvalidValue)?;
        let (at, fixed) = (at as *mut c_void, MapFlags::FIXED);
        // SAFETY: the pages are this reservation's, and no Rust reference points into them.
        let mapped = unsafe {
            match file {
                Some(file) => {
                    let usable = ProtFlags::READ | ProtFlags::WRITE;
                    mm::mmap(at, bytes, usable, MapFlags::SHARED | fixed, file, 0)
                }
                None => mm::mmap_anonymous(at, bytes, ProtFlags::empty(), UNBACKED | fixed),
            }
            .and_then(|_| mm::madvise(at, bytes, Advice::LinuxDontFork))
        };
        mapped.or(Err(Error::OutOfMemory))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the mapping that `new` made.
        unsafe { mm::munmap(self.outer.0 as *mut c_void, self.outer.1) }.expect("munmap");
    }
}
