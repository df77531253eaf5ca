//! Gathers consecutive small calls into one launch, in which they run side by side.

use std::ops::Range;

use bytemuck::{Zeroable, bytes_of};
use rccl_device::DataType;
use rccl_kernels::layout::{Exchange, FusedArgs, MAX_FUSED_CALLS, PacketArgs, PacketRing};
use rccl_plan::Call;

use crate::collective::{buffer_bytes, kernel_type};
use crate::executor::Launcher;
use crate::packets::Part;
use crate::scratch::Layout;
use crate::{Options, Result};

pub(crate) struct Fusion {
    options: Options,
    ring: PacketRing,
    datatype: DataType,
    blocks: usize,
    threads: usize,
    exchanges: Vec<Exchange>,
    footprints: Vec<Footprint>,
}

impl Fusion {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            options: *options,
            ring: Layout::new(options).packets,
            datatype: DataType::U8,
            blocks: 0,
            threads: 0,
            exchanges: Vec::with_capacity(MAX_FUSED_CALLS),
            footprints: Vec::with_capacity(MAX_FUSED_CALLS),
        }
    }

    pub(crate) fn clear(&mut self) {
        (self.blocks, self.threads) = (0, 0);
        self.exchanges.clear();
        self.footprints.clear();
    }

    /// Whether the call can run beside those gathered so far.
    pub(crate) fn admits(&self, call: &Call, part: &Part) -> bool {
        let footprint = Footprint::of(call, &self.options);
        kernel_type(call) == self.datatype
            && self.exchanges.len() < MAX_FUSED_CALLS
            && self.blocks + part.blocks <= self.options.max_blocks
            && !self.footprints.iter().any(|earlier| earlier.conflicts_with(&footprint))
    }

    pub(crate) fn push(&mut self, call: &Call, part: &Part) {
        self.exchanges.push(Exchange { first_block: self.blocks as u16, ..part.exchange });
        self.footprints.push(Footprint::of(call, &self.options));
        self.datatype = kernel_type(call);
        self.blocks += part.blocks;
        self.threads = self.threads.max(part.threads);
    }

    /// Launches what has been gathered, if anything, and starts afresh.
    ///
    /// # Safety
    /// The calls' buffers stay valid until they have run.
    pub(crate) unsafe fn launch(&mut self, launcher: &Launcher<'_>) -> Result<()> {
        let (team, ring) = (launcher.team(self.blocks, self.threads), self.ring);
        let (kernels, datatype) = (launcher.kernels, self.datatype as usize);
        match self.exchanges[..] {
            [] => {}
            [exchange] => {
                let args = PacketArgs { team, ring, exchange };
                // SAFETY: the kernel's own arguments, over the caller's buffers.
                unsafe { launcher.launch(kernels.packets[datatype], &team, bytes_of(&args))? };
            }
            _ => {
                let mut args = FusedArgs { team, ring, ..Zeroable::zeroed() };
                for (index, exchange) in self.exchanges.iter().enumerate() {
                    args.owners[exchange.first_block as usize..].fill(index as u8);
                    args.exchanges[index] = *exchange;
                }
                // SAFETY: as above.
                unsafe { launcher.launch(kernels.fused[datatype], &team, bytes_of(&args))? };
            }
        }
        self.clear();
        Ok(())
    }
}

/// The user's memory that a call touches.
struct Footprint {
    reads: [Range<usize>; 2],
    writes: Range<usize>,
}

impl Footprint {
    fn of(call: &Call, options: &Options) -> Self {
        let [input, output] = buffer_bytes(call, options);
        let span = |start: usize, bytes| if bytes > 0 { start..start + bytes } else { 0..0 };
        let bias = call.bias.map_or(0..0, |bias| span(bias, output));
        Self { reads: [span(call.input, input), bias], writes: span(call.output, output) }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
        overlap(&self.writes, &other.writes)
            || self.reads.iter().any(|read| overlap(read, &other.writes))
            || other.reads.iter().any(|read| overlap(read, &self.writes))
    }
}
