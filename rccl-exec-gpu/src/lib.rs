//! Runs plans and point-to-point transfers on a GPU.
//!
//! An [`Executor`] is one rank of one communicator. It is given every rank's scratch memory,
//! already mapped, and from then on a collective is one kernel launch that allocates nothing.
//! It knows no transport and no other rank's host. If the communicator has other teams, it also
//! gets an [`Uplink`], and a call that is the first to need a link opens it.

mod collective;
mod executor;
mod fusion;
mod kernels;
mod lender;
mod links;
mod monitor;
mod order;
mod packets;
mod plans;
mod program;
mod scratch;
mod signals;
mod transfers;
mod tuning;

pub use executor::{Batch, Executor, submit};
pub use kernels::block_limit;
pub use links::Uplink;
pub use monitor::Monitor;
use rccl_kernels::layout;
use rccl_plan::{Fabric, Machine, Signature};
pub use scratch::Scratch;

static_assertions::const_assert_eq!(layout::MAX_RANKS, rccl_plan::MAX_NODE_RANKS);
static_assertions::const_assert_eq!(layout::SIGNATURE_BITS, Signature::WORD_BITS);

/// What an executor is set up with. A team must agree on all but `rank` and `order_graphs`.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// This rank's seat in its team.
    pub rank: usize,
    /// The ranks in the team.
    pub ranks: usize,
    /// Whether there are other teams. They must agree on `max_blocks`, `fabric` and `first_sequence`.
    pub has_links: bool,
    /// The most blocks in a launch: no more than any rank's [`block_limit`].
    pub max_blocks: usize,
    /// How the ranks are wired.
    pub fabric: Fabric,
    /// Whether float sums and products may leave the fixed order, where that is faster.
    pub reducing_rings: bool,
    /// Where the counters start. Tests set it near a power of two.
    pub first_sequence: u64,
    /// Whether to order each graph's replays with the calls outside that graph. If not, the user does.
    pub order_graphs: bool,
}

/// The scratch memory that each rank has to share with the others.
pub fn scratch_bytes(options: &Options) -> usize {
    if options.ranks == 1 && !options.has_links { 0 } else { scratch::Layout::new(options).bytes }
}

/// The [annex](rccl_plan::Plan::annexed) of each rank, unless the team is too large to have any.
pub fn annex_bytes(options: &Options) -> Option<usize> {
    let scratch::Layout { cells, rings, .. } = scratch::Layout::new(options);
    (2 * options.ranks <= layout::MAX_RANKS).then_some(rings - cells)
}

/// What the cost model is told about GPUs that are wired by `fabric`.
pub fn machine(fabric: Fabric) -> Machine {
    tuning::machine(fabric)
}

/// The result of an executor's operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an executor could not be set up, or could not enqueue work.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Device(#[from] rccl_device::Error),

    #[error(
        "this build has no kernels for {architecture} (it has: {built}); build it with \
         `cargo xtask dist`, which fetches a compiler, or with clang 20 or later on PATH"
    )]
    NoKernels { architecture: String, built: String },

    #[error(
        "{sharers} ranks share one {name}, which can run the kernels of only {room} at once; \
         spread the ranks over more GPUs"
    )]
    Crowded { sharers: usize, name: String, room: usize },

    #[error(
        "a group's streams for one communicator must all be outside a capture or all in the same one"
    )]
    MixedCaptures,

    #[error(
        "a group holds {count} sends and receives for one communicator, and the limit is {limit}; \
         split the group"
    )]
    TooManyTransfers { count: usize, limit: usize },

    #[error("could not start the thread that serves the network: {0}")]
    Proxy(std::io::Error),

    #[error("the communicator has closed its links")]
    HungUp,
}

impl Error {
    /// Whether the user asked for something impossible, in which case nothing was enqueued.
    pub fn is_usage(&self) -> bool {
        !matches!(self, Self::Device(_) | Self::Proxy(_))
    }
}
