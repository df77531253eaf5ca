//! What all the output formats need to know about a topology, and the words that they share.

use rccl_topo::{
    CpuVendor, Dialect, Gpu, Link, LinkKind, NodeKind, Path, Port, Ring, Topology, Vacancy,
};

pub(crate) struct View<'a> {
    pub(crate) name: String,
    pub(crate) topology: &'a Topology,
    /// By rank.
    pub(super) gpus: Vec<&'a Gpu>,
    /// By host and device number.
    pub(super) ports: Vec<&'a Port>,
    /// For each node, those below it.
    pub(super) children: Vec<Vec<usize>>,
    pub(super) rings: Vec<Ring>,
    pub(super) warnings: Vec<String>,
    hosts: usize,
}

/// A node in words.
pub(crate) struct Label {
    pub(crate) title: String,
    pub(super) detail: String,
}

/// A node's fill and outline.
pub(super) struct Colors(pub(super) &'static str, pub(super) &'static str);

pub(super) const NARROW_COLOR: &str = "#d1242f";

impl<'a> View<'a> {
    pub(crate) fn new(name: &str, topology: &'a Topology) -> Self {
        let nodes = topology.nodes();
        let mut gpus: Vec<_> = topology.gpus().iter().collect();
        gpus.sort_by_key(|gpu| gpu.rank);
        let mut ports: Vec<_> = topology.ports().iter().collect();
        ports.sort_by_key(|port| (nodes[port.node].host, port.dev));
        let mut children = vec![Vec::new(); nodes.len()];
        for (child, node) in nodes.iter().enumerate() {
            node.parent.into_iter().for_each(|parent| children[parent].push(child));
        }
        Self {
            name: name.replace(char::is_control, " "),
            topology,
            gpus,
            ports,
            children,
            rings: topology.rings(),
            warnings: topology.warnings(),
            hosts: nodes.iter().map(|node| node.host + 1).max().unwrap_or(1),
        }
    }

    pub(super) fn cpus(&self) -> impl Iterator<Item = usize> {
        let nodes = self.topology.nodes();
        (0..nodes.len()).filter(|&node| matches!(nodes[node].kind, NodeKind::Cpu(_)))
    }

    /// Each link of a kind once, not once for each direction.
    pub(super) fn links(&self, kind: LinkKind) -> impl Iterator<Item = &Link> {
        self.topology.links().iter().filter(move |link| link.kind == kind && link.from < link.to)
    }

    /// The ports on a GPU's host.
    pub(super) fn ports_of(&self, gpu: &Gpu) -> impl Iterator<Item = &'a Port> {
        let host = |node: usize| self.topology.nodes()[node].host;
        self.ports.iter().copied().filter(move |port| host(port.node) == host(gpu.node))
    }

    pub(super) fn path_type(&self, path: &Path) -> &'static str {
        path.kind.name(self.topology.dialect())
    }

    pub(super) fn gpu_links_name(&self) -> &'static str {
        if self.topology.dialect() == Dialect::Nccl { "NVLinks" } else { "xGMI links" }
    }

    pub(crate) fn summary(&self) -> String {
        let mut parts = vec![counted(self.gpus.len(), "GPU")];
        if self.gpus.len() > 1 {
            parts[0] += &format!(" ({})", self.topology.shape());
        }
        parts.push(counted(self.ports.len(), "NIC port"));
        parts.push(counted(self.cpus().count(), "NUMA node"));
        parts.extend((self.hosts > 1).then(|| counted(self.hosts, "host")));
        parts.extend(self.partial().map(|_| "partial".into()));
        parts.join(", ")
    }

    pub(super) fn partial(&self) -> Option<String> {
        let gaps = self.topology.gaps();
        (!gaps.is_empty()).then(|| format!("This topology is partial. {}.", gaps.join("; ")))
    }

    pub(super) fn ring_summary(&self) -> Option<String> {
        let (count, bw) = (self.rings.len(), self.rings.first().filter(|r| r.order.len() > 1)?.bw);
        let total = (count > 1).then(|| format!(", {} GB/s in all", short(bw * count as f64)));
        Some(format!(
            "{} of {} GB/s{}",
            counted(count, "ring"),
            short(bw),
            total.unwrap_or_default()
        ))
    }

    pub(super) fn ranks_on(&self, node: usize) -> String {
        joined(self.gpus.iter().filter(|gpu| gpu.node == node).map(|gpu| gpu.rank), ", ")
    }

    pub(crate) fn label(&self, index: usize) -> Label {
        let node = &self.topology.nodes()[index];
        let (title, mut details): (String, Vec<String>) = match &node.kind {
            NodeKind::Cpu(cpu) => {
                let number = cpu.numa.map_or("?".into(), |numa| numa.to_string());
                let vendor = (cpu.vendor != CpuVendor::Unknown).then(|| cpu.vendor.name().into());
                let host = (self.hosts > 1).then(|| format!("host {}", node.host));
                (format!("NUMA {number}"), vendor.into_iter().chain(host).collect())
            }
            NodeKind::Gpu => (format!("GPU {}", self.ranks_on(index)), self.gpu_details(index)),
            NodeKind::Nic => self.nic_label(index),
            NodeKind::Switch => ("switch".into(), Vec::new()),
            NodeKind::NvSwitch => ("NVSwitch".into(), Vec::new()),
            NodeKind::Vacant(Vacancy::Gpu) => ("GPU ?".into(), Vec::new()),
            NodeKind::Vacant(Vacancy::Nic) => ("NIC ?".into(), Vec::new()),
            _ => ("device ?".into(), Vec::new()),
        };
        details.extend(node.pcie.map(|pcie| pcie.bus_id.to_string()));
        details.retain(|detail| !detail.is_empty());
        Label { title, detail: details.join(", ") }
    }

    fn gpu_details(&self, node: usize) -> Vec<String> {
        let Some(gpu) = self.gpus.iter().find(|gpu| gpu.node == node) else { return Vec::new() };
        let c2c = self.links(LinkKind::C2c).find(|link| link.to == node);
        let mut details = vec![gpu.arch.clone()];
        details.extend((gpu.dev != gpu.rank).then(|| format!("dev {}", gpu.dev)));
        details.extend(c2c.map(|link| format!("C2C {:.0}", link.bw)));
        details
    }

    fn nic_label(&self, node: usize) -> (String, Vec<String>) {
        let ports: Vec<_> = self.ports.iter().filter(|port| port.node == node).collect();
        let mut speeds: Vec<_> = ports.iter().map(|port| short(port.bw * 8.0)).collect();
        speeds.dedup();
        let speeds = format!("{} Gb/s", speeds.join(" / "));
        match ports[..] {
            [] => ("NIC".into(), vec!["no port in use".into()]),
            [first, _, .., last] if ports.len() > 2 => {
                let names = format!("{} and {} more", first.name, ports.len() - 1);
                (format!("NIC {} … {}", first.dev, last.dev), vec![names, speeds])
            }
            _ => {
                let names = joined(ports.iter().map(|port| &port.name), " ");
                (
                    format!("NIC {}", joined(ports.iter().map(|port| port.dev), ", ")),
                    vec![names, speeds],
                )
            }
        }
    }

    pub(super) fn colors(&self, node: usize) -> Colors {
        match self.topology.nodes()[node].kind {
            NodeKind::Cpu(_) => Colors("#ddeaff", "#3b6fc4"),
            NodeKind::Gpu => Colors("#dcf5e3", "#2c8a4b"),
            NodeKind::Nic => Colors("#fff0d4", "#b7791f"),
            NodeKind::NvSwitch => Colors("#ece2ff", "#7a4fd0"),
            NodeKind::Switch => Colors("#f1f3f5", "#868e96"),
            _ => Colors("#ffffff", "#adb5bd"),
        }
    }
}

/// A bandwidth with at most two decimals.
pub(crate) fn short(bw: f64) -> String {
    ((bw * 100.0).round() / 100.0).to_string()
}

pub(super) fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
