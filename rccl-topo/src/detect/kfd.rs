//! AMD GPUs and their xGMI links, from the files of the KFD driver.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::DriverGpu;
use super::sysfs::{Sysfs, list, read};
use crate::BusId;
use crate::xml::Element;

const AMD: u64 = 0x1002;
const XGMI: u64 = 11;
/// The weights of links with no GPU in between.
const DIRECT: [u64; 3] = [13, 15, 41];

/// A file of `key value` lines. A container that was not given a GPU cannot read that GPU's.
struct Properties(HashMap<String, u64>);

impl Properties {
    fn of(folder: &Path) -> Self {
        let text = read(folder.join("properties")).unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Self(
            pairs
                .filter_map(|(key, value)| Some((key.into(), value.trim().parse().ok()?)))
                .collect(),
        )
    }

    fn get(&self, key: &str) -> u64 {
        self.0.get(key).copied().unwrap_or(0)
    }
}

struct KfdNode {
    number: u64,
    folder: PathBuf,
    bus_id: BusId,
    properties: Properties,
}

/// The GPUs in the order of their addresses; only those that are `used`, if that is given.
pub(super) fn gpus(sysfs: &Sysfs, used: Option<&[BusId]>) -> Vec<DriverGpu> {
    let folder = sysfs.root.join("sys/class/kfd/kfd/topology/nodes");
    let node = |name: String| {
        let folder = folder.join(&name);
        let properties = Properties::of(&folder);
        let [function_and_device, bus, _, top, ..] = properties.get("location_id").to_le_bytes();
        // A partition's index stands in for the function.
        let (device, function) = (function_and_device >> 3, function_and_device & 7 | top >> 4);
        let bus_id = BusId::new(properties.get("domain") as u32, bus, device, function);
        let is_gpu = properties.get("vendor_id") == AMD && properties.get("simd_count") > 0;
        let wanted = is_gpu && used.is_none_or(|used| used.contains(&bus_id));
        wanted.then_some(KfdNode { number: name.parse().ok()?, folder, bus_id, properties })
    };
    let mut nodes: Vec<_> = list(&folder).into_iter().filter_map(node).collect();
    nodes.sort_by_key(|node| node.bus_id);
    nodes.iter().map(|node| describe(node, &nodes, sysfs)).collect()
}

fn describe(node: &KfdNode, nodes: &[KfdNode], sysfs: &Sysfs) -> DriverGpu {
    let folder = node.folder.join("io_links");
    let xgmi = |name: String| {
        let link = Properties::of(&folder.join(name));
        let direct = link.get("type") == XGMI && DIRECT.contains(&link.get("weight"));
        let peer = nodes.iter().find(|peer| direct && peer.number == link.get("node_to"))?.bus_id;
        let count = link.get("max_bandwidth").checked_div(link.get("min_bandwidth")).unwrap_or(1);
        let class = sysfs.class(peer).unwrap_or_else(|| "0x038000".into());
        Some(
            Element::new("xgmi")
                .with("target", peer)
                .with("count", count.max(1))
                .with("tclass", class),
        )
    };
    let version = node.properties.get("gfx_target_version");
    DriverGpu {
        bus_id: node.bus_id,
        arch: format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100),
        units: node.properties.get("simd_count").checked_div(node.properties.get("simd_per_cu")),
        pcie: None,
        links: list(&folder).into_iter().filter_map(xgmi).collect(),
    }
}
