//! One row of the table: what is called, and where each element of its result comes from.

use rccl::DataType;
use rccl::raw::{Collective, Reduction};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum Operation {
    AllReduce,
    Reduce,
    ReduceScatter,
    Broadcast,
    AllGather,
    Gather,
    Scatter,
    #[value(alias = "all_to_all")]
    Alltoall,
    #[value(alias = "send_recv")]
    Sendrecv,
}

impl Operation {
    /// `None` for the shift round a ring by sends and receives.
    pub(crate) fn collective(self) -> Option<Collective> {
        Some(match self {
            Self::AllReduce => Collective::AllReduce,
            Self::Reduce => Collective::Reduce,
            Self::ReduceScatter => Collective::ReduceScatter,
            Self::Broadcast => Collective::Broadcast,
            Self::AllGather => Collective::AllGather,
            Self::Gather => Collective::Gather,
            Self::Scatter => Collective::Scatter,
            Self::Alltoall => Collective::AlltoAll,
            Self::Sendrecv => return None,
        })
    }

    pub(super) fn reduces(self) -> bool {
        self.collective().is_some_and(Collective::reduces)
    }

    pub(super) fn has_root(self) -> bool {
        self.collective().is_some_and(Collective::has_root)
    }

    /// A size is that of the largest buffer of any rank.
    pub(crate) fn blocks_in_size(self, ranks: usize) -> usize {
        let (inputs, outputs) = self.blocks(0, ranks, 0);
        inputs.max(outputs)
    }

    /// nccl-tests' factor from the algorithm's bandwidth to a link's.
    pub(crate) fn bus_factor(self, ranks: usize) -> f64 {
        let foreign_share = (ranks - 1) as f64 / ranks as f64;
        match self {
            Self::AllReduce => 2.0 * foreign_share,
            Self::Reduce | Self::Broadcast | Self::Sendrecv => 1.0,
            _ => foreign_share,
        }
    }

    fn blocks(self, rank: usize, ranks: usize, root: usize) -> (usize, usize) {
        self.collective().map_or((1, 1), |collective| collective.blocks(rank, ranks, root))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Case {
    pub(super) operation: Operation,
    pub(super) datatype: DataType,
    pub(super) reduction: Reduction,
    pub(super) root: usize,
    /// Elements in a block, as the C API counts them.
    pub(super) count: usize,
    pub(super) ranks: usize,
}

/// What a block of the output must equal.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// Whose input; `None` for the reduction of all.
    pub(super) rank: Option<usize>,
    pub(super) block: usize,
}

impl Case {
    pub(super) fn block_bytes(&self) -> usize {
        self.count * self.datatype.size()
    }

    pub(super) fn size(&self) -> usize {
        self.block_bytes() * self.operation.blocks_in_size(self.ranks)
    }

    /// The blocks in the input and in the output of `rank`.
    pub(super) fn blocks(&self, rank: usize) -> (usize, usize) {
        self.operation.blocks(rank, self.ranks, self.root)
    }

    /// Where the input and the output of `rank` start in the one buffer of the in-place form.
    pub(super) fn in_place(&self, rank: usize) -> Option<(usize, usize)> {
        let own = rank * self.block_bytes();
        match self.operation {
            Operation::Sendrecv => None,
            Operation::AllGather | Operation::Gather => Some((own, 0)),
            Operation::ReduceScatter | Operation::Scatter => Some((0, own)),
            _ => Some((0, 0)),
        }
    }

    pub(super) fn origin(&self, rank: usize, output_block: usize) -> Origin {
        let (rank, block) = match self.operation {
            Operation::AllReduce | Operation::Reduce => (None, 0),
            Operation::ReduceScatter => (None, rank),
            Operation::Broadcast => (Some(self.root), 0),
            Operation::AllGather | Operation::Gather => (Some(output_block), 0),
            Operation::Scatter => (Some(self.root), rank),
            Operation::Alltoall => (Some(output_block), rank),
            Operation::Sendrecv => (Some((rank + self.ranks - 1) % self.ranks), 0),
        };
        Origin { rank, block }
    }
}
