//! All the lock-free synchronisation between ranks.
//!
//! It takes its atomics from `crate::sync` and finds them through traits, so that
//! `tests/protocol.rs` model-checks this very file. Zeroed memory is the initial state.

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, AtomicU64, fence, futex_wait, futex_wake, yield_now};
use std::time::Duration;

/// A set of a node's ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranks(pub(crate) u64);

impl Ranks {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn only(rank: usize) -> Self {
        Self(1 << rank)
    }

    pub(crate) fn contains(self, rank: usize) -> bool {
        self.0 >> rank & 1 == 1
    }

    pub(crate) fn remove(&mut self, rank: usize) {
        self.0 &= !(1 << rank);
    }

    pub(crate) fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let lowest = (self != Self::NONE).then_some(self.0.trailing_zeros() as usize)?;
            self.remove(lowest);
            Some(lowest)
        })
    }
}

impl FromIterator<usize> for Ranks {
    fn from_iter<I: IntoIterator<Item = usize>>(ranks: I) -> Self {
        Self(ranks.into_iter().fold(0, |set, rank| set | 1 << rank))
    }
}

/// Where a rank sleeps. It arms the bell, looks once more for what it needs, and only then sleeps.
/// Whoever provides something fences and then rings. So one of the two sees the other.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Bell(AtomicU32);

impl Bell {
    const ARMED: u32 = 1;

    pub(crate) fn arm(&self) {
        self.0.swap(Self::ARMED, Relaxed);
        fence(SeqCst);
    }

    pub(crate) fn sleep(&self, limit: Duration) {
        futex_wait(&self.0, Self::ARMED, limit);
    }

    pub(crate) fn disarm(&self) {
        self.0.swap(0, Relaxed);
    }

    /// Wakes the owner to look at whatever this thread has stored.
    pub(crate) fn ring(&self) {
        fence(SeqCst);
        self.ring_after_fence();
    }

    fn ring_after_fence(&self) {
        if self.0.load(Relaxed) == Self::ARMED && self.0.swap(0, Relaxed) == Self::ARMED {
            futex_wake(&self.0);
        }
    }
}

/// The words that a node's ranks share, as one of them sees them.
pub(crate) trait Node {
    fn rank(&self) -> usize;
    fn peers(&self) -> Ranks;
    fn bell(&self, rank: usize) -> &Bell;
    /// Shows the round that `rank` last finished in this half of its scratch.
    fn flag(&self, rank: usize, half: usize) -> &AtomicU64;
    fn loan(&self, rank: usize) -> &Loan;
}

/// Separates rounds. In a round a rank writes one half of its scratch, and reads the other half of
/// its peers'. No rank can be more than one round ahead, so a flag is never missed.
#[derive(Default)]
pub(crate) struct Barrier {
    writing: usize,
    stamp: u64,
    missing: Ranks,
}

impl Barrier {
    pub(crate) fn writing(&self) -> usize {
        self.writing
    }

    pub(crate) fn reading(&self) -> usize {
        self.writing ^ 1
    }

    /// Ends this rank's round. `stamp` differs from that of two rounds ago, and at first from 0.
    #[inline]
    pub(crate) fn arrive(&mut self, node: &impl Node, stamp: u64) {
        node.flag(node.rank(), self.writing).store(stamp, Release);
        *self = Self { writing: self.reading(), stamp, missing: node.peers() };
        // These loads overlap with the store, for which the fence waits.
        self.look(node);
        fence(SeqCst);
    }

    /// The ranks that have not arrived. The next round may start when there is none.
    #[inline]
    pub(crate) fn missing(&mut self, node: &impl Node) -> Ranks {
        self.look(node);
        if self.missing == Ranks::NONE {
            // The last to arrive always gets here, so nobody is woken only to wait for another.
            node.peers().iter().for_each(|peer| node.bell(peer).ring_after_fence());
        }
        self.missing
    }

    fn look(&mut self, node: &impl Node) {
        for peer in self.missing.iter() {
            if node.flag(peer, self.reading()).load(Acquire) == self.stamp {
                self.missing.remove(peer);
            }
        }
    }
}

/// The words of a ring of slots from one rank to another.
pub(crate) trait Ring {
    const SLOTS: u64;
    /// How many slots the sender had filled when it last filled this one.
    fn filled(&self, slot: usize) -> &AtomicU64;
    /// How many slots the receiver has emptied.
    fn emptied(&self) -> &AtomicU64;
    /// The bell of the other end.
    fn bell(&self) -> &Bell;
}

/// The end of a [`Ring`] that fills it.
#[derive(Default)]
pub(crate) struct Sender {
    filled: u64,
    /// Refreshed only when the ring seems full, which keeps the receiver's cache line there.
    emptied: u64,
}

impl Sender {
    /// Has `fill` write the next slot, if it is free.
    pub(crate) fn try_send<R: Ring>(&mut self, ring: &R, fill: impl FnOnce(usize)) -> bool {
        if self.filled - self.emptied == R::SLOTS {
            self.emptied = ring.emptied().load(Acquire);
        }
        if self.filled - self.emptied == R::SLOTS {
            return false;
        }
        let slot = (self.filled % R::SLOTS) as usize;
        fill(slot);
        self.filled += 1;
        ring.filled(slot).store(self.filled, Release);
        ring.bell().ring();
        true
    }

    /// Whether the receiver has finished with every slot.
    pub(crate) fn is_drained(&self, ring: &impl Ring) -> bool {
        ring.emptied().load(Acquire) == self.filled
    }
}

/// The end of a [`Ring`] that empties it.
#[derive(Default)]
pub(crate) struct Receiver {
    emptied: u64,
}

impl Receiver {
    /// The next slot, if it has been filled.
    pub(crate) fn front<R: Ring>(&self, ring: &R) -> Option<usize> {
        let slot = (self.emptied % R::SLOTS) as usize;
        (ring.filled(slot).load(Acquire) == self.emptied + 1).then_some(slot)
    }

    /// Hands the front slot back.
    pub(crate) fn pop(&mut self, ring: &impl Ring) {
        self.emptied += 1;
        ring.emptied().store(self.emptied, Release);
        ring.bell().ring();
    }
}

/// Lets a rank give up a zero-copy call, and its buffers, while peers may be reading them.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Loan {
    withdrawn: AtomicU32,
    reading: AtomicU32,
}

impl Loan {
    /// Runs `read` on the peers' buffers. Fails with a peer whose buffers may have been reused.
    pub(crate) fn borrow<T>(node: &impl Node, read: impl FnOnce() -> T) -> Result<T, usize> {
        Self::borrow_from(node, node.peers(), read)
    }

    /// The same for the buffers of `lenders` alone.
    pub(crate) fn borrow_from<T>(
        node: &impl Node,
        lenders: Ranks,
        read: impl FnOnce() -> T,
    ) -> Result<T, usize> {
        let intact = || {
            fence(SeqCst);
            let withdrawn = |&peer: &usize| node.loan(peer).withdrawn.load(Relaxed) == 1;
            lenders.iter().find(withdrawn).map_or(Ok(()), Err)
        };
        let reading = &node.loan(node.rank()).reading;
        reading.store(1, Relaxed);
        let result = intact().map(|()| read());
        reading.store(0, Release);
        intact().and(result)
    }

    /// Takes this rank's buffers back for good. It waits only for reads that `threads` of this
    /// process have begun, as those would crash on freed memory. Other readers find out afterwards.
    pub(crate) fn withdraw(node: &impl Node, threads: Ranks) {
        node.loan(node.rank()).withdrawn.store(1, Relaxed);
        fence(SeqCst);
        for peer in threads.iter() {
            while node.loan(peer).reading.load(Acquire) == 1 {
                yield_now();
            }
        }
    }
}
