//! How a user's buffer is handed to the other ranks of its team, and how they map it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rccl_device::gpu::{Allocation, Export};
use rccl_device::loans::Loan;
use rccl_device::{Gpu, Handle, Region, retire};

use crate::error::{ensure, failure};
use crate::process::PerProcess;
use crate::sync::lock;
use crate::{Device, Result};

/// Each takes a descriptor on every rank while it is being handed over.
const MAX_PIECES: usize = 256;

/// By address.
static BLOCKS: PerProcess<Mutex<BTreeMap<usize, Weak<Block>>>> = PerProcess::new();

/// One `ncclMemAlloc`. While anything holds it, its addresses are not given out again.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) region: Region,
    handle: Handle,
    device: Device,
}

impl Block {
    pub(crate) fn allocate(device: Device, bytes: usize) -> Result<Arc<Self>> {
        let allocate = || device.memory().allocate_buffer(bytes);
        // What the user has just freed may still be on its way back to the device.
        let (region, handle) = allocate().or_else(|_| {
            retire::flush(Duration::from_secs(1));
            allocate()
        })?;
        let block = Arc::new(Self { region, handle, device });
        lock(BLOCKS.get()).insert(block.region.address(), Arc::downgrade(&block));
        Ok(block)
    }

    /// The block of `device` that holds all of `range`.
    fn around(device: Device, range: &Range<usize>) -> Option<Arc<Self>> {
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

/// The allocations that a buffer lies in.
pub(crate) struct Offer {
    /// In the order of their addresses, with no gap.
    pub(crate) pieces: Vec<Handle>,
    /// The bytes of the first that come before the buffer.
    pub(crate) lead: usize,
    pub(crate) source: Source,
}

/// Whose memory is on offer.
pub(crate) enum Source {
    Ours {
        _block: Arc<Block>,
    },
    /// The user may free it and get the same addresses for other memory. With a `lease`, it must
    /// not be freed while a peer maps it.
    Users {
        gpu: &'static Gpu,
        allocations: Arc<[Allocation]>,
        lease: Option<Export>,
    },
}

impl Offer {
    /// Fails, with the reason, for memory that peers cannot map.
    ///
    /// # Safety
    /// The memory stays allocated until its source [is free](Source::is_free).
    pub(crate) unsafe fn new(device: Device, range: &Range<usize>) -> Result<Self> {
        if let Some(block) = Block::around(device, range) {
            let (handle, lead) = (block.handle.try_clone()?, range.start - block.region.address());
            return Ok(Self { pieces: vec![handle], lead, source: Source::Ours { _block: block } });
        }
        let gpu =
            device.gpu.ok_or_else(|| failure!(InvalidArgument, "it is not from ncclMemAlloc"))?;
        let (mut allocations, mut pieces, mut lease) = (Vec::new(), Vec::new(), None);
        let mut next = range.start;
        while next < range.end {
            ensure!(
                pieces.len() < MAX_PIECES,
                InvalidArgument,
                "it spans over {MAX_PIECES} mappings"
            );
            let foreign =
                || failure!(InvalidArgument, "{next:#x} is not in the memory of {device}");
            let allocation = gpu.allocation(next)?.ok_or_else(foreign)?;
            // SAFETY: the caller's contract.
            let mut export = unsafe { gpu.export(&allocation)? };
            pieces.push(std::mem::take(&mut export.handle));
            allocations.push(allocation);
            lease = lease.or((!export.outlives_its_owner()).then_some(export));
            next = allocation.start + allocation.bytes;
        }
        ensure!(
            lease.is_none() || pieces.len() == 1,
            InvalidArgument,
            "it spans several allocations"
        );
        let lead = range.start - allocations[0].start;
        Ok(Self {
            pieces,
            lead,
            source: Source::Users { gpu, allocations: allocations.into(), lease },
        })
    }
}

impl Source {
    /// Whether the memory can be freed while peers still map it.
    pub(crate) fn is_durable(&self) -> bool {
        !matches!(self, Self::Users { lease: Some(_), .. })
    }

    /// Whether the user may free the memory now. Once true, it stays so.
    pub(crate) fn is_free(&self) -> bool {
        match self {
            Self::Users { lease: Some(lease), .. } => lease.try_recall(),
            _ => true,
        }
    }

    /// Restricts `loan` to what is safe for this memory.
    pub(crate) fn restrict(&self, loan: Loan) -> Loan {
        let Self::Users { gpu, allocations, .. } = self else { return loan };
        let (gpu, allocations) = (*gpu, Arc::clone(allocations));
        let loan = loan.only_if(move |buffer| {
            let overlaps =
                |of: &&Allocation| of.start < buffer.end && buffer.start < of.start + of.bytes;
            allocations.iter().filter(overlaps).all(|allocation| gpu.still_has(allocation))
        });
        // A graph could need the mappings after the user has been told that they are gone.
        if self.is_durable() { loan } else { loan.never_captured() }
    }
}

/// A peer's [`Offer`], in this rank's address space.
pub(crate) struct Mapping {
    /// Where its first piece begins.
    pub(crate) address: usize,
    pub(crate) regions: Vec<Region>,
}

impl Mapping {
    pub(crate) fn new(device: Device, pieces: &[Handle]) -> Result<Self> {
        if let [only] = pieces {
            let region = device.memory().open(only)?;
            return Ok(Self { address: region.address(), regions: vec![region] });
        }
        let bytes = pieces.iter().filter_map(Handle::placeable_bytes).sum();
        Self::within(device, pieces, &device.memory().reserve(bytes)?, 0)
    }

    /// Places it at `offset` in a reserved `range`.
    pub(crate) fn within(
        device: Device,
        pieces: &[Handle],
        range: &Region,
        offset: usize,
    ) -> Result<Self> {
        let mut next = offset;
        let place = |piece| {
            let region = device.memory().open_within(piece, range, next)?;
            next += region.bytes();
            Ok(region)
        };
        let regions = pieces.iter().map(place).collect::<Result<_>>()?;
        Ok(Self { address: range.address() + offset, regions })
    }
}
