//! What lies where in a rank's scratch memory. It is the same on every rank of a team.
//!
//! The areas never overlap: old payload could pass for a packet's flag.

use rccl_device::Region;
use rccl_kernels::layout::{
    CELL_COPIES, LINKED_CELL_COPIES, MAX_RANKS, PACKETS_PER_SLOT, PacketRing, ScratchHeader,
};
use rccl_plan::Plan;

use crate::Options;
use crate::links::tuning::{LINKED_SLOT_BYTES, link_lanes, ring_lanes};
use crate::tuning::Tuning;

/// Rings shrink as ranks are added, so that all of them together stay within this.
const RINGS_BYTES: usize = 16 << 20;

const PACKET_BYTES: usize = 32;

/// A team's memory, zeroed and mapped for one rank's GPU, by seat.
pub struct Scratch {
    /// Each has [`scratch_bytes`](crate::scratch_bytes).
    pub regions: Vec<Region>,
    /// Those of [`annex_bytes`](crate::annex_bytes) that this rank's plans name. If it is empty on
    /// all ranks, annexed cells stay in the regions.
    pub annexes: Vec<Option<Region>>,
}

/// Where the kernels find each seat's scratch. Annexes pass for that of further seats.
#[derive(Clone, Copy)]
pub(crate) struct Seats {
    pub(crate) addresses: [u64; MAX_RANKS],
    /// 0 if there are no annexes.
    pub(crate) first_annex: usize,
}

impl Seats {
    pub(crate) fn new(scratch: &Scratch, layout: &Layout) -> Self {
        let Scratch { regions, annexes } = scratch;
        let origin = |annex: &Region| annex.address() - layout.cells;
        let all = regions.iter().map(Region::address);
        let all = all.chain(annexes.iter().map(|annex| annex.as_ref().map_or(0, origin)));
        let mut addresses = [0; MAX_RANKS];
        all.enumerate().for_each(|(seat, address)| addresses[seat] = address as u64);
        Self { addresses, first_annex: annexes.len() }
    }

    /// The seat that has the cell `index` of `rank`.
    pub(crate) const fn of_cell(&self, plan: &Plan, rank: usize, index: usize) -> usize {
        rank + if index < plan.annexed { self.first_annex } else { 0 }
    }
}

#[cfg(test)]
impl Seats {
    pub(crate) const NONE: Self = Self { addresses: [0; MAX_RANKS], first_annex: 0 };
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) packets: PacketRing,
    /// A slot of cells for each lane and copy.
    pub(crate) cells: usize,
    pub(crate) slot_bytes: usize,
    /// A ring for each peer and lane.
    pub(crate) rings: usize,
    pub(crate) ring_bytes: usize,
    pub(crate) bytes: usize,
}

impl Layout {
    pub(crate) fn new(options: &Options) -> Self {
        assert!(options.ranks <= MAX_RANKS);
        let (tuning, lanes) = (Tuning::of(options), options.max_blocks);
        let ring_count = (options.ranks - 1) * ring_lanes(options);
        let ring_bytes = tuning.ring_bytes.min(1 << (RINGS_BYTES / ring_count.max(1)).ilog2());
        let (header, slots) = (size_of::<ScratchHeader>(), (2 * lanes).next_power_of_two());
        let packets = PacketRing { area: header as u32, shift: slots.ilog2() };
        let (packet_slots, cell_slots, slot_bytes) = match options.has_links {
            false => (slots, lanes * CELL_COPIES, tuning.slot_bytes),
            true => (0, link_lanes(options) * LINKED_CELL_COPIES, LINKED_SLOT_BYTES),
        };
        let cells = header + packet_slots * PACKETS_PER_SLOT * PACKET_BYTES;
        let rings = cells + cell_slots * slot_bytes;
        let bytes = rings + ring_count * ring_bytes;
        Self { packets, cells, slot_bytes, rings, ring_bytes, bytes }
    }
}
