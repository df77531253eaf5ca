//! Calls that wait for other ranks on a session, and not in the executor: init, split and the like.

use std::sync::{Arc, Weak};
use std::time::Instant;

use rccl_bootstrap::{Missing, Session};

use super::Rank;
use crate::status::Wait;

/// Such a call, while it is under way.
#[derive(Clone)]
pub(super) struct Meeting {
    call: &'static str,
    session: Weak<Session>,
    /// The session's ranks, as the attending rank's communicator numbers them.
    ranks: Arc<[usize]>,
    since: Instant,
    is_logged: bool,
}

impl Rank {
    /// Runs `wait`, which waits on this rank's own session, in sight of the watcher.
    pub(super) fn attend<T>(
        &self,
        call: &'static str,
        wait: impl FnOnce() -> crate::Result<T>,
    ) -> crate::Result<T> {
        self.attend_among(call, &self.session()?, &self.everyone(), wait)
    }

    /// The same for a `session` of `ranks`.
    pub(super) fn attend_among<T>(
        &self,
        call: &'static str,
        session: &Arc<Session>,
        ranks: &[usize],
        wait: impl FnOnce() -> T,
    ) -> T {
        let (session, ranks, since) = (Arc::downgrade(session), ranks.into(), Instant::now());
        let meeting = Meeting { call, session, ranks, since, is_logged: false };
        self.health.update(|state| state.meeting = Some(meeting));
        let outcome = wait();
        self.health.update(|state| state.meeting = None);
        outcome
    }

    /// Who the rank's meeting is waiting for.
    pub(super) fn meeting_wait(&self) -> Option<Wait> {
        let meeting = self.health.update(|state| state.meeting.clone())?;
        let Missing { ranks, waited } = meeting.session.upgrade()?.missing()?;
        let ranks = ranks.iter().filter_map(|&rank| meeting.ranks.get(rank).copied()).collect();
        Some(Wait { call: meeting.call.to_owned(), ranks, seconds: waited.as_secs_f64() })
    }

    /// Logs who is missing, once for each meeting that stalls.
    pub(super) fn patrol_meeting(&self) {
        let limit = self.settings.stall_warning;
        let is_due = |meeting: &Meeting| !meeting.is_logged && meeting.since.elapsed() >= limit;
        if !self.health.update(|state| state.meeting.as_ref().is_some_and(is_due)) {
            return;
        }
        let stall = self.meeting_wait().filter(|wait| wait.seconds >= limit.as_secs_f64());
        let Some(Wait { call, ranks, seconds }) = stall else { return };
        self.health.update(|state| state.meeting.iter_mut().for_each(|it| it.is_logged = true));
        let name = |&rank: &usize| match self.roster.get() {
            Some(roster) => roster.name(rank),
            None => format!("rank {rank}"),
        };
        let names = Vec::from_iter(ranks.iter().map(name)).join(" and ");
        let names = if ranks.is_empty() { "other ranks" } else { &names };
        tracing::error!(target: "INIT", "{self}: stalled for {seconds:.1} s: {call} waits for {names}");
    }
}
