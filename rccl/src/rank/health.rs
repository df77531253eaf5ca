//! What a rank knows about its own state and about its peers'.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rccl_bootstrap::{Event, Loss, Session};
use serde::{Deserialize, Serialize};

use super::connect::Wiring;
use super::meeting::Meeting;
use crate::Error;
use crate::error::failure;
use crate::executor::Monitor;
use crate::sync::lock;

/// Where a rank is in its life. A failure is separate: it can strike in any phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Connecting,
    Ready,
    Suspended,
    Revoked,
    Finalized,
    Closed,
}

impl Phase {
    /// The answer to a call that does not fit this phase.
    pub(super) fn refusal(self) -> Error {
        match self {
            Self::Connecting => failure!(
                InvalidArgument,
                "an earlier call on the communicator is still in progress; end its group, or poll \
                 ncclCommGetAsyncError until it is done"
            ),
            Self::Ready => failure!(InvalidUsage, "the communicator is not suspended"),
            Self::Suspended => {
                failure!(InvalidUsage, "the communicator is suspended; resume it first")
            }
            Self::Revoked => failure!(
                Aborted,
                "the communicator was revoked; split, shrink or grow it to go on, then destroy it"
            ),
            Self::Finalized => failure!(InvalidArgument, "the communicator is already finalized"),
            Self::Closed => failure!(Aborted, "the communicator was aborted"),
        }
    }
}

/// A rank's last words.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Farewell {
    pub(super) manner: Manner,
    pub(super) collectives: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Manner {
    Destroyed,
    Aborted,
    Exited,
}

/// Why a peer will do no more work.
#[derive(Clone, Copy, Debug)]
pub(super) enum Absence {
    /// An error in itself.
    Lost { cause: Loss, noticed: Instant },
    /// An error only for work that needs the peer.
    Left(Option<Farewell>),
    /// Likewise.
    Revoked,
}

/// One long wait, as the watcher has seen it.
pub(super) struct Stall {
    pub(super) number: u64,
    pub(super) since: Instant,
    pub(super) logged: bool,
    /// Which call waits for whom, in words.
    pub(super) wait: String,
}

#[derive(Default)]
pub(super) struct Health {
    usable: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) phase: Phase,
    /// The first error. It stays until the rank is revoked.
    pub(super) failure: Option<Error>,
    /// The first error that a peer spread.
    pub(super) hearsay: Option<String>,
    pub(super) absent: BTreeMap<usize, Absence>,
    /// Ranks that a shrink left behind, whose loss is therefore no news.
    pub(super) excused: Vec<usize>,
    pub(super) stall: Option<Stall>,
    pub(super) monitor: Option<Box<dyn Monitor>>,
    pub(super) wiring: Option<Wiring>,
    /// What turns the executor's sequence numbers into the rank's count of collectives.
    pub(super) sequence_offset: u64,
    pub(super) session: Option<Arc<Session>>,
    /// Another session that a task of this rank is waiting on.
    pub(super) errand: Option<Arc<Session>>,
    pub(super) meeting: Option<Meeting>,
}

impl Health {
    /// Whether the rank is ready, and nothing has been seen to go wrong.
    #[inline]
    pub(super) fn is_usable(&self) -> bool {
        self.usable.load(Acquire)
    }

    /// `change` must not wait, nor call or drop a session, whose thread may want this lock.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        let is_sound = state.failure.is_none() && state.hearsay.is_none();
        self.usable.store(is_sound && state.phase == Phase::Ready, Release);
        result
    }

    /// Runs on the bootstrap's thread. It frees waiting work at once, and leaves the words for later.
    pub(super) fn hear(&self, event: Event) {
        self.update(|state| match event {
            Event::Lost { rank, cause } => {
                state.miss(rank, Absence::Lost { cause, noticed: Instant::now() });
            }
            Event::Goodbye { rank, payload } => {
                state.miss(rank, Absence::Left(serde_json::from_slice(&payload).ok()));
            }
            Event::Vanished { rank } => state.miss(rank, Absence::Left(None)),
            Event::Revoked { rank } => state.miss(rank, Absence::Revoked),
            Event::Fault { text, .. } => {
                state.hearsay.get_or_insert(text);
                state.halt();
            }
            _ => {}
        });
    }
}

impl State {
    /// Makes the rank ready, and tells its new executor what has happened so far.
    pub(super) fn attach(
        &mut self,
        monitor: Box<dyn Monitor>,
        wiring: Wiring,
        sequence_offset: u64,
    ) {
        self.absent.keys().for_each(|&peer| monitor.depart(peer));
        if self.failure.is_some() || self.hearsay.is_some() {
            monitor.abort();
        }
        (self.monitor, self.wiring) = (Some(monitor), Some(wiring));
        (self.phase, self.sequence_offset) = (Phase::Ready, sequence_offset);
    }

    /// Ends all present and later work.
    pub(super) fn halt(&self) {
        self.monitor.iter().for_each(|monitor| monitor.abort());
    }

    /// Whether work can no longer be expected to finish.
    pub(super) fn is_halted(&self) -> bool {
        self.failure.is_some() || matches!(self.phase, Phase::Revoked | Phase::Closed)
    }

    pub(super) fn has_lost_a_peer(&self) -> bool {
        self.absent.values().any(|absence| matches!(absence, Absence::Lost { .. }))
    }

    fn miss(&mut self, peer: usize, absence: Absence) {
        self.absent.insert(peer, absence);
        self.monitor.iter().for_each(|monitor| monitor.depart(peer));
    }
}
