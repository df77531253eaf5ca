//! The memory that devices know, and which of them may touch it.

use std::collections::BTreeSet;
use std::ffi::c_uint;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::call::{Error, Objects, Out, Result, entry, new_handle, require, undefined_if};
use crate::device::{self, Device};
use crate::ipc::is_open_elsewhere;
use crate::machine::MACHINE;
use crate::pages::{self, Reservation};
use crate::stream::{queues, synchronize_device};
use crate::vmm::Physical;

pub(crate) enum Kind {
    Device {
        owner: Device,
        file: File,
    },
    Managed,
    Pinned,
    Registered,
    /// Another process's, through an IPC handle.
    Opened {
        by: Device,
    },
    /// Part of a reservation, for the devices that were granted it.
    Mapped {
        physical: Arc<Physical>,
        granted: BTreeSet<Device>,
    },
}

pub(crate) struct Range {
    pub(crate) bytes: usize,
    pub(crate) kind: Kind,
    pub(crate) id: usize,
    /// Unless they are someone else's.
    _pages: Option<Reservation>,
}

impl Range {
    pub(crate) fn new(bytes: usize, kind: Kind, pages: Option<Reservation>) -> Self {
        Self { bytes, kind, id: new_handle(), _pages: pages }
    }
}

pub(crate) struct Memory {
    pub(crate) ranges: Objects<Range>,
    /// A device, and a peer whose memory it has been given access to.
    pub(crate) peers: BTreeSet<(Device, Device)>,
}

pub(crate) fn memory() -> MutexGuard<'static, Memory> {
    static MEMORY: Mutex<Memory> =
        Mutex::new(Memory { ranges: Objects::new(), peers: BTreeSet::new() });
    MEMORY.lock().unwrap()
}

impl Memory {
    /// The range around `address`, and its start. There is none for pageable memory.
    pub(crate) fn find(&self, address: usize) -> Option<(usize, &Range)> {
        self.ranges.at_or_below(address).filter(|(start, range)| address - start < range.bytes)
    }

    /// Ends the process if `bytes` that a kernel will get hold an address that it may not use.
    /// The host's MMU cannot tell one device from another, so this stands in for a page fault.
    pub(crate) fn check_addresses_in(&self, bytes: &[u8], device: Device) {
        for address in bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)) {
            let is_allowed = self.find(address).is_none_or(|(_, range)| match &range.kind {
                &Kind::Device { owner, .. } => {
                    owner == device || self.peers.contains(&(device, owner))
                }
                &Kind::Opened { by } => by == device,
                // A kernel passes its peers the addresses at which they have mapped its memory.
                Kind::Mapped { physical, granted } => {
                    granted.contains(&device) || physical.owner == device
                }
                Kind::Managed | Kind::Pinned | Kind::Registered => true,
            });
            undefined_if!(
                !is_allowed,
                "hands device {device} {address:#x}, to which it has no access"
            );
        }
    }

    pub(crate) fn adopt(&mut self, pages: Reservation, kind: Kind) -> usize {
        self.ranges.insert(pages.start, Range::new(pages.bytes, kind, Some(pages)))
    }
}

fn allocate(out: &Out<usize>, bytes: usize, kind: impl FnOnce(File) -> Kind) -> Result {
    queues().check_captures()?;
    if bytes == 0 {
        return out.set(0);
    }
    let file = pages::new_file("hip-stand-in", bytes)?;
    let pages = Reservation::of_file(&file, bytes)?;
    out.set(memory().adopt(pages, kind(file)))
}

fn on_device(file: File) -> Kind {
    Kind::Device { owner: device::current(), file }
}

/// Takes back the range at `start`, which has to be of the right kind, once the device is idle.
pub(crate) fn release(start: usize, is_right: fn(&Kind) -> bool) -> Result<Range> {
    let is_known = memory().ranges.get(start).is_ok_and(|range| is_right(&range.kind));
    undefined_if!(!is_known, "gets {start:#x}, which is not its to release");
    synchronize_device()?;
    memory().ranges.remove(start)
}

entry! {
    fn hipMalloc(address: Out<usize>, bytes: usize) {
        allocate(&address, bytes, on_device)
    }

    fn hipExtMallocWithFlags(address: Out<usize>, bytes: usize, flags: c_uint) {
        require(flags <= 4, Error::InvalidValue)?;
        allocate(&address, bytes, on_device)
    }

    fn hipMallocManaged(address: Out<usize>, bytes: usize, _flags: c_uint) {
        allocate(&address, bytes, |_| Kind::Managed)
    }

    fn hipHostMalloc(address: Out<usize>, bytes: usize, _flags: c_uint) {
        allocate(&address, bytes, |_| Kind::Pinned)
    }

    fn hipFree(address: usize) {
        if address != 0 {
            let range = release(address, |kind| matches!(kind, Kind::Device { .. } | Kind::Managed))?;
            let is_shared = matches!(range.kind, Kind::Device { file, .. } if is_open_elsewhere(&file));
            undefined_if!(is_shared, "frees memory that another process has open");
        }
        Ok(())
    }

    fn hipHostFree(address: usize) {
        release(address, |kind| matches!(kind, Kind::Pinned)).map(drop)
    }

    fn hipHostRegister(address: usize, bytes: usize, flags: c_uint) {
        const UNCACHED: c_uint = 1 << 31;
        let known = if MACHINE.rocm >= (7, 1) { 0xf | UNCACHED } else { 0xf };
        require(address != 0 && bytes > 0 && flags & !known == 0, Error::InvalidValue)?;
        queues().check_captures()?;
        let mut memory = memory();
        let last = memory.ranges.at_or_below(address + bytes - 1);
        let is_free = last.is_none_or(|(start, range)| start + range.bytes <= address);
        require(is_free, Error::HostMemoryAlreadyRegistered)?;
        memory.ranges.insert(address, Range::new(bytes, Kind::Registered, None));
        Ok(())
    }

    fn hipHostUnregister(address: usize) {
        memory().ranges.get(address).or(Err(Error::HostMemoryNotRegistered))?;
        release(address, |kind| matches!(kind, Kind::Registered)).map(drop)
    }

    fn hipHostGetDevicePointer(address: Out<usize>, host: usize, flags: c_uint) {
        let is_host = |(_, range): (_, &Range)| matches!(range.kind, Kind::Pinned | Kind::Registered);
        require(flags == 0 && memory().find(host).is_some_and(is_host), Error::InvalidValue)?;
        address.set(host)
    }
}
