//! Turns a collective call into one launch.

use bytemuck::bytes_of;
use rccl_device::{DataType, Reduction};
use rccl_kernels::layout::{BULK_THREADS, CallArgs, PacketArgs, PlanArgs};
use rccl_plan::{Algorithm, Call, Chunks, Collective, Cost, Scalar, Signature};

use crate::executor::Launcher;
use crate::packets::Exchange;
use crate::program::Program;
use crate::scratch::Layout;
use crate::tuning::Tuning;
use crate::{Options, Result};

/// One algorithm for one collective.
struct Candidate {
    cost: Cost,
    /// By root.
    programs: Vec<Program>,
}

/// Everything about a communicator's collectives that can be settled at init.
pub(crate) struct Collectives {
    options: Options,
    tuning: Tuning,
    layout: Layout,
    /// By [`Collective`].
    candidates: [Vec<Candidate>; Collective::ALL.len()],
}

impl Collectives {
    /// Also returns the programs' words, which the caller puts in device memory.
    pub(crate) fn new(options: &Options, scratch: &[u64]) -> (Self, Vec<u64>) {
        let (tuning, layout) = (Tuning::of(options.fabric), Layout::new(options));
        let (rank, ranks, mut words) = (options.rank, options.ranks, Vec::new());
        let candidates = Collective::ALL.map(|collective| {
            let staged = Algorithm::ALL.into_iter().filter(|algorithm| !algorithm.is_zero_copy());
            let candidate = |algorithm: Algorithm| {
                let cost = tuning.machine.cost(algorithm, collective, ranks)?;
                let roots = 0..if collective.has_root() { ranks } else { 1 };
                let plans = roots.filter_map(|root| algorithm.plan(collective, rank, ranks, root));
                let programs =
                    plans.map(|plan| Program::lower(&plan, &layout, scratch, &mut words));
                Some(Candidate { cost, programs: programs.collect() })
            };
            staged.filter_map(candidate).collect()
        });
        (Self { options: *options, tuning, layout, candidates }, words)
    }

    /// # Safety
    /// The call's buffers stay valid until it has run, and `programs` is where the words are.
    pub(crate) unsafe fn launch(
        &self,
        launcher: &Launcher<'_>,
        call: &Call,
        programs: usize,
    ) -> Result<()> {
        let signature = &call.signature;
        let datatype =
            if signature.collective.reduces() { signature.datatype } else { DataType::U8 };
        // Only the plan kernel hands the ranks' scalars round.
        if signature.reduction != Reduction::PreMulSum
            && let Some(exchange) = Exchange::of(signature, &self.options, &self.tuning)
        {
            let args = PacketArgs {
                team: launcher.team(exchange.blocks, exchange.threads),
                call: self.call_args(call, exchange.chunks),
                send_to: exchange.send_to,
                reduce_from: exchange.reduce_from,
                collect_from: exchange.collect_from,
                input_stride: exchange.input_stride as u32,
                output_stride: exchange.output_stride as u32,
                area: self.layout.packets as u32,
                shift: exchange.shift,
            };
            let kernel = launcher.kernels.packets[datatype as usize];
            // SAFETY: the kernel's own arguments, over the caller's buffers.
            return unsafe { launcher.launch(kernel, &args.team, bytes_of(&args)) };
        }

        let program = self.choose(signature);
        let chunks = program.cut.chunks(signature.bytes());
        let tiling = program.tiling(chunks.stride, self.options.max_blocks);
        let (scalar, scalar_address) = match call.scalar {
            Scalar::Value(bits) => (bits, 0),
            Scalar::At(address) => (0, address as u64),
        };
        let args = PlanArgs {
            team: launcher.team(tiling.blocks, BULK_THREADS),
            call: self.call_args(call, chunks),
            scalar,
            scalar_address,
            program: (programs + program.first_word * size_of::<u64>()) as u64,
            steps: program.steps as u32,
            places: program.places as u32,
            stages: program.stages as u32,
            tiles: tiling.tiles as u32,
            tile_bytes: tiling.tile_bytes as u32,
            slot_bytes: self.layout.slot_bytes as u32,
        };
        // SAFETY: the kernel's own arguments, over the caller's buffers.
        unsafe {
            launcher.launch(launcher.kernels.plan[datatype as usize], &args.team, bytes_of(&args))
        }
    }

    fn choose(&self, signature: &Signature) -> &Program {
        let seconds = |candidate: &&Candidate| candidate.cost.seconds(signature.bytes());
        let candidates = self.candidates[signature.collective as usize].iter();
        let best = candidates.min_by(|a, b| seconds(a).total_cmp(&seconds(b)));
        &best.expect("one shot serves every collective").programs[signature.root]
    }

    fn call_args(&self, call: &Call, chunks: Chunks) -> CallArgs {
        CallArgs {
            signature: call.signature.encode(),
            input: call.input as u64,
            output: call.output as u64,
            bias: call.bias.unwrap_or(0) as u64,
            stride: chunks.stride as u64,
            end: chunks.end.min(chunks.stride * self.options.ranks) as u64,
            reduction: call.signature.reduction as u32,
            _padding: 0,
        }
    }
}
