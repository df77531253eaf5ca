//! Devices, what they say about themselves, and which one a thread is on.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use crate::call::{Error, Out, Result, entry, require};
use crate::machine::{Link, MACHINE};
use crate::memory::memory;

pub(crate) type Device = c_int;

thread_local!(static CURRENT: Cell<Device> = const { Cell::new(0) });

pub(crate) fn current() -> Device {
    CURRENT.get()
}

pub(crate) fn exists(device: Device) -> Result {
    require((0..MACHINE.devices).contains(&device), Error::InvalidDevice)
}

pub(crate) fn can_reach(device: Device, owner: Device) -> bool {
    device == owner || MACHINE.link != Link::None
}

/// # Safety
/// `to` has room for `room` bytes.
unsafe fn write_text(to: *mut u8, room: c_int, text: &str) -> Result {
    require(!to.is_null() && room > text.len() as c_int, Error::InvalidValue)?;
    // SAFETY: the caller's contract, and the check above.
    unsafe { to.copy_from(format!("{text}\0").as_ptr(), text.len() + 1) };
    Ok(())
}

entry! {
    fn hipInit(flags: c_uint) {
        require(flags == 0, Error::InvalidValue)?;
        require(MACHINE.devices > 0, Error::NoDevice)
    }

    fn hipRuntimeGetVersion(out: Out<c_int>) {
        out.set(MACHINE.version())
    }

    fn hipDriverGetVersion(out: Out<c_int>) {
        out.set(MACHINE.version())
    }

    fn hipGetDeviceCount(count: Out<c_int>) {
        count.set(MACHINE.devices)?;
        require(MACHINE.devices > 0, Error::NoDevice)
    }

    fn hipGetDevice(device: Out<Device>) {
        device.set(current())
    }

    fn hipSetDevice(device: Device) {
        exists(device).map(|()| CURRENT.set(device))
    }

    fn hipDeviceGetName(name: *mut u8, room: c_int, device: Device) {
        exists(device)?;
        // SAFETY: HIP's contract.
        unsafe { write_text(name, room, "Stand-in for a GPU") }
    }

    fn hipDeviceGetPCIBusId(id: *mut u8, room: c_int, device: Device) {
        exists(device)?;
        // SAFETY: HIP's contract.
        unsafe { write_text(id, room, &format!("0FED:{:02X}:00.0", 0xa0 + device)) }
    }

    fn hipGetDevicePropertiesR0600(properties: Out<[u8; 1472]>, device: Device) {
        const ARCHITECTURE: usize = 1160;
        exists(device)?;
        let (mut bytes, name) = ([0; _], format!("{}:sramecc+:xnack-", MACHINE.chip.name));
        bytes[ARCHITECTURE..][..name.len()].copy_from_slice(name.as_bytes());
        properties.set(bytes)
    }

    fn hipDeviceGetAttribute(value: Out<c_int>, attribute: c_int, device: Device) {
        const COMPUTE_UNITS: c_int = 63;
        const VIRTUAL_MEMORY: c_int = 89;
        const FINE_GRAIN: c_int = 10016;
        exists(device)?;
        value.set(match attribute {
            COMPUTE_UNITS => MACHINE.compute_units(),
            VIRTUAL_MEMORY | FINE_GRAIN => 1,
            _ => return Err(Error::InvalidValue),
        })
    }

    fn hipDeviceCanAccessPeer(answer: Out<c_int>, device: Device, peer: Device) {
        exists(device).and(exists(peer))?;
        answer.set((device != peer && can_reach(device, peer)).into())
    }

    fn hipDeviceEnablePeerAccess(peer: Device, flags: c_uint) {
        exists(peer)?;
        require(flags == 0, Error::InvalidValue)?;
        require(peer != current() && can_reach(current(), peer), Error::InvalidDevice)?;
        require(memory().peers.insert((current(), peer)), Error::PeerAccessAlreadyEnabled)
    }

    fn hipExtGetLinkTypeAndHopCount(device: Device, peer: Device, kind: Out<u32>, hops: Out<u32>) {
        exists(device).and(exists(peer))?;
        require(device != peer, Error::InvalidValue)?;
        let (code, count) = if MACHINE.link == Link::Xgmi { (4, 1) } else { (2, 2) };
        kind.set(code).and(hops.set(count))
    }
}
