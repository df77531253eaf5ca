//! Pinned host memory for programs. The host fills it with plain stores, where a copy to the device
//! could queue behind a kernel that waits.

use bytemuck::Pod;
use rccl_device::{Device, Gpu, Host, Region};

/// Pinning is slow, and this holds the programs of most jobs.
const BOARD_BYTES: usize = 256 << 10;

/// A range of pinned memory.
#[derive(Clone)]
pub(super) struct Spot {
    memory: Region,
    /// Where the GPU finds `memory`.
    mapped: u64,
    start: usize,
    end: usize,
}

impl Spot {
    /// Where the GPU finds the range.
    pub(super) fn address(&self) -> u64 {
        self.mapped + self.start as u64
    }

    /// Splits off the first `bytes`.
    pub(super) fn take(&mut self, bytes: usize) -> Self {
        assert!(bytes <= self.end - self.start);
        self.start += bytes;
        Self { start: self.start - bytes, end: self.start, ..self.clone() }
    }

    /// Appends `records`, and returns where the GPU finds them.
    pub(super) fn push<T: Pod>(&mut self, records: &[T]) -> u64 {
        let bytes: &[u8] = bytemuck::cast_slice(records);
        let spot = self.take(bytes.len());
        let to = (spot.memory.address() + spot.start) as *mut u8;
        // SAFETY: the range is mapped, and has not been handed out before, so no kernel reads it.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        spot.address()
    }
}

#[derive(Default)]
pub(super) struct Shelf {
    free: Option<Spot>,
}

impl Shelf {
    /// `keep` is given each mapping that the GPU's addresses depend on.
    pub(super) fn reserve(
        &mut self,
        gpu: &'static Gpu,
        bytes: usize,
        keep: impl FnOnce(Region),
    ) -> rccl_device::Result<Spot> {
        if let Some(free) = self.free.as_mut().filter(|free| bytes <= free.end - free.start) {
            return Ok(free.take(bytes));
        }
        // A program's first page can be empty, and no runtime pins 0 bytes.
        let board_bytes = bytes.max(1).next_multiple_of(BOARD_BYTES);
        // Shared, because a fork would otherwise move the parent off the pages that the GPU pinned.
        let (memory, _) = Host.allocate_shared(board_bytes)?;
        let pinned = gpu.map_host(memory.clone())?;
        let board = Spot { mapped: pinned.address() as u64, start: 0, end: memory.bytes(), memory };
        keep(pinned);
        Ok(self.free.insert(board).take(bytes))
    }
}
