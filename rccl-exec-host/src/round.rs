//! Carries out the steps of one round.

use std::ptr;

use rccl_kernels::host::{Reducer, copy_streaming, finish_streaming};
use rccl_plan::{Call, Chunks, Place, Step};

use crate::catalog::Program;
use crate::direct::{Buffers, Direct, Unread};
use crate::protocol::{Barrier, Node};
use crate::scratch::{Header, LINE_PAIR, Scratch, data_offset};

/// A rank's output of this size would not stay in the cache anyway.
pub(crate) const STREAMING_BYTES: usize = 8 << 20;

/// A step that makes several passes does so on pieces that stay in the first-level cache.
const PIECE: usize = 4 << 10;

/// How one call's data is cut up.
#[derive(Clone, Copy)]
pub(crate) struct Tiling {
    chunks: Chunks,
    tile: usize,
    /// From the start of a half to its first cell.
    first_cell: usize,
    streams: bool,
    pub(crate) rounds: usize,
}

impl Tiling {
    pub(crate) fn new(program: &Program, call: &Call, scratch: &Scratch) -> Self {
        let signature = &call.signature;
        let chunks = program.plan.cut.chunks(signature.bytes());
        let (tile, tiles) = match chunks.stride {
            ..=LINE_PAIR => (chunks.stride, 1),
            stride if stride <= program.tile => (stride.next_multiple_of(LINE_PAIR), 1),
            stride => (program.tile, stride.div_ceil(program.tile)),
        };
        let blocks = signature.collective.blocks(scratch.rank(), scratch.ranks(), signature.root).1;
        Self {
            chunks,
            tile,
            first_cell: data_offset::<Header>(program.cells * tile),
            streams: blocks * signature.bytes() >= STREAMING_BYTES,
            rounds: tiles + program.plan.stages - 1,
        }
    }
}

#[repr(align(64))]
struct Piece([u8; PIECE]);

/// Private memory for steps to work in.
pub(crate) struct Workspace {
    sources: Vec<usize>,
    result: Box<Piece>,
    /// A tile for each source that only the kernel can read.
    fetched: Vec<u8>,
}

impl Workspace {
    pub(crate) fn new(ranks: usize) -> Self {
        let result = Box::new(Piece([0; PIECE]));
        Self { sources: Vec::with_capacity(ranks), result, fetched: Vec::new() }
    }
}

pub(crate) struct Round<'a> {
    pub(crate) call: &'a Call,
    pub(crate) tiling: &'a Tiling,
    pub(crate) reducer: Reducer<'a>,
    pub(crate) scratch: &'a Scratch,
    pub(crate) barrier: &'a Barrier,
    pub(crate) direct: &'a Direct,
}

impl Round<'_> {
    /// # Safety
    /// The call's buffers are valid, the tiling is that of `steps`, and every rank has finished
    /// round `round - 1` of the same plan. Peers' buffers that it names have been borrowed.
    pub(crate) unsafe fn run(
        &self,
        steps: &[Step],
        round: usize,
        space: &mut Workspace,
    ) -> Result<(), Unread> {
        let Tiling { chunks, tile, streams, .. } = *self.tiling;
        let result = steps.iter().take_while(|step| step.stage <= round).try_for_each(|step| {
            let offset = (round - step.stage) * tile;
            match chunks.bytes(step.chunk).saturating_sub(offset).min(tile) {
                0 => Ok(()),
                // SAFETY: the range lies in each chunk, and the verifier shows that nothing races.
                bytes => unsafe { self.step(step, offset, bytes, space) },
            }
        });
        if streams {
            finish_streaming();
        }
        result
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
        let source = |place| self.address(place, self.barrier.reading(), offset);
        let target = |place| self.address(place, self.barrier.writing(), offset);

        space.sources.clear();
        for (index, &place) in step.sources.iter().enumerate() {
            let mut address = source(place);
            if !self.is_mapped(place) {
                if let (false, &[only]) = (step.reduces(), &step.targets[..]) {
                    // SAFETY: the target is ours to write.
                    return unsafe { self.direct.read(place.rank(), address, target(only), bytes) };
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

        // A reduction goes straight to its first target, unless that takes more than a plain store.
        let (first, rest) = (step.targets[0], &step.targets[1..]);
        let straight = step.reduces() && self.is_plain(first);
        let one_pass = rest.is_empty() && (straight || !step.reduces());
        let piece = if one_pass { bytes } else { PIECE };
        let mut done = 0;
        while done < bytes {
            let length = piece.min(bytes - done);
            let result = match (step.reduces(), straight) {
                (false, _) => space.sources[0],
                (true, true) => target(first) + done,
                (true, false) => space.result.0.as_mut_ptr() as usize,
            };
            // SAFETY: pieces of the step's own places. In place, a target is a source exactly.
            unsafe {
                if step.reduces() {
                    self.reducer.reduce(&space.sources, result, length);
                }
                for &place in if straight { rest } else { &step.targets } {
                    self.store(result, place, target(place) + done, length);
                }
            }
            space.sources.iter_mut().for_each(|source| *source += length);
            done += length;
        }
        Ok(())
    }

    /// # Safety
    /// Both ranges are valid, and either the same or disjoint. `to` lies in `place`.
    unsafe fn store(&self, from: usize, place: Place, to: usize, bytes: usize) {
        // SAFETY: the caller's contract. A bias has the output's length.
        unsafe {
            match (place, self.call.bias) {
                (Place::Output { .. }, Some(bias)) => {
                    let sources = [from, bias + (to - self.call.output)];
                    self.reducer.for_bias().reduce(&sources, to, bytes);
                }
                _ if from == to => {}
                (Place::Output { .. }, None) if self.tiling.streams => {
                    copy_streaming(from as *const u8, to as *mut u8, bytes);
                }
                _ => ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes),
            }
        }
    }

    fn is_plain(&self, target: Place) -> bool {
        matches!(target, Place::Cell { .. }) || (self.call.bias.is_none() && !self.tiling.streams)
    }

    fn is_mapped(&self, place: Place) -> bool {
        matches!(place, Place::Cell { .. })
            || place.rank() == self.scratch.rank()
            || self.direct.is_mapped(place.rank())
    }

    fn address(&self, place: Place, half: usize, offset: usize) -> usize {
        let Tiling { chunks, tile, first_cell, .. } = *self.tiling;
        let buffers = |rank| match rank == self.scratch.rank() {
            true => Buffers { input: self.call.input, output: self.call.output },
            false => self.direct.buffers(rank),
        };
        match place {
            Place::Input { rank, chunk } => buffers(rank).input + chunk * chunks.stride + offset,
            Place::Output { rank, chunk } => buffers(rank).output + chunk * chunks.stride + offset,
            Place::Cell { rank, index } => {
                self.scratch.half(rank, half) + first_cell + index * tile
            }
            Place::Link { .. } => unreachable!("a plan for one team has no links"),
        }
    }
}
