//! Every algorithm goes through the verifier, and the verifier through broken plans.

mod across;
mod broken;
mod in_node;
mod routed;

use rccl_plan::{Claim, Cluster, Collective, Order, Plan};

fn claim(cluster: &Cluster, collective: Collective, root: usize, in_place: bool) -> Claim<'_> {
    Claim { cluster, collective, root, in_place, order: Order::Whole, fifo_depth: Plan::FIFO_DEPTH }
}

/// Every root of a small communicator, and a spread of a large one's.
fn roots(collective: Collective, ranks: usize) -> Vec<usize> {
    match ranks {
        _ if !collective.has_root() => vec![0],
        ..=16 => (0..ranks).collect(),
        _ => vec![0, ranks / 3, ranks - 1],
    }
}
