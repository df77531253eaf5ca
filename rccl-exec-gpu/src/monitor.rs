//! The host's side of the status page.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rccl_device::{Device, Host, Region};
use rccl_kernels::layout::{FAULT_DEPARTED, FAULT_LENGTH, FAULT_MISMATCH, MAX_RANKS, Status};
use rccl_plan::{Fault, Progress, Signature};

/// Watches and stops an executor's kernels from any thread. It never waits or calls the runtime.
#[derive(Clone, Debug)]
pub struct Monitor {
    pub(crate) page: Region,
    pub(crate) engine: Arc<OnceLock<rccl_ce::Monitor>>,
}

impl Monitor {
    pub(crate) fn new() -> rccl_device::Result<Self> {
        // Shared, because a fork would otherwise move the parent off the page that the GPU pinned.
        let (page, _) = Host.allocate_shared(size_of::<Status>().next_multiple_of(4096))?;
        Ok(Self { page, engine: Arc::default() })
    }

    /// Ends every wait, now and later.
    pub fn abort(&self) {
        self.word(offset_of!(Status, abort)).store(1, Ordering::Release);
        self.engine.get().inspect(|engine| engine.release());
    }

    /// Says that `peer` will write nothing more, so that a wait for it fails.
    pub fn depart(&self, peer: usize) {
        self.word(offset_of!(Status, departed)).fetch_or(1 << peer, Ordering::Release);
    }

    /// Why the work has stopped, if it has.
    pub fn fault(&self) -> Option<Fault> {
        let kind = self.read(offset_of!(Status, fault));
        let peer = self.read(offset_of!(Status, fault_peer)) as usize;
        let (ours, theirs) = (offset_of!(Status, ours), offset_of!(Status, theirs));
        match (kind, self.signature(ours), self.signature(theirs)) {
            (FAULT_MISMATCH, Some(ours), Some(theirs)) => {
                let sequence = self.sequence(offset_of!(Status, fault_sequence));
                Some(Fault::Mismatch { peer, sequence, ours, theirs })
            }
            (FAULT_LENGTH, ..) => {
                let (sent, expected) = (self.read(theirs) as usize, self.read(ours) as usize);
                Some(Fault::Length { peer, sent, expected })
            }
            (FAULT_DEPARTED, ..) => Some(Fault::Departed { peer }),
            _ if kind | self.read(offset_of!(Status, abort)) != 0 => Some(Fault::Aborted),
            _ => self
                .engine
                .get()?
                .fault(self.read(offset_of!(Status, departed)), &self.kernel_progress()),
        }
    }

    /// Who the work has been waiting for.
    pub fn progress(&self) -> Progress {
        self.engine
            .get()
            .and_then(|engine| engine.progress())
            .unwrap_or_else(|| self.kernel_progress())
    }

    fn kernel_progress(&self) -> Progress {
        let is_awaited = |peer: &usize| self.read(offset_of!(Status, waiting) + 8 * peer) != 0;
        Progress {
            waiting_for: (0..MAX_RANKS).filter(is_awaited).collect(),
            sequence: self.sequence(offset_of!(Status, stalled_sequence)),
            call: self.signature(offset_of!(Status, stalled_call)).filter(|call| call.count > 0),
            stalls: self.read(offset_of!(Status, stalls)),
        }
    }

    /// Kernels count only their own collectives.
    fn sequence(&self, offset: usize) -> u64 {
        self.read(offset).wrapping_add(self.engine.get().map_or(0, |engine| engine.calls()))
    }

    fn signature(&self, offset: usize) -> Option<Signature> {
        let untagged = |offset| self.read(offset) & ((1 << Signature::WORD_BITS) - 1);
        Signature::decode([offset, offset + 8].map(untagged))
    }

    fn read(&self, offset: usize) -> u64 {
        self.word(offset).load(Ordering::Acquire)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < size_of::<Status>() && offset.is_multiple_of(8));
        // SAFETY: an aligned word of the page that `self` keeps mapped, which is only ever
        // accessed atomically.
        unsafe { AtomicU64::from_ptr((self.page.address() + offset) as *mut u64) }
    }
}
