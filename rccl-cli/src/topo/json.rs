//! The report for programs. GPUs go by rank and NICs by device number.

use rccl_topo::{Direction, Port};
use serde::Serialize;
use serde_json::Value;

use super::view::View;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    version: u32,
    shape: String,
    partial: bool,
    gaps: &'a [String],
    gpus: Vec<Gpu<'a>>,
    nics: Vec<Nic<'a>>,
    gpu_paths: Vec<GpuPath>,
    nic_paths: Vec<NicPath>,
    rings: Vec<Ring<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Gpu<'a> {
    rank: usize,
    dev: usize,
    nics: Vec<usize>,
    nic_cycle: Vec<usize>,
    arch: &'a str,
    host: usize,
    bus_id: Option<String>,
}

#[derive(Serialize)]
struct Nic<'a> {
    dev: usize,
    name: &'a str,
    bw: Value,
    host: usize,
    bus_id: Option<String>,
}

#[derive(Serialize)]
struct GpuPath {
    src: usize,
    dst: usize,
    r#type: &'static str,
    bw: Value,
    p2p: bool,
}

#[derive(Serialize)]
struct NicPath {
    rank: usize,
    nic: usize,
    r#type: &'static str,
    bw: Value,
    gdr: bool,
}

#[derive(Serialize)]
struct Ring<'a> {
    order: &'a [usize],
    bw: Value,
}

pub(super) fn report<'a>(view: &'a View<'_>) -> Report<'a> {
    let topology = view.topology;
    let devs = |ports: Vec<&Port>| ports.iter().map(|port| port.dev).collect();
    let host = |node: usize| topology.nodes()[node].host;
    let bus_id = |node: usize| topology.nodes()[node].pcie.map(|pcie| pcie.bus_id.to_string());
    let gpus = view.gpus.iter().map(|gpu| Gpu {
        rank: gpu.rank,
        dev: gpu.dev,
        nics: devs(topology.nic_pool(gpu)),
        nic_cycle: devs(topology.nic_cycle(gpu)),
        arch: &gpu.arch,
        host: host(gpu.node),
        bus_id: bus_id(gpu.node),
    });
    let nics = view.ports.iter().map(|port| Nic {
        dev: port.dev,
        name: &port.name,
        bw: number(port.bw),
        host: host(port.node),
        bus_id: bus_id(port.node),
    });
    let (mut gpu_paths, mut nic_paths) = (Vec::new(), Vec::new());
    for src in &view.gpus {
        for dst in view.gpus.iter().filter(|dst| dst.rank != src.rank) {
            let (path, p2p) = (topology.gpu_path(src, dst), topology.p2p(src, dst).allowed);
            let (r#type, bw) = (view.path_type(path), number(path.bw));
            gpu_paths.push(GpuPath { src: src.rank, dst: dst.rank, r#type, bw, p2p });
        }
        for port in view.ports_of(src) {
            let (path, gdr) =
                (topology.nic_path(src, port), topology.gdr(src, port, Direction::Receive).allowed);
            let (r#type, bw) = (view.path_type(path), number(path.bw));
            nic_paths.push(NicPath { rank: src.rank, nic: port.dev, r#type, bw, gdr });
        }
    }
    Report {
        version: topology.dialect().version(),
        shape: topology.shape().to_string(),
        partial: !topology.gaps().is_empty(),
        gaps: topology.gaps(),
        gpus: gpus.collect(),
        nics: nics.collect(),
        gpu_paths,
        nic_paths,
        rings: view
            .rings
            .iter()
            .map(|ring| Ring { order: &ring.order, bw: number(ring.bw) })
            .collect(),
        warnings: &view.warnings,
    }
}

/// `24`, not `24.0`.
fn number(bw: f64) -> Value {
    if bw.fract() == 0.0 { Value::from(bw as u64) } else { Value::from(bw) }
}
