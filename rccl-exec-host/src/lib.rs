//! Runs plans and point-to-point transfers on the CPU.
//!
//! An [`Executor`] is one rank's state machine, which never blocks. [`run`] drives any number of
//! them on the calling thread, and waits when none can move. A [`Monitor`] ends such a wait from
//! another thread. An executor cannot tell a dead peer from a slow one: its owner has to say.
//!
//! Ranks of one team meet in shared scratch memory. To other teams, the same thread drives links.

mod catalog;
mod collectives;
mod direct;
mod handover;
mod links;
mod mail;
mod monitor;
mod patience;
mod program;
mod protocol;
mod round;
mod scratch;
mod signals;
mod sync;
mod task;
#[cfg(test)]
mod tests;
mod transfers;

use std::sync::Arc;
use std::time::Duration;

pub use catalog::MACHINE;
pub use monitor::Monitor;
use rccl_device::Region;
use rccl_device::link::{Dialer, Sleep, Traffic};
use rccl_device::loans::Loans;
use rccl_plan::{Cluster, Fault, MAX_NODE_RANKS, Network, Work};
use rccl_transport_p2p::PeerMemory;

use self::collectives::Collectives;
use self::links::Links;
use self::patience::Patience;
use self::protocol::{Bell, Node, Ranks};
use self::scratch::{Layout, Scratch};
pub use self::signals::Courier;
use self::signals::Signals;
use self::transfers::Transfers;

/// A sleeper looks up this often, to keep its list of missing ranks current.
const SLEEP: Duration = Duration::from_millis(50);
/// A thread can listen to one bell or to links, so if it needs more it looks up far more often.
const NAP: Duration = Duration::from_micros(200);

/// One rank's place in its communicator.
#[derive(Clone)]
pub struct Options {
    /// This rank.
    pub rank: usize,
    /// Its team has at most [`MAX_NODE_RANKS`].
    pub cluster: Arc<Cluster>,
    /// Leads to the other teams, if there are any.
    pub dialer: Option<Arc<dyn Dialer>>,
    /// What the cost model assumes about that way, the same on every rank.
    pub network: Network,
    /// The number of the first collective, the same on every rank.
    pub first_sequence: u64,
    /// By rank, the peers whose buffers this rank may read. Large calls of a lone team skip the
    /// scratch memory if every rank can read all others, which they find out by themselves.
    /// Empty means none.
    pub peer_memory: Vec<Option<PeerMemory>>,
}

/// The size of the scratch memory of each rank in the team of `rank`. A lone rank needs none.
pub fn scratch_bytes(cluster: &Cluster, rank: usize) -> usize {
    Layout::new(cluster, rank).bytes()
}

/// What came of an attempt to move on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Done,
    Moved,
    /// For these seats of the team, and for any message that is under way.
    Waiting(Ranks),
}

/// One rank of one communicator.
pub struct Executor {
    scratch: Arc<Scratch>,
    monitor: Monitor,
    collectives: Collectives,
    transfers: Transfers,
    signals: Signals,
    courier: Courier,
    /// The index of the current call in the work that is being run.
    call: usize,
    status: Status,
    /// Whether the monitor shows a wait.
    stalled: bool,
}

impl Executor {
    /// `scratch` holds [`scratch_bytes`] of fresh host memory for each rank of the team, in order.
    ///
    /// # Panics
    /// If the options are out of range, or the scratch does not fit them.
    pub fn new(options: &Options, scratch: Vec<Region>) -> Self {
        let Options { rank, cluster, dialer, .. } = options;
        assert!(cluster.team(*rank).len() <= MAX_NODE_RANKS, "the team is too large");
        assert!(dialer.is_some() || !cluster.has_links(), "several teams need a dialer");
        let scratch = Arc::new(Scratch::new(cluster, *rank, scratch));
        let monitor = Monitor::new(Arc::clone(&scratch), options.first_sequence);
        let links = |traffic| Links::new(dialer.clone(), traffic, monitor.clone());
        Self {
            collectives: Collectives::new(options, &scratch, links(Traffic::Collectives)),
            transfers: Transfers::new(&scratch, links(Traffic::Transfers)),
            signals: Signals::new(links(Traffic::Puts)),
            courier: Courier::new(dialer.clone(), monitor.clone(), scratch.rank()),
            monitor,
            scratch,
            call: 0,
            status: Status::Done,
            stalled: false,
        }
    }

    /// Lets calls on buffers within `loans` skip the scratch memory.
    pub fn use_loans(&mut self, loans: Arc<Loans>) {
        self.transfers.team.loans = Arc::clone(&loans);
        self.courier.use_loans(Arc::clone(&loans));
        self.collectives.direct.loans = loans;
    }

    /// Closes the links for good, which shows the other teams that nothing more will come.
    pub fn hang_up(&mut self) {
        self.collectives.hang_up();
        self.transfers.remote.links.hang_up();
        self.signals.links.hang_up();
        self.courier.stop();
    }

    /// What has to be told of each rank of another team that will put or signal to this one.
    pub fn courier(&self) -> Courier {
        self.courier.clone()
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

impl Drop for Executor {
    fn drop(&mut self) {
        self.courier.stop();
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
    let mut patience = Patience::default();
    // SAFETY: the caller's contract.
    unsafe {
        if let [only] = batches
            && only.try_short(&mut patience)
        {
            return;
        }
        run_in_steps(batches, patience);
    }
}

/// # Safety
/// As for [`run`].
#[inline(never)]
unsafe fn run_in_steps(batches: &mut [Batch<'_>], mut patience: Patience) {
    batches.iter_mut().for_each(Batch::begin);
    let advance = |batches: &mut [Batch<'_>]| {
        // SAFETY: the caller's contract.
        batches.iter_mut().fold(false, |moved, batch| moved | unsafe { batch.advance() })
    };
    while let Some(first) = batches.iter().position(Batch::is_unfinished) {
        let mut moved = advance(batches);
        if !moved && !patience.pause() {
            batches.iter_mut().for_each(Batch::show_stall);
            if batches.iter().all(|batch| batch.links().is_idle() && !batch.has_to_poll()) {
                batches[first].bell().arm();
                moved = advance(batches);
                if !moved {
                    let alone = !batches[first + 1..].iter().any(Batch::is_unfinished);
                    batches[first].bell().sleep(if alone { SLEEP } else { NAP });
                }
                batches[first].bell().disarm();
            } else {
                let misses_a_bell =
                    batches.iter().any(|batch| batch.needs_bell() || batch.has_to_poll());
                let mut sleep = Sleep::new(if misses_a_bell { NAP } else { SLEEP });
                batches.iter().for_each(|batch| batch.links().watch(&mut sleep));
                sleep.wait();
            }
        }
        if moved {
            patience = Patience::default();
        }
    }
}

impl Batch<'_> {
    /// Says whether the work was one short collective, and is done.
    ///
    /// # Safety
    /// As for [`run`].
    #[inline]
    unsafe fn try_short(&mut self, patience: &mut Patience) -> bool {
        let Executor { scratch, monitor, collectives, .. } = &mut *self.executor;
        let Work { calls: [call], transfers: [], copies: [], signals: [] } = self.work else {
            return false;
        };
        // SAFETY: the caller's contract, and only a fault leaves a call unfinished.
        monitor.is_sound() && unsafe { collectives.try_short(scratch, call, patience) }
    }

    fn begin(&mut self) {
        let executor = &mut *self.executor;
        executor.call = 0;
        executor.transfers.begin(&executor.scratch, &self.work);
        executor.signals.begin(self.work.signals);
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
            executor.transfers.team.withdraw(&executor.scratch);
            executor.monitor.record(fault);
            executor.hang_up();
            Status::Done
        });
        let moved = !matches!(executor.status, Status::Waiting(_));
        if moved && std::mem::take(&mut executor.stalled) {
            executor.monitor.end_stall();
        }
        moved
    }

    /// # Safety
    /// As for [`run`].
    unsafe fn try_advance(&mut self) -> Result<Status, Fault> {
        let is_signalling = self.is_signalling();
        let Executor { scratch, monitor, collectives, transfers, signals, courier, call, .. } =
            &mut *self.executor;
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
                None if is_signalling => signals.advance(scratch, courier, self.work.signals)?,
                None => transfers.advance(scratch, &self.work, departed)?,
            }
        };
        match status {
            Status::Waiting(peers) => match peers.iter().find(|&seat| departed.contains(seat)) {
                Some(seat) => Err(Fault::Departed { peer: scratch.member(seat) }),
                None => Ok(status),
            },
            Status::Done if *call < calls.len() => {
                *call += 1;
                let more = *call < calls.len()
                    || !transfers.is_finished(&self.work)
                    || !self.work.signals.is_empty();
                Ok(if more { Status::Moved } else { Status::Done })
            }
            Status::Done if !is_signalling && !self.work.signals.is_empty() => Ok(Status::Moved),
            _ => Ok(status),
        }
    }

    fn bell(&self) -> &Bell {
        let scratch = &self.executor.scratch;
        scratch.bell(scratch.rank())
    }

    fn is_in_collective(&self) -> bool {
        self.executor.call < self.work.calls.len()
    }

    fn is_signalling(&self) -> bool {
        !(self.work.signals.is_empty() || self.is_in_collective())
            && self.executor.transfers.is_finished(&self.work)
    }

    fn has_to_poll(&self) -> bool {
        self.is_signalling() && self.executor.signals.has_to_poll(&self.executor.scratch)
    }

    /// The links that the work is using now.
    fn links(&self) -> &Links {
        let Executor { collectives, transfers, signals, .. } = &*self.executor;
        match self.is_in_collective() {
            true => collectives.links(),
            false if self.is_signalling() => &signals.links,
            false => &transfers.remote.links,
        }
    }

    /// Whether the team alone can let the work move on. A round needs all its messages too.
    fn needs_bell(&self) -> bool {
        matches!(self.executor.status, Status::Waiting(seats) if seats != Ranks::NONE)
            && (!self.is_in_collective() || self.links().is_idle())
    }

    fn show_stall(&mut self) {
        let Executor { scratch, monitor, collectives, call, status, .. } = &*self.executor;
        if let Status::Waiting(seats) = *status {
            let peers = seats.iter().map(|seat| scratch.member(seat)).chain(self.links().awaited());
            let peers = peers.chain(
                self.executor.signals.missing.iter().copied().filter(|_| self.is_signalling()),
            );
            let signature = self.work.calls.get(*call).map(|call| call.signature);
            monitor.show_stall(peers, collectives.sequence, signature);
            self.executor.stalled = true;
        }
    }
}
