//! The words through which the ranks' streams meet.
//!
//! Every value is a constant of its call, and whoever waited for a word clears it, so a graph can
//! replay any call. Streams write only the low half of a word that is waited for. Its high half
//! belongs to the waiter's host, which sets it to end all present and later waits.
//!
//! A call opens with each rank waiting until the stamp of the rank before it is at least its own.
//! Around the ring that holds only if all are equal, so ranks that disagree copy nothing.

use rccl_device::gpu::WordOperation::{self, *};
use rccl_device::{DataType, Reduction};
use rccl_plan::{Collective, Signature};

/// Two barriers in a row never share their flags: the first of a call has its own, and the others
/// take turns.
pub(crate) const FLAG_SETS: usize = 3;

/// One of a rank's words.
#[derive(Clone, Copy)]
pub(crate) enum Word {
    /// Its call's digest, until it has passed the first barrier.
    Stamp,
    /// Its call's [packed](pack) signature, until it has finished.
    Call,
    /// Its latest call's number, and above that how many calls the engines have had.
    Numbers,
    /// Its stream sets this before each call's last barrier, and its host clears it.
    HasCopied,
    /// Its host has released its stream.
    IsReleased,
    /// A peer has reached a barrier.
    Flag { set: usize, from: usize },
}

/// The shared host memory that `ranks` ranks need.
pub fn board_bytes(ranks: usize) -> usize {
    (ranks * row_bytes(ranks)).next_multiple_of(4096)
}

fn row_bytes(ranks: usize) -> usize {
    (8 * (5 + FLAG_SETS * ranks)).next_multiple_of(128)
}

/// The board as one rank's GPU or host addresses it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Board {
    pub(crate) address: usize,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
}

impl Board {
    pub(crate) fn address(&self, rank: usize, word: Word) -> usize {
        let index = match word {
            Word::Stamp => 0,
            Word::Call => 1,
            Word::Numbers => 2,
            Word::HasCopied => 3,
            Word::IsReleased => 4,
            Word::Flag { set, from } => 5 + set * self.ranks + from,
        };
        assert!(rank < self.ranks && 8 * index < row_bytes(self.ranks));
        self.address + rank * row_bytes(self.ranks) + 8 * index
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let Self { rank, ranks, .. } = *self;
        (1..ranks).map(move |distance| (rank + distance) % ranks)
    }

    /// The word that opens this rank's calls.
    pub(crate) fn previous_stamp(&self) -> usize {
        self.address((self.rank + self.ranks - 1) % self.ranks, Word::Stamp)
    }

    /// Holds a stream until all ranks have begun the same call.
    pub(crate) fn opening(
        &self,
        signature: &Signature,
        stamp: u32,
        numbers: [u32; 2],
    ) -> Vec<WordOperation> {
        let own = |word| self.address(self.rank, word);
        let show = [
            Write {
                address: own(Word::Numbers),
                value: u64::from(numbers[0]) | u64::from(numbers[1]) << 32,
            },
            Write { address: own(Word::Call), value: pack(signature) },
            WriteLow { address: own(Word::Stamp), value: stamp },
            WaitAtLeast { address: self.previous_stamp(), value: stamp.into() },
        ];
        let hide = WriteLow { address: own(Word::Stamp), value: 0 };
        show.into_iter().chain(self.barrier(0)).chain([hide]).collect()
    }

    /// Holds it until all have made the copies before their `number`-th barrier, counted from 1.
    pub(crate) fn pause(&self, number: usize) -> Vec<WordOperation> {
        self.barrier(1 + number % 2).collect()
    }

    /// The same for a call's last barrier.
    pub(crate) fn closing(&self, number: usize) -> Vec<WordOperation> {
        let set = |word, value| vec![Write { address: self.address(self.rank, word), value }];
        [set(Word::HasCopied, 1), self.pause(number), set(Word::Call, 0)].concat()
    }

    fn barrier(&self, set: usize) -> impl Iterator<Item = WordOperation> {
        let theirs =
            self.peers().map(move |peer| self.address(peer, Word::Flag { set, from: self.rank }));
        let ours = self.peers().map(move |from| self.address(self.rank, Word::Flag { set, from }));
        (theirs.map(|address| WriteLow { address, value: 1 }))
            .chain(ours.clone().map(|address| WaitAtLeast { address, value: 1 }))
            .chain(ours.map(|address| WriteLow { address, value: 0 }))
    }
}

/// A signature that does not reduce, in one word that is not 0.
fn pack(&Signature { collective, datatype, root, count, .. }: &Signature) -> u64 {
    (count as u64) << 14 | (root as u64) << 8 | (datatype as u64) << 4 | collective as u64
}

pub(crate) fn unpack(word: u64) -> Option<Signature> {
    let word = Some(word as usize).filter(|&word| word != 0)?;
    Some(Signature {
        collective: *Collective::ALL.get(word & 15)?,
        datatype: *DataType::ALL.get(word >> 4 & 15)?,
        reduction: Reduction::Sum,
        root: word >> 8 & 63,
        count: word >> 14,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_signature_survives_packing() {
        let signature = Signature {
            collective: Collective::AlltoAll,
            datatype: *DataType::ALL.last().unwrap(),
            reduction: Reduction::Sum,
            root: rccl_plan::MAX_NODE_RANKS - 1,
            count: Signature::MAX_BYTES,
        };
        assert_eq!(unpack(pack(&signature)), Some(signature));
        assert_eq!(unpack(0), None);
    }
}
