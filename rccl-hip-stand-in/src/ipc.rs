//! IPC handles. A process that has one open holds a lock on its file, which the owner can see.

use std::ffi::c_uint;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process;

use bytemuck::{Pod, Zeroable};

use crate::call::{Error, Out, entry, require, undefined_if};
use crate::device::{self, Device};
use crate::memory::{Kind, memory, release};
use crate::pages::Reservation;

/// `hipIpcMemHandle_t`, which is 64 bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct IpcHandle {
    process: u32,
    descriptor: i32,
    inode: u64,
    bytes: usize,
    owner: Device,
    _unused: [u8; 36],
}

fn inode(file: &File) -> u64 {
    file.metadata().expect("fstat").ino()
}

/// Whether a living process has a handle to the owner's `file` open. Locks it if nobody has.
pub(crate) fn is_open_elsewhere(file: &File) -> bool {
    // A dying process loses its address space a moment before its locks.
    let lives = |process: &str| {
        fs::read_to_string(format!("/proc/{process}/statm")).is_ok_and(|it| !it.starts_with("0 "))
    };
    let suffix = format!(":{}", inode(file));
    let holds = |lock: &str| {
        let mut fields = lock.split_whitespace().skip(4);
        let (process, place) = (fields.next(), fields.next());
        place.is_some_and(|it| it.ends_with(&suffix)) && process.is_some_and(lives)
    };
    file.try_lock().is_err()
        && fs::read_to_string("/proc/locks").expect("procfs").lines().any(holds)
}

entry! {
    fn hipIpcGetMemHandle(handle: Out<IpcHandle>, address: usize) {
        let mut memory = memory();
        let range = memory.ranges.get(address).or(Err(Error::InvalidValue))?;
        let Kind::Device { owner, ref file } = range.kind else { return Err(Error::InvalidValue) };
        let (process, descriptor, bytes) = (process::id(), file.as_raw_fd(), range.bytes);
        handle.set(IpcHandle { process, descriptor, inode: inode(file), bytes, owner, _unused: [0; _] })
    }

    fn hipIpcOpenMemHandle(address: Out<usize>, handle: IpcHandle, flags: c_uint) {
        const LAZY_PEER_ACCESS: c_uint = 1;
        let by = device::current();
        require(flags == LAZY_PEER_ACCESS, Error::InvalidValue)?;
        require(handle.process != process::id(), Error::InvalidContext)?;
        require(device::can_reach(by, handle.owner), Error::InvalidDevice)?;
        let path = format!("/proc/{}/fd/{}", handle.process, handle.descriptor);
        let file = File::options().read(true).write(true).open(path).or(Err(Error::InvalidValue))?;
        let is_live = inode(&file) == handle.inode && file.try_lock_shared().is_ok();
        undefined_if!(!is_live, "opens memory that its owner has freed");
        // The mapping keeps the lock after the descriptor is closed.
        let pages = Reservation::of_file(&file, handle.bytes)?;
        address.set(memory().adopt(pages, Kind::Opened { by }))
    }

    fn hipIpcCloseMemHandle(address: usize) {
        release(address, |kind| matches!(kind, Kind::Opened { .. })).map(drop)
    }
}
