//! Access to the peers' own buffers, for zero-copy plans.
//!
//! A rank cannot know whether its peers may read it, or how they placed their buffers. So in the
//! first round of a call that could gain, every rank posts an offer, and all choose from the same
//! facts. If they choose a zero-copy plan, that round was its entry barrier.

use std::sync::Arc;

use rccl_device::loans::{Lent, Loans};
use rccl_plan::{Call, Fault};
use rccl_transport_p2p::PeerMemory;

use crate::protocol::{Loan, Node, Ranks};
use crate::scratch::{Header, Scratch, data_offset};

/// How a rank can read all its peers, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Scratch,
    Kernel,
    Pointers,
    /// It may also write their outputs.
    Windows,
}

impl Reach {
    fn decode(byte: u8) -> Self {
        *[Self::Scratch, Self::Kernel, Self::Pointers]
            .get(usize::from(byte))
            .unwrap_or(&Self::Windows)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Buffers {
    pub(crate) input: usize,
    pub(crate) output: usize,
}

/// Takes the place of the cells in its round. If its buffers are lent, they follow it as each rank
/// has mapped them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Offer {
    buffers: Buffers,
    reach: u8,
    /// The reach that its loans give the others.
    lent: u8,
    in_place: u8,
    biased: u8,
}

/// Why a read of a peer's buffer gave nothing.
pub(crate) enum Unread {
    /// The peer has given up or died. Its reason reaches us another way.
    Gone(usize),
    Failed(Fault),
}

pub(crate) struct Direct {
    pub(crate) loans: Arc<Loans>,
    /// Whether every rank had some loan at the last call.
    pub(crate) all_have_loans: bool,
    /// Whether the present call uses the loans.
    borrows: bool,
    memory: Vec<Option<PeerMemory>>,
    /// The peers that are in this process.
    threads: Ranks,
    /// At first ours, and then the worst of all ranks'.
    reach: Reach,
    agreed: bool,
    /// By rank, from the last offers.
    buffers: Vec<Buffers>,
    lent: bool,
}

impl Direct {
    pub(crate) fn new(scratch: &Scratch, memory: &[Option<PeerMemory>]) -> Self {
        let reach = |peer: usize| match memory.get(peer) {
            Some(Some(memory)) if memory.is_ours() => Reach::Pointers,
            Some(Some(_)) => Reach::Kernel,
            _ => Reach::Scratch,
        };
        Self {
            loans: Arc::default(),
            all_have_loans: false,
            borrows: false,
            memory: memory.to_vec(),
            threads: scratch
                .peers()
                .iter()
                .filter(|&peer| reach(peer) == Reach::Pointers)
                .collect(),
            reach: scratch.peers().iter().map(reach).min().unwrap_or(Reach::Scratch),
            agreed: false,
            buffers: vec![Buffers::default(); scratch.ranks()],
            lent: false,
        }
    }

    /// The best that offers could bring, which every rank judges alike.
    pub(crate) fn hope(&self) -> Reach {
        match self.agreed {
            _ if self.all_have_loans => Reach::Windows,
            true => self.reach,
            false => Reach::Pointers,
        }
    }

    pub(crate) fn offer(&mut self, scratch: &Scratch, half: usize, call: &Call) {
        let lent = self.find_loans(scratch, call);
        for (seat, lent) in (0..scratch.ranks()).zip(lent.iter().cycle()) {
            let [input, output] =
                lent.each_ref().map(|lent| lent.as_ref().map_or(0, |lent| lent.address_for(seat)));
            // SAFETY: this half is ours to write until we arrive at the barrier.
            unsafe {
                mapped_in(scratch, scratch.rank(), half, seat).write(Buffers { input, output })
            };
        }
        let lent = match lent {
            None => Reach::Scratch,
            Some([_, Some(output)]) if output.window().is_none() => Reach::Pointers,
            Some(_) => Reach::Windows,
        };
        let offer = Offer {
            buffers: Buffers { input: call.input, output: call.output },
            reach: self.reach as u8,
            lent: lent as u8,
            in_place: (call.input == call.output).into(),
            biased: call.bias.is_some().into(),
        };
        // SAFETY: this half is ours to write until we arrive at the barrier.
        unsafe { offer_in(scratch, scratch.rank(), half).write(offer) };
        self.lent = true;
    }

    /// The loans of the call's input and output, if it has one for each that this rank uses.
    fn find_loans(&self, scratch: &Scratch, call: &Call) -> Option<[Option<Lent>; 2]> {
        let signature = &call.signature;
        let (inputs, outputs) =
            signature.collective.blocks(scratch.rank(), scratch.ranks(), signature.root);
        let find = |address, blocks| match blocks * signature.bytes() {
            0 => Some(None),
            bytes => self.loans.find(address, bytes, false).map(Some),
        };
        Some([find(call.input, inputs)?, find(call.output, outputs)?])
    }

    /// Reads every rank's offer. Returns the reach for this call, and whether any is in place.
    pub(crate) fn settle(&mut self, scratch: &Scratch, half: usize) -> (Reach, bool) {
        let (mut in_place, mut biased, mut lent) = (false, false, Reach::Windows);
        for (rank, buffers) in self.buffers.iter_mut().enumerate() {
            // SAFETY: the barrier has made this half ours to read, and any bits are an `Offer`.
            let offer = unsafe { offer_in(scratch, rank, half).read() };
            *buffers = offer.buffers;
            self.reach = self.reach.min(Reach::decode(offer.reach));
            lent = lent.min(Reach::decode(offer.lent));
            in_place |= offer.in_place != 0;
            biased |= offer.biased != 0;
        }
        (self.agreed, self.borrows) = (true, lent > self.reach);
        for (rank, buffers) in self.buffers.iter_mut().enumerate().filter(|_| self.borrows) {
            // SAFETY: as above.
            *buffers = unsafe { mapped_in(scratch, rank, half, scratch.rank()).read() };
        }
        (if biased { Reach::Scratch } else { self.reach.max(lent) }, in_place)
    }

    /// Notes that no peer reads our buffers any more.
    pub(crate) fn returned(&mut self) {
        self.lent = false;
    }

    /// Takes back the buffers of a call that is being given up.
    pub(crate) fn withdraw(&mut self, scratch: &Scratch) {
        if std::mem::take(&mut self.lent) {
            Loan::withdraw(scratch, self.threads);
        }
    }

    pub(crate) fn buffers(&self, peer: usize) -> Buffers {
        self.buffers[peer]
    }

    /// Whether the addresses of the peer's buffers are valid here.
    pub(crate) fn is_mapped(&self, peer: usize) -> bool {
        self.borrows || self.threads.contains(peer)
    }

    /// Copies from a buffer that is not mapped.
    ///
    /// # Safety
    /// `to` is valid for writes of `bytes`.
    pub(crate) unsafe fn read(
        &self,
        peer: usize,
        from: usize,
        to: usize,
        bytes: usize,
    ) -> Result<(), Unread> {
        let memory = self.memory[peer].expect("our offer said that we can read every peer");
        // SAFETY: the caller's contract.
        unsafe { memory.read(to as *mut u8, from, bytes) }.map_err(|error| {
            match error.raw_os_error().unwrap_or_default() {
                errno if errno == rustix::io::Errno::SRCH.raw_os_error() => Unread::Gone(peer),
                errno => Unread::Failed(Fault::Unreadable { peer, errno }),
            }
        })
    }
}

fn offer_in(scratch: &Scratch, rank: usize, half: usize) -> *mut Offer {
    (scratch.half(rank, half) + data_offset::<Header>(size_of::<Offer>())) as *mut Offer
}

fn mapped_in(scratch: &Scratch, rank: usize, half: usize, seat: usize) -> *mut Buffers {
    offer_in(scratch, rank, half).wrapping_add(1).cast::<Buffers>().wrapping_add(seat)
}

#[cfg(test)]
impl Direct {
    /// Treats the other threads as if they were processes.
    pub(crate) fn read_through_kernel(&mut self) {
        (self.threads, self.reach) = (Ranks::NONE, Reach::Kernel);
    }
}
