//! Predicts how long a plan for several teams takes, and chooses between the strategies.

use std::collections::{BTreeSet, HashMap};

use crate::Direction::{self, Receive, Send};
use crate::{Cluster, Collective, Cost, Machine, Plan, Strategy};

/// What the cost model knows about the links between teams.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network {
    /// Seconds that the smallest message takes.
    pub latency: f64,
    /// Seconds that a rank spends on sending a message, or on receiving one.
    pub overhead: f64,
    /// Bytes a second that one rank can send, and at the same time receive.
    pub rank_bandwidth: f64,
    /// The same for all the ranks of a node together.
    pub node_bandwidth: f64,
}

impl Network {
    /// Ranks that drive their own TCP sockets.
    pub const TCP: Self =
        Self { latency: 10e-6, overhead: 3e-6, rank_bandwidth: 3e9, node_bandwidth: 12.5e9 };

    /// A 400 Gb/s RDMA card for each of eight ranks, behind a proxy thread.
    pub const RDMA: Self =
        Self { latency: 5e-6, overhead: 0.3e-6, rank_bandwidth: 50e9, node_bandwidth: 400e9 };

    /// The cost of a strategy with root 0, or `None` if it does not serve the collective.
    ///
    /// It reads the plans of three nodes, so it is quick, and the same whichever rank asks.
    pub fn cost(
        &self,
        machine: &Machine,
        strategy: Strategy,
        cluster: &Cluster,
        collective: Collective,
    ) -> Option<Cost> {
        let (mut hops, mut messages) = (BTreeSet::new(), 0);
        let (mut stages, mut per_byte) = (0, 0f64);
        for node in sampled_nodes(cluster) {
            let (mut teams, mut busiest, mut total) = (HashMap::<_, Vec<_>>::new(), 0, [0; 2]);
            let mut chunks = 1;
            for &rank in node {
                let plan = strategy.plan(cluster, collective, rank, 0)?;
                let mut own = 0;
                for (direction, total) in [Send, Receive].into_iter().zip(&mut total) {
                    let tiles = arrivals(&plan, direction);
                    (busiest, *total) = (busiest.max(tiles.len()), *total + tiles.len());
                    hops.extend(tiles.iter().map(|&(stage, _)| stage));
                    own += BTreeSet::from_iter(tiles).len();
                }
                (messages, stages, chunks) = (messages.max(own), plan.stages, plan.cut.shards());
                teams.entry(cluster.teams.group(rank)).or_default().push(plan);
            }
            let within = teams.into_values().map(|plans| match &cluster.wiring {
                Some(wiring) => wiring.bottleneck(machine, plans.into_iter()).0,
                None => machine.per_byte(&plans),
            });
            let within = within.fold(0.0, f64::max);
            let between = f64::max(
                busiest as f64 / self.rank_bandwidth,
                total[0].max(total[1]) as f64 / self.node_bandwidth,
            );
            // A round computes, and then sends.
            per_byte = per_byte.max(within + between / chunks as f64);
        }
        let latency = (stages - 1) as f64 * machine.barrier
            + hops.len() as f64 * self.latency
            + messages as f64 * self.overhead;
        Some(Cost { latency, per_byte })
    }
}

/// The ranks of the first two nodes and of the last, which stand for the top of the tree, the first
/// home of a broadcast, and an unpaired subtree.
pub(crate) fn sampled_nodes(cluster: &Cluster) -> impl Iterator<Item = &[usize]> {
    let last = cluster.nodes.len() - 1;
    BTreeSet::from([0, last.min(1), last]).into_iter().map(|node| &cluster.nodes.members[node][..])
}

/// For each tile that a plan sends or receives, the stage that reads it and the peer.
fn arrivals(plan: &Plan, direction: Direction) -> Vec<(usize, usize)> {
    let delay = usize::from(direction == Send);
    let steps = plan.steps.iter();
    steps
        .flat_map(|step| step.links(direction).map(move |peer| (step.stage + delay, peer)))
        .collect()
}

/// The strategies for one collective on one cluster, ready to choose from by size.
#[derive(Clone, Debug)]
pub struct Menu(Vec<(Strategy, Cost)>);

impl Menu {
    /// All ranks must pass the same arguments, and then choose alike. The cluster has links.
    pub fn new(
        cluster: &Cluster,
        collective: Collective,
        machine: &Machine,
        network: &Network,
    ) -> Self {
        let serving = Strategy::ALL.into_iter().filter(|way| way.serves(cluster, collective));
        // The plans that grow with the cluster have no rival, so they are never made for this.
        let has_rival = serving.clone().count() > 1;
        let price = |strategy| {
            let cost = has_rival.then(|| network.cost(machine, strategy, cluster, collective));
            (strategy, cost.flatten().unwrap_or(Cost { latency: 0.0, per_byte: 0.0 }))
        };
        Self(serving.map(price).collect())
    }

    /// The fastest strategy for a call whose blocks have `bytes`.
    pub fn choose(&self, bytes: usize) -> Strategy {
        let best = self.0.iter().min_by(|a, b| a.1.seconds(bytes).total_cmp(&b.1.seconds(bytes)));
        best.expect("a cluster with links has a strategy for every collective").0
    }
}
