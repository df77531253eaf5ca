//! A queue of messages between a kernel and the proxy, which mirrors it on another node.
//!
//! Message `n` (from 0, for ever) lies in slot `n % SLOTS`. Its producer waits for
//! `n - freed < SLOTS`, writes the payload and the header, and releases `posted = n + 1`. Its
//! consumer acquires `posted > n`, reads them, and releases `freed = n + 1`. A kernel's orderings
//! have system scope. [`Control`] is always in pinned host memory.

mod control;

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};

pub use self::control::{Control, SLOTS};
use crate::link::{Memory, Message, Place, Span};
use crate::{Device, Host, Region, Result};

/// What a kernel needs of a FIFO, in its device's addresses.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The address of the [`Control`].
    pub control: u64,
    /// The address of slot 0's payload.
    pub data: u64,
    /// The size of a slot's payload, and the distance between two.
    pub slot_bytes: u64,
}

/// The memory of a FIFO, which lives as long as any clone.
#[derive(Clone, Debug)]
pub struct Fifo {
    control: Region,
    /// As the host, or for a GPU's memory a NIC, addresses it.
    data: Memory,
    layout: Layout,
    _regions: [Region; 2],
}

impl Fifo {
    /// An empty FIFO for kernels on `device`, with its payloads in pinned host memory.
    pub fn new(device: &dyn Device, slot_bytes: usize) -> Result<Self> {
        let data = pinnable(SLOTS * slot_bytes)?;
        let span = Span::from(&data);
        Self::assemble(device, device.map_host(data)?, Memory { span, place: Place::Host })
    }

    /// An empty FIFO whose payloads fill `data`, a region of `device` that a NIC reaches directly.
    pub fn in_device(device: &dyn Device, data: Region, place: Place) -> Result<Self> {
        let span = Span::from(&data);
        Self::assemble(device, data, Memory { span, place })
    }

    fn assemble(device: &dyn Device, mapped_data: Region, data: Memory) -> Result<Self> {
        let control = pinnable(size_of::<Control>())?;
        let mapped_control = device.map_host(control.clone())?;
        let layout = Layout {
            control: mapped_control.address() as u64,
            data: mapped_data.address() as u64,
            slot_bytes: (data.span.bytes / SLOTS) as u64,
        };
        Ok(Self { control, data, layout, _regions: [mapped_control, mapped_data] })
    }

    /// For the kernel.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The counters and headers.
    pub fn control(&self) -> &Control {
        // SAFETY: the region is ours, aligned and zeroed at first, and all of `Control` is atomic.
        unsafe { &*(self.control.address() as *const Control) }
    }

    /// All payloads, to register with a connector.
    pub fn memory(&self) -> Memory {
        self.data.clone()
    }

    /// The room for the payload of message `number`.
    pub fn slot(&self, number: u64) -> Span {
        let bytes = self.layout.slot_bytes as usize;
        Span { address: self.data.span.address + number as usize % SLOTS * bytes, bytes }
    }
}

/// Shared, because a fork would otherwise move the parent off the pages that a GPU has pinned.
fn pinnable(bytes: usize) -> Result<Region> {
    Ok(Host.allocate_shared(bytes)?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_lie_where_kernels_look() {
        let fifo = Fifo::new(&Host, 4096).unwrap();
        fifo.control().post(10, Message { tag: [5, 6, 7, 8], bytes: 9 });
        fifo.control().free(3);
        fifo.control().set_broken();
        let Layout { control, data, slot_bytes } = fifo.layout();
        // SAFETY: the offsets lie in the FIFO's control, which nothing else uses.
        let word = |offset| unsafe { *((control + offset) as *const u64) };
        assert_eq!([0, 128, 256].map(word), [11, 4, 1]);
        assert_eq!([512, 520, 528, 536, 544].map(word), [5, 6, 7, 8, 9]);
        assert_eq!(fifo.slot(10).address as u64, data + 2 * slot_bytes);
    }
}
