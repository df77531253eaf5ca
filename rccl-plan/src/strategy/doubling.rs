//! All-reduce by recursive doubling, in as many hops as the pairwise tree has levels.
//!
//! The nodes take *seats*, whose number is a power of two. A spare seat adds nothing, but passes on
//! what it gets, so the few nodes of a last, short subtree need not serve all the others. The node
//! half the seats before it stands in for it, and would have been its last partner anyway.

use super::draft::{Draft, Shape, Share};
use super::span::Span;
use crate::{Cluster, Cut, Op, Place, Plan, Step};

/// Within these limits, the plan fits in a page.
pub(super) const MAX_NODES: usize = 1 << 20;
const MAX_RAILS: usize = 16;

pub(super) fn all_reduce(cluster: &Cluster, rank: usize) -> Plan {
    let (nodes, pooling) = (&cluster.nodes, cluster.pooling());
    let (rails, levels) = (nodes.smallest.min(MAX_RAILS), Span::all(nodes.len()).levels());
    let seats_each = if nodes.len().is_power_of_two() { 1 } else { 2 };
    let shape = Shape {
        cut: Cut::new(rails),
        stages: 2 * pooling + levels + 1,
        interval: 1,
        message_tiles: if cluster.has_split_node() { 2 } else { seats_each },
        posted: 1,
        shown: 1,
        kept: seats_each * levels,
    };
    let mut draft = Draft::new(cluster, rank, shape);
    for rail in 0..rails {
        let share = Share { chunk: rail, owner: draft.node()[rail], slot: 0 };
        let partial = draft.fold(share, pooling);
        let result = partial.map(|partial| swap(&mut draft, cluster, partial));
        draft.spread(share, pooling + levels, result);
    }
    draft.finish()
}

/// Takes a node's partial result to the step that writes the whole one to the output.
fn swap(draft: &mut Draft<'_>, cluster: &Cluster, partial: Step) -> Step {
    let (nodes, node) = (cluster.nodes.len(), cluster.nodes.group(draft.rank));
    let (half, chunk, mut stage) = (nodes.next_power_of_two() / 2, partial.chunk, partial.stage);
    let link = |seat: usize| {
        let node = if seat < nodes { seat } else { seat - half };
        Place::Link { peer: cluster.nodes.members[node][chunk] }
    };
    let combine = |stage, op, seat: usize, bit: usize, near: Option<Place>, far: Option<Place>| {
        let parts = if seat & bit == 0 { [near, far] } else { [far, near] };
        Step::new(stage, chunk, op, parts.into_iter().flatten())
    };

    // Each seat of this node, with the step that makes its value, once it has one.
    let mut seats = vec![(node, Some(partial))];
    seats.extend((node < half && node + half >= nodes).then_some((node + half, None)));
    for bit in (0..half.ilog2()).map(|level| 1 << level) {
        stage += 1;
        for (seat, value) in &mut seats {
            let partner = *seat ^ bit;
            let near = value.take().map(|step| draft.keep(step.to(link(partner))));
            let far = (partner & !(bit - 1) < nodes).then(|| link(partner));
            *value = near.or(far).map(|_| combine(stage, Op::Merge, *seat, bit, near, far));
        }
    }
    let mut values = seats.into_iter().filter_map(|(_, value)| value);
    let own = values.next().expect("a node's own seat has a value");
    let (near, far) = match values.next() {
        Some(spare) => (draft.keep(own), draft.keep(spare)),
        None => (draft.keep(own.to(link(node ^ half))), link(node ^ half)),
    };
    combine(stage + 1, Op::Finish, node, half, Some(near), Some(far)).to(draft.output(chunk))
}
