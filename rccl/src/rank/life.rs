//! Pausing, stopping and ending a rank. None of the ways to end needs a peer.

use std::sync::{Arc, MutexGuard, TryLockError};
use std::time::Duration;

use rccl_bootstrap::Session;
use rccl_plan::Signature;

use super::health::{Farewell, Manner};
use super::{Phase, Rank, card};
use crate::error::ensure;
use crate::executor::Executor;
use crate::raw::Task;
use crate::sync::{lock, poll};
use crate::{MemoryStats, Result, Status, watch};

/// How long each step of an abort waits for stopped work to leave.
const PATIENCE: Duration = Duration::from_millis(600);

impl Rank {
    pub(crate) fn status(&self) -> Result<Status> {
        // A task records its failure before it leaves the line.
        let is_busy = self.config.non_blocking && !self.tasks.is_empty();
        self.examine()?;
        // Kernels that another thread's abort has stopped must not pass for finished ones.
        if self.health.update(|state| state.phase == Phase::Closed) {
            return Err(self.sign(Phase::Closed.refusal()));
        }
        Ok(if is_busy { Status::InProgress } else { Status::Ready })
    }

    pub(crate) fn finalize(self: &Arc<Self>) -> Result<Task<()>> {
        self.expect(&[Phase::Ready, Phase::Suspended])?;
        self.task(|rank| {
            rank.finish_work()?;
            rank.advance(&[Phase::Ready, Phase::Suspended], Phase::Finalized)?;
            rank.say_goodbye(Manner::Destroyed);
            rank.hang_up();
            Ok(())
        })
    }

    pub(crate) fn revoke(self: &Arc<Self>) -> Result<Task<()>> {
        self.expect_own()?;
        let phase = self.health.update(|state| state.phase);
        ensure!(
            phase != Phase::Revoked,
            InvalidArgument,
            "{self}: the communicator is already revoked"
        );
        self.expect_to_have_connected()?;
        let task = self.task(|rank| {
            rank.await_stopped_work();
            Ok(())
        })?;
        self.stop_working();
        Ok(task)
    }

    /// Ends the rank's work for good, and forgets its failure. Its session lives on.
    pub(super) fn stop_working(&self) {
        if self.halt(Phase::Revoked)
            && let Ok(session) = self.session()
        {
            session.revoke();
        }
    }

    pub(crate) fn suspend(self: &Arc<Self>) -> Result<Task<()>> {
        self.expect(&[Phase::Ready])?;
        self.task(|rank| {
            rank.finish_work()?;
            // A graph has the memory's addresses built in, and may be replayed after the resume.
            let has_graphs = lock(&rank.executor).as_ref().is_some_and(|own| own.has_graphs());
            let graphs = rank.roll_call("suspend", has_graphs)?;
            rank.advance(&[Phase::Ready], Phase::Suspended)?;
            if let Some(holder) = graphs.iter().position(|&has_graphs| has_graphs) {
                tracing::warn!(
                    target: "ALLOC",
                    "{rank}: suspended, but keeps its memory for the captured graphs of rank {holder}"
                );
                return Ok(());
            }
            let executor = lock(&rank.executor).take();
            drop(rank.health.update(|state| state.monitor.take()));
            executor.into_iter().for_each(|executor| executor.close(PATIENCE));
            Ok(())
        })
    }

    pub(crate) fn resume(self: &Arc<Self>) -> Result<Task<()>> {
        self.expect(&[Phase::Suspended])?;
        self.task(|rank| {
            rank.roll_call("resume", ())?;
            if lock(&rank.executor).is_some() {
                return rank.advance(&[Phase::Suspended], Phase::Ready);
            }
            rank.attend("resume", || rank.wire(&*rank.session()?)).map_err(|error| rank.fail(error))
        })
    }

    pub(crate) fn memory_stats(&self) -> Result<MemoryStats> {
        self.expect_own()?;
        let has_graphs =
            self.try_executor().is_some_and(|own| own.iter().any(|own| own.has_graphs()));
        let (bytes, phase) = self
            .health
            .update(|state| (state.wiring.as_ref().map_or(0, |wiring| wiring.bytes), state.phase));
        let persistent = if has_graphs { bytes } else { 0 };
        Ok(MemoryStats {
            releasable: bytes - persistent,
            persistent,
            suspended: phase == Phase::Suspended,
        })
    }

    /// The seconds that the cost model predicts for `call`.
    pub(crate) fn estimate(&self, call: &Signature) -> f64 {
        self.health.update(|state| state.wiring.clone()).map_or(0.0, |wiring| wiring.estimate(call))
    }

    /// Lets the queued work finish, then frees everything.
    pub(crate) fn destroy(&self) {
        if self.is_inherited() {
            return;
        }
        let is_connected = self.health.update(|state| state.phase != Phase::Connecting);
        if is_connected {
            self.tasks.drain();
        }
        let finished = is_connected && self.finish_work().is_ok();
        self.close(if finished { Manner::Destroyed } else { Manner::Aborted });
    }

    /// Ends every wait of this rank, and waits for nothing itself.
    pub(crate) fn interrupt(&self) {
        if !self.is_inherited() {
            self.halt(Phase::Closed);
            self.say_goodbye(Manner::Aborted);
        }
    }

    pub(crate) fn abort(&self) {
        if !self.is_inherited() {
            self.close(Manner::Aborted);
        }
    }

    /// For a process that ends with the rank still open.
    pub(crate) fn exit(&self) {
        self.say_goodbye(Manner::Exited);
        self.trace.iter().for_each(|trace| trace.finish(self.report()));
    }

    fn close(&self, manner: Manner) {
        self.halt(Phase::Closed);
        self.say_goodbye(manner);
        poll(PATIENCE, || self.tasks.is_empty().then_some(()));
        drop(lock(&self.delivery));
        // A group may hold the executor for another communicator's sake. It then goes with `self`.
        if let Some(executor) =
            poll(PATIENCE, || self.try_executor()).and_then(|mut own| own.take())
        {
            drop(self.health.update(|state| state.monitor.take()));
            executor.close(PATIENCE);
        }
        if self.try_executor().is_some_and(|own| own.is_none()) {
            self.memory.clear();
        }
        drop(self.health.update(|state| state.session.take()));
        watch::remove(self);
        self.trace.iter().for_each(|trace| trace.finish(self.report()));
    }

    /// Moves to a phase in which no work runs, and says whether that was a change.
    fn halt(&self, phase: Phase) -> bool {
        let (changed, errand) = self.health.update(|state| {
            let changed = state.phase != phase && state.phase != Phase::Closed;
            if changed {
                state.phase = phase;
                state.halt();
            }
            state.failure.take_if(|_| state.phase == Phase::Revoked);
            (changed, state.errand.clone().filter(|_| changed))
        });
        errand.inspect(|session| session.cancel());
        self.queued.dissolve();
        changed
    }

    /// Also ends the waits on the session. Only the first goodbye counts.
    fn say_goodbye(&self, manner: Manner) {
        if let Ok(session) = self.session() {
            let farewell = Farewell { manner, collectives: self.history.collectives() };
            session.goodbye(&card::encode(&farewell));
        }
    }

    /// Waits for all the work that has been issued, or until it is known not to finish.
    fn finish_work(&self) -> Result<()> {
        self.queued.drain();
        let outcome = poll(Duration::MAX, || match self.is_idle() {
            Err(error) => Some(Err(self.fail(error))),
            Ok(true) => Some(self.examine()),
            Ok(false) => {
                self.health.update(|state| state.is_halted()).then(|| Err(self.interruption()))
            }
        });
        outcome.expect("there is no limit")
    }

    pub(super) fn await_stopped_work(&self) {
        poll(2 * PATIENCE, || (self.is_idle() != Ok(false)).then_some(()));
        self.hang_up();
    }

    /// Shows the ranks of other nodes that nothing is still on its way to them.
    fn hang_up(&self) {
        self.try_executor().iter_mut().flat_map(|own| own.as_mut()).for_each(|own| own.hang_up());
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        let Some(executor) = self.try_executor() else { return Ok(false) };
        executor.as_ref().map_or(Ok(true), |executor| executor.is_idle())
    }

    pub(super) fn try_executor(&self) -> Option<MutexGuard<'_, Option<Box<dyn Executor>>>> {
        match self.executor.try_lock() {
            Ok(executor) => Some(executor),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn advance(&self, from: &[Phase], to: Phase) -> Result<()> {
        self.health.update(|state| {
            if !from.contains(&state.phase) {
                return Err(self.sign(state.phase.refusal()));
            }
            state.phase = to;
            Ok(())
        })
    }

    /// Fails unless the rank got through init and has not ended. It may have failed since.
    pub(super) fn expect_to_have_connected(&self) -> Result<()> {
        self.expect_own()?;
        match self.health.update(|state| state.phase) {
            Phase::Ready | Phase::Suspended | Phase::Revoked => Ok(()),
            _ => self.expect(&[]),
        }
    }

    pub(super) fn session(&self) -> Result<Arc<Session>> {
        let session = self.health.update(|state| state.session.clone());
        session.ok_or_else(|| self.sign(Phase::Closed.refusal()))
    }

    /// Queues `work` behind the rank's other tasks. Only a blocking rank's group may hold several.
    pub(crate) fn task<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<Task<T>> {
        if self.config.non_blocking {
            self.expect_no_task()?;
        }
        Ok(Task::new(Arc::clone(self), Box::new(work)))
    }

    /// Calls `deliver` unless the rank has been closed, and keeps it from closing meanwhile.
    pub(crate) fn unless_closed<T>(
        &self,
        value: T,
        deliver: impl FnOnce(T) -> Result<()>,
    ) -> Result<()> {
        let _delivery = lock(&self.delivery);
        if self.health.update(|state| state.phase == Phase::Closed) {
            return Err(self.sign(Phase::Closed.refusal()));
        }
        deliver(value)
    }
}
