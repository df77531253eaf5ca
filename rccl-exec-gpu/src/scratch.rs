//! What lies where in a rank's scratch memory. It is the same on every rank of a team.
//!
//! The areas never overlap: old payload could pass for a packet's flag.

use rccl_kernels::layout::{MAX_RANKS, PACKETS_PER_SLOT, PacketRing, ScratchHeader};

use crate::Options;
use crate::links::tuning::{LINKED_SLOT_BYTES, link_lanes, ring_lanes};
use crate::tuning::Tuning;

/// Rings shrink as ranks are added, so that all of them together stay within this.
const RINGS_BYTES: usize = 16 << 20;

const PACKET_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) packets: PacketRing,
    /// Two slots of cells for each lane.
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
        let (packet_slots, cell_lanes, slot_bytes) = match options.has_links {
            false => (slots, lanes, tuning.slot_bytes),
            true => (0, link_lanes(options), LINKED_SLOT_BYTES),
        };
        let cells = header + packet_slots * PACKETS_PER_SLOT * PACKET_BYTES;
        let rings = cells + cell_lanes * 2 * slot_bytes;
        let bytes = rings + ring_count * ring_bytes;
        Self { packets, cells, slot_bytes, rings, ring_bytes, bytes }
    }
}
