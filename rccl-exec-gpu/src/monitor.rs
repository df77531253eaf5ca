//! The host's side of the status page.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rccl_device::{Device, Host, Region};
use rccl_kernels::layout::{FAULT_DEPARTED, FAULT_LENGTH, FAULT_MISMATCH, MAX_RANKS, Status};
use rccl_plan::{Fault, Progress, Signature};

use crate::links::Watch;

/// Watches and stops an executor's kernels from any thread. It never waits or calls the runtime.
#[derive(Clone, Debug)]
pub struct Monitor {
    pub(crate) page: Region,
    pub(crate) engine: Arc<OnceLock<rccl_ce::Monitor>>,
    /// If there are other teams.
    links: Option<Arc<Watch>>,
}

impl Monitor {
    pub(crate) fn new(links: Option<Arc<Watch>>) -> rccl_device::Result<Self> {
        // Shared, because a fork would otherwise move the parent off the page that the GPU pinned.
        let (page, _) = Host.allocate_shared(size_of::<Status>().next_multiple_of(4096))?;
        Ok(Self { page, engine: Arc::default(), links })
    }

    /// Ends every wait, now and later.
    pub fn abort(&self) {
        self.word(offset_of!(Status, abort)).store(1, Ordering::Release);
        self.engine.get().inspect(|engine| engine.release());
    }

    /// Says that `peer` will write nothing more, so that a wait for it fails.
    pub fn depart(&self, peer: usize) {
        let seat = match &self.links {
            None => peer,
            Some(links) => match links.seat(peer) {
                None => return links.depart(peer),
                Some(seat) => seat,
            },
        };
        self.word(offset_of!(Status, departed)).fetch_or(1 << seat, Ordering::Release);
    }

    /// Why the work has stopped, or cannot go on until it is aborted.
    pub fn fault(&self) -> Option<Fault> {
        let kind = self.read(offset_of!(Status, fault));
        let peer = self.rank(self.read(offset_of!(Status, fault_peer)) as usize);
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
            _ => match &self.links {
                Some(links) => links.verdict(),
                None => self
                    .engine
                    .get()?
                    .fault(self.read(offset_of!(Status, departed)), &self.kernel_progress()),
            },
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
        let team = (0..MAX_RANKS).filter(is_awaited).map(|seat| self.rank(seat));
        let others = self.links.iter().flat_map(|links| links.awaited());
        Progress {
            waiting_for: BTreeSet::from_iter(team.chain(others)).into_iter().collect(),
            sequence: self.sequence(offset_of!(Status, stalled_sequence)),
            call: self.signature(offset_of!(Status, stalled_call)).filter(|call| call.count > 0),
            stalls: self.read(offset_of!(Status, stalls)),
        }
    }

    /// Kernels count only their own collectives.
    fn sequence(&self, offset: usize) -> u64 {
        self.read(offset).wrapping_add(self.engine.get().map_or(0, |engine| engine.calls()))
    }

    /// The rank that a kernel means by `peer`.
    fn rank(&self, peer: usize) -> usize {
        let in_team = || self.links.as_ref().map_or(peer, |links| links.member(peer));
        peer.checked_sub(MAX_RANKS).unwrap_or_else(in_team)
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
