//! Chooses the plans for a call that is too large for packets.

use bytemuck::Zeroable;
use rccl_device::Reduction;
use rccl_kernels::layout::{BULK_THREADS, MAX_LENDING_RANKS, PlanArgs, READ_ONLY};
use rccl_plan::{Call, Collective, Cost, Fabric, Offer, Order, Scalar, Signature, Way, Wiring};

use crate::Options;
use crate::collective::{buffer_bytes, call_args};
use crate::executor::Launcher;
use crate::lender::Lender;
use crate::program::Program;
use crate::scratch::{Layout, Seats};
use crate::tuning::Tuning;

/// Lent in place of a buffer that the call does not use on this rank, since 0 means a refusal.
const UNUSED: u64 = 1;

/// Where links are the limit, the model sees no gain in zero copy: it counts neither the barrier that
/// staging pays for each tile, nor the memory traffic that it takes from the user's kernels.
const ZERO_COPY_BONUS: f64 = 1.2;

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
        seats: &Seats,
    ) -> (Self, Vec<u64>) {
        let (tuning, layout) = (Tuning::of(options), Layout::new(options));
        let (rank, ranks, mut words) = (options.rank, options.ranks, Vec::new());
        let candidates = Collective::ALL.map(|collective| {
            let offers = match wiring.filter(|_| !options.has_links) {
                Some(wiring) => Offer::all(wiring, &tuning.machine, collective, rank),
                None => Offer::plain(&tuning.machine, collective, rank, ranks),
            };
            let is_usable = |offer: &Offer| !offer.way.is_zero_copy() || ranks <= MAX_LENDING_RANKS;
            let candidate = |Offer { way, cost, plans }| {
                let lower = |plan| Program::lower(plan, &layout, seats, &mut words);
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
            other => unreachable!("the kernels do not take {other:?}"),
        }

        let direct = |is_allowed: fn(Way) -> bool| {
            let best = self.fastest(signature, is_allowed);
            let program = self.may_lend(call, best.way).then(|| &best.programs[signature.root]);
            program.map(|program| program.schedule(bytes, blocks, programs))
        };
        if let Some(best) = direct(|_| true)
            && let Some(is_writable) = self.lend(call, lender, &mut args.lent)
        {
            let reading =
                direct(|way| !matches!(way, Way::Plain(plain) if plain.writes_to_peers()));
            args.reading = reading.unwrap_or(Zeroable::zeroed());
            args.direct = if is_writable { best } else { args.reading };
            args.read_only = if is_writable { 0 } else { READ_ONLY };
        }
        args
    }

    fn fastest(&self, signature: &Signature, is_allowed: impl Fn(Way) -> bool) -> &Candidate {
        let is_over_links = self.options.fabric != Fabric::Memory;
        let seconds = |Candidate { way, cost, .. }: &&Candidate| {
            let bonus = if way.is_zero_copy() && is_over_links { ZERO_COPY_BONUS } else { 1.0 };
            cost.seconds(signature.bytes()) / bonus
        };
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

    /// Fills in where each rank finds the call's buffers, and says whether they may write its output.
    fn lend(&self, call: &Call, lender: &Lender<'_>, by_rank: &mut [[u64; 2]]) -> Option<bool> {
        let [input_bytes, output_bytes] = buffer_bytes(call, &self.options);
        let find = |address, bytes| {
            if bytes > 0 { lender.find(address, bytes).map(Some) } else { Some(None) }
        };
        let lent = [find(call.input, input_bytes)?, find(call.output, output_bytes)?];
        for (rank, addresses) in by_rank[..self.options.ranks].iter_mut().enumerate() {
            *addresses = lent
                .each_ref()
                .map(|lent| lent.as_ref().map_or(UNUSED, |lent| lent.address_for(rank) as u64));
        }
        Some(lent[1].as_ref().is_none_or(|output| output.window().is_some()))
    }
}
