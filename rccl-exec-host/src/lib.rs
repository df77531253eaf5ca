//! Runs plans and point-to-point transfers on the CPU.
//!
//! An [`Executor`] is one rank's state machine, which never blocks. [`run`] drives any number of
//! them on the calling thread, and waits when none can move. A [`Monitor`] ends such a wait from
//! another thread. An executor cannot tell a dead peer from a slow one: its owner has to say.

mod catalog;
mod collectives;
mod direct;
mod monitor;
mod patience;
mod protocol;
mod round;
mod scratch;
mod sync;
#[cfg(test)]
mod tests;
mod transfers;

use std::sync::Arc;
use std::time::Duration;

pub use catalog::MACHINE;
pub use monitor::Monitor;
use rccl_device::Region;
use rccl_plan::{Fault, MAX_NODE_RANKS, Work};
use rccl_transport_p2p::PeerMemory;

use self::collectives::Collectives;
use self::patience::Patience;
use self::protocol::{Bell, Node, Ranks};
use self::scratch::{Layout, Scratch};
use self::transfers::Transfers;

/// A sleeper looks up this often, to keep its list of missing ranks current.
const SLEEP: Duration = Duration::from_millis(50);
/// A thread can listen to one bell only, so with several executors it looks up far more often.
const NAP: Duration = Duration::from_micros(200);

/// One rank's place in its node.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// This rank, counted within the node.
    pub rank: usize,
    /// From 1 to [`MAX_NODE_RANKS`].
    pub ranks: usize,
    /// The number of the first collective, the same on every rank.
    pub first_sequence: u64,
    /// By rank, the peers whose buffers this rank may read. Large calls skip the scratch memory
    /// if every rank can read all others, which they find out by themselves. Empty means none.
    pub peer_memory: Vec<Option<PeerMemory>>,
}

/// The size of each rank's scratch memory. One rank alone needs none.
pub fn scratch_bytes(options: &Options) -> usize {
    Layout::new(options.ranks).bytes()
}

/// What came of an attempt to move on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Done,
    Moved,
    Waiting(Ranks),
}

/// One rank of one communicator.
pub struct Executor {
    scratch: Arc<Scratch>,
    monitor: Monitor,
    collectives: Collectives,
    transfers: Transfers,
    /// The index of the current call in the work that is being run.
    call: usize,
    status: Status,
}

impl Executor {
    /// `scratch` holds every rank's [`scratch_bytes`] of fresh host memory, by rank.
    ///
    /// # Panics
    /// If the options are out of range, or the scratch does not fit them.
    pub fn new(options: &Options, scratch: Vec<Region>) -> Self {
        assert!(options.rank < options.ranks && options.ranks <= MAX_NODE_RANKS, "{options:?}");
        let scratch = Arc::new(Scratch::new(options.rank, options.ranks, scratch));
        Self {
            monitor: Monitor::new(Arc::clone(&scratch), options.first_sequence),
            collectives: Collectives::new(options, &scratch),
            transfers: Transfers::new(options.ranks),
            scratch,
            call: 0,
            status: Status::Done,
        }
    }

    /// A handle for other threads.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Why work has been given up, if any has.
    pub fn fault(&self) -> Option<Fault> {
        self.monitor.fault()
    }
}

/// An executor and what a group holds for it.
#[allow(missing_docs)]
pub struct Batch<'a> {
    pub executor: &'a mut Executor,
    pub work: Work<'a>,
}

/// Runs each batch until it is done or its executor has a [fault](Executor::fault).
///
/// # Safety
/// Every address in the work is valid host memory, of the length that its call or transfer implies.
/// Buffers overlap only in the ways that those allow, and nothing else writes to them meanwhile.
pub unsafe fn run(batches: &mut [Batch<'_>]) {
    batches.iter_mut().for_each(Batch::begin);
    let advance = |batches: &mut [Batch<'_>]| {
        // SAFETY: the caller's contract.
        batches.iter_mut().fold(false, |moved, batch| moved | unsafe { batch.advance() })
    };
    let mut patience = Patience::default();
    while let Some(first) = batches.iter().position(Batch::is_unfinished) {
        let mut moved = advance(batches);
        if !moved && !patience.pause() {
            batches.iter().for_each(Batch::show_stall);
            batches[first].bell().arm();
            moved = advance(batches);
            if !moved {
                let alone = !batches[first + 1..].iter().any(Batch::is_unfinished);
                batches[first].bell().sleep(if alone { SLEEP } else { NAP });
            }
            batches[first].bell().disarm();
        }
        if moved {
            patience = Patience::default();
        }
    }
}

impl Batch<'_> {
    fn begin(&mut self) {
        let executor = &mut *self.executor;
        executor.call = 0;
        executor.transfers.begin(self.work.transfers);
        executor.status = if executor.fault().is_some() { Status::Done } else { Status::Moved };
    }

    fn is_unfinished(&self) -> bool {
        self.executor.status != Status::Done
    }

    /// Says whether anything happened.
    ///
    /// # Safety
    /// As for [`run`].
    unsafe fn advance(&mut self) -> bool {
        if !self.is_unfinished() {
            return false;
        }
        // SAFETY: the caller's contract.
        let status = unsafe { self.try_advance() };
        let executor = &mut *self.executor;
        executor.status = status.unwrap_or_else(|fault| {
            executor.collectives.direct.withdraw(&executor.scratch);
            executor.monitor.record(fault);
            Status::Done
        });
        let moved = !matches!(executor.status, Status::Waiting(_));
        if moved {
            executor.monitor.end_stall();
        }
        moved
    }

    /// # Safety
    /// As for [`run`].
    unsafe fn try_advance(&mut self) -> Result<Status, Fault> {
        let Executor { scratch, monitor, collectives, transfers, call, .. } = &mut *self.executor;
        // Read first: what a peer did before it left is then in sight, and is no reason to fail.
        let departed = monitor.departed();
        if monitor.is_aborted() {
            return Err(Fault::Aborted);
        }
        let Work { calls, .. } = self.work;
        // SAFETY: the caller's contract, and we go to the next call only when one is done.
        let status = unsafe {
            match calls.get(*call) {
                Some(current) => collectives.advance(scratch, current)?,
                None => transfers.advance(scratch, &self.work, departed)?,
            }
        };
        match status {
            Status::Waiting(peers) => match peers.iter().find(|&peer| departed.contains(peer)) {
                Some(peer) => Err(Fault::Departed { peer }),
                None => Ok(status),
            },
            Status::Done if *call < calls.len() => {
                *call += 1;
                let more = *call < calls.len() || !transfers.is_finished(&self.work);
                Ok(if more { Status::Moved } else { Status::Done })
            }
            _ => Ok(status),
        }
    }

    fn bell(&self) -> &Bell {
        let scratch = &self.executor.scratch;
        scratch.bell(scratch.rank())
    }

    fn show_stall(&self) {
        let Executor { monitor, collectives, call, status, .. } = &*self.executor;
        if let Status::Waiting(peers) = *status {
            let signature = self.work.calls.get(*call).map(|call| call.signature);
            monitor.show_stall(peers, collectives.sequence, signature);
        }
    }
}
