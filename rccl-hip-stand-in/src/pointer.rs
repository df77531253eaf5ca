//! Questions about an address.

use std::ffi::c_int;

use crate::call::{Error, Out, entry};
use crate::memory::{Kind, memory};

const MEMORY_TYPE: c_int = 2;
const BUFFER_ID: c_int = 7;
const IS_MANAGED: c_int = 8;
const DEVICE: c_int = 9;
const IS_IPC_CAPABLE: c_int = 10;

entry! {
    fn hipPointerGetAttribute(value: Out<u32>, attribute: c_int, address: usize) {
        let memory = memory();
        let (_, range) = memory.find(address).ok_or(Error::InvalidValue)?;
        let (memory_type, device) = match &range.kind {
            Kind::Pinned | Kind::Registered => (1, 0),
            &Kind::Device { owner: device, .. } | &Kind::Opened { by: device } => (2, device),
            Kind::Mapped { physical, .. } => (2, physical.owner),
            Kind::Managed => (3, 0),
        };
        value.set(match attribute {
            MEMORY_TYPE => memory_type,
            BUFFER_ID => range.id as u32,
            IS_MANAGED => matches!(range.kind, Kind::Managed).into(),
            DEVICE => device as u32,
            IS_IPC_CAPABLE => matches!(range.kind, Kind::Device { .. }).into(),
            _ => return Err(Error::InvalidValue),
        })
    }

    fn hipMemGetAddressRange(start: Out<usize>, bytes: Out<usize>, address: usize) {
        let memory = memory();
        let (first, range) = memory.find(address).ok_or(Error::NotFound)?;
        start.set(first).and(bytes.set(range.bytes))
    }
}
