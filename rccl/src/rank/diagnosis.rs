//! Turns what the executor and the peers have seen into an error that says who, what and why.

use std::fmt::Write as _;
use std::time::{Duration, Instant};
use std::{io, thread};

use rccl_bootstrap::Loss;
use rccl_plan::{Fault, Progress};

use super::connect::{NO_TRANSPORT, Wiring};
use super::health::{Absence, Farewell, Manner, Stall, State};
use super::{Phase, Rank, Roster};
use crate::error::failure;
use crate::status::{Report, Wait};
use crate::sync::lock;
use crate::{Error, Result, process};

/// How long a peer's death spares work that does not need that peer. A process that ends with
/// `_exit` says no goodbye, and the slower ranks of its last call should still finish it.
const GRACE: Duration = Duration::from_millis(250);

impl Rank {
    /// The rank's failure, if it has one or there is cause for one.
    pub(crate) fn examine(&self) -> Result<()> {
        self.expect_own()?;
        self.await_explanation();
        let finding = self.health.update(|state| match &state.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(self.doctor(state).and_then(|doctor| doctor.diagnose())),
        })?;
        finding.map_or(Ok(()), |error| Err(self.fail(error)))
    }

    /// Copy engines show that a rank has stopped before its words, which say why, have arrived.
    fn await_explanation(&self) {
        let is_unexplained = |state: &mut State| {
            let fault = state.monitor.as_ref().and_then(|monitor| monitor.fault());
            matches!(fault, Some(Fault::Departed { peer }) if !state.absent.contains_key(&peer))
                && state.hearsay.is_none()
                && !state.is_halted()
        };
        let start = Instant::now();
        while self.health.update(is_unexplained) && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// What the watcher does many times a second: finds failures that no call is there to see.
    pub(crate) fn patrol(&self) {
        self.trace.iter().for_each(|trace| trace.advance(&self.report()));
        if self.examine().is_err() {
            return;
        }
        self.recall_retired();
        self.patrol_meeting();
        let stalled = self.health.update(|state| {
            let progress = state.monitor.as_ref()?.progress();
            let previous = state.stall.take().filter(|stall| stall.number == progress.stalls);
            let wait =
                self.doctor(state).filter(|_| !progress.waiting_for.is_empty())?.wait(&progress);
            let (since, logged) =
                previous.map_or((Instant::now(), false), |it| (it.since, it.logged));
            let stall = Stall { number: progress.stalls, since, logged, wait: wait.clone() };
            let stall = state.stall.insert(stall);
            let span = stall.since.elapsed();
            let is_news = !stall.logged && span >= self.settings.stall_warning;
            stall.logged |= is_news;
            Some((wait, span, is_news))
        });
        let Some((wait, span, is_news)) = stalled else { return };
        let seconds = span.as_secs_f64();
        if lock(&self.call_timeout).is_some_and(|limit| span >= limit) {
            self.fail(failure!(
                Timeout,
                "timed out after {seconds:.1} s: {wait}; see what keeps that rank, or raise RCCL_TIMEOUT or the timeout that the program sets"
            ));
        } else if is_news {
            tracing::error!(target: "COLL", "{self}: stalled for {seconds:.1} s: {wait}");
        }
    }

    /// Makes `error` the rank's failure unless it has one, tells the other ranks, and returns the
    /// failure that stands.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.record(error, true)
    }

    /// As [`Self::fail`], for an error that every rank finds by itself.
    pub(super) fn fail_alone(&self, error: Error) -> Error {
        self.record(error, false)
    }

    /// As [`Self::fail`], but a revoked rank, which keeps no failure, returns `error` itself.
    pub(super) fn fail_task(&self, error: Error) -> Error {
        let is_revoked = self.health.update(|state| state.phase == Phase::Revoked);
        if is_revoked { self.sign(error) } else { self.fail(error) }
    }

    /// Leaves a background task's error where the caller of a non-blocking rank looks for it.
    pub(crate) fn keep(&self, error: &Error) {
        if self.config.is_blocking() {
            return;
        }
        self.health.update(|state| {
            state.failure.get_or_insert_with(|| error.clone());
            state.halt();
        });
    }

    fn record(&self, error: Error, spread: bool) -> Error {
        let error = self.sign(error);
        let recorded = self.health.update(|state| match &state.failure {
            Some(earlier) => Err(earlier.clone()),
            None if state.is_halted() => Err(self.sign(state.phase.refusal())),
            None => {
                state.failure = Some(error.clone());
                state.halt();
                Ok(state.session.clone().filter(|_| spread && state.hearsay.is_none()))
            }
        });
        let session = match recorded {
            Ok(session) => session,
            Err(standing) => return standing,
        };
        self.queued.dissolve();
        if let Some(session) = session {
            session.report_fault(&error.to_string());
        }
        let mut text = error.to_string();
        for (index, call) in self.history.recent().iter().enumerate() {
            let heading = if index == 0 { "\n  its last calls, oldest first:" } else { "" };
            _ = write!(text, "{heading}\n    {call}");
        }
        tracing::error!(target: "INIT", "{text}");
        error
    }

    pub(crate) fn report(&self) -> Report {
        _ = self.examine();
        let (roster, meeting) = (self.roster.get(), self.meeting_wait());
        self.health.update(|state| Report {
            communicator: roster.map(Roster::id),
            name: self.config.name.clone(),
            rank: self.index,
            size: self.size,
            host: process::host_name(),
            pid: std::process::id(),
            device: self.device.to_string(),
            transport: state.wiring.as_ref().map_or(NO_TRANSPORT.into(), Wiring::transports),
            state: match state.failure {
                Some(_) => "failed".to_owned(),
                None => format!("{:?}", state.phase).to_lowercase(),
            },
            error: state.failure.as_ref().map(Error::to_string),
            collectives: self.history.collectives(),
            waiting: self.doctor(state).and_then(|doctor| doctor.report_wait()).or(meeting),
            recent_calls: self.history.recent(),
        })
    }

    /// `None` in the phases in which the peers' fate does not matter, or is a task's to report.
    fn doctor<'a>(&'a self, state: &'a State) -> Option<Doctor<'a>> {
        let roster = self.roster.get()?;
        let matters = matches!(state.phase, Phase::Ready | Phase::Suspended);
        (matters && state.failure.is_none()).then_some(Doctor { rank: self, roster, state })
    }
}

struct Doctor<'a> {
    rank: &'a Rank,
    roster: &'a Roster,
    state: &'a State,
}

impl Doctor<'_> {
    /// One failure begets others, so this looks for the causes in the order in which they arise.
    fn diagnose(&self) -> Option<Error> {
        let Self { roster, state, .. } = *self;
        let fault = state.monitor.as_ref().and_then(|monitor| monitor.fault());
        let is_struck = fault.is_some() || state.hearsay.is_some();
        let loss = state.absent.iter().find_map(|(&peer, absence)| match *absence {
            Absence::Lost { cause, noticed } if !state.excused.contains(&peer) => {
                (is_struck || noticed.elapsed() >= GRACE).then(|| self.loss(peer, cause))
            }
            _ => None,
        });
        // Across nodes, the rank that timed out may have waited for this one, and this for the culprit.
        let hearsay = || {
            let text = state.hearsay.as_ref()?;
            let wait = state.stall.as_ref().map(|stall| format!("; here, {}", stall.wait));
            Some(failure!(Remote, "another rank failed: {text}{}", wait.unwrap_or_default()))
        };
        let own = match fault {
            None | Some(Fault::Aborted) => None,
            Some(Fault::Departed { peer }) => Some(self.departure(peer)),
            Some(Fault::Unreadable { peer, errno }) => Some(failure!(
                System,
                "could not read a buffer of {}: {}; check that rank's pointer and count",
                roster.name(peer),
                io::Error::from_raw_os_error(errno)
            )),
            Some(Fault::Link { peer, cause }) => Some(failure!(
                Remote,
                "the link to {} failed: {cause}{}; check the network between the two hosts, and \
                 which interfaces NCCL_SOCKET_IFNAME allows",
                roster.name(peer),
                self.last_call()
            )),
            Some(Fault::Mismatch { peer, sequence, ours, theirs }) => {
                return Some(failure!(
                    InvalidUsage,
                    "collective #{} is {ours} here but {theirs} on {}; every rank must issue the \
                     same collectives in the same order",
                    sequence.wrapping_add(state.sequence_offset),
                    roster.name(peer)
                ));
            }
            Some(Fault::Asymmetric { peer, call }) => {
                return Some(failure!(
                    InvalidUsage,
                    "the receive buffer of {call} lies differently here and on {}; with CTA policy 2, \
                     it must be at the same offset of one symmetric window on all ranks or in none, \
                     and all or none must work in place",
                    roster.name(peer)
                ));
            }
            Some(Fault::Length { peer, sent, expected }) => {
                return Some(failure!(
                    InvalidUsage,
                    "{} sent {sent} bytes to a receive of {expected} bytes; a send and its receive \
                     must have the same count and type",
                    roster.name(peer)
                ));
            }
        };
        loss.or_else(hearsay).or(own)
    }

    fn loss(&self, peer: usize, cause: Loss) -> Error {
        let remedy = match cause {
            _ if peer == self.rank.index => {
                "the others gave up on this one; raise RCCL_HEARTBEAT_LIMIT"
            }
            Loss::Silent => "abort or shrink the communicator, or raise RCCL_HEARTBEAT_LIMIT",
            _ => "look at that rank's output, then abort or shrink the communicator",
        };
        let (name, last) = (self.roster.name(peer), self.last_call());
        let is_lost = |(&rank, absence): (&usize, &Absence)| {
            (rank != peer && matches!(absence, Absence::Lost { .. })).then_some(rank)
        };
        let others = match &Vec::from_iter(self.state.absent.iter().filter_map(is_lost))[..] {
            [] => String::new(),
            ranks => format!("; also lost are ranks {ranks:?}"),
        };
        failure!(Remote, "{name} is lost: {cause}{others}{last}; {remedy}")
    }

    fn departure(&self, peer: usize) -> Error {
        let what = match self.state.absent.get(&peer) {
            Some(Absence::Left(Some(Farewell { manner, collectives }))) => {
                let verb = match manner {
                    Manner::Destroyed => "destroyed its communicator",
                    Manner::Aborted => "aborted its communicator",
                    Manner::Exited => "exited",
                };
                format!("{verb} after {collectives} collectives")
            }
            Some(Absence::Revoked) => "revoked its communicator".to_owned(),
            _ => "is gone".to_owned(),
        };
        let (name, last) = (self.roster.name(peer), self.last_call());
        failure!(
            Remote,
            "a call needs {name}, which {what}{last}; abort or shrink the communicator"
        )
    }

    fn last_call(&self) -> String {
        let last = self.rank.history.recent().pop();
        last.map_or_else(String::new, |call| format!("; the last call here was {call}"))
    }

    fn wait(&self, progress: &Progress) -> String {
        let names = Vec::from_iter(progress.waiting_for.iter().map(|&peer| self.roster.name(peer)));
        format!("{} waits for {}", self.waiting_call(progress), names.join(" and "))
    }

    fn waiting_call(&self, progress: &Progress) -> String {
        match progress.call {
            Some(call) => {
                format!("#{} {call}", progress.sequence.wrapping_add(self.state.sequence_offset))
            }
            None => "a send or receive".to_owned(),
        }
    }

    fn report_wait(&self) -> Option<Wait> {
        let progress = self.state.monitor.as_ref()?.progress();
        let stall = self.state.stall.as_ref().filter(|stall| stall.number == progress.stalls);
        (!progress.waiting_for.is_empty()).then(|| Wait {
            call: self.waiting_call(&progress),
            ranks: progress.waiting_for.clone(),
            seconds: stall.map_or(0.0, |stall| stall.since.elapsed().as_secs_f64()),
        })
    }
}
