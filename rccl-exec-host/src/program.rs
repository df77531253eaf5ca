//! Plans, fitted to the host.

use std::collections::HashMap;

use rccl_plan::{Algorithm, Cluster, Place, Plan, Signature, Step, Strategy};

use crate::scratch::{LINE_PAIR, LINKED_CELL_BYTES, Layout};

/// Zero-copy plans need tiles only so that an abort is noticed.
const ZERO_COPY_TILE: usize = 256 << 10;
/// Long enough to hide the cost of a round, and short enough to stay in a core's own cache.
const MESSAGE_BYTES: usize = 512 << 10;
/// A message of many tiles grows rather than have them shorter than this.
const MIN_LINKED_TILE: usize = 16 << 10;

pub(crate) struct Program {
    /// Its steps are ordered by page, and then by stage.
    pub(crate) plan: Plan,
    /// Where each page starts among the steps, and where the last one ends.
    pages: Vec<usize>,
    /// The longest tile of the wire type.
    pub(crate) tile: usize,
    pub(crate) zero_copy: bool,
    /// The blocks in this rank's output.
    pub(crate) outputs: usize,
}

impl Program {
    /// For one team. Each cell is moved to the rank that writes it, and so next to that rank's flag.
    #[cold]
    pub(crate) fn local(
        algorithm: Algorithm,
        signature: &Signature,
        cluster: &Cluster,
        rank: usize,
    ) -> Self {
        let plan = |rank| {
            let plan = algorithm.plan(signature.collective, rank, cluster.ranks(), signature.root);
            plan.expect("an algorithm that has a cost has a plan")
        };
        let (mut moved, mut cells) = (HashMap::new(), 0);
        for writer in 0..cluster.ranks() {
            let targets = plan(writer).steps.into_iter().flat_map(|step| step.targets);
            for (index, cell) in targets.filter(|to| matches!(to, Place::Cell { .. })).enumerate() {
                moved.insert(cell, Place::Cell { rank: writer, index });
                cells = cells.max(index + 1);
            }
        }
        let mut plan = Plan { cells, ..plan(rank) };
        for step in &mut plan.steps {
            for place in step.sources.iter_mut().chain(&mut step.targets) {
                *place = *moved.get(place).unwrap_or(place);
            }
        }
        let tile = Layout::new(cluster, rank).cell_bytes.checked_div(cells);
        let program = Self::new(plan, tile.unwrap_or(ZERO_COPY_TILE), signature, cluster, rank);
        Self { zero_copy: algorithm.is_zero_copy(), ..program }
    }

    /// For several teams.
    #[cold]
    pub(crate) fn linked(
        strategy: Strategy,
        signature: &Signature,
        cluster: &Cluster,
        rank: usize,
    ) -> Self {
        let plan = strategy.plan(cluster, signature.collective, rank, signature.root);
        let plan = plan.expect("a strategy on the menu has a plan");
        let tile = (MESSAGE_BYTES / plan.message_tiles.max(1)).max(MIN_LINKED_TILE);
        let tile = tile.min(LINKED_CELL_BYTES / plan.cells.max(1));
        Self::new(plan, tile, signature, cluster, rank)
    }

    fn new(
        mut plan: Plan,
        tile: usize,
        signature: &Signature,
        cluster: &Cluster,
        rank: usize,
    ) -> Self {
        let interval = plan.interval;
        plan.steps.sort_by_key(|step| step.stage % interval);
        // A reduction goes straight to its first target only if that is no cell.
        for step in &mut plan.steps {
            step.targets.sort_by_key(|target| matches!(target, Place::Cell { .. }));
        }
        let start = |page| plan.steps.partition_point(|step| step.stage % interval < page);
        Self {
            pages: (0..=interval).map(start).collect(),
            plan,
            tile: tile - tile % LINE_PAIR,
            zero_copy: false,
            outputs: signature.collective.blocks(rank, cluster.ranks(), signature.root).1,
        }
    }

    /// The steps that have begun by `round` and share its page, each with the index of its tile.
    pub(crate) fn steps(&self, round: usize) -> impl Iterator<Item = (&Step, usize)> {
        let Plan { interval, ref steps, .. } = self.plan;
        let page = &steps[self.pages[round % interval]..self.pages[round % interval + 1]];
        let begun = page.iter().take_while(move |step| step.stage <= round);
        begun.map(move |step| (step, (round - step.stage) / interval))
    }
}
