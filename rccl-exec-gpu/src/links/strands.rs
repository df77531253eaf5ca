//! The table of a group's sends and receives with other teams.
//!
//! A transfer is split between lanes by its length and by what both ends know of their NICs. One
//! lane's sends to a peer and its receives from that peer are a *strand*.

use bytemuck::Zeroable;
use rccl_device::link::{Route, Traffic};
use rccl_kernels::layout::{Door, LINE_BYTES, Parcel, TRANSFER_SLOT_BYTES, Way};
use rccl_plan::{Direction, Transfer};

use super::ports::Ports;
use super::tuning::TRANSFER_LANES;
use crate::Result;
use crate::transfers::MAX_MESSAGES;

/// The most that the strands of a communicator of `ranks` add to a table.
pub(crate) fn strand_bytes(ranks: usize) -> usize {
    let lane = ranks.min(MAX_MESSAGES) * 2 * size_of::<Way>() + MAX_MESSAGES * size_of::<Parcel>();
    TRANSFER_LANES.end() * lane
}

#[derive(Default)]
pub(crate) struct Strands {
    /// By peer, sends first. It is kept for its capacity.
    sorted: Vec<Transfer>,
    ways: Vec<Way>,
    parcels: Vec<Parcel>,
}

impl Strands {
    /// Returns how many there are.
    pub(crate) fn append_to(&self, table: &mut Vec<u64>) -> usize {
        table.extend_from_slice(bytemuck::cast_slice(&self.ways));
        table.extend_from_slice(bytemuck::cast_slice(&self.parcels));
        self.ways.len() / 2
    }

    /// Starts afresh with `transfers`, and opens their links.
    pub(super) fn tabulate<'a>(
        &mut self,
        transfers: impl Iterator<Item = &'a Transfer>,
        ports: &mut Ports,
    ) -> Result<()> {
        let Self { sorted, ways, parcels } = self;
        sorted.clear();
        sorted.extend(transfers);
        sorted.sort_by_key(|transfer| (transfer.peer, transfer.direction == Direction::Receive));
        ways.clear();
        parcels.clear();
        for pair in sorted.chunk_by(|a, b| a.peer == b.peer) {
            let (sends, receives) =
                pair.split_at(pair.partition_point(|it| it.direction == Direction::Send));
            let peer = pair[0].peer;
            let lanes = ports.lanes(peer).clamp(*TRANSFER_LANES.start(), *TRANSFER_LANES.end());
            let is_used = |&lane: &usize| pair.iter().any(|it| share(it, lane, lanes).is_some());
            for lane in (0..lanes).take_while(is_used) {
                let mut add_way = |direction, next: usize, end: usize| -> Result<()> {
                    let route = Route { peer, traffic: Traffic::Transfers, lane };
                    let door =
                        if next < end { ports.door(route, direction)? } else { Door::zeroed() };
                    let door = Door { leads: (lane == 0).into(), ..door };
                    ways.push(Way { door, next: next as u32, end: end as u32, ..Way::zeroed() });
                    Ok(())
                };
                let first_send = parcels.len();
                parcels.extend(sends.iter().filter_map(|send| share(send, lane, lanes)));
                let (first_receive, mut after) = (parcels.len(), first_send as u64);
                for (number, receive) in receives.iter().enumerate() {
                    let twin = sends.get(number).and_then(|send| share(send, lane, lanes));
                    after += u64::from(twin.is_some());
                    parcels.extend(share(receive, lane, lanes).map(|parcel| {
                        let span = |parcel: Parcel| (parcel.address, parcel.whole_bytes);
                        let in_place = parcel.bytes > 0 && twin.map(span) == Some(span(parcel));
                        Parcel { after: if in_place { after } else { 0 }, ..parcel }
                    }));
                }
                add_way(Direction::Send, first_send, first_receive)?;
                add_way(Direction::Receive, first_receive, parcels.len())?;
            }
        }
        Ok(())
    }
}

/// What `lane` carries of a transfer. The first carries even an empty one, so that it is matched.
fn share(transfer: &Transfer, lane: usize, lanes: usize) -> Option<Parcel> {
    let each = transfer.bytes.div_ceil(lanes).next_multiple_of(LINE_BYTES).max(TRANSFER_SLOT_BYTES);
    let start = lane * each;
    (lane == 0 || start < transfer.bytes).then(|| Parcel {
        address: (transfer.address + start) as u64,
        bytes: each.min(transfer.bytes - start) as u64,
        whole_bytes: transfer.bytes as u64,
        after: 0,
    })
}
