//! Turns a group's signals, and its waits for them, into one launch.

use bytemuck::{Zeroable, bytes_of};
use rccl_kernels::layout::{MAX_RANKS, SignalArgs};
use rccl_plan::Signal;

use crate::Result;
use crate::executor::Launcher;

/// `signals` are all within the team, whose seats are its ranks.
pub(crate) fn launch(launcher: &Launcher<'_>, signals: &[Signal]) -> Result<()> {
    if signals.is_empty() {
        return Ok(());
    }
    let mut args = SignalArgs { team: launcher.team(1, MAX_RANKS), ..Zeroable::zeroed() };
    for signal in signals {
        match *signal {
            Signal::Send { peer, .. } => args.sent[peer] += 1,
            Signal::Wait { peer, count } => args.awaited[peer] += count,
        }
    }
    // SAFETY: the kernel's own arguments, which point only at the executor's memory.
    unsafe { launcher.launch(launcher.kernels.signals, &args.team, bytes_of(&args)) }
}
