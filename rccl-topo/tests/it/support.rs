//! What the tests share, such as the means to write small machines.

use rccl_topo::{Description, Direction, Ring, Settings, Topology};

/// `settings` are written as in a shell: `NAME=value NAME=value`.
pub(crate) fn topology_with(description: &Description, settings: &str) -> Topology {
    let mut parsed = Settings::default();
    for (name, value) in settings.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        parsed.set(name, value).unwrap();
    }
    Topology::new(description, &parsed).unwrap()
}

pub(crate) fn total(rings: &[Ring]) -> f64 {
    rings.iter().map(|ring| ring.bw).sum()
}

/// Every ring visits every rank once, and together they overload no link.
pub(crate) fn assert_rings_fit(topology: &Topology, rings: &[Ring]) {
    let mut ranks: Vec<_> = topology.gpus().iter().map(|gpu| gpu.rank).collect();
    ranks.sort_unstable();
    let mut load = vec![0.0; topology.links().len()];
    for ring in rings {
        let mut visited = ring.order.clone();
        visited.sort_unstable();
        assert_eq!(visited, ranks);
        for (&from, &to) in ring.order.iter().zip(ring.order.iter().cycle().skip(1)) {
            let path = topology.gpu_path(topology.gpu(from).unwrap(), topology.gpu(to).unwrap());
            path.links.iter().for_each(|&link| load[link] += ring.bw);
        }
    }
    for (link, load) in topology.links().iter().zip(load) {
        assert!(load <= link.bw + 1e-9, "{link:?} is booked with {load}");
    }
}

pub(crate) const FOUR_GPUS: &str = include_str!("../machines/four-gpus.xml");

pub(crate) const AMD: &str = r#"arch="x86_64" vendor="AuthenticAMD" familyid="191" modelid="2""#;
pub(crate) const INTEL: &str = r#"arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="85""#;

pub(crate) fn topology(xml: &str, settings: &str) -> Topology {
    topology_with(&xml.parse().unwrap(), settings)
}

/// One NUMA node for each of `contents`.
pub(crate) fn system(version: u32, cpu: &str, contents: &[String]) -> String {
    let node = |(numa, content)| format!("<cpu numaid=\"{numa}\" {cpu}>{content}</cpu>");
    let nodes: String = contents.iter().enumerate().map(node).collect();
    format!("<system version=\"{version}\">{nodes}</system>")
}

/// A device or a switch on 24 GB/s.
pub(crate) fn pci(bus: usize, content: &str) -> String {
    let link = r#"link_speed="16.0 GT/s PCIe" link_width="16""#;
    format!("<pci busid=\"0000:{bus:02x}:00.0\" class=\"0x060400\" {link}>{content}</pci>")
}

/// On the bus that has its rank's number.
pub(crate) fn gpu(rank: usize, chip: &str, links: &str) -> String {
    pci(rank, &format!("<gpu dev=\"{rank}\" rank=\"{rank}\" {chip} gdr=\"1\">{links}</gpu>"))
}

/// A gfx908, whose links carry 24 GB/s, with links to these ranks.
pub(crate) fn amd_gpu(rank: usize, peers: impl IntoIterator<Item = usize>) -> String {
    let link =
        |peer| format!("<xgmi target=\"0000:{peer:02x}:00.0\" count=\"1\" tclass=\"0x038000\"/>");
    gpu(
        rank,
        "gcn=\"908\"",
        &peers.into_iter().filter(|&peer| peer != rank).map(link).collect::<String>(),
    )
}

/// A port of 25 GB/s.
pub(crate) fn nic(dev: usize) -> String {
    pci(
        0x80 + dev,
        &format!("<nic><net name=\"ib{dev}\" dev=\"{dev}\" speed=\"200000\" gdr=\"1\"/></nic>"),
    )
}

/// As in `XGMI 24`.
pub(crate) fn gpu_path(topology: &Topology, from: usize, to: usize) -> String {
    let path = topology.gpu_path(topology.gpu(from).unwrap(), topology.gpu(to).unwrap());
    format!("{} {}", path.kind.name(topology.dialect()), path.bw)
}

/// As in `PIX 24`, with a star for GPU-direct RDMA.
pub(crate) fn nic_path(topology: &Topology, rank: usize, dev: usize) -> String {
    let gpu = topology.gpu(rank).unwrap();
    let port = topology.ports().iter().find(|port| port.dev == dev).unwrap();
    let (path, gdr) = (topology.nic_path(gpu, port), topology.gdr(gpu, port, Direction::Receive));
    format!(
        "{} {}{}",
        path.kind.name(topology.dialect()),
        path.bw,
        if gdr.allowed { "*" } else { "" }
    )
}
