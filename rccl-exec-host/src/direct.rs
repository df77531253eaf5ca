//! Access to the peers' own buffers, for zero-copy plans.
//!
//! A rank cannot know whether its peers may read it, or how they placed their buffers. So in the
//! first round of a call that could gain, every rank posts an offer, and all choose from the same
//! facts. If they choose a zero-copy plan, that round was its entry barrier.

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
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Buffers {
    pub(crate) input: usize,
    pub(crate) output: usize,
}

/// Takes the place of the cells in its round.
#[derive(Clone, Copy)]
#[repr(C)]
struct Offer {
    buffers: Buffers,
    reach: u8,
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
        if self.agreed { self.reach } else { Reach::Pointers }
    }

    pub(crate) fn offer(&mut self, scratch: &Scratch, half: usize, call: &Call) {
        let offer = Offer {
            buffers: Buffers { input: call.input, output: call.output },
            reach: self.reach as u8,
            in_place: (call.input == call.output).into(),
            biased: call.bias.is_some().into(),
        };
        // SAFETY: this half is ours to write until we arrive at the barrier.
        unsafe { offer_in(scratch, scratch.rank(), half).write(offer) };
        self.lent = true;
    }

    /// Reads every rank's offer. Returns the reach for this call, and whether any is in place.
    pub(crate) fn settle(&mut self, scratch: &Scratch, half: usize) -> (Reach, bool) {
        let (mut in_place, mut biased) = (false, false);
        for (rank, buffers) in self.buffers.iter_mut().enumerate() {
            // SAFETY: the barrier has made this half ours to read, and any bits are an `Offer`.
            let offer = unsafe { offer_in(scratch, rank, half).read() };
            *buffers = offer.buffers;
            let reach = [Reach::Scratch, Reach::Kernel].get(usize::from(offer.reach));
            self.reach = self.reach.min(*reach.unwrap_or(&Reach::Pointers));
            in_place |= offer.in_place != 0;
            biased |= offer.biased != 0;
        }
        self.agreed = true;
        (if biased { Reach::Scratch } else { self.reach }, in_place)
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

    /// Whether the addresses of the peer's buffers are ours too.
    pub(crate) fn is_mapped(&self, peer: usize) -> bool {
        self.threads.contains(peer)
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

#[cfg(test)]
impl Direct {
    /// Treats the other threads as if they were processes.
    pub(crate) fn read_through_kernel(&mut self) {
        (self.threads, self.reach) = (Ranks::NONE, Reach::Kernel);
    }
}
