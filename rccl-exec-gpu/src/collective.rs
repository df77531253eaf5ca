//! Turns a group's collective calls into launches.

use bytemuck::bytes_of;
use rccl_device::DataType;
use rccl_kernels::layout::CallArgs;
use rccl_kernels::reduction_code;
use rccl_plan::{Call, Wiring};

use crate::executor::Launcher;
use crate::fusion::Fusion;
use crate::lender::Lender;
use crate::packets::Packets;
use crate::plans::Plans;
use crate::scratch::Seats;
use crate::{Options, Result};

/// Everything about a communicator's collectives that can be settled at init.
pub(crate) struct Collectives {
    packets: Packets,
    plans: Plans,
    fusion: Fusion,
}

impl Collectives {
    /// Also returns the programs' words, which the caller puts in device memory.
    pub(crate) fn new(
        options: &Options,
        wiring: Option<&Wiring>,
        seats: &Seats,
    ) -> (Self, Vec<u64>) {
        let (plans, words) = Plans::new(options, wiring, seats);
        (Self { packets: Packets::new(options), plans, fusion: Fusion::new(options) }, words)
    }

    /// # Safety
    /// The calls' buffers stay valid until they have run, and `programs` is where the words are.
    pub(crate) unsafe fn launch(
        &mut self,
        launcher: &Launcher<'_>,
        calls: &[Call],
        lender: &Lender<'_>,
        programs: usize,
    ) -> Result<()> {
        self.fusion.clear();
        // SAFETY: the caller's contract, and each kernel gets its own kind of arguments.
        unsafe {
            for call in calls {
                let part = self.packets.part(call);
                if !part.as_ref().is_some_and(|part| self.fusion.admits(call, part)) {
                    self.fusion.launch(launcher)?;
                }
                if let Some(part) = part {
                    self.fusion.push(call, &part);
                } else {
                    let args = self.plans.arguments(launcher, call, lender, programs);
                    let kernel = launcher.kernels.plan[kernel_type(call) as usize];
                    launcher.launch(kernel, &args.team, bytes_of(&args))?;
                }
            }
            self.fusion.launch(launcher)
        }
    }
}

pub(crate) fn kernel_type(call: &Call) -> DataType {
    if call.signature.collective.reduces() { call.signature.datatype } else { DataType::U8 }
}

pub(crate) fn call_args(call: &Call) -> CallArgs {
    CallArgs {
        signature: call.signature.encode(),
        input: call.input as u64,
        output: call.output as u64,
        bias: call.bias.unwrap_or(0) as u64,
        reduction: reduction_code(call.signature.reduction, call.signature.datatype),
        _padding: 0,
    }
}

/// The lengths of a call's input and output on this rank.
pub(crate) fn buffer_bytes(call: &Call, options: &Options) -> [usize; 2] {
    let signature = &call.signature;
    let blocks = signature.collective.blocks(options.rank, options.ranks, signature.root);
    [blocks.0, blocks.1].map(|blocks| blocks * signature.bytes())
}
