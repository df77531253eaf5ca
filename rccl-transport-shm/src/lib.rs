//! Shared host memory between the ranks of a node.
//!
//! The memory is the host's, mapped for each rank's device, so it also serves GPUs that cannot
//! reach each other. It lives until the last connector and the last clone of a region are dropped,
//! in any order, and leaves nothing in the file system.

use rccl_device::{Device, Handle, Host, Region, Result};

/// The end that provides the memory.
#[derive(Debug)]
pub struct RecvConnector {
    region: Region,
}

impl RecvConnector {
    /// Allocates zeroed host memory for `device`, and the handle with which peers connect to it.
    pub fn new(device: &dyn Device, bytes: usize) -> Result<(Self, Handle)> {
        let (memory, handle) = Host.allocate_shared(bytes)?;
        Ok((Self { region: device.map_host(memory)? }, handle))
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
        Ok(Self { region: device.map_host(Host.open(handle)?)? })
    }

    /// The peer's memory, as this end's device addresses it.
    pub fn region(&self) -> &Region {
        &self.region
    }
}
