//! What other threads can tell a running executor, and learn from it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rccl_plan::{Fault, Progress, Signature};

use crate::protocol::{Node, Ranks};
use crate::scratch::Scratch;

/// Watches and stops an [`Executor`](crate::Executor) from any thread. No method waits for its work.
/// It keeps the scratch memory mapped.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    scratch: Arc<Scratch>,
    aborted: AtomicBool,
    /// The seats of the team.
    departed: AtomicU64,
    /// The ranks of other teams, and whether there are any.
    departed_remotely: (Mutex<BTreeSet<usize>>, AtomicBool),
    fault: OnceLock<Fault>,
    progress: Mutex<Progress>,
}

impl Monitor {
    pub(crate) fn new(scratch: Arc<Scratch>, sequence: u64) -> Self {
        let (aborted, departed, departed_remotely, fault) = Default::default();
        let progress = Mutex::new(Progress { sequence, ..Progress::default() });
        Self(Arc::new(Shared { scratch, aborted, departed, departed_remotely, fault, progress }))
    }

    /// Makes unfinished and later work end with [`Fault::Aborted`]. It needs no peer.
    pub fn abort(&self) {
        self.0.aborted.store(true, Release);
        self.wake();
    }

    /// Says that `peer` will do nothing more. Work that needs more ends with [`Fault::Departed`].
    pub fn depart(&self, peer: usize) {
        if let Some(seat) = self.0.scratch.seat(peer) {
            self.0.departed.fetch_or(Ranks::only(seat).0, Release);
            return self.wake();
        }
        let (ranks, any) = &self.0.departed_remotely;
        lock(ranks).insert(peer);
        any.store(true, Release);
    }

    /// Why work has been given up, if any has.
    pub fn fault(&self) -> Option<Fault> {
        self.0.fault.get().cloned()
    }

    /// The wait that the executor is in. If it is in none, `waiting_for` is empty.
    pub fn progress(&self) -> Progress {
        lock(&self.0.progress).clone()
    }

    fn wake(&self) {
        let scratch = &self.0.scratch;
        if scratch.ranks() > 1 {
            scratch.bell(scratch.rank()).ring();
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        !self.is_aborted() && self.0.fault.get().is_none()
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.0.aborted.load(Acquire)
    }

    /// The seats of the team that are empty.
    pub(crate) fn departed(&self) -> Ranks {
        Ranks(self.0.departed.load(Acquire))
    }

    /// For a rank of another team.
    pub(crate) fn has_departed(&self, peer: usize) -> bool {
        let (ranks, any) = &self.0.departed_remotely;
        any.load(Acquire) && lock(ranks).contains(&peer)
    }

    pub(crate) fn record(&self, fault: Fault) {
        self.0.fault.get_or_init(|| fault);
    }

    /// Shows a wait, or brings its ranks up to date.
    pub(crate) fn show_stall(
        &self,
        peers: impl Iterator<Item = usize>,
        sequence: u64,
        call: Option<Signature>,
    ) {
        let mut progress = lock(&self.0.progress);
        progress.stalls += u64::from(progress.waiting_for.is_empty());
        (progress.sequence, progress.call) = (sequence, call);
        progress.waiting_for.clear();
        progress.waiting_for.extend(peers);
        progress.waiting_for.sort_unstable();
        progress.waiting_for.dedup();
    }

    pub(crate) fn end_stall(&self) {
        lock(&self.0.progress).waiting_for.clear();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
