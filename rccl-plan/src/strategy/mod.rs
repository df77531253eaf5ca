//! The algorithms for several teams. All keep one order of arithmetic, and so give the same bits.
//!
//! Each chunk has an *owner* in every node, which folds the node's parts of it, exchanges it with
//! the other nodes' owners, and shares the result. The owners of a chunk are a *rail*.

mod direct;
mod doubling;
mod draft;
mod relay;
mod span;
mod trees;

use crate::Collective::{self, *};
use crate::{Cluster, Plan};

/// A way to run a collective on several teams. None is zero-copy, and all work in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strategy {
    /// Every block goes straight to the ranks that need it.
    Direct,
    /// Nodes swap all that they have with partners ever farther away: the fewest hops.
    Doubling,
    /// The whole buffer climbs or descends one binomial tree.
    Tree,
    /// Each chunk has a tree with another root, so each level halves the traffic: the fewest bytes.
    Halving,
    /// Halving, with routes over the links of a node where not every pair of GPUs has its own.
    Relay,
}

impl Strategy {
    /// Every strategy, indexed by its discriminant.
    pub const ALL: [Self; 5] =
        [Self::Direct, Self::Doubling, Self::Tree, Self::Halving, Self::Relay];

    /// Whether it has plans for this collective. Some strategy has, if the cluster has links.
    pub fn serves(self, cluster: &Cluster, collective: Collective) -> bool {
        let nodes = cluster.nodes.len();
        cluster.has_links()
            && match (self, collective) {
                (_, Gather | Scatter | AlltoAll) => self == Self::Direct,
                (Self::Direct, AllReduce) => nodes == 1,
                (Self::Doubling, AllReduce) => (2..=doubling::MAX_NODES).contains(&nodes),
                (Self::Tree, Reduce | Broadcast) | (Self::Halving, _) => true,
                (Self::Relay, _) => cluster.detours(collective).is_some(),
                _ => false,
            }
    }

    /// The part of `rank`, or `None` if the strategy does not [serve](Self::serves) the collective.
    pub fn plan(
        self,
        cluster: &Cluster,
        collective: Collective,
        rank: usize,
        root: usize,
    ) -> Option<Plan> {
        self.serves(cluster, collective).then(|| match (self, collective) {
            (Self::Direct, AllReduce) => direct::all_reduce(cluster, rank),
            (Self::Direct, _) => direct::exchange(cluster, collective, rank, root),
            (Self::Doubling, _) => doubling::all_reduce(cluster, rank),
            (Self::Tree, _) => trees::Forest::single(cluster, collective, root).plan(rank),
            (Self::Halving, _) => trees::Forest::widest(cluster, collective, root, None).plan(rank),
            (Self::Relay, _) => {
                trees::Forest::widest(cluster, collective, root, cluster.detours(collective))
                    .plan(rank)
            }
        })
    }
}
