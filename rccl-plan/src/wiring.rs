//! A real machine's links, and the time that plans take on them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::successors;

use rccl_topo::{Gpu, Path, PathType, Shape, Topology};

use crate::network::sampled_nodes;
use crate::{
    Cluster, Collective, Cost, Fabric, MAX_NODE_RANKS, Machine, Network, Place, Plan, Strategy,
};

const GIGA: f64 = 1e9;

/// Something that carries data at a limited rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// One of [`Topology::links`].
    Link(usize),
    /// The cable of one of [`Topology::ports`].
    Port(usize),
    /// The memory of a rank's GPU.
    Memory(usize),
}

/// The cost of a set of plans, and the wire that sets their rate.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Estimate {
    pub cost: Cost,
    pub busiest: Wire,
}

/// Why a topology cannot be a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Unfit {
    #[error("it has {0} GPUs, but a node has 1 to {MAX_NODE_RANKS}")]
    Size(usize),
    #[error("only the network joins its GPUs {0} and {1}, so it is more than one node")]
    Apart(usize, usize),
}

/// For each wire that a byte crosses, its index and the seconds that the byte keeps it busy.
pub(crate) type Toll = Vec<(usize, f64)>;

/// The ways between the GPUs of a node, and to the network. GPUs are counted in rank order.
#[derive(Clone, Debug)]
pub struct Wiring {
    /// The links, then the ports outwards, then the ports inwards.
    pub(crate) wires: Vec<Wire>,
    /// By sender and receiver, through host memory if they may not use P2P.
    pub(crate) tolls: Vec<Vec<Toll>>,
    /// By sender and receiver: whether no third GPU lies between them.
    pub(crate) adjacent: Vec<Vec<bool>>,
    /// By pair: whether they use P2P.
    p2p: Vec<Vec<bool>>,
    /// By rank and the scratch's owner, outwards and inwards. If any pair may not use P2P, all
    /// scratch is in host memory.
    host_tolls: Option<Vec<Vec<[Toll; 2]>>>,
    /// By rank, outwards and inwards. A rank spreads its bytes evenly over its ports.
    network_tolls: Vec<[Toll; 2]>,
    pub(crate) shape: Shape,
    /// Empty where no detour can help.
    pub(crate) rings: Vec<Vec<usize>>,
}

impl Wiring {
    /// All the GPUs of `topology`, as one node.
    pub fn new(topology: &Topology) -> Result<Self, Unfit> {
        Self::restricted(topology, |_, _| true)
    }

    /// The same, if P2P needs more than the topology's leave. GPUs are counted in rank order.
    pub fn restricted(
        topology: &Topology,
        reaches: impl Fn(usize, usize) -> bool,
    ) -> Result<Self, Unfit> {
        let mut gpus = Vec::from_iter(topology.gpus());
        gpus.sort_by_key(|gpu| gpu.rank);
        if !(1..=MAX_NODE_RANKS).contains(&gpus.len()) {
            return Err(Unfit::Size(gpus.len()));
        }
        let is_apart = |gpu: &&&Gpu| topology.gpu_path(gpus[0], gpu).kind == PathType::Net;
        if let Some(gpu) = gpus.iter().find(is_apart) {
            return Err(Unfit::Apart(gpus[0].rank, gpu.rank));
        }
        let ports = (0..topology.ports().len()).map(Wire::Port);
        let links = (0..topology.links().len()).map(Wire::Link);
        let shape = topology.shape();
        let place = |&rank: &usize| gpus.partition_point(|gpu| gpu.rank < rank);
        let may_reach = |from: usize, to: usize| {
            reaches(from, to) && topology.p2p(gpus[from], gpus[to]).allowed
        };
        let p2p = by_pair(gpus.len(), |a, b| a == b || (may_reach(a, b) && may_reach(b, a)));
        let on_host =
            by_pair(gpus.len(), |rank, owner| host_tolls(topology, gpus[rank], gpus[owner]));
        let path = |from: usize, to: usize| topology.gpu_path(gpus[from], gpus[to]);
        let tolls = by_pair(gpus.len(), |from, to| match p2p[from][to] {
            true => toll(topology, path(from, to)),
            false => [&on_host[from][to][0][..], &on_host[to][to][1]].concat(),
        });
        let adjacent = by_pair(gpus.len(), |a, b| !p2p[a][b] || path(a, b).kind != PathType::Nvb);
        let pairs = p2p.iter().flatten().filter(|&&is_direct| is_direct).count() - gpus.len();
        let via_host = pairs < gpus.len() * (gpus.len() - 1);
        let is_uneven = via_host || matches!(shape, Shape::PartialMesh | Shape::PcieTree);
        let rings = (is_uneven && pairs > 0).then(|| topology.rings());
        Ok(Self {
            wires: links.chain(ports.clone()).chain(ports).collect(),
            tolls,
            adjacent,
            p2p,
            host_tolls: via_host.then_some(on_host),
            network_tolls: gpus.iter().map(|gpu| network_tolls(topology, gpu)).collect(),
            shape,
            rings: rings.iter().flatten().map(|r| r.order.iter().map(place).collect()).collect(),
        })
    }

    /// The number of GPUs.
    pub fn ranks(&self) -> usize {
        self.tolls.len()
    }

    /// Whether the scratch is in host memory, because some GPUs may not use P2P.
    pub const fn is_via_host(&self) -> bool {
        self.host_tolls.is_some()
    }

    /// Whether its plans need an annex, because others may.
    pub const fn has_annex(&self) -> bool {
        self.is_via_host() && !self.rings.is_empty()
    }

    /// Whether what one GPU sends to another goes to the annex, which it then has to map.
    pub fn is_annexed(&self, from: usize, to: usize) -> bool {
        self.has_annex() && self.p2p[from][to]
    }

    /// Without its NICs, on which nodes with the same fingerprint may differ.
    pub(crate) fn within_the_node(mut self) -> Self {
        self.network_tolls.fill_with(Default::default);
        self
    }

    /// Ranks of one build whose wirings have the same fingerprint get the same offers.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let on_host = self.host_tolls.iter().flatten().flatten().flatten();
        for toll in self.tolls.iter().flatten().chain(on_host) {
            toll.iter().for_each(|(wire, seconds)| (wire, seconds.to_bits()).hash(&mut hasher));
            toll.len().hash(&mut hasher);
        }
        (&self.adjacent, &self.p2p, &self.rings).hash(&mut hasher);
        hasher.finish()
    }

    /// The kind of machine that is most like it.
    pub const fn fabric(&self) -> Fabric {
        match self.shape {
            Shape::Single => Fabric::Memory,
            Shape::FullMesh if !self.is_via_host() => Fabric::Mesh,
            _ => Fabric::Switch,
        }
    }

    /// RDMA at the rates of its NICs, or `None` if a GPU has none.
    pub fn network(&self) -> Option<Network> {
        let outwards = || self.network_tolls.iter().map(|[outwards, _]| outwards);
        let rate = |tolls: &mut dyn Iterator<Item = &Toll>| {
            let mut busy = vec![0.0; self.wires.len()];
            tolls.flatten().for_each(|&(wire, seconds)| busy[wire] += seconds);
            busy.into_iter().fold(0.0, f64::max).recip()
        };
        let alone = outwards().map(|toll| rate(&mut [toll].into_iter()));
        outwards().all(|toll| !toll.is_empty()).then(|| Network {
            rank_bandwidth: alone.fold(f64::INFINITY, f64::min),
            node_bandwidth: rate(&mut outwards()) * self.ranks() as f64,
            ..Network::RDMA
        })
    }

    /// What the plans of all its ranks cost.
    pub fn estimate(&self, machine: &Machine, plans: &[Plan]) -> Estimate {
        let (per_byte, busiest) = self.bottleneck(machine, plans.iter().cloned());
        let latency = (plans[0].stages - 1) as f64 * machine.barrier;
        Estimate { cost: Cost { latency, per_byte }, busiest }
    }

    /// What a strategy costs on a cluster of such nodes, whose switches are never the limit.
    pub fn estimate_across(
        &self,
        machine: &Machine,
        strategy: Strategy,
        cluster: &Cluster,
        collective: Collective,
    ) -> Option<Estimate> {
        let latency = self.network()?.cost(machine, strategy, cluster, collective)?.latency;
        let bottlenecks = sampled_nodes(cluster).map(|ranks| {
            let plans = ranks.iter().flat_map(|&rank| strategy.plan(cluster, collective, rank, 0));
            self.bottleneck(machine, plans)
        });
        let (per_byte, busiest) = bottlenecks.max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Estimate { cost: Cost { latency, per_byte }, busiest })
    }

    /// What `rank` pays for writing to a place, and for reading it.
    fn access(&self, rank: usize, plan: &Plan, place: Place) -> [&Toll; 2] {
        match (place, &self.host_tolls) {
            (Place::Link { .. }, _) => self.network_tolls[rank].each_ref(),
            (Place::Cell { rank: owner, index }, Some(tolls)) if index >= plan.annexed => {
                tolls[rank][owner].each_ref()
            }
            _ => [&self.tolls[rank][place.rank()], &self.tolls[place.rank()][rank]],
        }
    }

    /// The seconds for each byte of a block on the busiest wire. All wires work at once.
    pub(crate) fn bottleneck(
        &self,
        machine: &Machine,
        plans: impl Iterator<Item = Plan>,
    ) -> (f64, Wire) {
        let mut busy = vec![0.0; self.wires.len() + self.ranks()];
        for (rank, plan) in plans.enumerate() {
            let share = (plan.cut.shards() as f64).recip();
            let memory = [(self.wires.len() + rank, machine.memory.recip())];
            for step in &plan.steps {
                let writes = step.targets.iter().map(|&place| self.access(rank, &plan, place)[0]);
                let reads = step.sources.iter().map(|&place| self.access(rank, &plan, place)[1]);
                let tolls = reads.chain(writes).flat_map(|toll| toll.iter().chain(&memory));
                tolls.for_each(|&(wire, seconds)| busy[wire] += share * seconds);
            }
        }
        let wires = self.wires.iter().copied().chain((0..self.ranks()).map(Wire::Memory));
        let busier = |a: (f64, Wire), b: (f64, Wire)| if b.0 > a.0 { b } else { a };
        busy.into_iter().zip(wires).fold((0.0, Wire::Memory(0)), busier)
    }
}

fn by_pair<T>(gpus: usize, value: impl Fn(usize, usize) -> T) -> Vec<Vec<T>> {
    (0..gpus).map(|from| (0..gpus).map(|to| value(from, to)).collect()).collect()
}

fn toll(topology: &Topology, path: &Path) -> Toll {
    let seconds = |link: usize| {
        topology.load_percent(path, link) as f64 / 100.0 / (topology.links()[link].bw * GIGA)
    };
    path.links.iter().map(|&link| (link, seconds(link))).collect()
}

fn link_between(topology: &Topology, from: usize, to: usize) -> Option<usize> {
    topology.links().iter().position(|link| (link.from, link.to) == (from, to))
}

/// Between a GPU and the memory of the CPU above `owner`.
fn host_tolls(topology: &Topology, gpu: &Gpu, owner: &Gpu) -> [Toll; 2] {
    let lineage = |gpu: &Gpu| successors(Some(gpu.node), |&node| topology.nodes()[node].parent);
    let nodes = Vec::from_iter(lineage(gpu).chain(lineage(owner).last()));
    [(0, 1), (1, 0)].map(|(from, to)| {
        let links =
            nodes.windows(2).filter_map(|ends| link_between(topology, ends[from], ends[to]));
        links.map(|link| (link, (topology.links()[link].bw * GIGA).recip())).collect()
    })
}

fn network_tolls(topology: &Topology, gpu: &Gpu) -> [Toll; 2] {
    let (links, ports, cycle) = (topology.links(), topology.ports(), topology.nic_cycle(gpu));
    let share = (cycle.len() as f64).recip();
    let [mut outwards, mut inwards] = [Toll::new(), Toll::new()];
    for (index, port) in ports.iter().enumerate().filter(|(_, port)| cycle.contains(port)) {
        for (link, seconds) in toll(topology, topology.nic_path(gpu, port)) {
            outwards.push((link, share * seconds));
            let back = link_between(topology, links[link].to, links[link].from);
            inwards.push((back.unwrap_or(link), share * seconds));
        }
        outwards.push((links.len() + index, share / (port.bw * GIGA)));
        inwards.push((links.len() + ports.len() + index, share / (port.bw * GIGA)));
    }
    [outwards, inwards]
}
