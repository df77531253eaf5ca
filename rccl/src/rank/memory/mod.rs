//! A rank's registered memory: what it lends to the other ranks of its team, and what it borrows.
//!
//! A call hands its peers addresses in *their* mappings of its buffers. So a mapping lasts until
//! the memory's owner recalls it, which it does once no work or graph of its own can name it.

mod clerk;
mod puts;
mod registration;
mod threads;
mod window;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rccl_device::Region;
use rccl_device::loans::{Loan, Loans};

pub(super) use self::clerk::Clerk;
use self::clerk::Letter;
use self::registration::Registration;
pub use self::registration::RegistrationId;
use self::window::Window;
pub use self::window::{WindowId, WindowKind};
use super::{Phase, Rank};
use crate::Result;
use crate::error::failure;
use crate::executor::Executor;
use crate::shareable::Source;
use crate::sync::lock;
use crate::transport::{Shm, Transport};

#[derive(Default)]
pub(super) struct Memory {
    /// The executor reads it.
    loans: Arc<Loans>,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    windows: HashMap<WindowId, Window>,
    /// How many the ranks have tried to make.
    window_count: u64,
    registrations: HashMap<RegistrationId, Registration>,
    /// Deregistered, but perhaps still in use.
    retired: Vec<Debt>,
    /// By owner, and that one's number for it.
    borrowed: HashMap<(usize, u64), Vec<Region>>,
    /// The ranks of other teams that have been told to expect puts and signals.
    introduced: HashSet<usize>,
}

/// A buffer of this rank's that its peers have been asked to map.
struct Debt {
    number: u64,
    source: Arc<Source>,
    /// There once they all have.
    loan: Option<Arc<Loan>>,
}

/// A number that nothing else in this process has had.
fn new_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

fn span(address: usize, bytes: usize) -> Result<Range<usize>> {
    let end = address.checked_add(bytes);
    Ok(address
        ..end.ok_or_else(|| failure!(InvalidArgument, "size is {bytes}, which no buffer has"))?)
}

impl Memory {
    /// Lets a new executor use the loans. It has links of its own, which nobody listens to yet.
    pub(super) fn serve(&self, executor: &mut dyn Executor) {
        executor.use_loans(Arc::clone(&self.loans));
        lock(&self.books).introduced.clear();
    }

    /// Frees everything, once the executor has gone.
    pub(super) fn clear(&self) {
        let books = std::mem::take(&mut *lock(&self.books));
        self.loans.recall_all();
        drop(books);
    }
}

impl Rank {
    /// The ranks that this one shares memory with, itself included, and its place among them.
    fn team(&self) -> (Vec<usize>, usize) {
        let team =
            self.health.update(|state| Some(state.wiring.as_ref()?.team(self.index).to_vec()));
        let team = team.unwrap_or_else(|| vec![self.index]);
        let seat = team.partition_point(|&rank| rank < self.index);
        (team, seat)
    }

    /// Fails unless the team's devices can address each other's memory.
    fn expect_direct_access(&self) -> Result<()> {
        let transport = self.health.update(|state| Some(state.wiring.as_ref()?.transport));
        match self.device.gpu.is_some() && transport == Some(Shm.name()) {
            true => Err(failure!(InvalidUsage, "the GPUs are not connected via P2P")),
            false => Ok(()),
        }
    }

    /// Keeps later calls from using a buffer, and has its peers unmap it as soon as they can.
    fn retire(&self, debt: Debt) {
        debt.loan.iter().for_each(|loan| self.memory.loans.recall(loan));
        lock(&self.memory.books).retired.push(debt);
        self.recall_retired();
    }

    /// Recalls the retired buffers that nothing can use any more. It never waits.
    pub(super) fn recall_retired(&self) {
        let mut retired = std::mem::take(&mut lock(&self.memory.books).retired);
        if retired.is_empty() {
            return;
        }
        // After a failure the peers may be using them still, so they keep them until they close.
        if self.queued.is_empty()
            && self.is_idle() == Ok(true)
            && self.expect(&[Phase::Ready, Phase::Suspended]).is_ok()
        {
            let has_graphs =
                self.try_executor().is_none_or(|own| own.iter().any(|own| own.has_graphs()));
            let is_unused =
                |debt: &mut Debt| !(has_graphs && debt.loan.iter().any(|loan| loan.was_captured()));
            for Debt { number, .. } in retired.extract_if(.., is_unused) {
                self.write_to_team(&Letter::Recall { number }, None);
            }
        }
        lock(&self.memory.books).retired.append(&mut retired);
    }
}
