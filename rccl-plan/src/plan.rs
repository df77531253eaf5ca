//! The description of an algorithm that everything else reads.
//!
//! # Rounds
//!
//! A *team* is the ranks of a node that share memory, which is normally all of them. A team works
//! in *rounds*. A rank starts a round when its team has finished the one before, and within a round
//! its steps may run in any order or at once.
//!
//! A buffer is cut into *chunks*, and each chunk into *tiles*. Stage `s` handles tile `t` in round
//! `t * interval + s`, so all stages are busy at once, each on another tile. A step is *active* in
//! a round if its chunk has bytes in that tile. Steps whose stages differ modulo the interval never
//! share a round, so an executor needs only one such *page* of a long plan at a time. Plans for one
//! team have an interval of 1, and so one page.
//!
//! What one round writes to a cell or a link, the next round reads.
//!
//! # Cells
//!
//! Within a team, tiles travel through *cells* in the ranks' scratch memory. Executors keep at least
//! two copies of each cell and take them in turn, by round. The last stage writes no cell and uses no
//! peer's buffer. So a call's last round needs no barrier after it: the first round of the next call
//! is the same round.
//!
//! If some of a team's GPUs may not use P2P, its scratch is in host memory. Each GPU then also has an
//! *annex* in its own memory, for the cells that only it and its P2P peers use.
//!
//! # Links
//!
//! Between teams, tiles travel through *links*: one FIFO for each sender, receiver and lane, of at
//! least [`Plan::FIFO_DEPTH`] slots. All that a round writes to one link is one *message*: the
//! tiles of the active steps that have the link as a target, in the order of the steps, each padded
//! to a boundary that the executor chooses. In the next round, the receiver's active steps with
//! that link as a source take the same tiles in the same order, each once. So both ends find every
//! offset with one cursor for each link, and a link that no active step names has no message.
//!
//! A round on a rank is then:
//!
//! 1. Wait for the team's barrier, for a message on each link that the round reads, and for a free
//!    slot on each link that it writes.
//! 2. Run the active steps.
//! 3. Send the messages, free the slots that were read, and arrive at the barrier.
//!
//! Every wait is for something that a peer does in an earlier round, so none can deadlock. All
//! ranks must cut a call into the same tiles and lanes. They do if they derive them from the call
//! and from the parts of the plan that are the same everywhere.
//!
//! # Disagreement
//!
//! A message has a header with the call's sequence number, its signature and the sender's scalar.
//! The receiver compares the first two with its own before it uses the payload. While it waits, it
//! looks at every message and barrier flag of the round that has come, not only the first that it
//! lacks. The [`Greeting`] makes sure that ranks which disagree meet in this way.

use std::collections::BTreeSet;

use crate::Direction;

/// Where a step reads or writes one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Place {
    /// A chunk of the input buffer of a rank of the team. Only zero-copy plans name another rank's.
    Input { rank: usize, chunk: usize },
    /// A chunk of the output buffer of a rank of the team. Only zero-copy plans name another rank's.
    Output { rank: usize, chunk: usize },
    /// A cell in the scratch memory of a rank of the team.
    Cell { rank: usize, index: usize },
    /// The next tile of the message from or to a rank of another team.
    Link { peer: usize },
}

impl Place {
    /// The rank whose memory it is in, counted within the team, or the rank in the communicator
    /// that a link leads to.
    pub const fn rank(self) -> usize {
        let (Self::Input { rank, .. }
        | Self::Output { rank, .. }
        | Self::Cell { rank, .. }
        | Self::Link { peer: rank }) = self;
        rank
    }
}

/// What a step makes of its sources.
///
/// Nodes exchange partial results in the *wire type*: bf16 for fp8, and otherwise the element type.
/// So a tile of fp8 has twice its bytes while it is of the wire type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Copies its one source.
    Copy,
    /// The whole reduction, where there is one node. Its sources are every rank's part, in rank
    /// order. In a pre-multiplied sum, a link's scalar is in its message's header, and the other
    /// sources are the team's ranks, in order.
    Reduce,
    /// Folds a node's ranks as [`Op::Reduce`] does, scalars included, and rounds to the wire type.
    /// A float average divides by the size of the communicator. An integer average only adds.
    Partial,
    /// Combines two values of the wire type into a third, or passes one on. Nothing is scaled or
    /// divided.
    Merge,
    /// Merges two values, and then rounds that value of the wire type to the element type. An
    /// integer average now divides by the size of the communicator.
    Finish,
}

impl Op {
    /// Whether its sources are of the wire type.
    pub const fn reads_wire(self) -> bool {
        matches!(self, Self::Merge | Self::Finish)
    }

    /// Whether its result is of the wire type.
    pub const fn writes_wire(self) -> bool {
        matches!(self, Self::Partial | Self::Merge)
    }
}

/// Reads a tile, or combines several, and writes the result to each target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// How many rounds it lags behind the first stage.
    pub stage: usize,
    /// The chunk whose length it has. Only [`Cut::Shards`] makes them differ.
    pub chunk: usize,
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub sources: Vec<Place>,
    /// What it writes. A copy in an all-reduce names the output first, if at all, so that one look
    /// tells whether a bias applies.
    pub targets: Vec<Place>,
}

impl Step {
    /// A step that has no target yet.
    pub(crate) fn new(
        stage: usize,
        chunk: usize,
        op: Op,
        sources: impl IntoIterator<Item = Place>,
    ) -> Self {
        Self { stage, chunk, op, sources: Vec::from_iter(sources), targets: Vec::new() }
    }

    pub(crate) fn copy(stage: usize, chunk: usize, source: Place) -> Self {
        Self::new(stage, chunk, Op::Copy, [source])
    }

    pub(crate) fn to(mut self, target: Place) -> Self {
        self.targets.push(target);
        self
    }

    /// Whether it does arithmetic.
    pub const fn reduces(&self) -> bool {
        !matches!(self.op, Op::Copy)
    }

    /// The room that it takes in a GPU's program, which splits arithmetic in four.
    pub fn words(&self) -> usize {
        self.sources.len() + self.targets.len() + if self.reduces() { 4 } else { 1 }
    }

    /// The ranks that it sends a tile to, or receives one from.
    pub fn links(&self, direction: Direction) -> impl Iterator<Item = usize> {
        let places = if direction == Direction::Send { &self.targets } else { &self.sources };
        places.iter().filter(|place| matches!(place, Place::Link { .. })).map(|link| link.rank())
    }
}

/// Messages that every call exchanges, whatever its kind, over links that connect all teams.
///
/// In `round`, the first lane sends a message to each of `peers`, even if no step writes to it, and
/// in the next round it expects one from each. No earlier round waits for a message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Greeting {
    pub round: usize,
    pub peers: Vec<usize>,
}

/// How buffers are cut into chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// A chunk is one block of `count` elements.
    Blocks,
    /// The only block is cut into this many chunks. The last ones may be short or empty.
    Shards(usize),
}

/// The chunks of one call, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunks {
    /// From the start of one chunk to the start of the next, and so the longest one's length.
    pub stride: usize,
    /// No chunk reaches past this offset.
    pub end: usize,
}

impl Cut {
    /// Shards start on a multiple of this, so that they share no cache line.
    const SHARD_ALIGNMENT: usize = 128;

    /// Cuts the only block into `shards`, or leaves it whole.
    pub(crate) const fn new(shards: usize) -> Self {
        if shards == 1 { Self::Blocks } else { Self::Shards(shards) }
    }

    /// The chunks in one block.
    pub const fn shards(self) -> usize {
        match self {
            Self::Blocks => 1,
            Self::Shards(shards) => shards,
        }
    }

    /// The chunks of a call whose blocks have `bytes`.
    pub const fn chunks(self, bytes: usize) -> Chunks {
        match self {
            Self::Blocks => Chunks { stride: bytes, end: usize::MAX },
            Self::Shards(shards) => Chunks {
                stride: bytes.div_ceil(shards).next_multiple_of(Self::SHARD_ALIGNMENT),
                end: bytes,
            },
        }
    }
}

impl Chunks {
    /// The length of one chunk.
    pub fn bytes(&self, chunk: usize) -> usize {
        self.end.saturating_sub(chunk * self.stride).min(self.stride)
    }
}

/// One rank's part in an algorithm, for any size. All but the steps and the peers that it greets is
/// the same on every rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// How the buffers are cut.
    pub cut: Cut,
    /// The number of stages.
    pub stages: usize,
    /// The rounds from the start of one tile to the start of the next.
    pub interval: usize,
    /// The cells that each rank provides. Each holds a tile of the wire type.
    pub cells: usize,
    /// How many of them, from the first on, lie in the annex.
    pub annexed: usize,
    /// No message holds more tiles than this.
    pub message_tiles: usize,
    /// Empty where there is one team.
    pub greeting: Greeting,
    /// The steps, ordered by stage.
    pub steps: Vec<Step>,
}

impl Plan {
    /// The fewest slots that a link's FIFO may have.
    pub const FIFO_DEPTH: usize = 2;

    /// No page of a plan with links has more [words](Step::words) than this.
    pub const PAGE_WORDS: usize = 576;

    /// A plan for one team.
    pub(crate) fn local(cut: Cut, stages: usize, cells: usize, steps: Vec<Step>) -> Self {
        let greeting = Greeting::default();
        Self { cut, stages, interval: 1, cells, annexed: 0, message_tiles: 0, greeting, steps }
    }

    /// Whether all its steps together, and a word for each stage, are no longer than a page.
    pub(crate) fn fits_a_page(&self) -> bool {
        self.steps.iter().map(Step::words).sum::<usize>() + self.stages < Self::PAGE_WORDS
    }

    /// The rounds of a call whose longest chunk has `tiles`, which is not 0.
    pub const fn rounds(&self, tiles: usize) -> usize {
        (tiles - 1) * self.interval + self.stages
    }

    /// The ranks that this one sends to or receives from, in order, greetings included.
    pub fn peers(&self, direction: Direction) -> Vec<usize> {
        let linked = self.steps.iter().flat_map(|step| step.links(direction));
        let peers: BTreeSet<_> = linked.chain(self.greeting.peers.iter().copied()).collect();
        peers.into_iter().collect()
    }
}
