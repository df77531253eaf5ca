//! The machine that a communicator runs on, and what follows from it for its GPUs.

use std::collections::BTreeSet;

use rccl_plan::Fabric;
use rccl_topo::{Description, Detector, Job, JobGpu, JobPort, PathType, Settings, Shape, Topology};

use super::{Rank, Roster};
use crate::error::failure;
use crate::{Error, Result};

/// The fabrics, each assuming less than the one before. Ranks that see different graphs take the
/// last that any of them found.
pub(super) const FABRICS: [Fabric; 4] =
    [Fabric::Mesh, Fabric::Ring, Fabric::Switch, Fabric::Memory];

impl Rank {
    /// The graph of this node's GPUs and `ports`.
    pub(super) fn topology(&self, roster: &Roster, ports: Vec<JobPort>) -> Result<Topology> {
        let (detector, settings) = (Detector::default(), &self.settings.topology);
        let mut job = Job::default();
        (job.gpus, job.ports) = (gpus(roster, self.index)?, ports);
        let description = detector.describe(&job, settings.topo_file.as_deref())?;
        if let Some(file) = settings.dump_file.as_ref().filter(|_| self.index == 0) {
            let saved = description.save(file);
            saved.unwrap_or_else(|error| tracing::warn!(target: "GRAPH", "{self}: {error}"));
        }
        let topology = graph(&description, settings)?;
        let (gpus, shape, nics) = (job.gpus.len(), topology.shape(), job.ports.len());
        tracing::info!(target: "GRAPH", "{self}: {gpus} ranks on GPUs ({shape}), {nics} NICs");
        Ok(topology)
    }

    /// The graph for a rank on a GPU. Ranks on the host decide nothing from it, so they make it
    /// only for a file's sake.
    pub(super) fn survey(&self, roster: &Roster) -> Result<Option<Topology>> {
        let Settings { topo_file, dump_file, .. } = &self.settings.topology;
        if self.device.gpu.is_none() && topo_file.is_none() && dump_file.is_none() {
            return Ok(None);
        }
        let topology = self.topology(roster, Detector::default().ports())?;
        Ok(self.device.gpu.and(Some(topology)))
    }
}

/// No GPU relays another's network traffic, so a NIC is judged by each GPU's own path to it.
fn graph(description: &Description, settings: &Settings) -> Result<Topology> {
    let mut settings = settings.clone();
    settings.pxn_disable = Some(true);
    Ok(Topology::new(description, &settings)?)
}

/// The GPUs of the node of `rank`.
fn gpus(roster: &Roster, rank: usize) -> Result<Vec<JobGpu>> {
    let mut gpus = Vec::new();
    for &rank in roster.node(rank) {
        let card = &roster.seats[rank].card;
        if !card.bus_id.is_empty() {
            gpus.push(JobGpu::new(rank, 0, card.bus_id.parse()?, &card.architecture));
        }
    }
    // A runtime's own numbers are no help: each process may see its GPU as device 0.
    let devices = BTreeSet::from_iter(gpus.iter().map(|gpu| gpu.bus_id));
    gpus.iter_mut().for_each(|gpu| gpu.dev = devices.range(..gpu.bus_id).count());
    Ok(gpus)
}

/// Why the links keep the GPU of `rank` out of some peer's memory.
pub(super) fn p2p_obstacle(topology: &Topology, rank: usize) -> Option<String> {
    let own = topology.gpu(rank)?;
    topology.gpus().iter().filter(|peer| peer.rank != rank).find_map(|other| {
        let (peer, decision) = (other.rank, topology.p2p(own, other));
        let (verdict, why) = (if decision.allowed { "may" } else { "may not" }, decision.why);
        let sentence = format!("rank {rank} {verdict} use P2P with rank {peer}: {why}");
        tracing::info!(target: "GRAPH", "{sentence}");
        (!decision.allowed).then_some(sentence)
    })
}

/// What the cost model is to assume about GPUs that use P2P, each with a rank of its own.
pub(super) fn fabric(topology: &Topology) -> Fabric {
    let mut gpus = Vec::from_iter(topology.gpus());
    gpus.sort_by_key(|gpu| gpu.rank);
    let mut hops = gpus.iter().zip(gpus.iter().cycle().skip(1));
    let is_ring = hops.all(|(from, to)| {
        let path = topology.gpu_path(from, to);
        path.kind == PathType::Nvl && path.links.len() == 1
    });
    match topology.shape() {
        Shape::FullMesh => Fabric::Mesh,
        Shape::PartialMesh if is_ring => Fabric::Ring,
        _ => Fabric::Switch,
    }
}

#[doc(hidden)]
impl From<rccl_topo::Error> for Error {
    fn from(error: rccl_topo::Error) -> Self {
        failure!(InvalidUsage, "the topology cannot be used: {error}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four AMD GPUs under an Intel CPU, with xGMI between the pairs that are `linked`.
    fn machine(linked: fn(usize, usize) -> bool) -> Topology {
        let gpu = |rank| {
            let link =
                |peer| format!(r#"<xgmi target="0000:{peer}1:00.0" count="1" tclass="0x120000"/>"#);
            let peers = (0..4).filter(|&peer| peer != rank && linked(rank, peer));
            format!(
                r#"<pci busid="0000:{rank}1:00.0" class="0x120000" link_speed="32 GT/s" link_width="16">
                <gpu dev="{rank}" rank="{rank}" gcn="gfx90a" gdr="1">{}</gpu></pci>"#,
                String::from_iter(peers.map(link))
            )
        };
        let cpu = r#"numaid="0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143""#;
        let gpus = String::from_iter((0..4).map(gpu));
        let text = format!(r#"<system version="2"><cpu {cpu}>{gpus}</cpu></system>"#);
        Topology::new(&text.parse().unwrap(), &Settings::default()).unwrap()
    }

    #[test]
    fn a_far_nic_is_not_judged_by_a_relayed_path() {
        let text = include_str!("../../../rccl-topo/tests/machines/four-gpus.xml");
        let (description, mut settings) = (text.parse().unwrap(), Settings::default());
        settings.pxn_disable = Some(false);
        let judge = |topology: Topology| {
            let (gpu, port) = (topology.gpu(2).unwrap(), &topology.ports()[0]);
            let gdr = topology.gdr(gpu, port, rccl_topo::Direction::Receive);
            (topology.nic_path(gpu, port).kind, gdr.allowed)
        };
        assert_eq!(judge(Topology::new(&description, &settings).unwrap()), (PathType::Pxn, true));
        assert_eq!(judge(graph(&description, &settings).unwrap()), (PathType::Sys, false));
    }

    #[test]
    fn the_links_decide_the_transport_and_the_fabric() {
        let check = |linked, expected, unreachable: Option<usize>| {
            let why = "PHB is beyond the default level for this CPU, PXB";
            let refusal = |peer| format!("rank 0 may not use P2P with rank {peer}: {why}");
            let topology = machine(linked);
            assert_eq!(fabric(&topology), expected);
            assert_eq!(p2p_obstacle(&topology, 0), unreachable.map(refusal));
        };
        check(|_, _| true, Fabric::Mesh, None);
        check(|a, b| (a + b) % 2 == 1, Fabric::Ring, None);
        check(|a, b| a + b != 3, Fabric::Switch, None);
        check(|a, b| a / 2 == b / 2, Fabric::Switch, Some(2));
        check(|_, _| false, Fabric::Switch, Some(1));
    }
}
