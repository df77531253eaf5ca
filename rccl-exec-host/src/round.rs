//! Carries out the steps of one round.

use rccl_device::Reduction;
use rccl_device::link::Span;
use rccl_kernels::host::{self, Reducer, copy, copy_for_peer, copy_streaming, finish_streaming};
use rccl_plan::{Call, Chunks, Direction, Op, Place, Step};

use crate::direct::{Buffers, Direct, Unread};
use crate::mail::Mail;
use crate::program::Program;
use crate::protocol::{Barrier, Node};
use crate::scratch::{Header, LINE_PAIR, Scratch, data_offset};

/// A rank's output of this size would not stay in the cache anyway.
pub(crate) const STREAMING_BYTES: usize = 8 << 20;

/// A reduction that makes several passes does so on pieces that stay in the first-level cache.
const PIECE: usize = 4 << 10;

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

#[repr(align(64))]
struct Piece([u8; PIECE]);

/// Where a step puts its result.
#[derive(Clone, Copy)]
struct Target {
    address: usize,
    store: Store,
}

/// How a result reaches its target.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Store {
    Plain,
    ForPeer,
    Streaming,
    /// With what lies this far from the target added.
    Biased(usize),
}

/// Private memory for steps to work in.
pub(crate) struct Workspace {
    pub(crate) mail: Mail,
    pub(crate) sources: Vec<usize>,
    /// One for each source, in a pre-multiplied sum.
    scalars: Vec<u64>,
    targets: Vec<Target>,
    result: Box<Piece>,
    /// A tile for each source that only the kernel can read.
    fetched: Vec<u8>,
}

impl Workspace {
    pub(crate) fn new(mail: Mail) -> Self {
        let (sources, scalars, targets, fetched) = Default::default();
        Self { mail, sources, scalars, targets, result: Box::new(Piece([0; PIECE])), fetched }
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
        // SAFETY: the range lies in each chunk, and the verifier shows that nothing races.
        let step = |(step, offset, bytes)| unsafe { self.step(step, offset, bytes, space) };
        let result = self.active(round).try_for_each(step);
        if self.tiling.streams {
            finish_streaming();
        }
        result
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
    unsafe fn step(
        &self,
        step: &Step,
        offset: usize,
        bytes: usize,
        space: &mut Workspace,
    ) -> Result<(), Unread> {
        space.targets.clear();
        let local = step.targets.iter().filter(|place| !matches!(place, Place::Link { .. }));
        space.targets.extend(local.map(|&place| Target {
            address: self.address(place, self.barrier.writing(), offset),
            store: match (place, self.call.bias) {
                (Place::Cell { .. }, _) if self.scratch.ranks() > 1 => Store::ForPeer,
                (Place::Output { .. }, Some(bias)) => {
                    Store::Biased(bias.wrapping_sub(self.call.output))
                }
                (Place::Output { .. }, None) if self.tiling.streams => Store::Streaming,
                _ => Store::Plain,
            },
        }));

        space.sources.clear();
        for (index, &place) in step.sources.iter().enumerate() {
            let mut address = match place {
                Place::Link { .. } => space.mail.next_arrival(),
                _ => self.address(place, self.barrier.reading(), offset),
            };
            if !self.is_mapped(place) {
                if let (Op::Copy, &[only]) = (step.op, &space.targets[..]) {
                    // SAFETY: the target is ours to write.
                    return unsafe { self.direct.read(place.rank(), address, only.address, bytes) };
                }
                let room = space.fetched.len().max(step.sources.len() * bytes + LINE_PAIR);
                space.fetched.resize(room, 0);
                let start = (space.fetched.as_mut_ptr() as usize).next_multiple_of(LINE_PAIR);
                // SAFETY: `fetched` has room for a tile for each source.
                unsafe { self.direct.read(place.rank(), address, start + index * bytes, bytes)? };
                address = start + index * bytes;
            }
            space.sources.push(address);
        }

        if space.targets.len() < step.targets.len() {
            self.post(step, bytes, space);
        }
        if self.reducer.reduction == Reduction::PreMulSum && !step.op.reads_wire() {
            let mut team = self.reducer.scalars.iter();
            space.scalars.clear();
            space.scalars.extend(step.sources.iter().filter(|_| step.reduces()).map(|&place| {
                match place {
                    Place::Link { peer } => space.mail.links.scalar(peer),
                    _ => *team.next().expect("the other sources are the team's ranks"),
                }
            }));
        }
        // SAFETY: the caller's contract.
        unsafe { self.compute(step, bytes, space) };
        Ok(())
    }

    /// Adds the step's result to its messages, from a place that lasts until the next round.
    fn post(&self, step: &Step, bytes: usize, space: &mut Workspace) {
        let bytes = bytes * self.tiling.widenings(step.op).1;
        let is_readable = |target: &&Target| matches!(target.store, Store::Plain | Store::ForPeer);
        let address = match space.targets.iter().find(is_readable) {
            // The cells that we read are the peers' again as soon as we reach the barrier.
            _ if only_copies(step) && !matches!(step.sources[0], Place::Cell { .. }) => {
                space.sources[0]
            }
            Some(target) => target.address,
            None => {
                let address = space.mail.room_to_send(bytes);
                space.targets.insert(0, Target { address, store: Store::Plain });
                address
            }
        };
        step.links(Direction::Send).for_each(|peer| space.mail.send(peer, Span { address, bytes }));
    }

    /// # Safety
    /// The workspace holds the step's sources, scalars and targets, which are valid for `bytes` of
    /// elements. In place, a target is a source exactly.
    unsafe fn compute(&self, step: &Step, bytes: usize, space: &mut Workspace) {
        let Some((first, rest)) = space.targets.split_first() else { return };
        let (reducer, copies) =
            (Reducer { scalars: &space.scalars, ..self.reducer }, only_copies(step));
        let (source_widening, widening) = self.tiling.widenings(step.op);
        // A reduction goes straight to its first target, unless that takes more than a plain store.
        let straight = !copies && first.store == Store::Plain;
        let one_pass = copies || (straight && rest.is_empty());
        let piece = if one_pass { bytes } else { PIECE / widening };
        let mut done = 0;
        while done < bytes {
            let length = piece.min(bytes - done);
            let result = match (copies, straight) {
                (true, _) => space.sources[0],
                (false, true) => first.address + done * widening,
                (false, false) => space.result.0.as_mut_ptr() as usize,
            };
            // SAFETY: pieces of the step's own places.
            unsafe {
                match step.op {
                    _ if copies => {}
                    Op::Copy | Op::Reduce => reducer.reduce(&space.sources, result, length),
                    Op::Partial => reducer.partial(&space.sources, result, length),
                    Op::Merge => reducer.merge(&space.sources, result, length),
                    Op::Finish => reducer.finish(&space.sources, result, length),
                }
                for target in if straight { rest } else { &space.targets } {
                    let address = target.address + done * widening;
                    self.store(result, Target { address, ..*target }, length * widening);
                }
            }
            space.sources.iter_mut().for_each(|source| *source += length * source_widening);
            done += length;
        }
    }

    /// # Safety
    /// Both ranges are valid, and either the same or disjoint.
    unsafe fn store(&self, from: usize, target: Target, bytes: usize) {
        let to = target.address;
        // SAFETY: the caller's contract. A bias has the output's length.
        unsafe {
            match target.store {
                Store::Biased(distance) => {
                    self.reducer.unscaled().reduce(&[from, to.wrapping_add(distance)], to, bytes);
                }
                _ if from == to => {}
                Store::ForPeer => copy_for_peer(from as *const u8, to as *mut u8, bytes),
                Store::Streaming => copy_streaming(from as *const u8, to as *mut u8, bytes),
                Store::Plain => copy(from as *const u8, to as *mut u8, bytes),
            }
        }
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

fn only_copies(step: &Step) -> bool {
    step.op == Op::Copy || (step.op == Op::Merge && step.sources.len() == 1)
}
