//! Batches of copies, and of writes and waits.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;
use std::{ptr, thread};

use crate::call::{Error, Handle, Result, entry, list, require, undefined_if};
use crate::copy::is_known;
use crate::device::Device;
use crate::machine::MACHINE;
use crate::memory::memory;
use crate::stream::{LEGACY, enqueue, queues, working_device};
use crate::task::Work;

const WRITE_32: c_int = 2;
const WAIT_64: c_int = 4;
const WRITE_64: c_int = 5;
const AT_LEAST: c_uint = 0;
const EQUAL: c_uint = 1;
const NAP: Duration = Duration::from_micros(100);

/// `hipStreamBatchMemOpParams`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Operation {
    kind: c_int,
    address: usize,
    value: u64,
    flags: c_uint,
    _unused: [usize; 2],
}

impl Operation {
    /// # Safety
    /// The word is aligned and mapped.
    unsafe fn perform(&self) {
        if self.kind == WRITE_32 {
            // SAFETY: the caller's contract.
            let half = unsafe { AtomicU32::from_ptr(self.address as *mut u32) };
            return half.store(self.value as u32, Release);
        }
        // SAFETY: the caller's contract.
        let word = unsafe { AtomicU64::from_ptr(self.address as *mut u64) };
        if self.kind == WRITE_64 {
            return word.store(self.value, Release);
        }
        let is_met = |seen| seen == self.value || self.flags == AT_LEAST && seen > self.value;
        while !is_met(word.load(Acquire)) {
            thread::sleep(NAP);
        }
    }
}

fn check_reach(device: Device, address: usize, bytes: usize) -> Result {
    memory().check_addresses_in(&address.to_ne_bytes(), device);
    require(is_known(address, bytes), Error::InvalidValue)
}

entry! {
    fn hipStreamBatchMemOp(stream: Handle, count: c_uint, first: *const Operation, flags: c_uint) {
        MACHINE.since((6, 4));
        let device = working_device(stream)?;
        require((1..256).contains(&count) && flags == 0, Error::InvalidValue)?;
        // SAFETY: HIP's contract.
        let operations = unsafe { list(first, count as usize) }.to_vec();
        for &Operation { kind, address, flags, .. } in &operations {
            let is_played = matches!((kind, flags), (WAIT_64, AT_LEAST | EQUAL) | (WRITE_32 | WRITE_64, 0));
            undefined_if!(!is_played, "plays only writes, and waits of 64 bits for >= and ==");
            require(address.is_multiple_of(8), Error::InvalidValue)?;
            check_reach(device, address, 8)?;
        }
        // SAFETY: the checks above, and HIP's contract keeps the words until the stream is done.
        enqueue(stream, Work::new(move || operations.iter().for_each(|one| unsafe { one.perform() })))
    }

    fn hipMemcpyBatchAsync(
        to: *const usize, from: *const usize, bytes: *const usize, count: usize,
        _attributes: usize, _indices: usize, _attribute_count: usize, _failed: usize,
        stream: Handle,
    ) {
        if !(70_051_831..70_060_000).contains(&MACHINE.version()) {
            MACHINE.since((7, 1));
        }
        let device = working_device(stream)?;
        require(count > 0 && stream > LEGACY, Error::InvalidValue)?;
        require(queues().stream(stream)?.captured.is_none(), Error::StreamCaptureUnsupported)?;
        // SAFETY: HIP's contract.
        let [to, from, bytes] = [to, from, bytes].map(|column| unsafe { list(column, count) }.to_vec());
        for i in 0..count {
            require(bytes[i] > 0, Error::InvalidValue)?;
            check_reach(device, to[i], bytes[i]).and(check_reach(device, from[i], bytes[i]))?;
            let is_written = |start: usize, length| to[i] < start + length && start < to[i] + bytes[i];
            let clashes = |j: usize| is_written(from[j], bytes[j]) || i != j && is_written(to[j], bytes[j]);
            undefined_if!((0..count).any(clashes), "has copies that depend on their order");
        }
        // SAFETY: the checks above, and HIP's contract keeps the ranges until the stream is done.
        let copy = move |i: usize| unsafe {
            ptr::copy_nonoverlapping(from[i] as *const u8, to[i] as *mut u8, bytes[i]);
        };
        enqueue(stream, Work::new(move || (0..count).rev().for_each(&copy)))
    }
}
