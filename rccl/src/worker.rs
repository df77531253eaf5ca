//! A stream of the host: a thread that works through a queue.

use std::collections::VecDeque;
use std::sync::{Arc, Barrier, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::error::ensure;
use crate::process::Generation;
use crate::raw::guarded;
use crate::sync::{lock, spawn};
use crate::{Error, Result};

type Job = Box<dyn FnOnce() -> Result<()> + Send>;

pub(crate) struct Worker {
    generation: Generation,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    submitted: u64,
    finished: u64,
    /// The first since the last synchronisation.
    error: Option<Error>,
    closed: bool,
}

impl Worker {
    pub(crate) fn start() -> Result<Arc<Self>> {
        let (state, changed) = Default::default();
        let worker = Arc::new(Self { generation: Generation::current(), state, changed });
        let own = Arc::clone(&worker);
        spawn("rccl-stream", move || own.work())?;
        Ok(worker)
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        self.state().map(|state| state.finished == state.submitted)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let state = self.state()?;
        let goal = state.submitted;
        self.wait_while(state, |state| state.finished < goal).error.take().map_or(Ok(()), Err)
    }

    /// The thread ends once the queue is empty.
    pub(crate) fn close(&self) {
        if let Ok(mut state) = self.state() {
            state.closed = true;
            self.changed.notify_all();
        }
    }

    fn work(&self) {
        loop {
            let is_waiting = |state: &mut State| state.jobs.is_empty() && !state.closed;
            let Some(job) = self.wait_while(lock(&self.state), is_waiting).jobs.pop_front() else {
                return;
            };
            let error = guarded(job).err();
            let mut state = lock(&self.state);
            state.finished += 1;
            state.error = state.error.take().or(error);
            self.changed.notify_all();
        }
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let is_own = self.generation.is_current();
        ensure!(
            is_own,
            InvalidUsage,
            "the stream belongs to the process that this one was forked from"
        );
        Ok(lock(&self.state))
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        condition: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.changed.wait_while(state, condition).unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `job` once, when all of `workers` have reached it, and holds them until it has ended. If
/// the caller waits too, it gets the job's outcome.
pub(crate) fn run_jointly(
    workers: &[Arc<Worker>],
    caller_waits: bool,
    job: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    // Two joint jobs in opposite orders on two workers would wait for each other.
    let mut workers = Vec::from_iter(workers);
    workers.sort_unstable_by_key(|worker| Arc::as_ptr(worker));
    let mut states = workers.iter().map(|worker| worker.state()).collect::<Result<Vec<_>>>()?;
    ensure!(states.iter().all(|state| !state.closed), InvalidArgument, "the stream was destroyed");

    let joint =
        Arc::new((Barrier::new(workers.len() + usize::from(caller_waits)), LazyLock::new(job)));
    let take_part = move || {
        let (everyone, outcome) = &*joint;
        everyone.wait();
        Result::clone(outcome)
    };
    for (worker, state) in workers.iter().zip(&mut states) {
        state.jobs.push_back(Box::new(take_part.clone()));
        state.submitted += 1;
        worker.changed.notify_all();
    }
    drop(states);
    if caller_waits { take_part() } else { Ok(()) }
}
