//! Chooses the plans for a call that is too large for packets.

use bytemuck::Zeroable;
use rccl_device::Reduction;
use rccl_device::loans::Access;
use rccl_kernels::layout::{BULK_THREADS, MAX_LENDING_RANKS, PlanArgs};
use rccl_plan::{Call, Collective, Cost, Offer, Order, Scalar, Signature, Way, Wiring};

use crate::Options;
use crate::collective::{buffer_bytes, call_args};
use crate::executor::Launcher;
use crate::lender::Lender;
use crate::program::Program;
use crate::scratch::Layout;
use crate::tuning::Tuning;

/// Lent in place of a buffer that the call does not use on this rank, since 0 means a refusal.
const UNUSED: u64 = 1;

/// One algorithm for one collective.
struct Candidate {
    way: Way,
    cost: Cost,
    /// By root.
    programs: Vec<Program>,
}

pub(crate) struct Plans {
    options: Options,
    /// By [`Collective`].
    candidates: [Vec<Candidate>; Collective::ALL.len()],
}

impl Plans {
    pub(crate) fn new(
        options: &Options,
        wiring: Option<&Wiring>,
        scratch: &[u64],
    ) -> (Self, Vec<u64>) {
        let (tuning, layout) = (Tuning::of(options.fabric), Layout::new(options));
        let (rank, ranks, mut words) = (options.rank, options.ranks, Vec::new());
        let candidates = Collective::ALL.map(|collective| {
            let offers = match wiring {
                Some(wiring) => Offer::all(wiring, &tuning.machine, collective, rank),
                None => Offer::plain(&tuning.machine, collective, rank, ranks),
            };
            let is_usable = |offer: &Offer| !offer.way.is_zero_copy() || ranks <= MAX_LENDING_RANKS;
            let candidate = |Offer { way, cost, plans }| {
                let lower = |plan| Program::lower(plan, &layout, scratch, &mut words);
                Candidate { way, cost, programs: plans.iter().map(lower).collect() }
            };
            offers.into_iter().filter(is_usable).map(candidate).collect()
        });
        (Self { options: *options, candidates }, words)
    }

    /// The grid depends on the signature alone, so that ranks may differ in what they lend.
    pub(crate) fn arguments(
        &self,
        launcher: &Launcher<'_>,
        call: &Call,
        lender: &Lender<'_>,
        programs: usize,
    ) -> PlanArgs {
        let (signature, bytes) = (&call.signature, call.signature.bytes());
        let staged = self.fastest(signature, |way| !way.is_zero_copy());
        let staged = &staged.programs[signature.root];
        let blocks = staged.blocks(bytes, self.options.max_blocks);
        let mut args = PlanArgs {
            team: launcher.team(blocks, BULK_THREADS),
            call: call_args(call),
            staged: staged.schedule(bytes, blocks, programs),
            ..Zeroable::zeroed()
        };
        match call.scalar {
            Scalar::Value(bits) => args.scalar = bits,
            Scalar::At(address) => args.scalar_address = address as u64,
        }

        let best = self.fastest(signature, |_| true);
        if self.may_lend(call, best.way) && self.lend(call, lender, &mut args.lent).is_some() {
            args.direct = best.programs[signature.root].schedule(bytes, blocks, programs);
        }
        args
    }

    fn fastest(&self, signature: &Signature, is_allowed: impl Fn(Way) -> bool) -> &Candidate {
        let seconds = |candidate: &&Candidate| candidate.cost.seconds(signature.bytes());
        let order = Order::allowed(signature, self.options.reducing_rings);
        (self.candidates[signature.collective as usize].iter())
            .filter(|candidate| is_allowed(candidate.way) && candidate.way.order() <= order)
            .min_by(|a, b| seconds(a).total_cmp(&seconds(b)))
            .expect("one shot serves every collective")
    }

    /// Scalars travel with a barrier that a zero-copy plan skips.
    fn may_lend(&self, call: &Call, way: Way) -> bool {
        let Way::Plain(algorithm) = way else { return false };
        algorithm.is_zero_copy()
            && call.bias.is_none()
            && call.signature.reduction != Reduction::PreMulSum
            && (call.input != call.output || algorithm.allows_in_place(call.signature.collective))
    }

    fn lend(&self, call: &Call, lender: &Lender<'_>, by_rank: &mut [[u64; 2]]) -> Option<()> {
        let buffers = [call.input, call.output].into_iter().zip(buffer_bytes(call, &self.options));
        for (which, (address, bytes)) in buffers.enumerate() {
            let lent =
                if bytes > 0 { Some(lender.find(address, bytes, Access::Write)?) } else { None };
            for (rank, addresses) in by_rank[..self.options.ranks].iter_mut().enumerate() {
                addresses[which] =
                    lent.as_ref().map_or(UNUSED, |lent| lent.address_for(rank) as u64);
            }
        }
        Some(())
    }
}
