//! Direct access to a peer's memory.
//!
//! The connectors share a device's own memory. It lives until the last connector and the last clone
//! of a region are dropped, in any order. On the host, [`PeerMemory`] also reads buffers that were
//! never shared.

mod peer_memory;

pub use peer_memory::{Beacon, PeerMemory};
use rccl_device::{Device, Handle, Region, Result};

/// The end that provides the memory.
#[derive(Debug)]
pub struct RecvConnector {
    region: Region,
}

impl RecvConnector {
    /// Allocates zeroed memory on `device`, and the handle with which peers connect to it.
    pub fn new(device: &dyn Device, bytes: usize) -> Result<(Self, Handle)> {
        let (region, handle) = device.allocate_shared(bytes)?;
        Ok((Self { region }, handle))
    }

    /// The memory, as this end's device addresses it.
    pub fn region(&self) -> &Region {
        &self.region
    }
}

/// An end that maps a peer's memory.
#[derive(Debug)]
pub struct SendConnector {
    region: Region,
}

impl SendConnector {
    /// Maps the memory of the [`RecvConnector`] that made `handle`, from any process of the machine.
    pub fn connect(device: &dyn Device, handle: &Handle) -> Result<Self> {
        Ok(Self { region: device.open(handle)? })
    }

    /// The peer's memory, as this end's device addresses it.
    pub fn region(&self) -> &Region {
        &self.region
    }
}
