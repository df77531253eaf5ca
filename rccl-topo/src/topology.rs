//! A graph with all its paths worked out.

use std::collections::HashMap;
use std::fmt;

use crate::graph::Graph;
use crate::nics::NicChoice;
use crate::paths::Reach;
use crate::{
    CpuVendor, Description, Dialect, Direction, Error, Gpu, Link, LinkKind, Node, NodeKind, Path,
    PathType, Port, Settings,
};

/// A machine's devices, the paths between them, and the choices that follow.
///
/// Methods take the [`Gpu`]s and [`Port`]s that this same topology handed out.
#[derive(Clone, Debug)]
pub struct Topology {
    pub(crate) graph: Graph,
    pub(crate) settings: Settings,
    /// From GPU to GPU.
    pub(crate) gpu_paths: Vec<Vec<Path>>,
    /// Their types before pairs without P2P were sent through a CPU.
    pub(crate) direct_types: Vec<Vec<PathType>>,
    /// From GPU to port, with no other GPU's help.
    pub(crate) own_nic_paths: Vec<Vec<Path>>,
    /// From GPU to port, where another GPU relays: that GPU, and the whole path.
    pub(crate) relayed: HashMap<(usize, usize), (usize, Path)>,
    pub(crate) choice: NicChoice,
}

/// How the GPUs are joined, which decides what algorithms suit them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// There is at most one device.
    Single,
    /// Every pair has a link of its own.
    FullMesh,
    /// Every pair meets at an NVSwitch.
    Switched,
    /// Some pairs have a link and others do not.
    PartialMesh,
    /// No pair can use a GPU link.
    PcieTree,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Single => "single device",
            Self::FullMesh => "full mesh",
            Self::Switched => "switched",
            Self::PartialMesh => "partial mesh",
            Self::PcieTree => "PCIe tree",
        })
    }
}

impl Topology {
    /// Builds the graph of a description, as far as it goes: see [`gaps`](Self::gaps).
    ///
    /// Fails on a senseless value, and past 640 GPUs, 1,024 ports or 256 CPUs with devices.
    pub fn new(description: &Description, settings: &Settings) -> Result<Self, Error> {
        let graph = Graph::build(description).map_err(|fault| fault.within(&description.origin))?;
        let (mut gpu_paths, mut own_nic_paths, mut to_cpu) = (Vec::new(), Vec::new(), Vec::new());
        for gpu in &graph.gpus {
            let reach = Reach::from(&graph, gpu.node, !settings.nvb_disable);
            gpu_paths.push(graph.gpus.iter().map(|peer| reach.to(peer.node)).collect::<Vec<_>>());
            own_nic_paths.push(graph.ports.iter().map(|p| reach.to(p.node).capped(p.bw)).collect());
            to_cpu.push(reach.to(graph.cpu_above(gpu.node)));
        }
        let mut topology = Self {
            direct_types: gpu_paths
                .iter()
                .map(|row| row.iter().map(|p| p.kind).collect())
                .collect(),
            graph,
            settings: settings.clone(),
            gpu_paths,
            own_nic_paths,
            relayed: HashMap::new(),
            choice: NicChoice::default(),
        };
        topology.reveal_hidden_switches();
        topology.mark_c2c_nics(&to_cpu);
        topology.detour_through_cpus(&to_cpu);
        topology.choose_nics();
        Ok(topology)
    }

    /// Whose rules it follows.
    pub fn dialect(&self) -> Dialect {
        self.graph.dialect
    }

    /// Every socket, switch and device; a parent comes before its children.
    pub fn nodes(&self) -> &[Node] {
        &self.graph.nodes
    }

    /// Every link, once for each direction.
    pub fn links(&self) -> &[Link] {
        &self.graph.links
    }

    /// The GPUs, in the order of the description.
    pub fn gpus(&self) -> &[Gpu] {
        &self.graph.gpus
    }

    /// The network ports, in the order of the description.
    pub fn ports(&self) -> &[Port] {
        &self.graph.ports
    }

    /// A rank's GPU.
    pub fn gpu(&self, rank: usize) -> Option<&Gpu> {
        self.gpus().iter().find(|gpu| gpu.rank == rank)
    }

    /// The way that data takes between two GPUs; it leads through a CPU if they may not use P2P.
    pub fn gpu_path(&self, from: &Gpu, to: &Gpu) -> &Path {
        &self.gpu_paths[from.index][to.index]
    }

    /// The way that data takes from a GPU to a port.
    pub fn nic_path(&self, from: &Gpu, to: &Port) -> &Path {
        match self.relayed.get(&(from.index, to.index)) {
            Some((_, path)) => path,
            None => &self.own_nic_paths[from.index][to.index],
        }
    }

    /// How the GPUs are joined, counting only the links that the settings let them use.
    pub fn shape(&self) -> Shape {
        let devices = self.graph.devices();
        let pairs = devices.iter().flat_map(|a| devices.iter().map(|b| self.gpu_path(a, b)));
        let paths: Vec<_> = pairs.filter(|path| path.kind != PathType::Loc).collect();
        let linked = |path: &&Path| path.kind == PathType::Nvl;
        let via_switch =
            |path: &&Path| self.nodes()[self.links()[path.links[0]].to].kind == NodeKind::NvSwitch;
        if paths.is_empty() {
            Shape::Single
        } else if paths.iter().all(|path| linked(path) && path.links.len() == 1) {
            Shape::FullMesh
        } else if paths.iter().all(|path| linked(path) && via_switch(path)) {
            Shape::Switched
        } else if paths.iter().any(linked) {
            Shape::PartialMesh
        } else {
            Shape::PcieTree
        }
    }

    /// What the description lacks. If anything, it is partial: detection is meant to complete it.
    pub fn gaps(&self) -> &[String] {
        &self.graph.gaps
    }

    /// Some AMD machines hide the switch that a GPU shares with a NIC, but their addresses tell.
    fn reveal_hidden_switches(&mut self) {
        let graph = &self.graph;
        let pairs = || {
            let all = graph.gpus.iter().flat_map(|g| graph.ports.iter().map(move |p| (g, p)));
            all.filter_map(|(g, p)| Some((g, p, graph.bus_id(g.node)?, graph.bus_id(p.node)?)))
        };
        let all_are = |archs: &[&str]| graph.gpus.iter().all(|g| archs.contains(&g.arch.as_str()));
        let near: Vec<_> = if all_are(&["gfx1250"]) {
            pairs().filter(|(_, _, gpu, nic)| gpu.domain == nic.domain).collect()
        } else if graph.hyper_v
            && graph.cpu().vendor == CpuVendor::Intel
            && all_are(&["gfx942", "gfx950"])
        {
            let apart =
                |by| pairs().filter(|(_, _, g, n)| g.number().abs_diff(n.number()) == by).collect();
            let serves_all = |pairs: &Vec<(&Gpu, _, _, _)>| {
                graph.gpus.iter().all(|gpu| pairs.iter().any(|pair| pair.0 == gpu))
            };
            [0x10_0000, 0x1000, 0xff0_0000]
                .into_iter()
                .map(apart)
                .find(serves_all)
                .unwrap_or_default()
        } else {
            Vec::new()
        };
        for (gpu, port, ..) in near {
            let path = &mut self.own_nic_paths[gpu.index][port.index];
            if path.kind == PathType::Phb || (graph.hyper_v && path.kind == PathType::Sys) {
                path.kind = PathType::Pxb;
            }
        }
    }

    fn mark_c2c_nics(&mut self, to_cpu: &[Path]) {
        for gpu in (0..to_cpu.len()).filter(|&gpu| to_cpu[gpu].kind == PathType::C2c) {
            for port in self.nearest_ports(&self.graph.gpus[gpu]) {
                let path = &mut self.own_nic_paths[gpu][port];
                let by_c2c = self.graph.links[path.links[0]].kind == LinkKind::C2c;
                if path.kind == PathType::Phb && by_c2c {
                    path.kind = PathType::P2c;
                }
            }
        }
    }

    /// Without P2P or GPU-direct RDMA, data is staged in a CPU's memory.
    fn detour_through_cpus(&mut self, to_cpu: &[Path]) {
        let graph = &self.graph;
        let mut from_cpus = HashMap::new();
        for gpu in &graph.gpus {
            let cpu = graph.cpu_above(gpu.node);
            let from_cpu = from_cpus.entry(cpu).or_insert_with(|| Reach::from(graph, cpu, false));
            for port in &graph.ports {
                let near = self.nic_path(gpu, port).kind < PathType::Phb;
                if near && !self.gdr(gpu, port, Direction::Receive).allowed {
                    let detour = to_cpu[gpu.index].then(&from_cpu.to(port.node)).capped(port.bw);
                    self.own_nic_paths[gpu.index][port.index] = detour;
                }
            }
        }
        let level = self.p2p_level().0;
        for from in &graph.gpus {
            let refused = |to: &&Gpu| self.direct_types[from.index][to.index] > level;
            let mut refused = graph.gpus.iter().filter(refused).peekable();
            if refused.peek().is_none() {
                continue;
            }
            let reach = Reach::from(graph, from.node, false);
            for to in refused {
                let cpu = graph.cpu_above(to.node);
                self.gpu_paths[from.index][to.index] =
                    reach.to(cpu).then(&from_cpus[&cpu].to(to.node));
            }
        }
    }
}
