//! Lowers a plan with links to the pages that its kernel reads.

use rccl_kernels::layout::{
    BULK_THREADS, LinkedPlace, LinkedStep, MAX_PROGRAM_WORDS, MAX_RANKS, NO_PLACE, OP_COPY,
    OP_FINISH, OP_MERGE, OP_PARTIAL, OP_REDUCE, PLACE_CELL, PLACE_INPUT, PLACE_LINK, PLACE_OUTPUT,
};
use rccl_plan::{Direction, Op, Place, Plan, Step};

use crate::scratch::Seats;

/// Each has a thread, and the team takes the rest.
const MAX_DOORS: usize = BULK_THREADS - MAX_RANKS;

/// A link that a page uses, in whichever lane.
pub(super) struct Doorway {
    pub(super) peer: usize,
    pub(super) direction: Direction,
    pub(super) last_place: u16,
    pub(super) greets: bool,
}

#[derive(Default)]
pub(super) struct Draft {
    pub(super) steps: Vec<LinkedStep>,
    pub(super) places: Vec<LinkedPlace>,
    pub(super) doorways: Vec<Doorway>,
}

/// The pages of `plan`.
pub(super) fn lower(plan: &Plan, seats: &Seats) -> Vec<Draft> {
    let mut pages = Vec::from_iter((0..plan.interval).map(|_| Draft::default()));
    plan.steps.iter().for_each(|step| pages[step.stage % plan.interval].push(step));
    for place in pages.iter_mut().flat_map(|page| &mut page.places) {
        if place.kind == PLACE_CELL as u8 {
            place.seat = seats.of_cell(plan, place.seat.into(), place.index as usize) as u8;
        }
    }
    for &peer in &plan.greeting.peers {
        for (delay, direction) in [Direction::Send, Direction::Receive].into_iter().enumerate() {
            let page = &mut pages[(plan.greeting.round + delay) % plan.interval];
            page.doorway(peer, direction).1.greets = true;
        }
    }
    let fits =
        |page: &Draft| page.places.len() <= MAX_PROGRAM_WORDS && page.doorways.len() <= MAX_DOORS;
    assert!(pages.iter().all(fits));
    pages
}

impl Draft {
    fn push(&mut self, step: &Step) {
        let is_output = |place: &Place| matches!(place, Place::Output { .. });
        let output =
            step.targets.iter().position(is_output).map_or(0, |at| step.sources.len() + at);
        let op = match step.op {
            Op::Copy => OP_COPY,
            Op::Reduce => OP_REDUCE,
            Op::Partial => OP_PARTIAL,
            Op::Merge => OP_MERGE,
            Op::Finish => OP_FINISH,
        };
        let first_place = self.places.len() as u16;
        let mut origin = 0;
        for &source in &step.sources {
            let place = self.name(source, Direction::Receive, step.op.reads_wire());
            self.places.push(LinkedPlace { origin, ..place });
            origin += u8::from(!matches!(source, Place::Link { .. }));
        }
        for &target in &step.targets {
            let place = self.name(target, Direction::Send, step.op.writes_wire());
            self.places.push(place);
        }
        self.steps.push(LinkedStep {
            stage: step.stage as u32,
            chunk: step.chunk as u32,
            op: op as u16,
            output: output as u16,
            first_place,
            sources: step.sources.len() as u8,
            targets: step.targets.len() as u8,
        });
    }

    /// The next place of the next step. A link's is chained to the one before it in the message.
    fn name(&mut self, place: Place, direction: Direction, is_wire: bool) -> LinkedPlace {
        let (own, mut previous) = (self.places.len() as u16, NO_PLACE);
        let (kind, index, seat) = match place {
            Place::Input { chunk, .. } => (PLACE_INPUT, chunk, 0),
            Place::Output { chunk, .. } => (PLACE_OUTPUT, chunk, 0),
            Place::Cell { rank, index } => (PLACE_CELL, index, rank),
            Place::Link { peer } => {
                let (index, doorway) = self.doorway(peer, direction);
                previous = std::mem::replace(&mut doorway.last_place, own);
                (PLACE_LINK, index, 0)
            }
        };
        LinkedPlace {
            index: index as u32,
            step: self.steps.len() as u16,
            previous,
            kind: kind as u8,
            seat: seat as u8,
            origin: 0,
            is_source: (direction == Direction::Receive).into(),
            is_wire: is_wire.into(),
        }
    }

    fn doorway(&mut self, peer: usize, direction: Direction) -> (usize, &mut Doorway) {
        let known =
            self.doorways.iter().position(|it| (it.peer, it.direction) == (peer, direction));
        let index = known.unwrap_or_else(|| {
            self.doorways.push(Doorway { peer, direction, last_place: NO_PLACE, greets: false });
            self.doorways.len() - 1
        });
        (index, &mut self.doorways[index])
    }
}
