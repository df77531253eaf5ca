//! The report for programs. GPUs go by rank and NICs by device number.

use rccl_topo::{Direction, Gpu, Port};
use serde_json::{Value, json};

use super::view::View;

pub(super) fn report(view: &View<'_>) -> Value {
    let topology = view.topology;
    let devs = |ports: Vec<&Port>| ports.iter().map(|port| port.dev).collect::<Vec<_>>();
    let host = |node: usize| topology.nodes()[node].host;
    let bus_id = |node: usize| topology.nodes()[node].pcie.map(|pcie| pcie.bus_id.to_string());
    let gpu = |gpu: &&Gpu| {
        json!({
            "rank": gpu.rank, "dev": gpu.dev, "arch": gpu.arch,
            "host": host(gpu.node), "bus_id": bus_id(gpu.node),
            "nics": devs(topology.nic_pool(gpu)), "nic_cycle": devs(topology.nic_cycle(gpu)),
        })
    };
    let nic = |port: &&Port| {
        json!({
            "dev": port.dev, "name": port.name, "bw": number(port.bw),
            "host": host(port.node), "bus_id": bus_id(port.node),
        })
    };
    let (mut gpu_paths, mut nic_paths) = (Vec::new(), Vec::new());
    for src in &view.gpus {
        gpu_paths.extend(view.gpus.iter().filter(|dst| dst.rank != src.rank).map(|dst| {
            let path = topology.gpu_path(src, dst);
            json!({
                "src": src.rank, "dst": dst.rank, "type": view.path_type(path),
                "bw": number(path.bw), "p2p": topology.p2p(src, dst).allowed,
            })
        }));
        nic_paths.extend(view.ports_of(src).map(|port| {
            let path = topology.nic_path(src, port);
            json!({
                "rank": src.rank, "nic": port.dev, "type": view.path_type(path),
                "bw": number(path.bw), "gdr": topology.gdr(src, port, Direction::Receive).allowed,
            })
        }));
    }
    let rings = view.rings.iter().map(|ring| json!({"order": ring.order, "bw": number(ring.bw)}));
    json!({
        "version": topology.dialect().version(),
        "shape": topology.shape().to_string(),
        "partial": !topology.gaps().is_empty(),
        "gaps": topology.gaps(),
        "gpus": Value::from_iter(view.gpus.iter().map(gpu)),
        "nics": Value::from_iter(view.ports.iter().map(nic)),
        "gpu_paths": gpu_paths,
        "nic_paths": nic_paths,
        "rings": Value::from_iter(rings),
        "warnings": view.warnings,
    })
}

/// `24`, not `24.0`.
fn number(bw: f64) -> Value {
    if bw.fract() == 0.0 { json!(bw as u64) } else { json!(bw) }
}
