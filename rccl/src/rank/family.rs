//! New communicators from an old one: split, shrink and grow.

use std::sync::Arc;
use std::time::Duration;

use rccl_bootstrap::Session;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Phase, Rank, card};
use crate::error::{ensure, failure};
use crate::raw::Task;
use crate::{Communicator, Config, Result, Shrink, UniqueId};

const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

impl Rank {
    pub(crate) fn split(
        self: &Arc<Self>,
        color: Option<i32>,
        key: i32,
        config: Option<Config>,
    ) -> Result<Task<Option<Communicator>>> {
        self.expect(&[Phase::Ready, Phase::Revoked])?;
        self.task(move |parent| {
            let choices = parent.roll_call("split", (color, key))?;
            let mut ranks = parent.everyone();
            ranks.retain(|&rank| choices[rank].0 == color);
            ranks.sort_by_key(|&rank| choices[rank].1);
            color.map(|_| parent.derive("split", &ranks, config)).transpose()
        })
    }

    pub(crate) fn shrink(
        self: &Arc<Self>,
        excluded: &[usize],
        mode: Shrink,
        config: Option<Config>,
    ) -> Result<Task<Communicator>> {
        self.expect_to_have_connected()?;
        let Self { index, size, .. } = **self;
        ensure!(
            !excluded.is_empty(),
            InvalidArgument,
            "{self}: the list of ranks to exclude is empty"
        );
        for &rank in excluded {
            ensure!(rank < size, InvalidArgument, "{self}: there is no rank {rank} to exclude");
            ensure!(
                rank != index,
                InvalidArgument,
                "{self}: an excluded rank must not call shrink"
            );
        }
        let mut survivors = self.everyone();
        survivors.retain(|rank| !excluded.contains(rank));

        let task = self.task(move |parent| {
            if parent.health.update(|state| state.is_halted()) {
                parent.await_stopped_work();
            }
            parent.derive("shrink", &survivors, config)
        })?;
        // Callers watch the parent for the shrink's outcome, so its own troubles must end here.
        let has_failed = self.examine().is_err();
        let has_lost = self.health.update(|state| {
            state.excused.extend(excluded);
            state.has_lost_a_peer()
        });
        if mode == Shrink::Abort || has_failed || has_lost {
            self.stop_working();
        }
        Ok(task)
    }

    /// The new rank of a member, which has yet to connect, and the task that connects it.
    pub(crate) fn grow(
        self: &Arc<Self>,
        size: usize,
        id: Option<UniqueId>,
        config: Option<Config>,
    ) -> Result<(Communicator, Task<()>)> {
        self.expect(&[Phase::Ready, Phase::Revoked])?;
        self.expect_no_task()?;
        ensure!(size > self.size, InvalidArgument, "{self}: nRanks is {size}, which is no growth");
        // Only one member has the id, so the new session can start only after a roll call.
        let (child, introduction) = Self::new(self.index, size, self.bequeath(config))?;
        let (child, parent) = (Communicator { rank: child }, Arc::clone(self));
        let task = child.rank.task(move |child| {
            let id = id.map(|id| id.as_bytes().to_vec());
            let begin = || {
                let offers = child.call_roll_of(&parent, "grow", id)?;
                let id = offers.into_iter().flatten().find_map(|bytes| bytes.try_into().ok());
                let id = id.ok_or(failure!(InvalidArgument, "no member passed the uniqueId"))?;
                child.introduce(&[UniqueId::from_bytes(id)], introduction)
            };
            begin().map_err(|error| child.fail(error))?;
            child.attend("grow", || child.connect())
        })?;
        Ok((child, task))
    }

    /// This rank's seat in a communicator of `ranks`, connected.
    fn derive(
        &self,
        call: &'static str,
        ranks: &[usize],
        config: Option<Config>,
    ) -> Result<Communicator> {
        let index = ranks.iter().position(|&rank| rank == self.index).expect("it is one of them");
        let (child, introduction) = Self::new(index, ranks.len(), self.bequeath(config))?;
        let child = Communicator { rank: child };
        let session = self.session()?.derive(ranks, &introduction.card, introduction.listener);
        let session = child.rank.adopt(session.map_err(|error| self.sign(error.into()))?)?;
        self.on_errand(call, &session, ranks, || child.rank.connect())?;
        Ok(child)
    }

    fn bequeath(&self, config: Option<Config>) -> Config {
        config.unwrap_or_else(|| self.config.clone()).device(self.device)
    }

    pub(super) fn everyone(&self) -> Vec<usize> {
        (0..self.size).collect()
    }

    /// What each rank says in the same `call`. It is a session of its own, which names the
    /// absent, and lets it work after a revoke.
    pub(super) fn roll_call<T: Serialize + DeserializeOwned>(
        &self,
        call: &'static str,
        answer: T,
    ) -> Result<Vec<T>> {
        self.call_roll_of(self, call, answer).map_err(|error| self.fail_task(error))
    }

    /// A roll call among the ranks of `group`, which stopping `self` ends.
    fn call_roll_of<T: Serialize + DeserializeOwned>(
        &self,
        group: &Self,
        call: &'static str,
        answer: T,
    ) -> Result<Vec<T>> {
        let exchange = || {
            let card = card::encode(&(call, answer));
            // A sound rank may come to this call as late as to any other.
            let (all, limit) = (group.everyone(), group.settings.call_timeout.unwrap_or(FOR_EVER));
            let session = Arc::new(group.session()?.derive_within(limit, &all, &card, |_| {})?);
            let members = self.on_errand(call, &session, &all, || Ok(session.members()?))?;
            let cards = || members.iter().map(|member| &member.card);
            for ((theirs, _), rank) in
                card::decode_all::<(String, IgnoredAny)>(cards())?.iter().zip(0..)
            {
                ensure!(
                    theirs == call,
                    InvalidUsage,
                    "rank {rank} called {theirs} instead; every rank must make the same calls in the same order"
                );
            }
            Ok(card::decode_all::<(IgnoredAny, T)>(cards())?
                .into_iter()
                .map(|(_, answer)| answer)
                .collect())
        };
        exchange().map_err(|error: crate::Error| error.at(format_args!("in {call}")))
    }

    /// Runs `wait`, a wait on a `session` of `ranks`, so that stopping this rank ends it.
    fn on_errand<T>(
        &self,
        call: &'static str,
        session: &Arc<Session>,
        ranks: &[usize],
        wait: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let is_closed = self.health.update(|state| {
            state.errand = Some(Arc::clone(session));
            state.phase == Phase::Closed
        });
        if is_closed {
            session.cancel();
        }
        let outcome = self.attend_among(call, session, ranks, wait);
        self.health.update(|state| state.errand = None);
        outcome
    }
}
