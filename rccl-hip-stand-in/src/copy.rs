//! Copies and fills.

use std::ffi::c_int;
use std::{ptr, slice};

use rustix::mm::{self, Advice};

use crate::call::{Error, Handle, Result, entry, require, undefined_if};
use crate::memory::{Kind, memory};
use crate::pages::PAGE;
use crate::stream::{enqueue, queues, working_device};
use crate::task::Work;

/// Longer copies from the host are taken for data, and not searched for addresses.
const LONGEST_TABLE: usize = 64 << 10;

/// Whether the devices know the range. If they know its start, they have to know all of it. Only
/// mappings of virtual memory may continue each other.
pub(crate) fn is_known(address: usize, bytes: usize) -> bool {
    let (memory, mut next) = (memory(), address);
    let is_mapping =
        |at| memory.find(at).is_some_and(|(_, range)| matches!(range.kind, Kind::Mapped { .. }));
    while let Some((start, range)) = memory.find(next) {
        let is_closed = matches!(&range.kind, Kind::Mapped { granted, .. } if granted.is_empty());
        undefined_if!(is_closed, "uses the memory at {start:#x} before hipMemSetAccess");
        next = start + range.bytes;
        if address + bytes <= next {
            return true;
        }
        undefined_if!(
            !is_mapping(start) || !is_mapping(next),
            "passes the end of the memory at {start:#x}"
        );
    }
    false
}

/// # Safety
/// Pageable ranges are valid during the call, and the others until the stream has done the copy.
unsafe fn copy(to: usize, from: usize, bytes: usize, stream: Handle) -> Result {
    let device = working_device(stream)?;
    if bytes == 0 {
        return Ok(());
    }
    require(to != 0 && from != 0, Error::InvalidValue)?;
    undefined_if!(to.abs_diff(from) < bytes, "copies between ranges that overlap");
    // SAFETY: the caller's contract, and the check above.
    let copy = move || unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
    let is_pageable = [from, to].map(|address| !is_known(address, bytes));
    if is_pageable == [true, false] && bytes <= LONGEST_TABLE {
        // SAFETY: the caller's contract.
        let table = unsafe { slice::from_raw_parts(from as *const u8, bytes) };
        memory().check_addresses_in(table, device);
    }
    if is_pageable == [false; 2] || queues().stream(stream)?.captured.is_some() {
        return enqueue(stream, Work::new(copy));
    }
    // With pageable memory, HIP copies before it returns.
    let end = queues().end_of(stream)?;
    end.wait();
    copy();
    Ok(())
}

macro_rules! copies {
    ($($name:ident($($kind:ident)?)),*) => {$(
        entry! {
            fn $name(to: usize, from: usize, bytes: usize, $($kind: c_int,)? stream: Handle) {
                // SAFETY: HIP's contract.
                unsafe { copy(to, from, bytes, stream) }
            }
        }
    )*};
}

copies!(hipMemcpyAsync(_kind), hipMemcpyHtoDAsync(), hipMemcpyDtoHAsync(), hipMemcpyDtoDAsync());

entry! {
    fn hipMemsetD8Async(address: usize, byte: u8, bytes: usize, stream: Handle) {
        working_device(stream)?;
        require(bytes == 0 || is_known(address, bytes), Error::InvalidValue)?;
        // A hole in a file reads as zeros, and takes no memory until a kernel touches it.
        let hole = if byte == 0 && address.is_multiple_of(PAGE) { bytes / PAGE * PAGE } else { 0 };
        // SAFETY: the range is known, and HIP's contract keeps it until the stream is done with it.
        let fill = move || unsafe {
            let done = mm::madvise(address as _, hole, Advice::LinuxRemove).map_or(0, |()| hole);
            ptr::write_bytes((address + done) as *mut u8, byte, bytes - done);
        };
        enqueue(stream, Work::new(fill))
    }
}
