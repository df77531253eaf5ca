//! One collective call: its arguments, and what its buffers hold before and after.

mod staged;

use std::fmt;

pub(crate) use self::staged::{Staged, attempt, check};
use crate::reference::{Image, Op, Pattern, Type, Values, hash};
use crate::system::Memory;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Call {
    AllReduce,
    AllReduceWithBias,
    Reduce,
    ReduceScatter,
    Broadcast,
    Bcast,
    AllGather,
    Gather,
    Scatter,
    AlltoAll,
    AllToAll,
    AlltoAllv,
    AllToAllv,
    /// A group that sends to the next rank and receives from the one before.
    SendRecv,
}

use Call::*;

impl Call {
    pub(crate) const REDUCTIONS: [Self; 4] = [AllReduce, AllReduceWithBias, Reduce, ReduceScatter];
    pub(crate) const COPIES: [Self; 7] =
        [Broadcast, AllGather, Gather, Scatter, AlltoAll, AlltoAllv, SendRecv];
    pub(crate) const OLD_SPELLINGS: [Self; 3] = [Bcast, AllToAll, AllToAllv];

    /// Every collective, in one spelling.
    pub(crate) fn all() -> impl Iterator<Item = Self> + Clone {
        Self::REDUCTIONS.into_iter().chain(Self::COPIES)
    }

    /// The values of `in_place` that it allows.
    pub(crate) fn placements(self) -> &'static [bool] {
        match self {
            Bcast => &[true],
            AlltoAll | AllToAll | SendRecv => &[false],
            _ => &[false, true],
        }
    }

    pub(crate) fn has_root(self) -> bool {
        matches!(self, Reduce | Broadcast | Bcast | Gather | Scatter)
    }

    /// How many times `count` its larger buffer holds.
    pub(crate) fn blocks(self, size: usize) -> usize {
        match self {
            AllReduce | AllReduceWithBias | Reduce | Broadcast | Bcast | SendRecv => 1,
            _ => size,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(crate) call: Call,
    pub(crate) dtype: Type,
    /// The call's own argument; for AlltoAllv, about the mean of its counts.
    pub(crate) count: usize,
    pub(crate) op: Op,
    pub(crate) root: usize,
    pub(crate) in_place: bool,
    /// Of the input and of the output. These and the offsets may differ between ranks.
    pub(crate) memory: [Memory; 2],
    /// The bytes by which the input and the output miss a 64-byte boundary.
    pub(crate) offsets: [usize; 2],
    /// Whether a buffer that this rank does not use is always passed, and never NULL.
    pub(crate) passes_unused: bool,
}

impl Case {
    pub(crate) fn new(call: Call, dtype: Type, count: usize) -> Self {
        let (in_place, memory) = (call.placements()[0], [Memory::Plain; 2]);
        Self {
            call,
            dtype,
            count,
            op: Op::Sum,
            root: 0,
            in_place,
            memory,
            offsets: [0; 2],
            passes_unused: false,
        }
    }

    /// A case whose larger buffer has about this many bytes, and an odd count.
    pub(crate) fn of_bytes(call: Call, dtype: Type, bytes: usize, size: usize) -> Self {
        Self::new(call, dtype, (bytes / dtype.size() / call.blocks(size)) | 1)
    }

    /// Picks the operator, root and placement from a seed, which all ranks must share.
    pub(crate) fn varied(self, seed: usize, size: usize) -> Self {
        let pick = |what, choices: usize| hash([seed, self.count, what]) as usize % choices;
        let placements = self.call.placements();
        let reduces = Call::REDUCTIONS.contains(&self.call);
        Self {
            op: if reduces { Op::ALL[pick(0, Op::ALL.len())] } else { Op::Sum },
            root: pick(1, size),
            in_place: placements[pick(2, placements.len())],
            ..self
        }
    }

    /// What `rank` passes in, and what it must get out.
    fn images(&self, rank: usize, values: &Values) -> (Image, Image) {
        let (count, root, inputs, size) =
            (self.count, self.root, &values.inputs, values.inputs.len());
        let nothing = |count| Image::poison(self.dtype, count);
        let on_root = |image: Image| if rank == root { image } else { nothing(image.count) };
        let (one_block, all_blocks) = (inputs[rank].take(count), inputs[rank].take(size * count));
        let my_block = |pattern: &Pattern| pattern.skip(rank * count);
        let from_each = |block: &dyn Fn(&Pattern) -> Pattern| {
            let place = |image: Image, peer| image.with(peer * count, count, block(&inputs[peer]));
            (0..size).fold(nothing(0), place)
        };
        match self.call {
            AllReduce => (one_block, values.reduced.take(count)),
            AllReduceWithBias => (one_block, values.biased.take(count)),
            Reduce => (one_block, on_root(values.reduced.take(count))),
            ReduceScatter => (all_blocks, my_block(&values.reduced).take(count)),
            Broadcast | Bcast => (on_root(one_block), inputs[root].take(count)),
            AllGather => (one_block, from_each(&Pattern::clone)),
            Gather => (one_block, on_root(from_each(&Pattern::clone))),
            Scatter => (on_root(all_blocks), my_block(&inputs[root]).take(count)),
            AlltoAll | AllToAll => (all_blocks, from_each(&my_block)),
            SendRecv => (one_block, inputs[(rank + size - 1) % size].take(count)),
            AlltoAllv | AllToAllv => {
                let image = |blocks: Blocks, source: &dyn Fn(usize) -> Pattern| {
                    (0..size).fold(nothing(0), |image, peer| {
                        image.with(blocks.starts[peer], blocks.counts[peer], source(peer))
                    })
                };
                let (sent, received) = self.blocks(rank, size);
                let message = |from: usize, to: usize| inputs[from].skip(to * 131);
                (image(sent, &|to| message(rank, to)), image(received, &|from| message(from, rank)))
            }
        }
    }

    /// Where the input and the output start in the one buffer of an in-place call.
    fn in_place_starts(&self, rank: usize) -> (usize, usize) {
        match self.call {
            AllGather | Gather => (rank * self.count, 0),
            ReduceScatter | Scatter => (0, rank * self.count),
            _ => (0, 0),
        }
    }

    /// The blocks that AlltoAllv sends and receives: uneven, a quarter of them empty, with gaps.
    /// In place they coincide; otherwise the received ones lie in reverse order.
    fn blocks(&self, rank: usize, size: usize) -> (Blocks, Blocks) {
        let count = |from: usize, to: usize| {
            let (a, b) = if self.in_place { (from.min(to), from.max(to)) } else { (from, to) };
            let draw = hash([self.count, a, b]) as usize;
            if draw.is_multiple_of(4) { 0 } else { draw / 4 % (2 * self.count + 1) }
        };
        let sent = Blocks::new((0..size).map(|to| count(rank, to)).collect(), false);
        (sent, Blocks::new((0..size).map(|from| count(from, rank)).collect(), !self.in_place))
    }
}

/// One side of an AlltoAllv, in elements and by peer.
struct Blocks {
    counts: Vec<usize>,
    starts: Vec<usize>,
}

impl Blocks {
    fn new(counts: Vec<usize>, reversed: bool) -> Self {
        let start = |peer: usize| {
            let earlier = if reversed { &counts[peer + 1..] } else { &counts[..peer] };
            earlier.iter().map(|count| count + count % 3).sum()
        };
        Self { starts: (0..counts.len()).map(start).collect(), counts }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} of {} {:?}", self.call, self.count, self.dtype)?;
        if Call::REDUCTIONS.contains(&self.call) {
            write!(f, ", {:?}", self.op)?;
        }
        if self.call.has_root() {
            write!(f, ", root {}", self.root)?;
        }
        if self.in_place {
            write!(f, ", in place")?;
        }
        if self.memory != [Memory::Plain; 2] {
            write!(f, ", memory {:?}", self.memory)?;
        }
        if self.offsets != [0; 2] {
            write!(f, ", offsets {:?}", self.offsets)?;
        }
        Ok(())
    }
}
