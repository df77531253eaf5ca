//! The best way from one node to another.

use std::cmp::Ordering;
use std::collections::VecDeque;

use crate::graph::{Graph, LOCAL_BW};
use crate::{Dialect, Link, LinkKind, NodeKind};

/// What a path goes through, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PathType {
    /// Nothing: both ends are one device.
    Loc,
    /// An xGMI link, an NVLink or an NVSwitch.
    Nvl,
    /// Two such links, with a GPU between.
    Nvb,
    /// The coherent link between a GPU and its CPU.
    C2c,
    /// One PCIe switch.
    Pix,
    /// Several PCIe switches.
    Pxb,
    /// C2C to the CPU, then PCIe to one of the GPU's nearest NICs.
    P2c,
    /// A link to a neighbouring GPU, then that GPU's way to a NIC.
    Pxn,
    /// One CPU.
    Phb,
    /// The link between two CPUs.
    Sys,
    /// The network: the ends are on different hosts.
    Net,
}

impl PathType {
    /// The name that RCCL or NCCL prints. They differ in `XGMI` and `NVL`.
    pub fn name(self, dialect: Dialect) -> &'static str {
        match self {
            Self::Loc => "LOC",
            Self::Nvl if dialect == Dialect::Rccl => "XGMI",
            Self::Nvl => "NVL",
            Self::Nvb => "NVB",
            Self::C2c => "C2C",
            Self::Pix => "PIX",
            Self::Pxb => "PXB",
            Self::P2c => "P2C",
            Self::Pxn => "PXN",
            Self::Phb => "PHB",
            Self::Sys => "SYS",
            Self::Net => "NET",
        }
    }
}

/// A way from one device to another.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Path {
    /// Its worst hop.
    pub kind: PathType,
    /// Its narrowest link; 0 over the network.
    pub bw: f64,
    /// Its links in order, as indices into [`links`](crate::Topology::links).
    pub links: Vec<usize>,
}

impl Path {
    pub(crate) fn then(&self, rest: &Self) -> Self {
        let links = [&self.links[..], &rest.links].concat();
        Self { kind: self.kind.max(rest.kind), bw: self.bw.min(rest.bw), links }
    }

    pub(crate) fn capped(self, bw: f64) -> Self {
        Self { bw: self.bw.min(bw), ..self }
    }
}

#[derive(Clone, Copy)]
struct Label {
    kind: PathType,
    bw: f64,
    hops: usize,
    last_link: Option<usize>,
}

impl Label {
    fn beats(&self, other: &Self) -> bool {
        let order = self.kind.cmp(&other.kind).then(other.bw.total_cmp(&self.bw));
        order.then(self.hops.cmp(&other.hops)) == Ordering::Less
    }
}

/// The best paths from one node: by type, then bandwidth, then hops.
pub(crate) struct Reach<'a> {
    graph: &'a Graph,
    labels: Vec<Option<Label>>,
}

impl<'a> Reach<'a> {
    /// With `nvb`, a GPU's neighbour may pass its traffic on to a third GPU.
    pub(crate) fn from(graph: &'a Graph, source: usize, nvb: bool) -> Self {
        let is_gpu = |node: usize| graph.nodes[node].kind == NodeKind::Gpu;
        let start = Label { kind: PathType::Loc, bw: LOCAL_BW, hops: 0, last_link: None };
        let mut labels = vec![None; graph.nodes.len()];
        labels[source] = Some(start);
        let mut queue = VecDeque::from([source]);
        while let Some(node) = queue.pop_front() {
            let Some(here) = labels[node] else { continue };
            let through_gpu = node != source && is_gpu(node);
            if through_gpu && !(nvb && here.hops == 1 && here.kind == PathType::Nvl) {
                continue;
            }
            for &index in &graph.outgoing[node] {
                let link = &graph.links[index];
                if through_gpu && !is_gpu(link.to) {
                    continue;
                }
                let hop = if through_gpu { PathType::Nvb } else { hop_type(graph, link) };
                let there = Label {
                    kind: here.kind.max(hop),
                    bw: here.bw.min(link.bw),
                    hops: here.hops + 1,
                    last_link: Some(index),
                };
                if labels[link.to].is_none_or(|known| there.beats(&known)) {
                    labels[link.to] = Some(there);
                    queue.push_back(link.to);
                }
            }
        }
        Self { graph, labels }
    }

    pub(crate) fn to(&self, node: usize) -> Path {
        let Some(label) = self.labels[node] else {
            return Path { kind: PathType::Net, bw: 0.0, links: Vec::new() };
        };
        let earlier = |&link: &usize| self.labels[self.graph.links[link].from]?.last_link;
        let mut links: Vec<_> = std::iter::successors(label.last_link, earlier).collect();
        links.reverse();
        // A better type found late can have replaced the start of this path with a narrower one.
        let bw = links.iter().map(|&link| self.graph.links[link].bw).fold(LOCAL_BW, f64::min);
        Path { kind: label.kind, bw, links }
    }
}

fn hop_type(graph: &Graph, link: &Link) -> PathType {
    match (link.kind, &graph.nodes[link.from].kind, &graph.nodes[link.to].kind) {
        (LinkKind::Gpu, ..) => PathType::Nvl,
        (LinkKind::C2c, ..) => PathType::C2c,
        (LinkKind::Cpu, ..) => PathType::Sys,
        (LinkKind::Pcie, NodeKind::Cpu(_), _) | (LinkKind::Pcie, _, NodeKind::Cpu(_)) => {
            PathType::Phb
        }
        (LinkKind::Pcie, NodeKind::Switch, NodeKind::Switch) => PathType::Pxb,
        (LinkKind::Pcie, ..) => PathType::Pix,
    }
}
