//! Steps in a communicator's life that wait for other ranks or for queued work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use crate::Result;
use crate::error::failure;
use crate::rank::Rank;
use crate::sync::{self, Ticket};

type Work<T> = Box<dyn FnOnce(&Arc<Rank>) -> Result<T> + Send>;

/// A step whose arguments have been checked, and which can be taken here or in the background.
///
/// Until it ends or is dropped, its communicator takes no communication.
#[must_use]
pub struct Task<T> {
    rank: Arc<Rank>,
    ticket: Ticket,
    work: Work<T>,
}

/// A [`Task`] in the background. Dropping this leaves it running.
#[derive(Debug)]
pub struct Running(JoinHandle<Result<()>>);

impl<T> Task<T> {
    pub(crate) fn new(rank: Arc<Rank>, work: Work<T>) -> Self {
        Self { ticket: rank.tasks.join(), rank, work }
    }

    /// Whether its communicator's calls are meant to wait.
    pub fn is_blocking(&self) -> bool {
        self.rank.config.is_blocking()
    }

    /// Takes the step on this thread.
    pub fn run(self) -> Result<T> {
        self.ticket.wait_for_turn();
        (self.work)(&self.rank)
    }

    /// Takes the step on a thread of its own, and hands the result to `deliver`.
    ///
    /// That happens before the communicator's [status](crate::Communicator::status) is ready again,
    /// and never after an abort has returned. An error becomes a non-blocking communicator's status.
    pub fn spawn(self, deliver: impl FnOnce(T) -> Result<()> + Send + 'static) -> Result<Running>
    where
        T: 'static,
    {
        let Self { rank, ticket, work } = self;
        let owner = Arc::clone(&rank);
        let take_step = move || {
            ticket.wait_for_turn();
            let outcome = guarded(|| rank.unless_closed(work(&rank)?, deliver));
            outcome.inspect_err(|error| rank.keep(error))
        };
        sync::spawn("rccl-task", take_step).map(Running).map_err(|error| owner.sign(error))
    }
}

impl Running {
    /// Waits for the step to end.
    pub fn wait(self) -> Result<()> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Turns a panic on one of our threads into an error for whoever waits.
pub(crate) fn guarded(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let panicked =
        |_| Err(failure!(Internal, "a thread of the library panicked; please report this"));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)
}
