//! Calls that are launched together.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use rccl_device::{DataType, Reduction, gpu};
use rccl_plan::{Collective, Direction, LocalCopy, Signal, Signature, Work};
use smallvec::SmallVec;

use super::call::length;
use super::memory::Put;
use super::{Blocks, Call, Queue, Target, Transfer};
use crate::error::{ensure, failure};
use crate::executor::Launch;
use crate::rank::Rank;
use crate::sync::Ticket;
use crate::worker::{self, Worker};
use crate::{Communicator, Result};

/// Calls that make progress together, on any number of communicators.
///
/// On each communicator the collectives run in order, before the sends, receives and
/// [`all_to_all_v`](Self::all_to_all_v), wherever those were added.
///
/// A call that is refused leaves the group as it was. A group that is used again allocates nothing.
#[derive(Default)]
pub struct Group {
    parts: Vec<Part>,
    spare: Vec<Lists>,
    /// The host streams that the calls named.
    workers: Vec<Arc<Worker>>,
    /// Whether one named the host's null stream.
    caller_waits: bool,
}

/// What a group holds for one rank.
struct Part {
    rank: Arc<Rank>,
    lists: Lists,
}

#[derive(Default)]
struct Lists {
    calls: Vec<rccl_plan::Call>,
    transfers: Vec<rccl_plan::Transfer>,
    /// Sends to the rank itself and their receives, until they are paired into `copies`.
    own_transfers: Vec<rccl_plan::Transfer>,
    copies: Vec<LocalCopy>,
    signals: Vec<Signal>,
    streams: Vec<gpu::Stream>,
    events: Vec<(usize, gpu::Stream)>,
}

impl Group {
    /// An empty group.
    pub const fn new() -> Self {
        Self { parts: Vec::new(), spare: Vec::new(), workers: Vec::new(), caller_waits: false }
    }

    /// Adds a collective.
    pub fn call(&mut self, comm: &Communicator, call: &Call, queue: Queue<'_>) -> Result<()> {
        if let (target, Some(call)) = checked(comm, queue, |rank| call.check(rank))? {
            self.lists(comm, target).calls.push(call);
        }
        Ok(())
    }

    /// Adds a send or a receive.
    pub fn transfer(
        &mut self,
        comm: &Communicator,
        transfer: &Transfer,
        queue: Queue<'_>,
    ) -> Result<()> {
        let (target, transfer) = checked(comm, queue, |rank| transfer.check(rank))?;
        self.lists(comm, target).add(transfer, comm.rank());
        Ok(())
    }

    /// Adds a send to every rank and a receive from every rank.
    pub fn all_to_all_v(
        &mut self,
        comm: &Communicator,
        sent: Blocks<'_>,
        received: Blocks<'_>,
        datatype: DataType,
        queue: Queue<'_>,
    ) -> Result<()> {
        let sides = [(sent, Direction::Send), (received, Direction::Receive)];
        let transfers = (0..comm.size()).flat_map(|peer| {
            sides.map(|(blocks, direction)| blocks.transfer(direction, peer, datatype))
        });
        let (target, ()) =
            checked(comm, queue, |_| transfers.clone().try_for_each(|t| t.map(drop)))?;
        if sent.address == received.address
            && let Some(part) = self.parts.iter().find(|part| Arc::ptr_eq(&part.rank, &comm.rank))
        {
            let in_place = |&peer: &usize| {
                let block = |side: Blocks<'_>| (side.offsets[peer], side.counts[peer]);
                block(sent) == block(received) && sent.counts[peer] > 0
            };
            let mut peers = (0..comm.size()).filter(in_place);
            if let Some(peer) = peers.find(|&peer| part.lists.surplus_of_sends(peer) != 0) {
                return Err(comm.rank.sign(failure!(
                    InvalidUsage,
                    "an AlltoAllv in place cannot follow unequal numbers of sends to and receives \
                     from rank {peer}; put it before them, or in a group of its own"
                )));
            }
        }
        let lists = self.lists(comm, target);
        transfers.flatten().for_each(|transfer| lists.add(transfer, comm.rank()));
        Ok(())
    }

    /// Adds a write to a peer's window, and a signal to that peer after it.
    pub fn put(&mut self, comm: &Communicator, put: &Put, queue: Queue<'_>) -> Result<()> {
        let Put { address, count, datatype, peer, window, offset } = *put;
        let (target, bytes) = checked(comm, queue, |_| length("count", count, 1, datatype))?;
        let (copy, signal) = comm.rank.prepare_put(address, bytes, peer, (window, offset))?;
        let lists = self.lists(comm, target);
        lists.copies.extend(copy);
        lists.signals.push(signal);
        Ok(())
    }

    /// Adds a signal, which arrives after all earlier puts and signals to `peer`.
    pub fn signal(&mut self, comm: &Communicator, peer: usize, queue: Queue<'_>) -> Result<()> {
        let (target, ()) = checked(comm, queue, |_| Ok(()))?;
        let signal = comm.rank.prepare_signal(peer, None)?;
        self.lists(comm, target).signals.push(signal);
        Ok(())
    }

    /// Adds a wait for further signals, given as peers and counts. It comes after all else in the group.
    pub fn wait_for_signals(
        &mut self,
        comm: &Communicator,
        signals: &[(usize, u64)],
        queue: Queue<'_>,
    ) -> Result<()> {
        let (target, ()) = checked(comm, queue, |_| Ok(()))?;
        let waits = signals.iter().map(|&(peer, count)| comm.rank.prepare_wait(peer, count));
        let waits = waits.collect::<Result<SmallVec<[_; 8]>>>()?;
        self.lists(comm, target).signals.extend(waits);
        Ok(())
    }

    /// Has the launch record a `hipEvent_t` or `cudaEvent_t` on `queue`, after the group's work.
    pub fn record(&mut self, comm: &Communicator, event: usize, queue: Queue<'_>) -> Result<()> {
        let (target @ Target::Gpu(stream), ()) = checked(comm, queue, |_| Ok(()))? else {
            return Err(comm.rank.sign(failure!(InvalidArgument, "the host has no events")));
        };
        self.lists(comm, target).events.push((event, stream));
        Ok(())
    }

    /// How long the cost model expects the group's work to take.
    pub fn estimate(&self) -> Duration {
        Duration::from_secs_f64(self.parts.iter().map(Part::seconds).fold(0.0, f64::max))
    }

    /// Starts the calls and empties the group, whatever the outcome. All the streams that it names
    /// for one GPU communicator, or on the host, wait for each other and for the work.
    ///
    /// # Safety
    /// As for [`issue`](super::issue), for every call. Its streams and events are live.
    pub unsafe fn launch(&mut self) -> Result<()> {
        let outcome = self.parts.iter_mut().try_for_each(Part::prepare).and_then(|()| {
            // SAFETY: the caller's contract.
            unsafe { if self.workers.is_empty() { self.submit_here() } else { self.hand_over() } }
        });
        self.clear();
        outcome
    }

    /// Drops the calls.
    pub fn clear(&mut self) {
        self.spare.extend(self.parts.drain(..).map(|part| part.lists.cleared()));
        self.workers.clear();
        self.caller_waits = false;
    }

    unsafe fn submit_here(&self) -> Result<()> {
        self.parts.iter().for_each(|part| part.rank.queued.drain());
        // SAFETY: as for `launch`.
        unsafe { submit(&self.parts) }
    }

    /// Gives the host's parts to its streams.
    unsafe fn hand_over(&mut self) -> Result<()> {
        let on_host =
            Vec::from_iter(self.parts.extract_if(.., |part| part.rank.device.gpu.is_none()));
        // SAFETY: as for `launch`.
        unsafe { self.submit_here()? };
        let tickets = Vec::from_iter(on_host.iter().map(|part| part.rank.queued.join()));
        worker::run_jointly(&mem::take(&mut self.workers), self.caller_waits, move || {
            tickets.iter().for_each(Ticket::wait_for_turn);
            // SAFETY: as for `launch`, whose contract lasts until the work has finished.
            unsafe { submit(&on_host) }
        })
    }

    fn lists(&mut self, comm: &Communicator, target: Target<'_>) -> &mut Lists {
        let known = self.parts.iter().rposition(|part| Arc::ptr_eq(&part.rank, &comm.rank));
        let index = known.unwrap_or_else(|| {
            let lists = self.spare.pop().unwrap_or_default();
            self.parts.push(Part { rank: Arc::clone(&comm.rank), lists });
            self.parts.len() - 1
        });
        let lists = &mut self.parts[index].lists;
        match target {
            Target::Gpu(stream) if !lists.streams.contains(&stream) => lists.streams.push(stream),
            Target::Worker(worker)
                if !self.workers.iter().any(|other| Arc::ptr_eq(other, worker)) =>
            {
                self.workers.push(Arc::clone(worker));
            }
            Target::Caller => self.caller_waits = true,
            _ => {}
        }
        lists
    }
}

/// Checks the communicator, the stream and then the rest of a call.
fn checked<'a, T>(
    comm: &Communicator,
    queue: Queue<'a>,
    rest: impl FnOnce(&Rank) -> Result<T>,
) -> Result<(Target<'a>, T)> {
    let rank = &*comm.rank;
    rank.admit()?;
    queue
        .target(rank)
        .and_then(|target| Ok((target, rest(rank)?)))
        .map_err(|error| rank.sign(error))
}

/// Hands every part to its executor. One rank's failure does not hold back the others' work.
///
/// # Safety
/// As for [`Group::launch`].
unsafe fn submit(parts: &[Part]) -> Result<()> {
    let mut outcome = Ok(());
    let mut note = |result: Result<()>| outcome = mem::replace(&mut outcome, Ok(())).and(result);
    let mut submissions = SmallVec::<[_; 8]>::new();
    for Part { rank, lists } in parts.iter().filter(|part| part.lists.has_work()) {
        note(rank.begin(lists.work()).map(|submission| submissions.push((submission, lists))));
    }
    let launched = {
        let mut launch = Launch::default();
        for (submission, lists) in &mut submissions {
            submission.executor().enlist(lists.work(), &lists.streams, &mut launch);
        }
        // SAFETY: the caller's contract.
        unsafe { launch.submit() }
    };
    submissions.drain(..).for_each(|(submission, _)| note(submission.finish(&launched)));
    outcome?;

    for Part { rank, lists } in parts {
        for (gpu, &(event, stream)) in rank.device.gpu.iter().cycle().zip(&lists.events) {
            // SAFETY: the caller's contract.
            unsafe { gpu.enter()?.record_raw(event, stream)? };
        }
    }
    Ok(())
}

impl Part {
    fn prepare(&mut self) -> Result<()> {
        self.rank.admit()?;
        self.lists.pair_own_transfers().map_err(|error| self.rank.sign(error))
    }

    /// The transfers are costed as the all-to-all that moves as many bytes.
    fn seconds(&self) -> f64 {
        let Lists { calls, transfers, .. } = &self.lists;
        let moved = |direction| {
            let transfers = transfers.iter().filter(|transfer| transfer.direction == direction);
            transfers.map(|transfer| transfer.bytes).sum::<usize>()
        };
        let exchange = (!transfers.is_empty()).then(|| Signature {
            collective: Collective::AlltoAll,
            datatype: DataType::U8,
            reduction: Reduction::Sum,
            root: 0,
            count: moved(Direction::Send).max(moved(Direction::Receive)) / (self.rank.size - 1),
        });
        let signatures = calls.iter().map(|call| call.signature).chain(exchange);
        signatures.map(|signature| self.rank.estimate(&signature)).fold(0.0, |sum, next| sum + next)
    }
}

impl Lists {
    fn add(&mut self, transfer: rccl_plan::Transfer, own_rank: usize) {
        let list =
            if transfer.peer == own_rank { &mut self.own_transfers } else { &mut self.transfers };
        list.push(transfer);
    }

    /// Executors exchange in place only between a send and a receive of the same number.
    fn surplus_of_sends(&self, peer: usize) -> isize {
        let with_peer = self.transfers.iter().filter(|transfer| transfer.peer == peer);
        with_peer.map(|transfer| if transfer.direction == Direction::Send { 1 } else { -1 }).sum()
    }

    fn pair_own_transfers(&mut self) -> Result<()> {
        let going = |way| self.own_transfers.iter().filter(move |own| own.direction == way);
        let (sends, receives) = (going(Direction::Send), going(Direction::Receive));
        ensure!(
            sends.clone().count() == receives.clone().count(),
            InvalidUsage,
            "a send from a rank to itself and its receive must be in one group"
        );
        for (send, receive) in sends.zip(receives) {
            let (from, to, bytes) = (send.address, receive.address, send.bytes);
            ensure!(
                bytes == receive.bytes,
                InvalidUsage,
                "the rank sends itself {bytes} bytes, but receives {}",
                receive.bytes
            );
            if from != to && bytes > 0 {
                let is_apart = from.abs_diff(to) >= bytes;
                ensure!(
                    is_apart,
                    InvalidArgument,
                    "the rank's send to itself overlaps its receive"
                );
                self.copies.push(LocalCopy { from, to, bytes });
            }
        }
        Ok(())
    }

    fn work(&self) -> Work<'_> {
        Work {
            calls: &self.calls,
            transfers: &self.transfers,
            copies: &self.copies,
            signals: &self.signals,
        }
    }

    fn has_work(&self) -> bool {
        !(self.calls.is_empty()
            && self.transfers.is_empty()
            && self.copies.is_empty()
            && self.signals.is_empty())
    }

    fn cleared(mut self) -> Self {
        let Self { calls, transfers, own_transfers, copies, signals, streams, events } = &mut self;
        calls.clear();
        transfers.clear();
        own_transfers.clear();
        copies.clear();
        signals.clear();
        streams.clear();
        events.clear();
        self
    }
}
