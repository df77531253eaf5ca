//! Plans in which every tile makes one hop.

use super::draft::{Draft, Shape, Share};
use crate::{Cluster, Collective, Cut, Op, Plan, Step};

/// The peers that a rank serves in one round.
const PARTNERS: usize = 64;

/// Gather, scatter and all-to-all. Ranks meet in pairs, and swap their blocks in one round, so none
/// is overwritten in place before it has left.
pub(super) fn exchange(cluster: &Cluster, kind: Collective, rank: usize, root: usize) -> Plan {
    let (ranks, start) = (cluster.ranks(), cluster.greeting_round());
    let interval = ranks.div_ceil(PARTNERS);
    let stages = start + interval + 1;
    let shape = Shape {
        cut: Cut::Blocks,
        stages,
        interval,
        message_tiles: 1,
        posted: 1,
        shown: 0,
        kept: 0,
    };
    let mut draft = Draft::new(cluster, rank, shape);
    let blocks = |rank| kind.blocks(rank, ranks, root);
    let (inputs, outputs) = blocks(rank);
    for meeting in 0..ranks {
        let (peer, stage) = ((meeting + ranks - rank) % ranks, start + meeting / PARTNERS);
        let input = draft.input(if inputs > 1 { peer } else { 0 });
        let output = draft.output(if outputs > 1 { peer } else { 0 });
        if inputs > 0 && blocks(peer).1 > 0 {
            let target = if peer == rank { output } else { draft.post(rank, peer, 0) };
            draft.push(Step::copy(stage, 0, input).to(target));
        }
        if outputs > 0 && blocks(peer).0 > 0 && peer != rank {
            draft.push(Step::copy(stage + 1, 0, draft.post(peer, rank, 0)).to(output));
        }
    }
    draft.finish()
}

/// Every rank of the only node folds every part.
pub(super) fn all_reduce(cluster: &Cluster, rank: usize) -> Plan {
    let cut = Cut::Blocks;
    let shape =
        Shape { cut, stages: 2, interval: 1, message_tiles: 1, posted: 0, shown: 1, kept: 0 };
    let mut draft = Draft::new(cluster, rank, shape);
    draft.show(Step::copy(0, 0, draft.input(0)), 0, draft.node());
    let part = |&owner: &usize| match owner == rank {
        true => draft.input(0),
        false => draft.shown(Share { chunk: 0, owner, slot: 0 }),
    };
    draft.push(Step::new(1, 0, Op::Reduce, draft.node().iter().map(part)).to(draft.output(0)));
    draft.finish()
}
