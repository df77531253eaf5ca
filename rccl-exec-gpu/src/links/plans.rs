//! Chooses a call's plan, tiles and lanes, all alike on every rank, and keeps the programs in use.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytemuck::Zeroable;
use rccl_device::Reduction;
use rccl_device::link::{Route, Traffic};
use rccl_kernels::layout::{
    Door, LINE_BYTES, LinkedArgs, NO_PLACE, OP_FINISH, OP_MERGE, OP_PARTIAL, OP_REDUCE, Page, Team,
};
use rccl_kernels::reduction_code;
use rccl_plan::{
    Call, Cluster, Collective, Machine, Menu, Network, Plan, Scalar, Signature, Strategy,
};

use super::ports::Ports;
use super::program::{self, Doorway};
use super::shelf::Spot;
use super::tuning::{DIRECT_LINKS, MESSAGE_BYTES, MIN_LANE_BYTES, link_lanes};
use crate::collective::{call_args, kernel_type};
use crate::scratch::{Layout, Seats};
use crate::{Options, Result, machine};

pub(super) struct Plans {
    rank: usize,
    cluster: Arc<Cluster>,
    machine: Machine,
    network: Network,
    layout: Layout,
    seats: Seats,
    lanes: usize,
    /// By [`Collective`].
    menus: [Option<Menu>; Collective::ALL.len()],
    programs: HashMap<(Strategy, Collective, usize), Program>,
}

/// A plan in pinned memory.
struct Program {
    /// Without its steps.
    plan: Plan,
    pages: u64,
    /// By page: its links, and the room for the doors of the lanes that are not open yet.
    doorways: Vec<(Vec<Doorway>, Spot)>,
    open_lanes: usize,
}

/// How a call is cut up.
#[derive(Debug)]
struct Tiling {
    lanes: usize,
    /// For each lane.
    tiles: usize,
    tile_bytes: usize,
}

impl Plans {
    pub(super) fn new(
        options: &Options,
        seats: Seats,
        rank: usize,
        cluster: Arc<Cluster>,
        network: Network,
    ) -> Self {
        let (machine, layout, lanes) =
            (machine(options.fabric), Layout::new(options), link_lanes(options));
        let (menus, programs) = Default::default();
        Self { rank, cluster, machine, network, layout, seats, lanes, menus, programs }
    }

    /// Opens what the call needs. Of the team, only the number of blocks is filled in.
    pub(super) fn arguments(&mut self, call: &Call, ports: &mut Ports) -> Result<LinkedArgs> {
        let Self { rank, ref cluster, layout, .. } = *self;
        let (Signature { collective, root, .. }, bytes) = (call.signature, call.signature.bytes());
        let strategy = self.menus[collective as usize]
            .get_or_insert_with(|| Menu::new(cluster, collective, &self.machine, &self.network))
            .choose(bytes);
        let lanes = match strategy {
            Strategy::Direct => (DIRECT_LINKS / cluster.ranks()).clamp(1, self.lanes),
            _ => self.lanes,
        };
        let program = match self.programs.entry((strategy, collective, root)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let plan = strategy.plan(cluster, collective, rank, root);
                vacant.insert(Program::new(
                    plan.expect("it is on the menu"),
                    &self.seats,
                    lanes,
                    ports,
                )?)
            }
        };

        let (datatype, chunks) = (kernel_type(call), program.plan.cut.chunks(bytes));
        let widening = (datatype.wire().size() / datatype.size()).ilog2();
        let cell_bytes = cell_bytes(&program.plan, layout.slot_bytes);
        let tiling = Tiling::new(chunks.stride, cell_bytes >> widening, lanes);
        program.open(tiling.lanes, ports)?;
        let (scalar, scalar_address) = match (call.signature.reduction, call.scalar) {
            (Reduction::PreMulSum, Scalar::Value(bits)) => (bits, 0),
            (Reduction::PreMulSum, Scalar::At(address)) => (0, address as u64),
            _ => (0, 0),
        };
        Ok(LinkedArgs {
            team: Team { blocks: tiling.lanes as u32, ..Team::zeroed() },
            call: call_args(call),
            scalar,
            scalar_address,
            pages: program.pages,
            stride: chunks.stride as u64,
            // The kernel subtracts from it as a signed number.
            end: chunks.end.min(isize::MAX as usize) as u64,
            interval: program.plan.interval as u32,
            rounds: program.plan.rounds(tiling.tiles) as u32,
            greeting_round: program.plan.greeting.round as u32,
            tile_bytes: tiling.tile_bytes as u32,
            cells: layout.cells as u32,
            cell_bytes: cell_bytes as u32,
            slot_bytes: layout.slot_bytes as u32,
            ranks: cluster.ranks() as u32,
            reductions: reductions(&call.signature),
            datatype: datatype as u8,
            wire: datatype.wire() as u8,
            widening: widening as u8,
            element_bytes: datatype.size() as u8,
        })
    }
}

impl Program {
    /// With room for the doors of `lanes`.
    fn new(plan: Plan, seats: &Seats, lanes: usize, ports: &mut Ports) -> Result<Self> {
        let (mut pages, mut doorways) = (Vec::new(), Vec::new());
        for draft in program::lower(&plan, seats) {
            let records = size_of_val(&draft.steps[..]) + size_of_val(&draft.places[..]);
            let mut spot =
                ports.reserve(records + lanes * draft.doorways.len() * size_of::<Door>())?;
            pages.push(Page {
                steps: spot.push(&draft.steps),
                places: spot.push(&draft.places),
                doors: spot.address(),
                step_count: draft.steps.len() as u16,
                place_count: draft.places.len() as u16,
                door_count: draft.doorways.len() as u32,
            });
            doorways.push((draft.doorways, spot));
        }
        let pages = ports.reserve(size_of_val(&pages[..]))?.push(&pages);
        Ok(Self { plan: Plan { steps: Vec::new(), ..plan }, pages, doorways, open_lanes: 0 })
    }

    fn open(&mut self, lanes: usize, ports: &mut Ports) -> Result<()> {
        for lane in self.open_lanes..lanes {
            let mut door = |&Doorway { peer, direction, last_place, greets }| {
                // Only the first lane greets, so the others need no link for that alone.
                if lane > 0 && last_place == NO_PLACE {
                    return Ok(Door::zeroed());
                }
                let door =
                    ports.door(Route { peer, traffic: Traffic::Collectives, lane }, direction)?;
                Ok(Door { last_place, leads: (greets && lane == 0).into(), ..door })
            };
            // All doors are opened before any is written, so that a failure leaves no lane half open.
            let pages = self.doorways.iter().map(|(page, _)| page.iter().map(&mut door).collect());
            let pages: Vec<Vec<Door>> = pages.collect::<Result<_>>()?;
            for ((_, spot), doors) in self.doorways.iter_mut().zip(pages) {
                spot.push(&doors);
            }
            self.open_lanes = lane + 1;
        }
        Ok(())
    }
}

/// The longest tile of the wire type. Half of it is whole lines too.
fn cell_bytes(plan: &Plan, slot_bytes: usize) -> usize {
    let room = (slot_bytes / plan.cells.max(1)).min(MESSAGE_BYTES / plan.message_tiles.max(1));
    room - room % (2 * LINE_BYTES)
}

impl Tiling {
    /// As few rounds as `longest` tiles allow, on as many of `lanes` as are worth their links.
    fn new(chunk_bytes: usize, longest: usize, lanes: usize) -> Self {
        let lanes = chunk_bytes.div_ceil(longest.min(MIN_LANE_BYTES)).min(lanes);
        let tiles = chunk_bytes.div_ceil(lanes * longest);
        let tile_bytes = chunk_bytes.div_ceil(lanes * tiles).next_multiple_of(LINE_BYTES);
        Self { lanes: chunk_bytes.div_ceil(tile_bytes).min(lanes), tiles, tile_bytes }
    }
}

/// Each op's reduction, as [`rccl_plan::Op`] defines it. A copy's is 0, the sum.
fn reductions(&Signature { datatype, reduction, .. }: &Signature) -> u32 {
    let unscaled = match reduction {
        Reduction::Average | Reduction::PreMulSum => Reduction::Sum,
        other => other,
    };
    let divides_last = reduction == Reduction::Average && datatype.is_integer();
    let (first, last) = if divides_last { (unscaled, reduction) } else { (reduction, unscaled) };
    let ops =
        [(OP_REDUCE, reduction), (OP_PARTIAL, first), (OP_MERGE, unscaled), (OP_FINISH, last)];
    ops.into_iter().map(|(op, reduction)| reduction_code(reduction, datatype) << (4 * op)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::links::tuning::LINKED_SLOT_BYTES;

    #[test]
    fn every_plan_fits_and_its_tiles_cover_the_chunk() {
        let split = Cluster::new(&Vec::from_iter((0..64 * 5).map(|rank| (rank / 64, rank))));
        let shapes = [(2, 1), (3, 64), (200, 1), (130, 8)]
            .map(|(nodes, each)| Cluster::uniform(nodes, each));
        for cluster in shapes.iter().chain([&split]) {
            let pairs =
                Strategy::ALL.into_iter().flat_map(|way| Collective::ALL.map(|kind| (way, kind)));
            for plan in pairs.filter_map(|(way, kind)| way.plan(cluster, kind, 0, 0)) {
                assert_eq!(program::lower(&plan, &Seats::NONE).len(), plan.interval);
                let longest = cell_bytes(&plan, LINKED_SLOT_BYTES) / 2;
                for bytes in [1, 4097, 135_168, (1 << 32) + 5] {
                    let stride = plan.cut.chunks(bytes).stride;
                    let tiling @ Tiling { lanes, tiles, tile_bytes } =
                        Tiling::new(stride, longest, 8);
                    let case = format!("{tiling:?} for {bytes} bytes on {} ranks", cluster.ranks());
                    assert!(lanes <= 8 && lanes * tiles * tile_bytes >= stride, "{case}");
                    assert!(
                        tile_bytes <= longest && tile_bytes.is_multiple_of(LINE_BYTES),
                        "{case}"
                    );
                }
            }
        }
    }
}
