//! Completes a partial description, or an empty one, with a job's devices.

use super::sysfs::{Sysfs, link_speed};
use super::{DriverGpu, Job, JobGpu, JobPort};
use crate::BusId;
use crate::xml::Element;

pub(super) fn complete(system: &mut Element, job: &Job, found: &[DriverGpu], sysfs: &Sysfs) {
    // A rank or a device number marks what is in use, and only the job hands those out.
    system.walk(&mut |element| match element.name.as_str() {
        "cpu" => element.remove("host_hash"),
        "gpu" => element.remove("rank"),
        "net" => element.remove("dev"),
        _ => {}
    });
    for gpu in &job.gpus {
        add_gpu(pci_for(system, gpu.bus_id, sysfs), gpu, found);
    }
    for port in &job.ports {
        add_port(system, port, sysfs);
    }
    keep_used(system);

    let processor = sysfs.processor();
    system.walk(&mut |element| match element.name.as_str() {
        "cpu" => {
            element.fill("numaid", -1);
            if let Some(mask) = numa_of(element).and_then(|numa| sysfs.affinity(numa)) {
                element.fill("affinity", mask);
            }
            processor.iter().for_each(|(key, value)| element.fill(key, value));
        }
        "pci" => fill_pci(element, found, sysfs),
        _ => {}
    });
    if sysfs.is_hyper_v() {
        system.fill("hyperv", 1);
    }
}

pub(super) fn is_pci(element: &Element, id: BusId) -> bool {
    element.name == "pci" && element.bus_id("busid").ok() == Some(id)
}

pub(super) fn is_net(element: &Element, port: &JobPort) -> bool {
    element.name == "net" && element.text("name") == Some(&port.name)
}

fn numa_of(cpu: &Element) -> Option<i32> {
    cpu.integer("numaid").ok()?
}

/// The file's element for a device, or a new one where sysfs has it.
fn pci_for<'a>(system: &'a mut Element, id: BusId, sysfs: &Sysfs) -> &'a mut Element {
    let (numa, chain) = sysfs.ancestry(id);
    let placed = chain
        .iter()
        .enumerate()
        .find_map(|(depth, &id)| Some((depth, system.find(&|element| is_pci(element, id))?)));
    let (unplaced, mut parent) = match placed {
        Some((depth, place)) => (&chain[..depth], system.at(&place)),
        None => {
            let is_home = |cpu: &Element| cpu.name == "cpu" && numa_of(cpu) == Some(numa);
            (&chain[..], child(system, is_home, Element::new("cpu").with("numaid", numa)))
        }
    };
    for &id in unplaced.iter().rev() {
        let later = |sibling: &Element| sibling.bus_id("busid").is_ok_and(|other| other > id);
        let index = parent.children.iter().position(later).unwrap_or(parent.children.len());
        parent.children.insert(index, Element::new("pci").with("busid", id));
        parent = &mut parent.children[index];
    }
    parent
}

/// The first child that is `wanted`, or else a `new` one.
fn child(parent: &mut Element, wanted: impl Fn(&Element) -> bool, new: Element) -> &mut Element {
    let index = parent.children.iter().position(wanted).unwrap_or_else(|| {
        parent.children.push(new);
        parent.children.len() - 1
    });
    &mut parent.children[index]
}

fn add_gpu(pci: &mut Element, gpu: &JobGpu, found: &[DriverGpu]) {
    let driver = found.iter().find(|found| found.bus_id == gpu.bus_id);
    let element = child(pci, |gpu| gpu.name == "gpu" && !gpu.has("rank"), Element::new("gpu"));
    element.fill("dev", gpu.dev);
    if let Some(sm) = gpu.arch.strip_prefix("sm_") {
        element.fill("sm", sm.trim_end_matches(char::is_alphabetic));
    } else {
        // RCCL reads the compute units from `sm`, and wants HIP's feature bits in `arch`.
        element.fill("sm", driver.and_then(|driver| driver.units).unwrap_or(0));
        element.fill("gcn", gpu.arch.split(':').next().unwrap_or_default());
        element.fill("arch", 38911);
    }
    element.set("rank", gpu.rank);
    element.fill("gdr", u8::from(gpu.gdr));

    // A file's NVLinks replace the detected ones, while its xGMI links add to them.
    let listed = element.children.clone();
    let is_new = |link: &&Element| {
        let same = |old: &Element| {
            link.name != "xgmi" || old.bus_id("target").ok() == link.bus_id("target").ok()
        };
        !listed.iter().any(|old| old.name == link.name && same(old))
    };
    let detected = driver.into_iter().flat_map(|driver| &driver.links);
    element
        .children
        .extend(detected.filter(is_new).filter(|link| is_mutual(link, gpu.bus_id, found)).cloned());
}

/// A link that only one of its GPUs reports is of no use, and would make the description faulty.
fn is_mutual(link: &Element, from: BusId, found: &[DriverGpu]) -> bool {
    let leads_to = |link: &Element, id| link.bus_id("target").ok() == Some(id);
    let peer = found.iter().find(|peer| leads_to(link, peer.bus_id));
    peer.is_none_or(|peer| peer.links.iter().any(|back| leads_to(back, from)))
}

fn add_port(system: &mut Element, port: &JobPort, sysfs: &Sysfs) {
    let net = match system.find(&|element| is_net(element, port) && !element.has("dev")) {
        Some(place) => system.at(&place),
        None => {
            let parent = match port.bus_id {
                Some(id) => pci_for(system, id, sysfs),
                None => child(system, |cpu| cpu.name == "cpu", Element::new("cpu")),
            };
            let nic = child(parent, |nic| nic.name == "nic", Element::new("nic"));
            child(nic, |_| false, Element::new("net").with("name", &port.name))
        }
    };
    let guid = sysfs.port_guid(&port.name);
    net.set("dev", port.dev);
    net.fill("speed", port.speed.or_else(|| sysfs.port_speed(port)).unwrap_or(10_000));
    net.fill("port", if guid.is_some() { port.port } else { 0 });
    net.fill("guid", format_args!("{:#x}", guid.unwrap_or(port.dev as u64)));
    net.fill("gdr", u8::from(port.gdr));
}

/// Drops every branch with no GPU or port in use, and tells whether any is left.
fn keep_used(element: &mut Element) -> bool {
    match element.name.as_str() {
        "gpu" => element.has("rank"),
        "net" => element.has("dev"),
        _ => {
            element.children.retain_mut(|child| child.name == "pcilink" || keep_used(child));
            element.children.iter().any(|child| child.name != "pcilink")
        }
    }
}

fn fill_pci(pci: &mut Element, found: &[DriverGpu], sysfs: &Sysfs) {
    // Building the graph will name a bad bus id, with its line.
    let Ok(id) = pci.bus_id("busid") else { return };
    sysfs.fill_pci(pci, id);
    if let Some((generation, lanes)) =
        found.iter().find(|gpu| gpu.bus_id == id).and_then(|gpu| gpu.pcie)
    {
        pci.fill("link_speed", link_speed(generation as usize).unwrap_or_default());
        pci.fill("link_width", lanes);
    }
    let class = match pci.children.first().map(|child| child.name.as_str()) {
        Some("gpu") => "0x030000",
        Some("nic") => "0x020000",
        _ => "0x060400",
    };
    pci.fill("class", class);
    pci.fill("link_speed", "");
    pci.fill("link_width", 0);
}
