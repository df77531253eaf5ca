//! Where a call's blocks go, which a rank works out from its own receive buffer.

use std::hash::{DefaultHasher, Hash, Hasher};

use rccl_device::gpu::BatchedCopy;
use rccl_device::loans::{Lent, Loans};
use rccl_plan::{Call, Collective};

use crate::batch::Move;

/// A call that copy engines can run.
pub struct Route<'a> {
    pub(crate) call: &'a Call,
    /// Keeps the peers' windows mapped.
    pub(crate) output: Lent,
    /// Where the first rank's output starts in its window.
    offset: usize,
    /// How much further on each next rank's does. Only a scatter in place has this.
    step: usize,
}

impl<'a> Route<'a> {
    /// `None` unless every rank's output lies in a symmetric window, if the promise is kept.
    pub(crate) fn new(
        call: &'a Call,
        rank: usize,
        ranks: usize,
        loans: &Loans,
        captured: bool,
    ) -> Option<Self> {
        let (collective, bytes) = (call.signature.collective, call.signature.bytes());
        let (blocks, step) = match collective {
            Collective::Scatter if call.output == call.input.wrapping_add(rank * bytes) => {
                (1, bytes)
            }
            Collective::Scatter => (1, 0),
            _ => (ranks, 0),
        };
        let output = loans.find(call.output, blocks * bytes, captured)?;
        let window = output.window().filter(|window| window.is_symmetric)?;
        let offset = output.offset().checked_sub(rank * step)?;
        let end = offset + (ranks - 1) * step + blocks * bytes;
        (end <= window.shortest).then_some(Self { call, output, offset, step })
    }

    pub(crate) fn copies(&self, moves: &[Move], rank: usize) -> Vec<BatchedCopy> {
        let (Call { input, output, signature, .. }, window) = (self.call, self.window());
        let bytes = signature.bytes();
        let copy = |&Move { from, seat, to }| {
            let start = if seat == rank {
                *output
            } else {
                window.starts[seat] + self.offset + seat * self.step
            };
            BatchedCopy { to: start + to * bytes, from: input + from * bytes, bytes }
        };
        moves.iter().map(copy).filter(|copy| copy.to != copy.from).collect()
    }

    /// A digest of all that the ranks must agree on. It is never 0.
    pub(crate) fn stamp(&self, barriers: usize) -> u32 {
        // Its keys are fixed, and all ranks run one version of the library.
        let mut hasher = DefaultHasher::new();
        (self.call.signature.encode(), self.window().number, self.offset, self.step, barriers)
            .hash(&mut hasher);
        (hasher.finish() as u32).max(1)
    }

    fn window(&self) -> &rccl_device::loans::Window {
        self.output.window().expect("`new` saw a window")
    }
}
