//! What Linux says about PCI devices, processors and network devices.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::graph::PCIE_SPEEDS;
use crate::xml::Element;
use crate::{BusId, JobPort};

#[derive(Clone, Debug)]
pub(super) struct Sysfs {
    pub(super) root: PathBuf,
}

/// A file's first page. That is all of a sysfs file, and spares the kernel most of `cpuinfo`.
pub(super) fn read(file: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(file).ok()?.take(4096).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// The names in a folder, with `mlx5_2` before `mlx5_10`.
pub(super) fn list(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    names
}

/// How files write a PCIe generation's speed.
pub(super) fn link_speed(generation: usize) -> Option<String> {
    PCIE_SPEEDS.get(generation.checked_sub(1)?).map(|speed| format!("{speed} GT/s PCIe"))
}

fn named_id(folder: &Path) -> Option<BusId> {
    BusId::parse(folder.file_name()?.to_str()?)
}

impl Sysfs {
    /// The partitions of an AMD GPU have function numbers, but only function 0 is a PCI device.
    fn device(&self, id: BusId) -> Option<PathBuf> {
        let real = |id: BusId| self.root.join(format!("sys/bus/pci/devices/{id}")).canonicalize();
        real(id).or_else(|_| real(BusId { function: 0, ..id })).ok()
    }

    pub(super) fn class(&self, id: BusId) -> Option<String> {
        read(self.device(id)?.join("class"))
    }

    /// A device's NUMA node, and the way up to it: the device itself, then its switches.
    pub(super) fn ancestry(&self, id: BusId) -> (i32, Vec<BusId>) {
        let device = self.device(id).unwrap_or_default();
        // Above a device come pairs of a switch's downstream and upstream port, then a root port.
        let bridges: Vec<_> = device.ancestors().skip(1).map_while(named_id).collect();
        let switches = bridges.chunks_exact(2).map(|ports| ports[1]);
        (self.numa_node(id).unwrap_or(-1), [id].into_iter().chain(switches).collect())
    }

    /// A machine with one NUMA node says -1 for its devices, but they can be nowhere else.
    fn numa_node(&self, id: BusId) -> Option<i32> {
        let number = |file: PathBuf| read(file)?.parse().ok().filter(|&node| node >= 0);
        let own = self.device(id).and_then(|device| number(device.join("numa_node")));
        own.or_else(|| number(self.root.join("sys/devices/system/node/online")))
    }

    pub(super) fn fill_pci(&self, pci: &mut Element, id: BusId) {
        if let Some(device) = self.device(id) {
            if let Some(class) = read(device.join("class")) {
                pci.set("class", class);
            }
            for key in ["vendor", "device", "subsystem_vendor", "subsystem_device"] {
                read(device.join(key)).into_iter().for_each(|value| pci.fill(key, value));
            }
            // A link is as good as its worse end. The current state would show an idle GPU as slow.
            let ends = |file| {
                [device.join(file), device.join("..").join(file)].map(read).into_iter().flatten()
            };
            let generation = |speed: String| {
                let rate = speed.split(' ').next()?.parse::<f32>().ok()?;
                PCIE_SPEEDS
                    .iter()
                    .position(|known| known.parse() == Ok(rate))
                    .map(|index| index + 1)
            };
            if let Some(speed) =
                ends("max_link_speed").filter_map(generation).min().and_then(link_speed)
            {
                pci.fill("link_speed", speed);
            }
            // Virtual functions report 0, 63 or 255 lanes.
            let widths = ends("max_link_width").filter_map(|lanes| lanes.parse::<u8>().ok());
            if let Some(lanes) = widths.filter(|lanes| (1..=32).contains(lanes)).min() {
                pci.fill("link_width", lanes);
            }
        }
        if pci.text("vendor") == Some("0x1000") && pci.children_named("pcilink").next().is_none() {
            let peers = read(
                self.root.join(format!("sys/kernel/pci_switch_link/virtual_switch_links/{id}")),
            );
            let peers = peers.unwrap_or_default();
            let targets =
                peers.split(|c: char| c.is_whitespace() || c == '\0').filter_map(BusId::parse);
            pci.children.extend(targets.map(|id| Element::new("pcilink").with("target", id)));
        }
    }

    /// The attributes that all `cpu` elements share.
    pub(super) fn processor(&self) -> Vec<(&'static str, String)> {
        let info = read(self.root.join("proc/cpuinfo")).unwrap_or_default();
        let field = |name| {
            let mut fields = info.lines().filter_map(|line| line.split_once(':'));
            fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        let number =
            |name| field(name).and_then(|value| value.parse::<u16>().ok()).map_or(0, u32::from);
        let vendor = match (field("vendor_id"), std::env::consts::ARCH) {
            (None, "aarch64") => return vec![("arch", "arm64".into())],
            (None, "powerpc64") => return vec![("arch", "ppc64".into())],
            (vendor, _) => vendor.unwrap_or_default(),
        };
        // Linux adds the extended family to the base of 15; files shift it by four bits first.
        let family = number("cpu family");
        let family = family.min(15) + 16 * family.saturating_sub(15);
        vec![
            ("arch", "x86_64".into()),
            ("vendor", vendor.into()),
            ("familyid", family.to_string()),
            ("modelid", number("model").to_string()),
        ]
    }

    pub(super) fn affinity(&self, numa: i32) -> Option<String> {
        read(self.root.join(format!("sys/devices/system/node/node{numa}/cpumap")))
    }

    pub(super) fn is_hyper_v(&self) -> bool {
        let bios = read(self.root.join("sys/class/dmi/id/bios_version"));
        bios.is_some_and(|bios| bios.starts_with("Hyper-V UEFI Release"))
    }

    fn rdma(&self, name: &str) -> PathBuf {
        self.root.join("sys/class/infiniband").join(name)
    }

    fn interface(&self, name: &str) -> PathBuf {
        self.root.join("sys/class/net").join(name)
    }

    pub(super) fn port_bus_id(&self, name: &str) -> Option<BusId> {
        let device = |folder: PathBuf| folder.join("device").canonicalize().ok();
        // A virtio or USB device lies below its PCI device.
        device(self.rdma(name))
            .or_else(|| device(self.interface(name)))?
            .ancestors()
            .find_map(named_id)
    }

    /// In Mbit/s.
    pub(super) fn port_speed(&self, JobPort { name, port, .. }: &JobPort) -> Option<u32> {
        match read(self.rdma(name).join(format!("ports/{port}/rate"))) {
            Some(rate) => Some((rate.split(' ').next()?.parse::<f64>().ok()? * 1000.0) as u32),
            None => read(self.interface(name).join("speed"))?.parse::<i32>().ok()?.try_into().ok(),
        }
    }

    /// What the ports of one RDMA card have in common.
    pub(super) fn port_guid(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(&read(self.rdma(name).join("sys_image_guid"))?.replace(':', ""), 16)
            .ok()
    }

    /// The active RDMA ports; or else the interfaces that are up, real ones if there are any.
    pub(super) fn ports(&self) -> Vec<JobPort> {
        let mut ports = Vec::new();
        for name in list(self.rdma("")) {
            let folder = self.rdma(&name).join("ports");
            for port in list(&folder) {
                let state = read(folder.join(&port).join("state")).unwrap_or_default();
                if let (Ok(port), true) = (port.parse(), state.ends_with("ACTIVE")) {
                    ports.push(JobPort { port, gdr: true, ..JobPort::new(ports.len(), &name) });
                }
            }
        }
        if !ports.is_empty() {
            return ports;
        }
        let is_up = |name: &String| {
            let state = read(self.interface(name).join("operstate"));
            name != "lo" && matches!(state.as_deref(), Some("up" | "unknown"))
        };
        let (real, others): (Vec<_>, _) = list(self.interface(""))
            .into_iter()
            .filter(is_up)
            .partition(|name| self.interface(name).join("device").exists());
        let names = if real.is_empty() { others } else { real };
        names.iter().enumerate().map(|(dev, name)| JobPort::new(dev, name)).collect()
    }
}
