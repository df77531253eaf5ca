//! The host's side of the board.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rccl_device::Region;
use rccl_plan::{Fault, Progress, Signature};

use crate::board::{self, Board, FLAG_SETS, Word};

/// Two ranks' words cannot be read at one instant, but a real disagreement never changes.
const LOOKS: usize = 1000;
/// How long a kernel may still seem to wait for a rank that has gone on to its next call.
const SETTLING: Duration = Duration::from_secs(2);

/// Watches and releases one rank's stream from any thread. It never calls the runtime.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    board: Board,
    _memory: Region,
    /// Grows whenever a call is seen to have made its copies.
    advances: AtomicU64,
    /// A kernel's wait, and since when it has been for a rank that is in a call of ours.
    suspicion: Mutex<Option<(u64, Instant)>>,
}

impl Monitor {
    pub(crate) fn new(memory: Region, rank: usize, ranks: usize) -> Self {
        assert!(memory.bytes() >= crate::board_bytes(ranks));
        let board = Board { address: memory.address(), rank, ranks };
        let (advances, suspicion) = Default::default();
        Self(Arc::new(Shared { board, _memory: memory, advances, suspicion }))
    }

    /// Ends every wait, now and later. The calls then still make their copies.
    pub fn release(&self) {
        let board = &self.0.board;
        if !self.is_released(board.rank) {
            self.own(Word::HasCopied).store(0, SeqCst);
            self.own(Word::IsReleased).store(1, SeqCst);
        }
        let flags =
            (0..FLAG_SETS).flat_map(|set| board.peers().map(move |from| Word::Flag { set, from }));
        for address in
            flags.map(|flag| board.address(board.rank, flag)).chain([board.previous_stamp()])
        {
            // SAFETY: the high half of a word that we keep mapped, which no stream writes.
            unsafe { AtomicU32::from_ptr((address + 4) as *mut u32) }.store(1, SeqCst);
        }
    }

    /// Why this rank's calls cannot finish, or must not be believed. `departed` has a bit for each
    /// rank that will make no more, and `kernels` is what this rank's kernels wait for.
    pub fn fault(&self, departed: u64, kernels: &Progress) -> Option<Fault> {
        let peers = self.0.board.peers();
        // A released stream passes barriers that its peers have not reached.
        let has_run_blind =
            |peer| self.is_released(peer) && self.word(peer, Word::HasCopied).load(SeqCst) != 0;
        let is_lacked = |peer: usize| departed >> peer & 1 == 1 && self.awaits(peer);
        (peers.clone().find_map(|peer| self.disagreement(peer)))
            .or_else(|| self.split(kernels))
            .or_else(|| {
                Some(Fault::Departed {
                    peer: peers.clone().find(|&peer| has_run_blind(peer) || is_lacked(peer))?,
                })
            })
    }

    /// Who the stream is waiting for, if it is in a call.
    pub fn progress(&self) -> Option<Progress> {
        let Shared { board, advances, .. } = &*self.0;
        if !self.is_released(board.rank) {
            advances.fetch_add(self.own(Word::HasCopied).swap(0, SeqCst), SeqCst);
        }
        let call = Some(self.call(board.rank)?);
        let mut waiting_for = Vec::from_iter(
            (0..board.ranks).filter(|&peer| peer != board.rank && self.awaits(peer)),
        );
        // A rank that has begun the call is only held up by those that have not.
        if waiting_for.iter().any(|&peer| self.call(peer).is_none()) {
            waiting_for.retain(|&peer| self.call(peer).is_none());
        }
        // It must not be taken for the number of a kernel's wait.
        let stalls = !advances.load(SeqCst);
        Some(Progress { waiting_for, sequence: self.numbers().0, call, stalls })
    }

    /// How many calls the stream has begun, which kernels leave out when they count collectives.
    pub fn calls(&self) -> u64 {
        self.numbers().1
    }

    fn disagreement(&self, peer: usize) -> Option<Fault> {
        let rank = self.0.board.rank;
        let look = || [rank, peer].map(|rank| (self.stamp(rank), self.call(rank)));
        let seen @ [(our_stamp @ 1.., Some(ours)), (their_stamp @ 1.., Some(theirs))] = look()
        else {
            return None;
        };
        (our_stamp != their_stamp && (0..LOOKS).all(|_| look() == seen)).then(|| {
            match ours == theirs {
                true => Fault::Asymmetric { peer, call: ours },
                false => Fault::Mismatch { peer, sequence: self.numbers().0, ours, theirs },
            }
        })
    }

    /// A kernel here that waits for a rank whose stream waits for ours.
    fn split(&self, kernels: &Progress) -> Option<Fault> {
        let opener = kernels
            .waiting_for
            .iter()
            .find(|&&peer| peer < self.0.board.ranks && self.stamp(peer) != 0);
        let found = opener.and_then(|&peer| Some((peer, kernels.call?, self.call(peer)?)));
        let mut suspicion = self.0.suspicion.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = suspicion.take().filter(|&(stall, _)| stall == kernels.stalls);
        let (peer, ours, theirs) = found?;
        let (_, since) = suspicion.insert(earlier.unwrap_or((kernels.stalls, Instant::now())));
        (since.elapsed() >= SETTLING).then(|| match ours == theirs {
            true => Fault::Asymmetric { peer, call: ours },
            false => Fault::Mismatch { peer, sequence: kernels.sequence, ours, theirs },
        })
    }

    fn awaits(&self, peer: usize) -> bool {
        let rank = self.0.board.rank;
        let has_flag =
            |set, from, to| self.word(to, Word::Flag { set, from }).load(SeqCst) as u32 != 0;
        let is_absent = self.stamp(rank) != 0 && self.stamp(peer) == 0 && !has_flag(0, peer, rank);
        let is_late = |set| has_flag(set, rank, peer) && !has_flag(set, peer, rank);
        self.call(rank).is_some() && (is_absent || (0..FLAG_SETS).any(is_late))
    }

    fn stamp(&self, rank: usize) -> u32 {
        self.word(rank, Word::Stamp).load(SeqCst) as u32
    }

    fn call(&self, rank: usize) -> Option<Signature> {
        board::unpack(self.word(rank, Word::Call).load(SeqCst))
    }

    fn numbers(&self) -> (u64, u64) {
        let numbers = self.own(Word::Numbers).load(SeqCst);
        (numbers & u64::from(u32::MAX), numbers >> 32)
    }

    fn is_released(&self, rank: usize) -> bool {
        self.word(rank, Word::IsReleased).load(SeqCst) != 0
    }

    fn own(&self, word: Word) -> &AtomicU64 {
        self.word(self.0.board.rank, word)
    }

    fn word(&self, rank: usize, word: Word) -> &AtomicU64 {
        // SAFETY: an aligned word of the memory that we keep mapped, only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.0.board.address(rank, word) as *mut u64) }
    }
}
