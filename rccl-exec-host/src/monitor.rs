//! What other threads can tell a running executor, and learn from it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, OnceLock};

use rccl_plan::{Fault, Progress, Signature};

use crate::protocol::{Node, Ranks};
use crate::scratch::Scratch;

/// Watches and stops an [`Executor`](crate::Executor) from any thread. No method blocks.
/// It keeps the scratch memory mapped.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    scratch: Arc<Scratch>,
    aborted: AtomicBool,
    departed: AtomicU64,
    fault: OnceLock<Fault>,
    waiting_for: AtomicU64,
    stalls: AtomicU64,
    sequence: AtomicU64,
    call: [AtomicU64; 2],
}

/// Decodes to no signature.
const NO_CALL: [u64; 2] = [u64::MAX; 2];

impl Monitor {
    pub(crate) fn new(scratch: Arc<Scratch>, sequence: u64) -> Self {
        Self(Arc::new(Shared {
            scratch,
            aborted: false.into(),
            departed: 0.into(),
            fault: OnceLock::new(),
            waiting_for: 0.into(),
            stalls: 0.into(),
            sequence: sequence.into(),
            call: NO_CALL.map(AtomicU64::new),
        }))
    }

    /// Makes unfinished and later work end with [`Fault::Aborted`]. It needs no peer.
    pub fn abort(&self) {
        self.0.aborted.store(true, Release);
        self.wake();
    }

    /// Says that `peer` will do nothing more. Work that needs more ends with [`Fault::Departed`].
    pub fn depart(&self, peer: usize) {
        self.0.departed.fetch_or(Ranks::only(peer).0, Release);
        self.wake();
    }

    /// Why work has been given up, if any has.
    pub fn fault(&self) -> Option<Fault> {
        self.0.fault.get().copied()
    }

    /// The wait that the executor is in. If it is in none, `waiting_for` is 0.
    pub fn progress(&self) -> Progress {
        let shared = &*self.0;
        let stalls = shared.stalls.load(Acquire);
        let waiting_for = shared.waiting_for.load(Acquire);
        let sequence = shared.sequence.load(Relaxed);
        let call = Signature::decode(shared.call.each_ref().map(|word| word.load(Relaxed)));
        fence(Acquire);
        // If another wait has begun meanwhile, the words may be a mix of both.
        let waiting_for = if shared.stalls.load(Relaxed) == stalls { waiting_for } else { 0 };
        Progress { waiting_for, sequence, call, stalls }
    }

    fn wake(&self) {
        let scratch = &self.0.scratch;
        if scratch.ranks() > 1 {
            scratch.bell(scratch.rank()).ring();
        }
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.0.aborted.load(Acquire)
    }

    pub(crate) fn departed(&self) -> Ranks {
        Ranks(self.0.departed.load(Acquire))
    }

    pub(crate) fn record(&self, fault: Fault) {
        self.0.fault.get_or_init(|| fault);
    }

    /// Shows a wait, or brings its ranks up to date.
    pub(crate) fn show_stall(&self, waiting_for: Ranks, sequence: u64, call: Option<Signature>) {
        let shared = &*self.0;
        if shared.waiting_for.load(Relaxed) == 0 {
            shared.stalls.fetch_add(1, Release);
            fence(Release);
            shared.sequence.store(sequence, Relaxed);
            for (word, value) in shared.call.iter().zip(call.map_or(NO_CALL, |call| call.encode()))
            {
                word.store(value, Relaxed);
            }
        }
        shared.waiting_for.store(waiting_for.0, Release);
    }

    pub(crate) fn end_stall(&self) {
        self.0.waiting_for.store(0, Relaxed);
    }
}
