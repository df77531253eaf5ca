//! A machine's devices and the links between them.

mod attributes;
mod bandwidth;
mod build;

pub(crate) use bandwidth::PCIE_SPEEDS;

use crate::{BusId, Dialect};

/// What stands for "no limit": a device to itself, or a link that is not a real wire.
pub(crate) const LOCAL_BW: f64 = 5000.0;

/// A socket, a switch or a device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// What it is.
    pub kind: NodeKind,
    /// Its host, counted from 0 in the order of the description.
    pub host: usize,
    /// The node above it in the PCIe tree, as an index into [`nodes`](crate::Topology::nodes).
    pub parent: Option<usize>,
    /// Its address and its link to the parent, if it is a PCI device.
    pub pcie: Option<Pcie>,
}

/// The kinds of [`Node`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum NodeKind {
    /// A NUMA node.
    Cpu(Cpu),
    /// A PCIe switch.
    Switch,
    /// The device of one [`Gpu`], or of several that share it.
    Gpu,
    /// The card that holds some [`Port`]s.
    Nic,
    /// All NVSwitches together.
    NvSwitch,
    /// A PCI device that the description places but does not describe.
    Vacant(Vacancy),
}

/// What the class of a [vacant](NodeKind::Vacant) device says it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vacancy {
    /// A GPU.
    Gpu,
    /// A NIC.
    Nic,
    /// It has no class.
    Unknown,
}

/// A NUMA node's processor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu {
    /// The NUMA node's number, if known.
    pub numa: Option<u32>,
    /// Who makes it.
    pub vendor: CpuVendor,
    pub(crate) family: u32,
    pub(crate) model: u32,
}

/// The makers of processors whose links differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CpuVendor {
    /// AMD x86.
    Amd,
    /// Intel x86.
    Intel,
    /// Zhaoxin x86.
    Zhaoxin,
    /// Any ARM.
    Arm,
    /// IBM POWER.
    Power,
    /// Not stated, or none of these.
    #[default]
    Unknown,
}

impl CpuVendor {
    /// Its everyday name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd => "AMD",
            Self::Intel => "Intel",
            Self::Zhaoxin => "Zhaoxin",
            Self::Arm => "ARM",
            Self::Power => "POWER",
            Self::Unknown => "unknown",
        }
    }
}

/// A PCI device's address and its link towards the CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pcie {
    /// Its address.
    pub bus_id: BusId,
    /// The link's PCIe generation, if stated; otherwise it counts as 3.
    pub generation: Option<u8>,
    /// The link's lanes, if stated; otherwise they count as 16.
    pub width: Option<u8>,
    /// The link's bandwidth.
    pub bw: f64,
}

/// A rank's GPU.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gpu {
    /// The rank.
    pub rank: usize,
    /// The device's index on its host.
    pub dev: usize,
    /// Such as `gfx942` or `sm_90`; empty if not stated.
    pub arch: String,
    /// Whether it can do GPU-direct RDMA.
    pub gdr: bool,
    /// Its index in [`nodes`](crate::Topology::nodes). Ranks that share a device share a node.
    pub node: usize,
    /// Its index among the GPUs.
    pub(crate) index: usize,
}

impl Gpu {
    /// An NVIDIA GPU's compute capability, times ten.
    pub(crate) fn sm(&self) -> Option<u32> {
        self.arch.strip_prefix("sm_")?.parse().ok()
    }
}

/// A NIC's port, which is one network device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// The network device's number on its host.
    pub dev: usize,
    /// Such as `mlx5_0` or `eth0`.
    pub name: String,
    /// The bandwidth of its wire.
    pub bw: f64,
    /// Whether it can do GPU-direct RDMA.
    pub gdr: bool,
    /// Its card's index in [`nodes`](crate::Topology::nodes).
    pub node: usize,
    /// How often the description lists it: NCCL's dumps repeat a virtual device under each CPU.
    pub listed: usize,
    /// Its index among the ports.
    pub(crate) index: usize,
}

/// One direction of a link.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// Where it starts, as an index into [`nodes`](crate::Topology::nodes).
    pub from: usize,
    /// Where it ends.
    pub to: usize,
    /// What it is made of.
    pub kind: LinkKind,
    /// Its bandwidth; parallel links are added up.
    pub bw: f64,
}

/// The kinds of [`Link`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkKind {
    /// xGMI or NVLink.
    Gpu,
    /// The coherent link between a GPU and its CPU.
    C2c,
    /// PCIe.
    Pcie,
    /// The link between two NUMA nodes.
    Cpu,
}

/// Nodes, GPUs and ports are in the order of the description, which breaks every tie.
#[derive(Clone, Debug)]
pub(crate) struct Graph {
    pub(crate) dialect: Dialect,
    pub(crate) nodes: Vec<Node>,
    pub(crate) links: Vec<Link>,
    /// For each node, the links that start there.
    pub(crate) outgoing: Vec<Vec<usize>>,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) ports: Vec<Port>,
    pub(crate) hyper_v: bool,
    /// What the description lacks to be a whole machine.
    pub(crate) gaps: Vec<String>,
    /// What it says that was ignored, or taken in a way that may surprise.
    pub(crate) oddities: Vec<String>,
}

impl Graph {
    /// The first CPU stands for the machine.
    pub(crate) fn cpu(&self) -> Cpu {
        match self.nodes.first() {
            Some(Node { kind: NodeKind::Cpu(cpu), .. }) => *cpu,
            _ => Cpu::default(),
        }
    }

    /// A node, its parent, and so on up to its CPU.
    pub(crate) fn lineage(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    pub(crate) fn cpu_above(&self, node: usize) -> usize {
        self.lineage(node).last().unwrap_or(node)
    }

    pub(crate) fn bus_id(&self, node: usize) -> Option<BusId> {
        self.nodes[node].pcie.map(|pcie| pcie.bus_id)
    }

    pub(crate) fn same_host(&self, a: usize, b: usize) -> bool {
        self.nodes[a].host == self.nodes[b].host
    }

    /// One GPU for each device, however many ranks share it.
    pub(crate) fn devices(&self) -> Vec<&Gpu> {
        self.gpus.chunk_by(|a, b| a.node == b.node).map(|sharing| &sharing[0]).collect()
    }
}
