//! Takes collective calls through their rounds, one round at a time.

mod short;

use std::sync::atomic::Ordering::Relaxed;

use rccl_device::{Fp8Format, Reduction};
use rccl_kernels::host::Reducer;
use rccl_plan::{Call, Fault, Scalar, Signature};

use crate::catalog::{Catalog, Key};
use crate::direct::{Direct, Reach, Unread};
use crate::links::{Links, call_tag};
use crate::mail::Mail;
use crate::protocol::{Barrier, Loan, Node, Ranks};
use crate::round::{Round, Tiling, Workspace};
use crate::scratch::Scratch;
use crate::{Options, Status};

/// Beside a posted signature: the rank has some loan.
const HAS_LOANS: u64 = 1 << 63;

/// A call that has begun.
struct Running {
    key: Key,
    tiling: Tiling,
    zero_copy: bool,
    /// The next round of the plan.
    round: usize,
    /// The barriers at which this rank has arrived.
    arrivals: u32,
    /// A peer whose buffers we could not read, and for whose fate we wait.
    gone: Option<usize>,
    /// Whether the team has yet to reach the latest barrier.
    at_barrier: bool,
}

pub(crate) struct Collectives {
    /// The number of the current call.
    pub(crate) sequence: u64,
    pub(crate) direct: Direct,
    pub(crate) catalog: Catalog,
    barrier: Barrier,
    running: Option<Running>,
    /// By seat, for a pre-multiplied sum.
    scalars: Vec<u64>,
    /// The size of the communicator.
    ranks: usize,
    pub(crate) space: Workspace,
    /// Room for the addresses that a short call reduces.
    sources: Vec<usize>,
}

impl Collectives {
    pub(crate) fn new(options: &Options, scratch: &Scratch, links: Links) -> Self {
        Self {
            sequence: options.first_sequence,
            direct: Direct::new(scratch, &options.peer_memory),
            catalog: Catalog::new(options.cluster.clone(), options.rank, options.network),
            barrier: Barrier::default(),
            running: None,
            scalars: vec![0; scratch.ranks()],
            ranks: options.cluster.ranks(),
            space: Workspace::new(Mail::new(links)),
            sources: Vec::new(),
        }
    }

    pub(crate) fn links(&self) -> &Links {
        &self.space.mail.links
    }

    pub(crate) fn hang_up(&mut self) {
        self.space.mail.links.hang_up();
    }

    /// Does the next round of `call`, if the peers are ready for it.
    ///
    /// # Safety
    /// The call's addresses are valid, and it is passed again until it is done or has failed. After
    /// a failure they stay valid until [`Self::hang_up`].
    pub(crate) unsafe fn advance(
        &mut self,
        scratch: &Scratch,
        call: &Call,
    ) -> Result<Status, Fault> {
        let mut running = match self.running.take() {
            None => {
                let running = self.choose(call, self.direct.hope(), false);
                // SAFETY: the caller's contract.
                unsafe { self.announce(scratch, call, &running) };
                running
            }
            Some(mut running) => {
                let missing = self.meet(scratch, call, &mut running)?;
                let links = &mut self.space.mail.links;
                let moved = !links.is_idle() && links.poll()?;
                if missing != Ranks::NONE || !links.is_idle() {
                    self.running = Some(running);
                    return Ok(if moved { Status::Moved } else { Status::Waiting(missing) });
                }
                running
            }
        };
        // SAFETY: the caller's contract, the team has finished the round before, and the links
        // are idle.
        match unsafe { self.run_round(scratch, call, &running) } {
            Ok(()) => running.round += 1,
            Err(Unread::Gone(peer)) => running.gone = Some(peer),
            Err(Unread::Failed(fault)) => return Err(fault),
        }
        if running.round == running.tiling.rounds {
            self.end();
            return Ok(Status::Done);
        }
        if running.gone.is_none() && self.ranks > 1 {
            self.arrive(scratch, &mut running);
        }
        self.running = Some(running);
        Ok(Status::Moved)
    }

    #[inline]
    fn arrive(&mut self, scratch: &Scratch, running: &mut Running) {
        // The count skips 0, which the flags start with, and 1, which marks the first barrier.
        running.arrivals = running.arrivals.checked_add(1).unwrap_or(2);
        running.at_barrier = true;
        self.barrier.arrive(scratch, self.sequence << 32 | u64::from(running.arrivals));
    }

    fn end(&mut self) {
        self.sequence = self.sequence.wrapping_add(1);
        self.direct.returned();
    }

    /// The seats that the next round still waits for.
    fn meet(
        &mut self,
        scratch: &Scratch,
        call: &Call,
        running: &mut Running,
    ) -> Result<Ranks, Fault> {
        if !running.at_barrier {
            return Ok(running.gone.map_or(Ranks::NONE, Ranks::only));
        }
        let missing = self.barrier.missing(scratch);
        running.at_barrier = missing != Ranks::NONE;
        if !running.at_barrier && running.arrivals == 1 {
            self.compare_calls(scratch, &call.signature)?;
            if running.zero_copy {
                *running = self.settle(scratch, call);
            }
        }
        Ok(missing)
    }

    /// Shows the call to the peers, who will see it at the first barrier.
    ///
    /// # Safety
    /// The address of the call's scalar is valid.
    #[inline]
    unsafe fn announce(&mut self, scratch: &Scratch, call: &Call, running: &Running) {
        let signature = &call.signature;
        let scalar = match (signature.reduction, call.scalar) {
            (Reduction::PreMulSum, Scalar::Value(bits)) => bits,
            (Reduction::PreMulSum, Scalar::At(address)) => {
                let mut bits = [0; 8];
                let size = signature.datatype.size();
                // SAFETY: the caller's contract, and no element is longer than `bits`.
                unsafe { bits.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, size) };
                u64::from_le_bytes(bits)
            }
            _ => 0,
        };
        self.scalars[scratch.rank()] = scalar;
        if scratch.ranks() > 1 {
            let header = scratch.header(scratch.rank(), self.barrier.writing());
            let [kind, count] = signature.encode();
            self.direct.all_have_loans = !self.direct.loans.is_empty();
            let mark = if self.direct.all_have_loans { HAS_LOANS } else { 0 };
            header.signature[0].store(kind | mark, Relaxed);
            header.signature[1].store(count, Relaxed);
            header.scalar.store(scalar, Relaxed);
        }
        if running.zero_copy {
            self.direct.offer(scratch, self.barrier.writing(), call);
        }
    }

    #[inline]
    fn choose(&mut self, call: &Call, reach: Reach, in_place: bool) -> Running {
        let key = self.catalog.choose(&call.signature, reach, in_place);
        let program = self.catalog.program(key);
        let (tiling, zero_copy) = (Tiling::new(program, call), program.zero_copy);
        Running { key, tiling, zero_copy, round: 0, arrivals: 0, gone: None, at_barrier: false }
    }

    /// Nothing that a peer has written is used before this has passed.
    #[inline]
    fn compare_calls(&mut self, scratch: &Scratch, ours: &Signature) -> Result<(), Fault> {
        for seat in scratch.peers().iter() {
            let header = scratch.header(seat, self.barrier.reading());
            let [kind, count] = header.signature.each_ref().map(|word| word.load(Relaxed));
            self.direct.all_have_loans &= kind & HAS_LOANS != 0;
            let theirs = [kind & !HAS_LOANS, count];
            if theirs != ours.encode() {
                let theirs = Signature::decode(theirs).expect("a peer posts an encoded signature");
                let (peer, sequence) = (scratch.member(seat), self.sequence);
                return Err(Fault::Mismatch { peer, sequence, ours: *ours, theirs });
            }
            self.scalars[seat] = header.scalar.load(Relaxed);
        }
        Ok(())
    }

    /// Chooses again, now that every rank's offer is known.
    fn settle(&mut self, scratch: &Scratch, call: &Call) -> Running {
        let (reach, in_place) = self.direct.settle(scratch, self.barrier.reading());
        let running = self.choose(call, reach, in_place);
        Running { round: running.zero_copy.into(), arrivals: 1, ..running }
    }

    /// # Safety
    /// The call's addresses are valid, the team has finished the round before, and the links are idle.
    unsafe fn run_round(
        &mut self,
        scratch: &Scratch,
        call: &Call,
        running: &Running,
    ) -> Result<(), Unread> {
        let (ranks, scalars) = (self.ranks, &self.scalars[..]);
        let reducer = reducer(call, ranks, scalars);
        let (tiling, barrier, direct) = (&running.tiling, &self.barrier, &self.direct);
        let program = self.catalog.program(running.key);
        let round = Round { call, program, tiling, reducer, scratch, barrier, direct };
        // SAFETY: the caller's contract, and the loan where the plan names peers' buffers.
        let mut run = || unsafe { round.run(running.round, &mut self.space) };
        // Outside these rounds a peer may have left the call, and given up a later one.
        if running.zero_copy && (1..tiling.rounds - 1).contains(&running.round) {
            return Loan::borrow(scratch, run).map_err(Unread::Gone)?;
        }
        run()?;
        if scratch.ranks() == ranks {
            return Ok(());
        }
        round.prepare_mail(running.round, &mut self.space.mail);
        let tag = call_tag(self.sequence, &call.signature, scalars[scratch.rank()]);
        // SAFETY: the next round waits for these messages, and the last has none.
        unsafe { self.space.mail.dispatch(tag) }.map_err(Unread::Failed)
    }
}

fn reducer<'a>(call: &Call, ranks: usize, scalars: &'a [u64]) -> Reducer<'a> {
    let Signature { datatype, reduction, .. } = call.signature;
    Reducer { datatype, fp8: Fp8Format::Ocp, reduction, ranks, scalars }
}
