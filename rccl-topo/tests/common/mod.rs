//! What the tests share.

use rccl_topo::{Description, Ring, Settings, Topology};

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
