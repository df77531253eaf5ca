//! A real machine's links, and the time that plans take on them.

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
    /// By sender and receiver.
    pub(crate) tolls: Vec<Vec<Toll>>,
    /// By sender and receiver: whether no third GPU lies between them.
    pub(crate) adjacent: Vec<Vec<bool>>,
    /// By rank, outwards and inwards. A rank spreads its bytes evenly over its ports.
    network_tolls: Vec<[Toll; 2]>,
    pub(crate) shape: Shape,
    /// Empty where every pair has a way of its own.
    pub(crate) rings: Vec<Vec<usize>>,
}

impl Wiring {
    /// All the GPUs of `topology`, as one node.
    pub fn new(topology: &Topology) -> Result<Self, Unfit> {
        let mut gpus = Vec::from_iter(topology.gpus());
        gpus.sort_by_key(|gpu| gpu.rank);
        if !(1..=MAX_NODE_RANKS).contains(&gpus.len()) {
            return Err(Unfit::Size(gpus.len()));
        }
        let is_apart = |gpu: &&&Gpu| topology.gpu_path(gpus[0], gpu).kind == PathType::Net;
        if let Some(gpu) = gpus.iter().find(is_apart) {
            return Err(Unfit::Apart(gpus[0].rank, gpu.rank));
        }
        let paths = || gpus.iter().map(|from| gpus.iter().map(|to| topology.gpu_path(from, to)));
        let ports = (0..topology.ports().len()).map(Wire::Port);
        let links = (0..topology.links().len()).map(Wire::Link);
        let shape = topology.shape();
        let place = |&rank: &usize| gpus.partition_point(|gpu| gpu.rank < rank);
        let rings = matches!(shape, Shape::PartialMesh | Shape::PcieTree).then(|| topology.rings());
        Ok(Self {
            wires: links.chain(ports.clone()).chain(ports).collect(),
            tolls: paths().map(|row| row.map(|path| toll(topology, path)).collect()).collect(),
            adjacent: paths().map(|row| row.map(|to| to.kind != PathType::Nvb).collect()).collect(),
            network_tolls: gpus.iter().map(|gpu| network_tolls(topology, gpu)).collect(),
            shape,
            rings: rings.iter().flatten().map(|r| r.order.iter().map(place).collect()).collect(),
        })
    }

    /// The number of GPUs.
    pub fn ranks(&self) -> usize {
        self.tolls.len()
    }

    /// The kind of machine that is most like it.
    pub const fn fabric(&self) -> Fabric {
        match self.shape {
            Shape::Single => Fabric::Memory,
            Shape::FullMesh | Shape::PartialMesh => Fabric::Mesh,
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

    /// The seconds for each byte of a block on the busiest wire. All wires work at once.
    fn bottleneck(&self, machine: &Machine, plans: impl Iterator<Item = Plan>) -> (f64, Wire) {
        let mut busy = vec![0.0; self.wires.len() + self.ranks()];
        for (rank, plan) in plans.enumerate() {
            let share = (plan.cut.shards() as f64).recip();
            let memory = [(self.wires.len() + rank, machine.memory.recip())];
            let [outwards, inwards] = &self.network_tolls[rank];
            for step in &plan.steps {
                let reads = step.sources.iter().map(|&place| match place {
                    Place::Link { .. } => inwards,
                    _ => &self.tolls[place.rank()][rank],
                });
                let writes = step.targets.iter().map(|&place| match place {
                    Place::Link { .. } => outwards,
                    _ => &self.tolls[rank][place.rank()],
                });
                let tolls = reads.chain(writes).flat_map(|toll| toll.iter().chain(&memory));
                tolls.for_each(|&(wire, seconds)| busy[wire] += share * seconds);
            }
        }
        let wires = self.wires.iter().copied().chain((0..self.ranks()).map(Wire::Memory));
        let busier = |a: (f64, Wire), b: (f64, Wire)| if b.0 > a.0 { b } else { a };
        busy.into_iter().zip(wires).fold((0.0, Wire::Memory(0)), busier)
    }
}

fn toll(topology: &Topology, path: &Path) -> Toll {
    let seconds = |link: usize| {
        topology.load_percent(path, link) as f64 / 100.0 / (topology.links()[link].bw * GIGA)
    };
    path.links.iter().map(|&link| (link, seconds(link))).collect()
}

fn network_tolls(topology: &Topology, gpu: &Gpu) -> [Toll; 2] {
    let (links, ports, cycle) = (topology.links(), topology.ports(), topology.nic_cycle(gpu));
    let back = |link: usize| {
        let ends = (links[link].to, links[link].from);
        links.iter().position(|other| (other.from, other.to) == ends).unwrap_or(link)
    };
    let share = (cycle.len() as f64).recip();
    let [mut outwards, mut inwards] = [Toll::new(), Toll::new()];
    for (index, port) in ports.iter().enumerate().filter(|(_, port)| cycle.contains(port)) {
        for (link, seconds) in toll(topology, topology.nic_path(gpu, port)) {
            outwards.push((link, share * seconds));
            inwards.push((back(link), share * seconds));
        }
        outwards.push((links.len() + index, share / (port.bw * GIGA)));
        inwards.push((links.len() + ports.len() + index, share / (port.bw * GIGA)));
    }
    [outwards, inwards]
}
