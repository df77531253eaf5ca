//! Calls as the user states them, and the checks that turn them into the executors'.

use rccl_device::{DataType, Reduction};
use rccl_plan::{Collective, Direction, Scalar, Signature};

use crate::Result;
use crate::error::{ensure, failure};
use crate::rank::Rank;

/// One rank's part in a collective.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Call(rccl_plan::Call);

impl Call {
    /// A sum, or a collective with root 0, until the other methods say otherwise. `count` is the
    /// number of elements in one block: see [`Collective::blocks`].
    #[inline]
    pub fn new(
        collective: Collective,
        input: usize,
        output: usize,
        count: usize,
        datatype: DataType,
    ) -> Self {
        let signature =
            Signature { collective, datatype, reduction: Reduction::Sum, root: 0, count };
        Self(rccl_plan::Call { signature, input, output, bias: None, scalar: Scalar::Value(0) })
    }

    /// How to combine elements. It is ignored by a collective that only copies.
    #[inline]
    pub fn reduction(mut self, reduction: Reduction) -> Self {
        if self.0.signature.collective.reduces() {
            self.0.signature.reduction = reduction;
        }
        self
    }

    /// Makes it a [`Reduction::PreMulSum`] with this rank's factor.
    #[inline]
    pub fn scaled(mut self, scalar: Scalar) -> Self {
        self.0.scalar = scalar;
        self.reduction(Reduction::PreMulSum)
    }

    /// It is ignored by a collective without a root.
    #[inline]
    pub fn root(mut self, root: usize) -> Self {
        if self.0.signature.collective.has_root() {
            self.0.signature.root = root;
        }
        self
    }

    /// For an all-reduce: `count` elements that this rank combines with its result.
    #[inline]
    pub fn bias(mut self, address: usize) -> Self {
        self.0.bias = Some(address);
        self
    }

    /// The call for the executor, or `None` if there is nothing to do.
    #[inline]
    pub(super) fn check(&self, rank: &Rank) -> Result<Option<rccl_plan::Call>> {
        let rccl_plan::Call { signature, input, output, bias, scalar } = self.0;
        let Signature { collective, datatype, root, count, .. } = signature;
        check_rank("root", root, rank)?;
        if count == 0 {
            return Ok(None);
        }
        let (inputs, outputs) = collective.blocks(rank.index, rank.size, root);
        // Every rank must refuse a count that is too large for the root.
        let (most_inputs, most_outputs) = collective.blocks(root, rank.size, root);
        length("count", count, most_inputs.max(most_outputs), datatype)?;
        let block = signature.bytes();
        // A copy moves bytes, from and to any address.
        let unit = if collective.reduces() { datatype } else { DataType::U8 };
        let input = Span::new("sendbuff", input, inputs * block, unit)?;
        let output = Span::new("recvbuff", output, outputs * block, unit)?;

        let own_block = |blocks| if blocks > 1 { rank.index * block } else { 0 };
        let is_in_place = || input.start + own_block(inputs) == output.start + own_block(outputs);
        ensure!(
            !input.overlaps(output) || is_in_place(),
            InvalidArgument,
            "sendbuff and recvbuff overlap, but not as the in-place form of {collective:?} does"
        );
        if let Some(bias) = bias {
            let is_all_reduce = collective == Collective::AllReduce;
            ensure!(is_all_reduce, InvalidArgument, "only an all-reduce takes a bias");
            let bias = Span::new("acc", bias, block, datatype)?;
            let is_apart = bias.start == output.start || !bias.overlaps(output);
            ensure!(is_apart, InvalidArgument, "acc overlaps recvbuff without being equal to it");
        }
        if let Scalar::At(address) = scalar {
            Span::new("scalar", address, datatype.size(), datatype)?;
        }
        Ok(Some(self.0))
    }
}

/// One end of a message. The k-th send from one rank to another meets the k-th receive.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Transfer {
    pub direction: Direction,
    pub peer: usize,
    pub address: usize,
    pub count: usize,
    pub datatype: DataType,
}

impl Transfer {
    pub(super) fn check(&self, rank: &Rank) -> Result<rccl_plan::Transfer> {
        let Self { direction, peer, address, count, datatype } = *self;
        check_rank("peer", peer, rank)?;
        let bytes = length("count", count, 1, datatype)?;
        Span::new(Names::of(direction).buffer, address, bytes, DataType::U8)?;
        Ok(rccl_plan::Transfer { direction, peer, address, bytes })
    }
}

/// One side of an uneven all-to-all: a block for each rank.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    /// What the offsets count from.
    pub address: usize,
    /// Each block's length, in elements.
    pub counts: &'a [usize],
    /// Each block's start, in elements.
    pub offsets: &'a [usize],
}

impl Blocks<'_> {
    pub(super) fn transfer(
        &self,
        direction: Direction,
        peer: usize,
        datatype: DataType,
    ) -> Result<rccl_plan::Transfer> {
        let Names { buffer, counts, offsets } = Names::of(direction);
        let (Some(&count), Some(&offset)) = (self.counts.get(peer), self.offsets.get(peer)) else {
            return Err(failure!(
                InvalidArgument,
                "{counts} or {offsets} has no entry for rank {peer}"
            ));
        };
        let bytes = length(counts, count, 1, datatype)?;
        // The offset of an empty block may be anything.
        let offset = length(offsets, if count == 0 { 0 } else { offset }, 1, datatype)?;
        let reach = Span::new(buffer, self.address, offset + bytes, DataType::U8)?;
        Ok(rccl_plan::Transfer { direction, peer, address: reach.start + offset, bytes })
    }
}

struct Names {
    buffer: &'static str,
    counts: &'static str,
    offsets: &'static str,
}

impl Names {
    fn of(direction: Direction) -> Self {
        match direction {
            Direction::Send => {
                Self { buffer: "sendbuff", counts: "sendcounts", offsets: "sdispls" }
            }
            Direction::Receive => {
                Self { buffer: "recvbuff", counts: "recvcounts", offsets: "rdispls" }
            }
        }
    }
}

#[inline]
fn check_rank(name: &str, value: usize, rank: &Rank) -> Result<()> {
    let last = rank.size - 1;
    ensure!(value <= last, InvalidArgument, "{name} is {value}, but the ranks are 0 to {last}");
    Ok(())
}

/// The bytes in `blocks` blocks of `count` elements.
#[inline]
pub(super) fn length(name: &str, count: usize, blocks: usize, datatype: DataType) -> Result<usize> {
    let bytes = count.saturating_mul(blocks * datatype.size());
    ensure!(
        bytes <= Signature::MAX_BYTES,
        InvalidArgument,
        "{name} has the value {count}, which makes a buffer of {datatype} larger than 2^48 bytes"
    );
    Ok(bytes)
}

/// A range of addresses that could be a buffer's.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    end: usize,
}

impl Span {
    #[inline(always)]
    fn new(name: &str, start: usize, bytes: usize, datatype: DataType) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self { start: 0, end: 0 });
        }
        ensure!(start != 0, InvalidArgument, "{name} is NULL");
        let is_aligned = start & (datatype.size() - 1) == 0;
        ensure!(
            is_aligned,
            InvalidArgument,
            "{name} is {start:#x}, which is not aligned for {datatype}"
        );
        let end = start.checked_add(bytes);
        let end =
            end.ok_or_else(|| failure!(InvalidArgument, "{name} runs past the last address"))?;
        Ok(Self { start, end })
    }

    #[inline]
    fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}
