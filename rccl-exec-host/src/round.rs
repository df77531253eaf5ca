//! Turns the steps of one round into tasks and messages.

use rccl_device::Reduction;
use rccl_device::link::Span;
use rccl_kernels::host::{self, Reducer};
use rccl_plan::{Call, Chunks, Direction, Op, Place, Step};

use crate::direct::{Buffers, Direct, Unread};
use crate::handover::Handover;
use crate::mail::Mail;
use crate::program::Program;
use crate::protocol::{Barrier, Node};
use crate::scratch::{Header, LINE_PAIR, Scratch, data_offset};
use crate::task::{Store, Target, Task, Tasks};

/// A rank's output of this size would not stay in the cache anyway.
pub(crate) const STREAMING_BYTES: usize = 8 << 20;

/// Whether an output of `bytes` bypasses the cache. Tests take that path on every CPU.
#[inline]
pub(crate) fn streams(bytes: usize) -> bool {
    bytes >= STREAMING_BYTES && (cfg!(test) || host::streaming_pays())
}

/// How one call's data is cut up.
#[derive(Clone, Copy)]
pub(crate) struct Tiling {
    chunks: Chunks,
    tile: usize,
    /// How many times longer a tile of the wire type is.
    widening: usize,
    /// From the start of a half to its first cell.
    first_cell: usize,
    streams: bool,
    pub(crate) rounds: usize,
}

impl Tiling {
    #[inline]
    pub(crate) fn new(program: &Program, call: &Call) -> Self {
        let (plan, signature) = (&program.plan, &call.signature);
        let has_wire = plan.message_tiles > 0 && signature.collective.reduces();
        let widens = has_wire && signature.datatype.wire() != signature.datatype;
        let (widening, longest) = if widens { (2, program.tile / 2) } else { (1, program.tile) };
        let chunks = plan.cut.chunks(signature.bytes());
        let (tile, tiles) = match chunks.stride {
            ..=LINE_PAIR => (chunks.stride, 1),
            stride if stride <= longest => (stride.next_multiple_of(LINE_PAIR).min(longest), 1),
            stride => (longest, stride.div_ceil(longest)),
        };
        Self {
            chunks,
            tile,
            widening,
            first_cell: data_offset::<Header>(plan.cells * tile * widening),
            streams: streams(program.outputs * signature.bytes()),
            rounds: plan.rounds(tiles),
        }
    }

    /// From the start of a half to a cell.
    pub(crate) fn cell(&self, index: usize) -> usize {
        self.first_cell + index * self.tile * self.widening
    }

    /// How many times longer than a tile the sources of `op` are, and its result.
    fn widenings(&self, op: Op) -> (usize, usize) {
        let factor = |is_wire| if is_wire { self.widening } else { 1 };
        (factor(op.reads_wire()), factor(op.writes_wire()))
    }
}

/// A rank's private means to run rounds.
pub(crate) struct Workspace {
    pub(crate) mail: Mail,
    pub(crate) handover: Handover,
    tasks: Tasks,
}

impl Workspace {
    pub(crate) fn new(mail: Mail) -> Self {
        Self { mail, handover: Handover::default(), tasks: Tasks::new() }
    }
}

pub(crate) struct Round<'a> {
    pub(crate) call: &'a Call,
    pub(crate) program: &'a Program,
    pub(crate) tiling: &'a Tiling,
    /// Its scalars are the team's.
    pub(crate) reducer: Reducer<'a>,
    pub(crate) scratch: &'a Scratch,
    pub(crate) barrier: &'a Barrier,
    pub(crate) direct: &'a Direct,
}

impl Round<'_> {
    /// # Safety
    /// The call's buffers are valid, the tiling is the program's, and the team has finished round
    /// `round - 1` of it, whose messages have all gone and come. Peers' buffers that it names have
    /// been borrowed.
    pub(crate) unsafe fn run(&self, round: usize, space: &mut Workspace) -> Result<(), Unread> {
        space.tasks.clear();
        // SAFETY: the range lies in each chunk, and the verifier shows that nothing races.
        unsafe {
            for (step, offset, bytes) in self.active(round) {
                self.add_task(step, offset, bytes, space)?;
            }
            space.tasks.run(self.reducer);
        }
        Ok(())
    }

    /// Says where the tiles that the round after `round` reads are to land, and adds the greetings.
    pub(crate) fn prepare_mail(&self, round: usize, mail: &mut Mail) {
        let greeting = &self.program.plan.greeting;
        for &peer in greeting.peers.iter().filter(|_| round == greeting.round) {
            mail.send(peer, Span { address: 0, bytes: 0 });
            mail.expect_greeting(peer);
        }
        for (step, offset, bytes) in self.active(round + 1) {
            let output = step.targets.iter().find(|place| matches!(place, Place::Output { .. }));
            let output = output.filter(|_| step.op == Op::Copy && self.call.bias.is_none());
            let home = output.map(|&place| self.address(place, 0, offset));
            for peer in step.links(Direction::Receive) {
                mail.expect(peer, bytes * self.tiling.widenings(step.op).0, home);
            }
        }
    }

    /// The steps that have bytes in `round`, with their offset in the chunk and their number.
    fn active(&self, round: usize) -> impl Iterator<Item = (&Step, usize, usize)> {
        let Tiling { chunks, tile, .. } = *self.tiling;
        self.program.steps(round).filter_map(move |(step, index)| {
            let bytes = chunks.bytes(step.chunk).saturating_sub(index * tile).min(tile);
            (bytes > 0).then_some((step, index * tile, bytes))
        })
    }

    /// # Safety
    /// The step may now read and write those `bytes` of its places.
    unsafe fn add_task(
        &self,
        step: &Step,
        offset: usize,
        bytes: usize,
        Workspace { mail, handover, tasks }: &mut Workspace,
    ) -> Result<(), Unread> {
        let task = tasks.add();
        task.fold = (!only_copies(step)).then_some(step.op);
        task.widenings = self.tiling.widenings(step.op);
        for &place in step.targets.iter().filter(|place| !matches!(place, Place::Link { .. })) {
            let address = self.address(place, self.barrier.writing(), offset);
            let bias = self.call.bias.filter(|_| matches!(place, Place::Output { .. }));
            let store = match place {
                // SAFETY: the caller's contract, and no step reads the half that is being written.
                Place::Cell { .. } if self.scratch.ranks() > 1 => unsafe {
                    handover.store_for(address, bytes)
                },
                Place::Output { .. } if self.tiling.streams && bias.is_none() => Store::Streaming,
                _ => Store::Plain,
            };
            let to_bias = bias.map(|bias| bias.wrapping_sub(self.call.output));
            task.targets.push(Target { address, store, to_bias });
        }

        for (index, &place) in step.sources.iter().enumerate() {
            let mut address = match place {
                Place::Link { .. } => mail.next_arrival(),
                _ => self.address(place, self.barrier.reading(), offset),
            };
            if !self.is_mapped(place) {
                if let (Op::Copy, &[only]) = (step.op, &task.targets[..]) {
                    // SAFETY: the target is ours to write.
                    return unsafe { self.direct.read(place.rank(), address, only.address, bytes) };
                }
                let room = task.fetched.len().max(step.sources.len() * bytes + LINE_PAIR);
                task.fetched.resize(room, 0);
                let start = (task.fetched.as_mut_ptr() as usize).next_multiple_of(LINE_PAIR);
                // SAFETY: `fetched` has room for a tile for each source.
                unsafe { self.direct.read(place.rank(), address, start + index * bytes, bytes)? };
                address = start + index * bytes;
            }
            task.sources.push(address);
        }

        task.bytes = bytes;
        if task.targets.len() < step.targets.len() {
            post(step, task, mail);
        }
        if self.reducer.reduction == Reduction::PreMulSum && !step.op.reads_wire() {
            let mut team = self.reducer.scalars.iter();
            task.scalars.extend(step.sources.iter().filter(|_| step.reduces()).map(|&place| {
                match place {
                    Place::Link { peer } => mail.links.scalar(peer),
                    _ => *team.next().expect("the other sources are the team's ranks"),
                }
            }));
        }
        Ok(())
    }

    fn is_mapped(&self, place: Place) -> bool {
        matches!(place, Place::Cell { .. } | Place::Link { .. })
            || place.rank() == self.scratch.rank()
            || self.direct.is_mapped(place.rank())
    }

    fn address(&self, place: Place, half: usize, offset: usize) -> usize {
        let chunks = self.tiling.chunks;
        let buffers = |rank| match rank == self.scratch.rank() {
            true => Buffers { input: self.call.input, output: self.call.output },
            false => self.direct.buffers(rank),
        };
        match place {
            Place::Input { rank, chunk } => buffers(rank).input + chunk * chunks.stride + offset,
            Place::Output { rank, chunk } => buffers(rank).output + chunk * chunks.stride + offset,
            Place::Cell { rank, index } => self.scratch.half(rank, half) + self.tiling.cell(index),
            Place::Link { .. } => unreachable!("a plan for one team has no links"),
        }
    }
}

/// Adds the step's result to its messages, from a place that lasts until the next round.
fn post(step: &Step, task: &mut Task, mail: &mut Mail) {
    let bytes = task.bytes * task.widenings.1;
    let is_readable =
        |target: &&Target| target.store != Store::Streaming && target.to_bias.is_none();
    let address = match task.targets.iter().find(is_readable) {
        // The cells that we read are the peers' again as soon as we reach the barrier.
        _ if only_copies(step) && !matches!(step.sources[0], Place::Cell { .. }) => task.sources[0],
        Some(target) => target.address,
        None => {
            let address = mail.room_to_send(bytes);
            task.targets.insert(0, Target { address, store: Store::Plain, to_bias: None });
            address
        }
    };
    step.links(Direction::Send).for_each(|peer| mail.send(peer, Span { address, bytes }));
}

fn only_copies(step: &Step) -> bool {
    step.op == Op::Copy || (step.op == Op::Merge && step.sources.len() == 1)
}
