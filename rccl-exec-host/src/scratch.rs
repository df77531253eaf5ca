//! The layout of a rank's scratch memory. Pages that no call uses are never touched.
//!
//! ```text
//! control | half 0: header, cells | half 1: header, cells | a ring from each rank
//! ```

use std::sync::atomic::AtomicU64;

use rccl_device::Region;
use rccl_plan::{Cluster, MAX_NODE_RANKS};

use crate::protocol::{Bell, Loan, Node, Ranks, Ring};

/// CPUs fetch cache lines in pairs, so words with different writers stay this far apart.
pub(crate) const LINE_PAIR: usize = 128;

#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Control {
    bell: Apart<Bell>,
    loan: Apart<Loan>,
    /// By seat, the signals that have come.
    signals: Apart<[AtomicU64; MAX_NODE_RANKS]>,
}

/// The start of a half. The cells of a small call follow in the same cache line.
#[repr(C)]
pub(crate) struct Header {
    flag: AtomicU64,
    /// These two are written in the first round of a call.
    pub(crate) signature: [AtomicU64; 2],
    pub(crate) scalar: AtomicU64,
}

/// The start of a ring's slot. The data follows in the same cache line.
#[repr(C)]
pub(crate) struct SlotHeader {
    filled: AtomicU64,
    /// The length of the whole message.
    pub(crate) bytes: AtomicU64,
}

/// The room for cells where there are links. Teams of every size must cut a call alike.
pub(crate) const LINKED_CELL_BYTES: usize = 2 << 20;

/// The sizes of the parts, which are the same throughout a team.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    ranks: usize,
    /// The room for cells in each half.
    pub(crate) cell_bytes: usize,
    /// The room for data in each slot.
    pub(crate) slot_bytes: usize,
}

impl Layout {
    pub(crate) fn new(cluster: &Cluster, rank: usize) -> Self {
        let ranks = cluster.team(rank).len();
        // A round should stay in a core's own cache, but a barrier costs more with more ranks.
        let cell_bytes = match ranks {
            _ if cluster.has_links() => LINKED_CELL_BYTES,
            1 => 0,
            _ => (ranks * (128 << 10)).min(1 << 20),
        };
        Self { ranks, cell_bytes, slot_bytes: if ranks <= 16 { 32 << 10 } else { 8 << 10 } }
    }

    pub(crate) fn bytes(&self) -> usize {
        if self.cell_bytes == 0 { 0 } else { self.ring(self.ranks) }
    }

    fn half(&self, half: usize) -> usize {
        size_of::<Control>() + half * (LINE_PAIR + self.cell_bytes)
    }

    fn ring(&self, from: usize) -> usize {
        self.half(2) + from * self.slot(Channel::SLOTS as usize)
    }

    /// The offset within a ring, which starts with the receiver's counter.
    fn slot(&self, slot: usize) -> usize {
        LINE_PAIR + slot * (LINE_PAIR + self.slot_bytes)
    }
}

/// The scratch of a team, as one rank has mapped it. It counts ranks by their *seats* in the team.
#[derive(Debug)]
pub(crate) struct Scratch {
    pub(crate) layout: Layout,
    rank: usize,
    peers: Ranks,
    /// By seat, the ranks in the communicator.
    members: Vec<usize>,
    regions: Vec<Region>,
}

impl Scratch {
    pub(crate) fn new(cluster: &Cluster, rank: usize, regions: Vec<Region>) -> Self {
        let (layout, members) = (Layout::new(cluster, rank), cluster.team(rank).to_vec());
        let (rank, ranks) = (members.partition_point(|&member| member < rank), members.len());
        assert!(layout.bytes() == 0 || regions.len() == ranks, "each rank has one scratch region");
        assert!(regions.iter().all(|region| region.bytes() >= layout.bytes()), "scratch is short");
        let peers = (0..ranks).filter(|&peer| peer != rank).collect();
        Self { layout, rank, peers, members, regions }
    }

    /// The rank in `seat`.
    pub(crate) fn member(&self, seat: usize) -> usize {
        self.members[seat]
    }

    /// The seat of `rank`, if it is in the team.
    pub(crate) fn seat(&self, rank: usize) -> Option<usize> {
        self.members.binary_search(&rank).ok()
    }

    pub(crate) fn ranks(&self) -> usize {
        self.layout.ranks
    }

    /// The address of a half, and so of its header.
    pub(crate) fn half(&self, rank: usize, half: usize) -> usize {
        self.regions[rank].address() + self.layout.half(half & 1)
    }

    pub(crate) fn header(&self, rank: usize, half: usize) -> &Header {
        // SAFETY: the layout keeps this place of a region that we own for a `Header`, all atomics.
        unsafe { &*(self.half(rank, half) as *const Header) }
    }

    /// How many signals the rank in seat `to` has had from that in `from`.
    pub(crate) fn signals(&self, to: usize, from: usize) -> &AtomicU64 {
        &self.control(to).signals.0[from]
    }

    pub(crate) fn channel_to(&self, peer: usize) -> Channel<'_> {
        self.channel(self.rank, peer, peer)
    }

    pub(crate) fn channel_from(&self, peer: usize) -> Channel<'_> {
        self.channel(peer, self.rank, peer)
    }

    fn channel(&self, from: usize, to: usize, peer: usize) -> Channel<'_> {
        assert!(from < self.ranks());
        let address = self.regions[to].address() + self.layout.ring(from);
        Channel { layout: &self.layout, address, bell: self.bell(peer) }
    }

    fn control(&self, rank: usize) -> &Control {
        // SAFETY: a region that we own is aligned and starts with a `Control`, all atomics.
        unsafe { &*(self.regions[rank].address() as *const Control) }
    }
}

impl Node for Scratch {
    fn rank(&self) -> usize {
        self.rank
    }

    fn peers(&self) -> Ranks {
        self.peers
    }

    fn bell(&self, rank: usize) -> &Bell {
        &self.control(rank).bell.0
    }

    fn flag(&self, rank: usize, half: usize) -> &AtomicU64 {
        &self.header(rank, half).flag
    }

    fn loan(&self, rank: usize) -> &Loan {
        &self.control(rank).loan.0
    }
}

/// One end's view of the ring between two ranks.
pub(crate) struct Channel<'a> {
    layout: &'a Layout,
    address: usize,
    bell: &'a Bell,
}

impl Channel<'_> {
    pub(crate) fn header(&self, slot: usize) -> &SlotHeader {
        // SAFETY: the layout keeps this place of a borrowed region for a `SlotHeader`, all atomics.
        unsafe { &*(self.slot(slot) as *const SlotHeader) }
    }

    /// Where a slot holds `bytes` of data: next to the header if they are few, else aligned.
    pub(crate) fn data(&self, slot: usize, bytes: usize) -> *mut u8 {
        (self.slot(slot) + data_offset::<SlotHeader>(bytes)) as *mut u8
    }

    fn slot(&self, slot: usize) -> usize {
        self.address + self.layout.slot(slot % Self::SLOTS as usize)
    }
}

impl Ring for Channel<'_> {
    const SLOTS: u64 = 8;

    fn filled(&self, slot: usize) -> &AtomicU64 {
        &self.header(slot).filled
    }

    fn emptied(&self) -> &AtomicU64 {
        // SAFETY: the layout keeps the start of a ring, in a borrowed region, for this counter.
        unsafe { &*(self.address as *const AtomicU64) }
    }

    fn bell(&self) -> &Bell {
        self.bell
    }
}

/// Where `bytes` of data start after a header `H`. A few travel in the lines of its flag.
pub(crate) fn data_offset<H>(bytes: usize) -> usize {
    if size_of::<H>() + bytes <= LINE_PAIR { size_of::<H>() } else { LINE_PAIR }
}
