//! From the elements of a description to a graph.

use std::collections::{BTreeMap, HashMap};

use super::attributes::{class, gpu_arch, index, is_gpu_class, is_same_broadcom_switch, pci_kind};
use super::{
    Cpu, CpuVendor, Gpu, Graph, LOCAL_BW, Link, LinkKind, Node, NodeKind, Pcie, Port, Vacancy,
    bandwidth,
};
use crate::error::Fault;
use crate::xml::Element;
use crate::{BusId, Description};

// Paths are kept for every pair, so these bound the time and the memory.
const MAX_GPUS: usize = 640;
const MAX_PORTS: usize = 1024;
const MAX_LINKED_CPUS: usize = 256;

impl Graph {
    pub(crate) fn build(description: &Description) -> Result<Self, Fault> {
        let system = &description.system;
        let mut builder = Builder {
            graph: Graph {
                dialect: description.dialect,
                nodes: Vec::new(),
                links: Vec::new(),
                outgoing: Vec::new(),
                gpus: Vec::new(),
                ports: Vec::new(),
                hyper_v: system.flag("hyperv")?.unwrap_or(false),
                gaps: Vec::new(),
                oddities: Vec::new(),
            },
            hosts: HashMap::new(),
            by_address: HashMap::new(),
            link_index: HashMap::new(),
            virtual_nics: HashMap::new(),
            nvswitch: None,
            side_links: Vec::new(),
            missing: BTreeMap::new(),
        };
        for cpu in builder.children(system, &["cpu"]) {
            builder.add_cpu(cpu)?;
        }
        builder.add_side_links()?;
        builder.join_cpus(system)?;
        Ok(builder.finish())
    }
}

struct Builder<'a> {
    graph: Graph,
    /// Hosts by their hash.
    hosts: HashMap<u64, usize>,
    /// Nodes by host and bus id.
    by_address: HashMap<(usize, BusId), usize>,
    link_index: HashMap<(usize, usize, LinkKind), usize>,
    /// For each host, the one node that holds the ports with no PCI device.
    virtual_nics: HashMap<usize, usize>,
    nvswitch: Option<usize>,
    /// Links outside the PCIe tree, which wait until their targets exist: the node, the GPU if it
    /// is one, and the link's element.
    side_links: Vec<(usize, Option<usize>, &'a Element)>,
    /// How many elements of a name lack an attribute.
    missing: BTreeMap<(&'a str, &'static str), usize>,
}

impl<'a> Builder<'a> {
    fn add_cpu(&mut self, element: &'a Element) -> Result<(), Fault> {
        self.expect(element, &["numaid", "arch"]);
        let is = |key, prefix| element.text(key).is_some_and(|text| text.starts_with(prefix));
        let vendor = [
            ("arch", "arm64", CpuVendor::Arm),
            ("arch", "ppc64", CpuVendor::Power),
            ("vendor", "GenuineIntel", CpuVendor::Intel),
            ("vendor", "AuthenticAMD", CpuVendor::Amd),
            ("vendor", "CentaurHauls", CpuVendor::Zhaoxin),
            ("vendor", "Shanghai", CpuVendor::Zhaoxin),
        ]
        .into_iter()
        .find_map(|(key, prefix, vendor)| is(key, prefix).then_some(vendor));
        if vendor.is_none() {
            self.expect(element, &["vendor"]);
        }
        let cpu = Cpu {
            numa: element.integer::<i32>("numaid")?.and_then(|id| id.try_into().ok()),
            vendor: vendor.unwrap_or_default(),
            family: element.integer("familyid")?.unwrap_or(0),
            model: element.integer("modelid")?.unwrap_or(0),
        };
        let hosts = self.hosts.len();
        let host = *self.hosts.entry(element.hex("host_hash")?.unwrap_or(0)).or_insert(hosts);
        let node = self.add_node(Node { kind: NodeKind::Cpu(cpu), host, parent: None, pcie: None });

        for child in self.children(element, &["pci", "nic"]) {
            if child.name == "pci" {
                self.add_pci(child, node)?;
                continue;
            }
            let nic = match self.virtual_nics.get(&host) {
                Some(&nic) => nic,
                None => self.add_node(Node {
                    kind: NodeKind::Nic,
                    host,
                    parent: Some(node),
                    pcie: None,
                }),
            };
            self.virtual_nics.insert(host, nic);
            self.add_ports(child, nic)?;
        }
        Ok(())
    }

    fn add_pci(&mut self, element: &'a Element, parent: usize) -> Result<(), Fault> {
        let (kind, pcie) = (pci_kind(element)?, self.pcie(element)?);
        let host = self.graph.nodes[parent].host;
        let node = self.add_node(Node { kind, host, parent: Some(parent), pcie: Some(pcie) });
        self.add_pci_contents(element, node)
    }

    fn add_pci_contents(&mut self, element: &'a Element, node: usize) -> Result<(), Fault> {
        let host = self.graph.nodes[node].host;
        self.by_address.entry((host, element.bus_id("busid")?)).or_insert(node);
        let allowed: &[&str] = match self.graph.nodes[node].kind {
            NodeKind::Gpu | NodeKind::Vacant(Vacancy::Gpu) => &["gpu"],
            NodeKind::Switch => &["pci", "pcilink"],
            _ => &["nic"],
        };
        for child in self.children(element, allowed) {
            match child.name.as_str() {
                "gpu" => self.add_gpu(child, node)?,
                "nic" => self.add_ports(child, node)?,
                "pcilink" => self.side_links.push((node, None, child)),
                _ if is_same_broadcom_switch(element, child)? => {
                    self.add_pci_contents(child, node)?
                }
                _ => self.add_pci(child, node)?,
            }
        }
        Ok(())
    }

    fn pcie(&mut self, element: &'a Element) -> Result<Pcie, Fault> {
        self.expect(element, &["class", "link_speed", "link_width"]);
        let speed = element.text("link_speed");
        let generation = speed.and_then(bandwidth::pcie_generation);
        if let (Some(speed), None) = (speed, generation)
            && !speed.starts_with("Unknown")
        {
            let advice = "which counts as 8 GT/s; write it like \"16.0 GT/s PCIe\"";
            self.note(element, format!("has link_speed={speed:.60?}, {advice}"));
        }
        let width = element.integer("link_width")?.filter(|&lanes| lanes != 0);
        let bw = bandwidth::pcie(generation, width);
        Ok(Pcie { bus_id: element.bus_id("busid")?, generation, width, bw })
    }

    fn add_gpu(&mut self, element: &'a Element, node: usize) -> Result<(), Fault> {
        let Some(rank) = index(element, "rank")? else { return Ok(()) };
        let gpus = &mut self.graph.gpus;
        if gpus.iter().any(|gpu| gpu.rank == rank) {
            return Err(element.fault(format!("has rank {rank}, which an earlier GPU has too")));
        } else if gpus.len() == MAX_GPUS {
            return Err(element.fault(format!("is past the limit of {MAX_GPUS} GPUs")));
        }
        let shares_device = gpus.last().is_some_and(|gpu| gpu.node == node);
        let dev = element.integer::<u32>("dev")?.ok_or_else(|| element.lacks("dev"))? as usize;
        let (gdr, index) = (element.flag("gdr")?.unwrap_or(false), gpus.len());
        gpus.push(Gpu { rank, dev, arch: gpu_arch(element)?, gdr, node, index });
        if !shares_device {
            let links = self.children(element, &["xgmi", "nvlink", "c2c"]);
            self.side_links.extend(links.into_iter().map(|link| (node, Some(index), link)));
        }
        Ok(())
    }

    fn add_ports(&mut self, nic: &'a Element, node: usize) -> Result<(), Fault> {
        for net in self.children(nic, &["net"]) {
            let (Some(dev), true) = (index(net, "dev")?, net.flag("net")?.unwrap_or(true)) else {
                continue;
            };
            let name = net.text("name").unwrap_or_default().to_owned();
            let graph = &self.graph;
            let twin = graph.ports.iter().find(|p| p.dev == dev && graph.same_host(p.node, node));
            match twin.map(|twin| (twin.index, twin.node == node && twin.name == name)) {
                Some((twin, true)) => {
                    self.graph.ports[twin].listed += 1;
                    continue;
                }
                Some(_) => self.note(net, format!("has dev {dev}, which an earlier port has too")),
                None => {}
            }
            let index = self.graph.ports.len();
            if index == MAX_PORTS {
                return Err(net.fault(format!("is past the limit of {MAX_PORTS} ports")));
            }
            let mbits = net.integer::<i32>("speed")?.filter(|&speed| speed > 0).unwrap_or(10_000);
            let (bw, gdr) = (f64::from(mbits) / 8000.0, net.flag("gdr")?.unwrap_or(false));
            self.graph.ports.push(Port { dev, name, bw, gdr, node, listed: 1, index });
        }
        Ok(())
    }

    fn add_side_links(&mut self) -> Result<(), Fault> {
        let mut one_way = Vec::new();
        for (node, gpu, element) in std::mem::take(&mut self.side_links) {
            let Some(gpu) = gpu else {
                if let Some(target) = self.target(node, element, NodeKind::Switch)? {
                    self.connect(node, target, LinkKind::Pcie, LOCAL_BW);
                }
                continue;
            };
            let (gpu, cpu) = (&self.graph.gpus[gpu], self.graph.cpu_above(node));
            let number = |key| element.integer::<u32>(key)?.ok_or_else(|| element.lacks(key));
            let bw = f64::from(number("count")?)
                * match element.name.as_str() {
                    "xgmi" => bandwidth::xgmi(&gpu.arch),
                    "nvlink" => bandwidth::nvlink(gpu.sm().unwrap_or(0)),
                    _ => f64::from(number("bw")?) / 1000.0,
                };
            let class = class(element, "tclass").unwrap_or_default();
            if bw == 0.0 {
                continue;
            } else if element.name == "c2c" {
                self.connect(node, cpu, LinkKind::C2c, bw);
            } else if class.starts_with("0x068001") {
                self.connect(node, cpu, LinkKind::Gpu, bw);
            } else if !class.is_empty() && !is_gpu_class(&class) {
                let hub = Node { kind: NodeKind::NvSwitch, host: 0, parent: None, pcie: None };
                let hub = self.nvswitch.unwrap_or_else(|| self.add_node(hub));
                self.nvswitch = Some(hub);
                self.connect(node, hub, LinkKind::Gpu, bw);
            } else if let Some(peer) = self.target(node, element, NodeKind::Gpu)? {
                self.add_link(node, peer, LinkKind::Gpu, bw);
                one_way.push((node, peer, element));
            }
        }
        for (node, peer, element) in one_way {
            if !self.link_index.contains_key(&(peer, node, LinkKind::Gpu)) {
                let target = element.bus_id("target")?;
                return Err(element.fault(format!("leads to {target}, which lists no link back")));
            }
        }
        Ok(())
    }

    /// A dump keeps its links to devices that the job did not use, so a target may be absent.
    fn target(&self, node: usize, link: &Element, kind: NodeKind) -> Result<Option<usize>, Fault> {
        let address = (self.graph.nodes[node].host, link.bus_id("target")?);
        let target = self.by_address.get(&address).copied();
        Ok(target.filter(|&target| target != node && self.graph.nodes[target].kind == kind))
    }

    /// Every pair on a host has a link, but only those between CPUs with devices are ever used.
    fn join_cpus(&mut self, system: &Element) -> Result<(), Fault> {
        let graph = &self.graph;
        let devices =
            graph.gpus.iter().map(|gpu| gpu.node).chain(graph.ports.iter().map(|p| p.node));
        let mut cpus: Vec<_> = devices.map(|node| graph.cpu_above(node)).collect();
        cpus.sort_unstable();
        cpus.dedup();
        if cpus.len() > MAX_LINKED_CPUS {
            return Err(
                system.fault(format!("is past the limit of {MAX_LINKED_CPUS} CPUs with devices"))
            );
        }
        let bw = bandwidth::between_cpus(graph.cpu());
        for (position, &a) in cpus.iter().enumerate() {
            for &b in &cpus[..position] {
                if self.graph.same_host(a, b) {
                    self.connect(a, b, LinkKind::Cpu, bw);
                }
            }
        }
        Ok(())
    }

    fn finish(self) -> Graph {
        let mut graph = self.graph;
        let vacant = |what| graph.nodes.iter().filter(|n| n.kind == NodeKind::Vacant(what)).count();
        let vacancies = [
            (vacant(Vacancy::Gpu), "GPUs with no ranked <gpu>"),
            (vacant(Vacancy::Nic), "NICs with no <nic>"),
        ];
        for (count, what) in vacancies.into_iter().filter(|&(count, _)| count > 0) {
            graph.gaps.push(format!("{what}: {count}"));
        }
        for ((name, key), count) in self.missing {
            graph.gaps.push(format!("<{name}> with no {key}: {count}"));
        }
        graph
    }

    fn add_node(&mut self, node: Node) -> usize {
        let (id, parent, pcie) = (self.graph.nodes.len(), node.parent, node.pcie);
        self.graph.nodes.push(node);
        self.graph.outgoing.push(Vec::new());
        if let Some(parent) = parent {
            self.connect(id, parent, LinkKind::Pcie, pcie.map_or(LOCAL_BW, |pcie| pcie.bw));
        }
        id
    }

    fn connect(&mut self, a: usize, b: usize, kind: LinkKind, bw: f64) {
        self.add_link(a, b, kind, bw);
        self.add_link(b, a, kind, bw);
    }

    fn add_link(&mut self, from: usize, to: usize, kind: LinkKind, bw: f64) {
        let links = &mut self.graph.links;
        let index = *self.link_index.entry((from, to, kind)).or_insert_with(|| {
            self.graph.outgoing[from].push(links.len());
            links.push(Link { from, to, kind, bw: 0.0 });
            links.len() - 1
        });
        // Rounded, so that equal bandwidths compare equal however their parts were listed.
        links[index].bw = ((links[index].bw + bw) * 1e6).round() / 1e6;
    }

    /// The children that belong here. Newer formats add elements, so others are not an error.
    fn children(&mut self, parent: &'a Element, allowed: &[&str]) -> Vec<&'a Element> {
        let (known, unknown): (Vec<_>, Vec<_>) =
            parent.children.iter().partition(|child| allowed.contains(&child.name.as_str()));
        for child in unknown.into_iter().filter(|child| !["gin", "rma"].contains(&&*child.name)) {
            self.note(child, format!("means nothing inside this <{}> and is ignored", parent.name));
        }
        known
    }

    fn expect(&mut self, element: &'a Element, keys: &[&'static str]) {
        for &key in keys.iter().filter(|key| !element.has(key)) {
            *self.missing.entry((&element.name, key)).or_default() += 1;
        }
    }

    fn note(&mut self, element: &Element, predicate: String) {
        let Fault { line, cause } = element.fault(predicate);
        let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
        self.graph.oddities.push(place + &cause);
    }
}
