//! Decides whether a collective goes by packets, and who then sends what to whom.

use rccl_kernels::layout::{MAX_WAVE, PACKET_THREADS, PACKETS_PER_SLOT};
use rccl_plan::{Chunks, Collective, Cut, Signature};

use crate::Options;
use crate::tuning::Tuning;

/// The data in one packet.
const WORD_BYTES: usize = 8;

/// One rank's part in a collective by packets. The fields are those of `PacketArgs`.
#[derive(Debug)]
pub(crate) struct Exchange {
    pub(crate) chunks: Chunks,
    pub(crate) send_to: u64,
    pub(crate) reduce_from: u64,
    pub(crate) collect_from: u64,
    pub(crate) input_stride: usize,
    pub(crate) output_stride: usize,
    pub(crate) shift: u32,
    pub(crate) blocks: usize,
    pub(crate) threads: usize,
}

impl Exchange {
    /// `None`, on every rank alike, if the call is too large.
    pub(crate) fn of(signature: &Signature, options: &Options, tuning: &Tuning) -> Option<Self> {
        let &Signature { collective, root, .. } = signature;
        let &Options { rank, ranks, max_blocks, .. } = options;
        let bytes = signature.bytes();
        let two_shot = collective == Collective::AllReduce
            && ranks > 2
            && ranks * bytes > tuning.one_shot_bytes;
        let chunks = if two_shot { Cut::Shards(ranks) } else { Cut::Blocks }.chunks(bytes);
        let streams = ranks << u32::from(two_shot);
        if ranks == 1 || streams * chunks.stride > tuning.packet_bytes {
            return None;
        }

        let words = chunks.stride.div_ceil(WORD_BYTES);
        let preferred = (tuning.packets_per_block / ranks).clamp(1, words);
        let per_block = preferred.max(words.div_ceil(max_blocks)).next_power_of_two();
        if streams * per_block > PACKETS_PER_SLOT {
            return None;
        }

        let (everyone, me) = (u64::MAX >> (64 - ranks), 1 << rank);
        let (inputs, outputs) = collective.blocks(rank, ranks, root);
        // A rank that is not the root stands for all that are not.
        let (others_send, others_receive) = collective.blocks(root + 1, ranks, root);
        let set = |all: usize| if all > 0 { everyone } else { 1 << root };
        let stride = |blocks: usize| if two_shot || blocks > 1 { chunks.stride } else { 0 };
        Some(Self {
            chunks,
            send_to: if inputs > 0 { set(others_receive) } else { 0 },
            reduce_from: if outputs > 0 && collective.reduces() { everyone } else { 0 },
            collect_from: match outputs > 0 && (two_shot || !collective.reduces()) {
                true => set(others_send) & !me,
                false => 0,
            },
            input_stride: stride(inputs),
            output_stride: stride(outputs),
            shift: per_block.ilog2(),
            blocks: words.div_ceil(per_block),
            // With a wave to spare for the greetings.
            threads: PACKET_THREADS.min((ranks * per_block).next_multiple_of(MAX_WAVE) + MAX_WAVE),
        })
    }
}
