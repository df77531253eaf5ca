//! The memory that this library has allocated for users, and that peers can map.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use rccl_device::{Handle, Region};

use crate::process::PerProcess;
use crate::sync::lock;
use crate::{Device, Result};

/// By address.
static BLOCKS: PerProcess<Mutex<BTreeMap<usize, Weak<Block>>>> = PerProcess::new();

/// One `ncclMemAlloc`. While anything holds it, its addresses are not given out again.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) region: Region,
    pub(crate) handle: Handle,
    device: Device,
}

impl Block {
    pub(crate) fn allocate(device: Device, bytes: usize) -> Result<Arc<Self>> {
        let (region, handle) = device.memory().allocate_buffer(bytes)?;
        let block = Arc::new(Self { region, handle, device });
        lock(BLOCKS.get()).insert(block.region.address(), Arc::downgrade(&block));
        Ok(block)
    }

    /// The block of `device` that holds all of `range`.
    pub(crate) fn around(device: Device, range: &Range<usize>) -> Option<Arc<Self>> {
        let block = lock(BLOCKS.get()).range(..=range.start).next_back()?.1.upgrade()?;
        let end = block.region.address() + block.region.bytes();
        (block.device == device && range.end <= end).then_some(block)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        lock(BLOCKS.get()).remove(&self.region.address());
    }
}
