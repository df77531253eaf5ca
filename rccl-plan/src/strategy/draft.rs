//! One rank's plan while it is being written, and the moves within a node that all strategies share.
//!
//! Both ends of a link must list its tiles in one order. They do, because every rank writes the
//! chunks in the same order, and sorting by stage keeps it.

use super::relay::Relay;
use crate::routed::Detours;
use crate::{Cluster, Cut, Op, Place, Plan, Step};

/// What every rank's plan has in common. Its counts are bounds, which need no other rank's steps.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) cut: Cut,
    pub(super) stages: usize,
    pub(super) interval: usize,
    pub(super) message_tiles: usize,
    /// The chunks that teammates may post to one owner in a page.
    pub(super) posted: usize,
    /// The chunks that an owner may show its teammates in a page.
    pub(super) shown: usize,
    /// The tiles that a rank may keep for its own next round.
    pub(super) kept: usize,
}

/// A chunk, as the ranks of one node handle it.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) chunk: usize,
    pub(super) owner: usize,
    /// Tells apart the chunks that the owner has in one page.
    pub(super) slot: usize,
}

pub(super) struct Draft<'a> {
    cluster: &'a Cluster,
    pub(super) rank: usize,
    shape: Shape,
    relay: Option<Relay<'a>>,
    /// By page, the cells that [`Self::keep`] has used.
    kept: Vec<usize>,
    steps: Vec<Step>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(cluster: &'a Cluster, rank: usize, shape: Shape) -> Self {
        Self { cluster, rank, shape, relay: None, kept: vec![0; shape.interval], steps: Vec::new() }
    }

    /// Makes folds and spreads follow `detours`, for `slots` chunks of each owner in a page.
    pub(super) fn follow(&mut self, detours: &'a Detours, slots: usize) {
        (self.shape.posted, self.shape.shown) = (0, 0);
        self.relay = Some(Relay { detours, slots, first_cell: self.shape.kept });
    }

    pub(super) fn finish(mut self) -> Plan {
        let Shape { cut, stages, interval, message_tiles, kept, .. } = self.shape;
        let cells = self.relay.map_or(self.first_kept() + kept, |relay| relay.cells());
        let annexed = self.relay.map_or(0, |relay| relay.annexed());
        let greeting = self.cluster.greeting(self.rank);
        self.steps.sort_by_key(|step| step.stage);
        Plan { cut, stages, interval, cells, annexed, message_tiles, greeting, steps: self.steps }
    }

    /// Adds `step`, unless nothing needs its result.
    pub(super) fn push(&mut self, step: Step) {
        self.steps.extend((!step.targets.is_empty()).then_some(step));
    }

    /// Adds `step`, and returns where this rank's next stage finds its result.
    pub(super) fn keep(&mut self, step: Step) -> Place {
        let page = step.stage % self.shape.interval;
        let cell = self.cell(self.rank, self.first_kept() + self.kept[page]);
        self.kept[page] += 1;
        self.push(step.to(cell));
        cell
    }

    /// Where a tile passes from one rank to another. This rank is one of them.
    pub(super) fn post(&self, from: usize, to: usize, slot: usize) -> Place {
        let teams = &self.cluster.teams;
        if teams.group(from) != teams.group(to) {
            return Place::Link { peer: if from == self.rank { to } else { from } };
        }
        let sender = teams.place(from) - usize::from(from > to);
        self.cell(to, slot * (teams.largest - 1) + sender)
    }

    /// Where this rank finds what the owner shows.
    pub(super) fn shown(&self, Share { owner, slot, .. }: Share) -> Place {
        match self.cluster.teams.group(owner) == self.cluster.teams.group(self.rank) {
            true => self.cell(owner, self.first_shown() + slot),
            false => Place::Link { peer: owner },
        }
    }

    /// Adds the owner's `step`, and lets `audience` read its result in the next stage.
    pub(super) fn show(&mut self, mut step: Step, slot: usize, audience: &[usize]) {
        let teams = &self.cluster.teams;
        let is_near = |rank: usize| teams.group(rank) == teams.group(self.rank);
        let others = audience.iter().copied().filter(|&rank| rank != self.rank);
        let cell = self.cell(self.rank, self.first_shown() + slot);
        step.targets.extend(others.clone().any(is_near).then_some(cell));
        step.targets.extend(others.filter(|&rank| !is_near(rank)).map(|peer| Place::Link { peer }));
        self.push(step);
    }

    /// Brings the node's parts of a chunk together. The owner gets the step that folds them in
    /// `stage`, still without a target.
    pub(super) fn fold(&mut self, share: Share, stage: usize) -> Option<Step> {
        if let Some(relay) = self.relay {
            return relay.fold(self, share, stage);
        }
        let Share { chunk, owner, slot } = share;
        if owner != self.rank {
            let inbox = self.post(self.rank, owner, slot);
            self.push(Step::copy(stage - 1, chunk, self.input(chunk)).to(inbox));
            return None;
        }
        let part = |&rank: &usize| match rank == owner {
            true => self.input(chunk),
            false => self.post(rank, owner, slot),
        };
        let op = if self.cluster.nodes.len() == 1 { Op::Reduce } else { Op::Partial };
        Some(Step::new(stage, chunk, op, self.node().iter().map(part)))
    }

    /// Hands a finished chunk to the node. The owner has it from `step`, which runs in `stage`.
    pub(super) fn spread(&mut self, share: Share, stage: usize, step: Option<Step>) {
        match (self.relay, step) {
            (Some(relay), step) => relay.spread(self, share, stage, step),
            (None, Some(step)) => self.show(step, share.slot, self.node()),
            (None, None) => self.collect(share, stage + 1),
        }
    }

    /// Copies what the owner has shown to the output.
    pub(super) fn collect(&mut self, share: Share, stage: usize) {
        self.push(Step::copy(stage, share.chunk, self.shown(share)).to(self.output(share.chunk)));
    }

    pub(super) fn node(&self) -> &'a [usize] {
        self.cluster.nodes.around(self.rank)
    }

    /// The place of `rank` in its team.
    pub(super) fn seat(&self, rank: usize) -> usize {
        self.cluster.teams.place(rank)
    }

    pub(super) fn input(&self, chunk: usize) -> Place {
        Place::Input { rank: self.seat(self.rank), chunk }
    }

    pub(super) fn output(&self, chunk: usize) -> Place {
        Place::Output { rank: self.seat(self.rank), chunk }
    }

    fn cell(&self, rank: usize, index: usize) -> Place {
        Place::Cell { rank: self.seat(rank), index }
    }

    fn first_shown(&self) -> usize {
        self.shape.posted * (self.cluster.teams.largest - 1)
    }

    fn first_kept(&self) -> usize {
        self.first_shown() + if self.cluster.teams.largest > 1 { self.shape.shown } else { 0 }
    }
}
