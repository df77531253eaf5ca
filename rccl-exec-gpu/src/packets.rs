//! Decides whether a collective goes by packets, and who then sends what to whom.

use rccl_device::Reduction;
use rccl_kernels::layout::{
    CREW, Exchange, MAX_OPERANDS, MAX_WAVE, PACKET_THREADS, PACKETS_PER_SLOT,
};
use rccl_plan::{Call, Collective, Cut, Signature};

use crate::Options;
use crate::collective::call_args;
use crate::tuning::Tuning;

/// The data in one packet.
const VECTOR_BYTES: usize = 16;

/// One rank's part in a collective by packets.
pub(crate) struct Part {
    pub(crate) exchange: Exchange,
    pub(crate) blocks: usize,
    pub(crate) threads: usize,
}

pub(crate) struct Packets {
    options: Options,
    tuning: Tuning,
}

impl Packets {
    pub(crate) fn new(options: &Options) -> Self {
        Self { options: *options, tuning: Tuning::of(options) }
    }

    /// `None`, on every rank alike, if the call is too large.
    pub(crate) fn part(&self, call: &Call) -> Option<Part> {
        let (signature, tuning) = (&call.signature, &self.tuning);
        let Signature { collective, root, reduction, .. } = *signature;
        let Options { rank, ranks, max_blocks, .. } = self.options;
        // Only the plan kernel hands the ranks' scalars round.
        if ranks == 1 || reduction == Reduction::PreMulSum {
            return None;
        }
        let bytes = signature.bytes();
        let two_shot = collective == Collective::AllReduce
            && ranks > 2
            && ranks * bytes > tuning.one_shot_bytes;
        let chunks = if two_shot { Cut::Shards(ranks) } else { Cut::Blocks }.chunks(bytes);
        // A rank that is not the root stands for all that are not.
        let (others_send, others_receive) = collective.blocks(root + 1, ranks, root);
        let streams = if others_send > 0 { ranks << u32::from(two_shot) } else { 1 };
        let limit = match collective {
            Collective::Broadcast => tuning.broadcast_packet_bytes,
            _ => tuning.packet_bytes,
        };
        if ranks * chunks.stride > limit {
            return None;
        }

        let vectors = chunks.stride.div_ceil(VECTOR_BYTES);
        let preferred = (tuning.packets_per_block / ranks).clamp(1, vectors);
        let per_block = preferred.max(vectors.div_ceil(max_blocks)).next_multiple_of(CREW);
        let operands = if collective.reduces() { ranks * per_block } else { 0 };
        if streams * per_block > PACKETS_PER_SLOT || operands > MAX_OPERANDS {
            return None;
        }

        let (everyone, me) = (u64::MAX >> (64 - ranks), 1 << rank);
        let (inputs, outputs) = collective.blocks(rank, ranks, root);
        let set = |all: usize| if all > 0 { everyone } else { 1 << root };
        let stride = |blocks: usize| if two_shot || blocks > 1 { chunks.stride as u32 } else { 0 };
        let exchange = Exchange {
            call: call_args(call),
            send_to: if inputs > 0 { set(others_receive) } else { 0 },
            collect_from: match outputs {
                0 => 0,
                _ if collective.reduces() && !two_shot => me,
                _ => set(others_send),
            },
            reduces: (outputs > 0 && collective.reduces()).into(),
            sender_stride: if streams > 1 { per_block as u32 } else { 0 },
            stride: chunks.stride as u32,
            end: chunks.end.min(chunks.stride * ranks) as u32,
            input_stride: stride(inputs),
            output_stride: stride(outputs),
            vectors: per_block as u16,
            first_block: 0,
            reciprocal: (1_u32 << 31).div_ceil(per_block as u32),
        };
        Some(Part {
            exchange,
            blocks: vectors.div_ceil(per_block),
            // With a wave to spare for the greetings.
            threads: PACKET_THREADS.min((ranks * per_block).next_multiple_of(MAX_WAVE) + MAX_WAVE),
        })
    }
}
