//! What a user asks for, after the facade has checked it.

use std::fmt;

use rccl_device::{DataType, Reduction};

/// An operation that every rank of a communicator takes part in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Collective {
    AllReduce,
    Reduce,
    ReduceScatter,
    Broadcast,
    AllGather,
    Gather,
    Scatter,
    AlltoAll,
}

impl Collective {
    /// Every collective, indexed by its discriminant.
    #[doc(hidden)]
    pub const ALL: [Self; 8] = {
        use Collective::*;
        [AllReduce, Reduce, ReduceScatter, Broadcast, AllGather, Gather, Scatter, AlltoAll]
    };

    /// Whether it combines elements rather than copying them.
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter)
    }

    /// Whether one rank has a part of its own.
    pub const fn has_root(self) -> bool {
        matches!(self, Self::Reduce | Self::Broadcast | Self::Gather | Self::Scatter)
    }

    /// How many times `count` elements the input and the output of `rank` hold. 0 is unused.
    pub const fn blocks(self, rank: usize, ranks: usize, root: usize) -> (usize, usize) {
        let at_root = (rank == root) as usize;
        match self {
            Self::AllReduce => (1, 1),
            Self::Reduce => (1, at_root),
            Self::ReduceScatter => (ranks, 1),
            Self::Broadcast => (at_root, 1),
            Self::AllGather => (1, ranks),
            Self::Gather => (1, at_root * ranks),
            Self::Scatter => (at_root * ranks, 1),
            Self::AlltoAll => (ranks, ranks),
        }
    }
}

/// The part of a collective call that all ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The operation.
    pub collective: Collective,
    /// The type of its elements.
    pub datatype: DataType,
    /// `Sum` unless the collective reduces.
    pub reduction: Reduction,
    /// 0 unless the collective has a root.
    pub root: usize,
    /// Elements in one block, as the C API counts them: see [`Collective::blocks`].
    pub count: usize,
}

impl Signature {
    /// The bits that each encoded word uses. The rest are free for a sequence number.
    pub const WORD_BITS: u32 = 48;

    /// The most bytes that a buffer may hold.
    pub const MAX_BYTES: usize = (1 << Self::WORD_BITS) - 1;

    /// The bytes in one block.
    pub const fn bytes(&self) -> usize {
        self.count * self.datatype.size()
    }

    /// The form in which ranks show each other their calls. It loses nothing.
    pub const fn encode(&self) -> [u64; 2] {
        let kind = self.collective as u64 | (self.datatype as u64) << 4;
        [kind | (self.reduction as u64) << 8 | (self.root as u64) << 12, self.count as u64]
    }

    /// The inverse of [`Self::encode`].
    pub fn decode([kind, count]: [u64; 2]) -> Option<Self> {
        let nibble = |index: u32| (kind >> (4 * index)) as usize & 15;
        Some(Self {
            collective: *Collective::ALL.get(nibble(0))?,
            datatype: *DataType::ALL.get(nibble(1))?,
            reduction: *Reduction::ALL.get(nibble(2))?,
            root: (kind >> 12) as usize,
            count: count as usize,
        })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}(count {}, {}", self.collective, self.count, self.datatype)?;
        if self.collective.reduces() {
            write!(f, ", {}", self.reduction)?;
        }
        if self.collective.has_root() {
            write!(f, ", root {}", self.root)?;
        }
        f.write_str(")")
    }
}

/// One rank's factor in [`Reduction::PreMulSum`], of the call's element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scalar {
    /// The element's bits, in the low end.
    Value(u64),
    /// An address of the device, read when the call runs.
    At(usize),
}

/// One rank's part in a collective. Addresses are the device's; a reduction's are aligned to one element.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// What all ranks agree on. Its count is not 0.
    pub signature: Signature,
    /// Anything, if this rank has no input.
    pub input: usize,
    /// Anything, if this rank has no output. It overlaps the input only in the in-place form.
    pub output: usize,
    /// For an all-reduce: elements that this rank combines with its rounded result, by the call's
    /// reduction, or by addition after an average or a pre-multiplied sum. It may be the output.
    pub bias: Option<usize>,
    /// Read only by [`Reduction::PreMulSum`].
    pub scalar: Scalar,
}

/// Which way a [`Transfer`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Direction {
    Send,
    Receive,
}

/// One end of a message between two different ranks. The k-th send of a pair meets its k-th receive.
///
/// The transfers of a group progress together. If a group's k-th send to a peer and its k-th
/// receive from that peer have the same address and length, the exchange happens in place.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Which end this is.
    pub direction: Direction,
    /// The rank at the other end.
    pub peer: usize,
    /// The device's address of the data, with any alignment.
    pub address: usize,
    /// Its length, which both ends agree on. An empty message is matched like any other.
    pub bytes: usize,
}

/// A rank's send to itself, joined with its receive, or a put within its team. The ranges are disjoint.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct LocalCopy {
    pub from: usize,
    pub to: usize,
    pub bytes: usize,
}

/// A put to a rank of another team.
#[derive(Clone, Copy, Debug, Default)]
pub struct Put {
    /// The device's address of the data.
    pub from: usize,
    /// Its length.
    pub bytes: usize,
    /// The number of the window that it goes to.
    pub window: u64,
    /// Where it goes in the peer's part of that.
    pub offset: usize,
}

/// One end of a signal, whose peer may be the rank itself.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Signal {
    /// Arrives after `put`, and after all earlier copies, puts and signals to `peer`.
    Send { peer: usize, put: Option<Put> },
    /// Waits for `count` more signals than earlier waits have taken.
    Wait { peer: usize, count: u64 },
}

/// What one group holds for one communicator. The calls run in order, then the transfers and copies
/// at once; then the signals are sent, and only then are any waited for.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Work<'a> {
    pub calls: &'a [Call],
    pub transfers: &'a [Transfer],
    pub copies: &'a [LocalCopy],
    pub signals: &'a [Signal],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_survive_encoding_within_their_bits() {
        for collective in Collective::ALL {
            for datatype in DataType::ALL {
                for reduction in Reduction::ALL {
                    let (root, count) = (i32::MAX as usize, Signature::MAX_BYTES);
                    let signature = Signature { collective, datatype, reduction, root, count };
                    let words = signature.encode();
                    assert_eq!(words.map(|word| word >> Signature::WORD_BITS), [0, 0]);
                    assert_eq!(Signature::decode(words), Some(signature));
                }
            }
        }
    }
}
