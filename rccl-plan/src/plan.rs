//! The description of an algorithm that everything else reads.
//!
//! The ranks of a node work in *rounds*. A rank starts a round when every rank has finished the one
//! before, and within a round its steps may run in any order or at once.
//!
//! A buffer is cut into *chunks*, and each chunk into *tiles*. Stage `s` handles tile `t` in round
//! `t + s`, so all stages are busy at once, each on another tile.
//!
//! Tiles travel through *cells* in the ranks' scratch memory, which every rank of the node can
//! address. What one round writes to a cell, the next round reads. Executors keep two copies of
//! each cell and alternate by round. The last round of a call writes no cell, so it needs no
//! barrier after it: the first round of the next call is the same round.

/// Where a step reads or writes one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Place {
    /// A chunk of a rank's input buffer. Only zero-copy plans name another rank's.
    Input { rank: usize, chunk: usize },
    /// A chunk of a rank's output buffer. Only zero-copy plans name another rank's.
    Output { rank: usize, chunk: usize },
    /// A cell in a rank's scratch memory.
    Cell { rank: usize, index: usize },
}

impl Place {
    /// The rank whose memory it is in.
    pub const fn rank(self) -> usize {
        let (Self::Input { rank, .. } | Self::Output { rank, .. } | Self::Cell { rank, .. }) = self;
        rank
    }
}

/// Reads a tile, or reduces several, and writes the result to each target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// How many rounds it lags behind the first stage.
    pub stage: usize,
    /// The chunk whose length it has. Only [`Cut::Shards`] makes them differ.
    pub chunk: usize,
    /// Whether it applies the call's reduction. Its sources are then every rank's part, in rank
    /// order. Otherwise it copies its one source.
    pub reduces: bool,
    /// What it reads.
    pub sources: Vec<Place>,
    /// What it writes.
    pub targets: Vec<Place>,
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

/// One rank's part in an algorithm, for any size. All but the steps is the same on every rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// How the buffers are cut.
    pub cut: Cut,
    /// The number of stages. A call of `t` tiles takes `t + stages - 1` rounds.
    pub stages: usize,
    /// The cells that each rank provides.
    pub cells: usize,
    /// The steps, ordered by stage.
    pub steps: Vec<Step>,
}
