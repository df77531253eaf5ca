//! Chooses the plans for a call that is too large for packets.

use bytemuck::Zeroable;
use rccl_device::Reduction;
use rccl_kernels::layout::{BULK_THREADS, MAX_LENDING_RANKS, PlanArgs};
use rccl_plan::{Algorithm, Call, Collective, Cost, Scalar, Signature};

use crate::Options;
use crate::collective::{buffer_bytes, call_args};
use crate::executor::Launcher;
use crate::loans::Loans;
use crate::program::Program;
use crate::scratch::Layout;
use crate::tuning::Tuning;

/// Lent in place of a buffer that the call does not use on this rank, since 0 means a refusal.
const UNUSED: u64 = 1;

/// One algorithm for one collective.
struct Candidate {
    algorithm: Algorithm,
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
    pub(crate) fn new(options: &Options, scratch: &[u64]) -> (Self, Vec<u64>) {
        let (tuning, layout) = (Tuning::of(options.fabric), Layout::new(options));
        let (rank, ranks, mut words) = (options.rank, options.ranks, Vec::new());
        let is_usable =
            |algorithm: &Algorithm| !algorithm.is_zero_copy() || ranks <= MAX_LENDING_RANKS;
        let candidates = Collective::ALL.map(|collective| {
            let candidate = |algorithm: Algorithm| {
                let cost = tuning.machine.cost(algorithm, collective, ranks)?;
                let roots = 0..if collective.has_root() { ranks } else { 1 };
                let plans = roots.filter_map(|root| algorithm.plan(collective, rank, ranks, root));
                let programs =
                    plans.map(|plan| Program::lower(&plan, &layout, scratch, &mut words));
                Some(Candidate { algorithm, cost, programs: programs.collect() })
            };
            Algorithm::ALL.into_iter().filter(is_usable).filter_map(candidate).collect()
        });
        (Self { options: *options, candidates }, words)
    }

    /// The grid depends on the signature alone, so that ranks may differ in what they lend.
    pub(crate) fn arguments(
        &self,
        launcher: &Launcher<'_>,
        call: &Call,
        loans: &Loans,
        programs: usize,
    ) -> PlanArgs {
        let (signature, bytes) = (&call.signature, call.signature.bytes());
        let staged = self.fastest(signature, |algorithm| !algorithm.is_zero_copy());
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
        if self.may_lend(call, best.algorithm) && self.lend(call, loans, &mut args.lent).is_some() {
            args.direct = best.programs[signature.root].schedule(bytes, blocks, programs);
        }
        args
    }

    fn fastest(&self, signature: &Signature, is_allowed: impl Fn(Algorithm) -> bool) -> &Candidate {
        let seconds = |candidate: &&Candidate| candidate.cost.seconds(signature.bytes());
        (self.candidates[signature.collective as usize].iter())
            .filter(|candidate| is_allowed(candidate.algorithm))
            .min_by(|a, b| seconds(a).total_cmp(&seconds(b)))
            .expect("one shot serves every collective")
    }

    /// Scalars travel with a barrier that a zero-copy plan skips.
    fn may_lend(&self, call: &Call, algorithm: Algorithm) -> bool {
        algorithm.is_zero_copy()
            && call.bias.is_none()
            && call.signature.reduction != Reduction::PreMulSum
            && (call.input != call.output || algorithm.allows_in_place(call.signature.collective))
    }

    fn lend(&self, call: &Call, loans: &Loans, by_rank: &mut [[u64; 2]]) -> Option<()> {
        let buffers = [call.input, call.output].into_iter().zip(buffer_bytes(call, &self.options));
        for (which, (address, bytes)) in buffers.enumerate() {
            let lent = if bytes > 0 { Some(loans.find(address, bytes)?) } else { None };
            for (rank, addresses) in by_rank[..self.options.ranks].iter_mut().enumerate() {
                addresses[which] = lent.as_ref().map_or(UNUSED, |lent| lent.for_rank(rank));
            }
        }
        Some(())
    }
}
