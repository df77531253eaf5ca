//! A node's fold and spread, where they follow [`Detours`] rather than go straight.

use super::draft::{Draft, Share};
use crate::routed::{Detours, Leg};
use crate::{Op, Place, Step};

/// The detours of a plan, and the cells that they take: those in the annex, and then the others.
#[derive(Clone, Copy)]
pub(super) struct Relay<'a> {
    pub(super) detours: &'a Detours,
    /// The chunks that an owner has in a page.
    pub(super) slots: usize,
    pub(super) first_cell: usize,
}

impl Relay<'_> {
    /// The cells before these are each rank's own, so they too can lie in an annex.
    pub(super) const fn annexed(&self) -> usize {
        if self.detours.has_annex { self.first_in_scratch() } else { 0 }
    }

    pub(super) const fn cells(&self) -> usize {
        self.first_in_scratch() + self.slots * self.detours.cells[0]
    }

    /// As [`Draft::fold`].
    pub(super) fn fold(&self, draft: &mut Draft<'_>, share: Share, stage: usize) -> Option<Step> {
        let (Share { chunk, owner, slot }, own) = (share, draft.seat(draft.rank));
        let mut parts = Vec::new();
        for legs in &self.detours.of(draft.seat(owner), slot).inward {
            let mut part = draft.input(chunk);
            // A part with a shorter way starts later, so that all arrive together.
            for (stage, leg) in (stage - legs.len()..).zip(legs) {
                let source = std::mem::replace(&mut part, self.cell(leg, slot));
                if leg.from == own {
                    draft.push(Step::copy(stage, chunk, source).to(part));
                }
            }
            parts.push(part);
        }
        (owner == draft.rank).then(|| Step::new(stage, chunk, Op::Partial, parts))
    }

    /// As [`Draft::spread`].
    pub(super) fn spread(
        &self,
        draft: &mut Draft<'_>,
        Share { chunk, owner, slot }: Share,
        stage: usize,
        step: Option<Step>,
    ) {
        let (legs, own) =
            (&self.detours.of(draft.seat(owner), slot).outward, draft.seat(draft.rank));
        let mut step = step.unwrap_or_else(|| {
            let (before, leg) = legs.iter().find(|(_, leg)| leg.to == own).expect("it reaches all");
            Step::copy(stage + before + 1, chunk, self.cell(leg, slot)).to(draft.output(chunk))
        });
        let onward = legs.iter().filter(|(_, leg)| leg.from == own);
        step.targets.extend(onward.map(|(_, leg)| self.cell(leg, slot)));
        draft.push(step);
    }

    fn cell(&self, leg: &Leg, slot: usize) -> Place {
        let first = if leg.is_annexed { self.first_cell } else { self.first_in_scratch() };
        let width = self.detours.cells[usize::from(leg.is_annexed)];
        Place::Cell { rank: leg.to, index: first + slot * width + leg.cell }
    }

    const fn first_in_scratch(&self) -> usize {
        self.first_cell + self.slots * self.detours.cells[1]
    }
}
