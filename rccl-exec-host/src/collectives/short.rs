//! A straight path for a call with one barrier, where finding the way can take longer than the copies.
//!
//! It does what the general path does, so peers may take either, and a call can change over.

use rccl_kernels::host::reclaim;
use rccl_plan::{Call, Place};

use super::{Collectives, Running};
use crate::patience::Patience;
use crate::protocol::{Node, Ranks};
use crate::scratch::{LINE_PAIR, Scratch};
use crate::task::Store;

impl Collectives {
    /// Says whether it has done `call`. If not, [`Self::advance`] begins it or goes on with it.
    ///
    /// # Safety
    /// As for [`Self::advance`], and no call has begun.
    #[inline]
    pub(crate) unsafe fn try_short(
        &mut self,
        scratch: &Scratch,
        call: &Call,
        patience: &mut Patience,
    ) -> bool {
        if call.bias.is_some() || self.ranks == 1 || scratch.ranks() < self.ranks {
            return false;
        }
        let mut running = self.choose(call, self.direct.hope(), false);
        if running.tiling.rounds != 2 {
            return false;
        }
        // SAFETY: the caller's contract. The header comes last, as it shares the flag's line.
        unsafe {
            self.run_stage::<0>(scratch, call, &running);
            self.announce(scratch, call, &running);
        }
        self.arrive(scratch, &mut running);
        if !self.meets_soon(scratch, patience)
            || self.compare_calls(scratch, &call.signature).is_err()
        {
            self.running = Some(Running { round: 1, ..running });
            return false;
        }
        // SAFETY: the caller's contract, and the team has finished the round before.
        unsafe { self.run_stage::<1>(scratch, call, &running) };
        // The peers are done with the other half, and the next call is likely to fill as much of it.
        let half = scratch.half(scratch.rank(), self.barrier.writing());
        let cells = self.catalog.program(running.key).plan.cells;
        reclaim(half + LINE_PAIR..half + running.tiling.cell(cells));
        self.end();
        true
    }

    #[inline]
    fn meets_soon(&mut self, scratch: &Scratch, patience: &mut Patience) -> bool {
        while self.barrier.missing(scratch) != Ranks::NONE {
            if !patience.spin() {
                return false;
            }
        }
        true
    }

    /// # Safety
    /// As for [`Self::run_round`], with a plan for one team that has one tile and no peer's buffer.
    #[inline]
    unsafe fn run_stage<const STAGE: usize>(
        &mut self,
        scratch: &Scratch,
        call: &Call,
        running: &Running,
    ) {
        let (program, bytes) = (self.catalog.program(running.key), call.signature.bytes());
        let address = |place, half| match place {
            Place::Input { chunk, .. } => call.input + chunk * bytes,
            Place::Output { chunk, .. } => call.output + chunk * bytes,
            Place::Cell { rank, index } => scratch.half(rank, half) + running.tiling.cell(index),
            Place::Link { .. } => unreachable!("a plan for one team has no links"),
        };
        let source = |&place: &Place| address(place, self.barrier.reading());
        for step in program.plan.steps.iter().filter(|step| step.stage == STAGE) {
            for &target in &step.targets {
                let to = address(target, self.barrier.writing());
                if step.reduces() {
                    self.sources.clear();
                    self.sources.extend(step.sources.iter().map(source));
                    let reducer = super::reducer(call, self.ranks, &self.scalars);
                    // SAFETY: a block of each place. Such a step has one target, and all the team's
                    // ranks as its sources.
                    unsafe { reducer.reduce(&self.sources, to, bytes) };
                    continue;
                }
                let store = match target {
                    // SAFETY: a cell has room for a block, and the peers are done with this half.
                    Place::Cell { .. } => unsafe { self.space.handover.store_for(to, bytes) },
                    _ => Store::Plain,
                };
                // SAFETY: two blocks, which are disjoint unless they are the same.
                unsafe { store.copy_and_finish(source(&step.sources[0]), to, bytes) };
            }
        }
    }
}
