//! Who may reach into a GPU's memory: another GPU (P2P), or a NIC (GPU-direct RDMA).

use crate::{CpuVendor, Dialect, Gpu, PathType, Port, Topology};

/// A yes or a no, with its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The answer.
    pub allowed: bool,
    /// The reason, as a clause for a log line.
    pub why: String,
}

impl Decision {
    fn no(why: &str) -> Self {
        Self { allowed: false, why: why.into() }
    }
}

/// Which way data crosses the network, seen from the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The NIC reads the GPU's memory.
    Send,
    /// The NIC writes it.
    Receive,
}

/// The worst path allowed, and who says so.
pub(crate) struct Level(pub(crate) PathType, &'static str);

impl Topology {
    /// Whether the links let one GPU use another's memory. The GPU runtime has the last word.
    pub fn p2p(&self, from: &Gpu, to: &Gpu) -> Decision {
        if self.settings.p2p_disable {
            return Decision::no("NCCL_P2P_DISABLE is set");
        }
        self.judge(self.direct_types[from.index][to.index], self.p2p_level())
    }

    /// Whether a port may use a GPU's memory, so that data need not be staged on the host.
    pub fn gdr(&self, gpu: &Gpu, port: &Port, direction: Direction) -> Decision {
        if !port.gdr {
            return Decision::no("the NIC cannot do GPU-direct RDMA");
        } else if !gpu.gdr {
            return Decision::no("the GPU cannot do GPU-direct RDMA");
        } else if direction == Direction::Send {
            match self.settings.gdr_read {
                Some(false) => return Decision::no("NCCL_NET_GDR_READ is 0"),
                None if self.reads_slowly(gpu) => {
                    return Decision::no("before sm_80, sends use it only on GPUs with NVLink");
                }
                _ => {}
            }
        }
        let gpu = self.relay(gpu, port).unwrap_or(gpu);
        let path = self.own_nic_paths[gpu.index][port.index].kind;
        let level = match self.settings.gdr_level {
            Some(level) => Level(level, "NCCL_NET_GDR_LEVEL"),
            None if self.share_a_rome_root(gpu, port) => {
                Level(PathType::Phb, "the level within an EPYC root complex")
            }
            None if path == PathType::P2c && self.settings.gdr_c2c != Some(false) => {
                Level(PathType::P2c, "the level with C2C")
            }
            None => Level(PathType::Pxb, "the default level"),
        };
        self.judge(path, level)
    }

    pub(crate) fn p2p_level(&self) -> Level {
        use CpuVendor::{Amd, Arm, Intel, Zhaoxin};
        match (self.settings.p2p_level, self.dialect(), self.graph.cpu().vendor) {
            _ if self.settings.p2p_disable => Level(PathType::Loc, "NCCL_P2P_DISABLE"),
            (Some(level), ..) => Level(level, "NCCL_P2P_LEVEL"),
            (None, Dialect::Rccl, Intel | Arm | Zhaoxin) => {
                Level(PathType::Pxb, "the default level for this CPU")
            }
            (None, Dialect::Rccl, _) => Level(PathType::Sys, "the default level"),
            (None, Dialect::Nccl, Amd) if self.graph.devices().len() <= 2 => {
                Level(PathType::Sys, "the default level for two GPUs on an AMD CPU")
            }
            (None, Dialect::Nccl, _) => Level(PathType::Pxb, "the default level"),
        }
    }

    fn judge(&self, path: PathType, Level(level, source): Level) -> Decision {
        let allowed = path <= level;
        let relation = if allowed { "within" } else { "beyond" };
        let (path, level) = (path.name(self.dialect()), level.name(self.dialect()));
        Decision { allowed, why: format!("{path} is {relation} {source}, {level}") }
    }

    /// A NIC's reads from an older NVIDIA GPU suffer when its PCIe link carries other traffic too.
    fn reads_slowly(&self, gpu: &Gpu) -> bool {
        let mut peers = self.gpus().iter().filter(|peer| peer.node != gpu.node).peekable();
        self.dialect() == Dialect::Nccl
            && gpu.sm().is_some_and(|sm| sm < 80)
            && peers.peek().is_some()
            && peers.all(|peer| self.gpu_path(gpu, peer).kind != PathType::Nvl)
    }

    /// On these EPYCs, devices whose buses share their upper digit are on one root complex, which
    /// forwards between them at full speed.
    fn share_a_rome_root(&self, gpu: &Gpu, port: &Port) -> bool {
        let (graph, cpu) = (&self.graph, self.graph.cpu());
        let root = |node| graph.bus_id(node).map(|id| id.bus >> 4);
        self.dialect() == Dialect::Rccl
            && cpu.vendor == CpuVendor::Amd
            && matches!((cpu.family, cpu.model), (143 | 23, 49..) | (175 | 25, _))
            && graph.lineage(gpu.node).count() == 3
            && graph.nodes[port.node].parent == Some(graph.cpu_above(gpu.node))
            && root(gpu.node) == root(port.node)
    }
}
