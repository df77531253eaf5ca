//! Plans that are fitted to a machine's links.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::Path;

use rccl_device::DataType::{self, Bf16, F32, I32};
use rccl_device::Reduction::{self, Average, Max, Sum};
use rccl_plan::Collective::{AllGather, AllReduce, ReduceScatter};
use rccl_plan::{
    Algorithm, Claim, Cluster, Collective, Fabric, Machine, Menu, Network, Offer, Order, Place,
    Signature, Strategy, Way, Wiring,
};
use rccl_topo::{Description, Settings, Shape, Topology};

use crate::across::plans;
use crate::claim;

const GPU: Machine = Machine { fabric: Fabric::Mesh, barrier: 4e-6, memory: 1.5e12, link: 0.0 };

/// GPUs under two PCIe 4 switches, with a link of 36 GB/s between those that are `linked`.
fn topology(gpus: usize, linked: impl Fn(usize, usize) -> bool) -> Topology {
    let pci = |bus: usize, class| {
        format!(
            r#"<pci busid="0000:{bus:02x}:00.0" class="{class}" link_speed="16 GT/s" link_width="16">"#
        )
    };
    let mut xml = r#"<system version="2"><cpu numaid="0" arch="x86_64" vendor="AuthenticAMD" "#
        .to_owned()
        + r#"familyid="175" modelid="1">"#;
    for (switch, below) in [(1, 0..gpus / 2), (2, gpus / 2..gpus)] {
        xml += &pci(switch, "0x060400");
        for gpu in below {
            xml += &pci(16 + gpu, "0x038000");
            write!(xml, r#"<gpu dev="{gpu}" rank="{gpu}" gcn="gfx90a" gdr="1">"#).unwrap();
            for peer in (0..gpus).filter(|&peer| peer != gpu && linked(gpu, peer)) {
                let target = format!("0000:{:02x}:00.0", 16 + peer);
                write!(xml, r#"<xgmi target="{target}" count="1" tclass="0x038000"/>"#).unwrap();
            }
            xml += "</gpu></pci>";
        }
        xml += "</pci>";
    }
    let description: Description = (xml + "</cpu></system>").parse().unwrap();
    Topology::new(&description, &Settings::default()).unwrap()
}

fn machine(gpus: usize, linked: impl Fn(usize, usize) -> bool) -> Wiring {
    Wiring::new(&topology(gpus, linked)).unwrap()
}

fn ring(gpus: usize) -> Wiring {
    machine(gpus, |a, b| [1, gpus - 1].contains(&a.abs_diff(b)))
}

fn cube(a: usize, b: usize) -> bool {
    (a ^ b).is_power_of_two()
}

fn prove(wiring: &Wiring, name: &str) {
    let cluster = Cluster::uniform(1, wiring.ranks());
    for (way, collective) in Way::ROUTED.into_iter().flat_map(|w| Collective::ALL.map(|c| (w, c))) {
        let root = wiring.ranks() / 2;
        let Some(plans) = way.plans(wiring, collective, root) else { continue };
        for in_place in [false, true] {
            let claim = Claim { order: way.order(), ..claim(&cluster, collective, root, in_place) };
            assert_eq!(claim.verify(&plans), Ok(()), "{way:?} {collective:?} on {name}");
        }
    }
}

/// The way that a huge all-reduce takes, and its bus bandwidth in GB/s.
fn all_reduce(wiring: &Wiring, call: (DataType, Reduction), reducing_rings: bool) -> (Way, f64) {
    let (datatype, reduction) = call;
    let signature =
        Signature { collective: AllReduce, datatype, reduction, root: 0, count: 1 << 32 };
    let offers = Offer::all(wiring, &GPU, AllReduce, 0);
    let best = Offer::choose(&offers, &signature, reducing_rings);
    let ranks = wiring.ranks() as f64;
    (best.way, 2.0 * (ranks - 1.0) / ranks / best.cost.per_byte / 1e9)
}

#[test]
fn routed_plans_are_proved_on_trees_rings_cubes_and_islands() {
    for gpus in [2, 3, 4, 7, 8, 16] {
        let wiring = machine(gpus, |_, _| false);
        assert!(Way::ROUTED.iter().all(|way| way.plans(&wiring, AllReduce, 0).is_some()));
        prove(&wiring, "a PCIe tree");
        prove(&ring(gpus), "a ring");
        prove(&machine(gpus, cube), "a cube");
        prove(&machine(gpus, |a, b| a % 2 == b % 2), "two islands");
    }
}

#[test]
fn a_plan_fails_a_stricter_order_than_its_own() {
    let (wiring, cluster) = (machine(8, cube), Cluster::uniform(1, 8));
    for (way, order) in [(Way::Chain, Order::Whole), (Way::Rings, Order::Stepwise)] {
        let claim = Claim { order, ..claim(&cluster, AllReduce, 0, false) };
        let flaw = claim.verify(&way.plans(&wiring, AllReduce, 0).unwrap()).unwrap_err();
        assert!(flaw.to_string().contains("not Reduce(rank0"), "{flaw}");
    }
}

#[test]
fn a_call_takes_only_the_liberty_that_keeps_its_bits() {
    let tree = machine(8, |_, _| false);
    for (call, reducing_rings, way) in [
        ((Bf16, Sum), false, Way::Relay),
        ((F32, Sum), false, Way::Chain),
        ((F32, Average), true, Way::Relay),
        ((I32, Average), false, Way::Relay),
        ((I32, Sum), false, Way::Rings),
        ((Bf16, Max), false, Way::Rings),
        ((Bf16, Sum), true, Way::Rings),
    ] {
        assert_eq!(all_reduce(&tree, call, reducing_rings).0, way, "{call:?}");
    }
}

#[test]
fn two_shots_fill_a_full_mesh() {
    let (way, bandwidth) = all_reduce(&machine(8, |_, _| true), (Bf16, Sum), false);
    assert_eq!((way, bandwidth.round()), (Way::Plain(Algorithm::TwoShot), 7.0 * 36.0));
}

#[test]
fn only_p2p_peers_use_an_annex() {
    let near = |a: usize, b: usize| a / 4 == b / 4;
    let wiring = Wiring::restricted(&topology(8, |_, _| false), near).unwrap();
    prove(&wiring, "two sockets");
    let cluster = Cluster::uniform(3, 8).wired(&wiring);
    let within = Way::ROUTED.map(|way| way.plans(&wiring, AllReduce, 0).unwrap());
    for plans in within.into_iter().chain(plans(Strategy::Relay, &cluster, AllReduce, 0)) {
        let mut annexed = 0;
        for (user, plan) in plans.iter().enumerate().take(8) {
            for &place in
                plan.steps.iter().flat_map(|step| step.sources.iter().chain(&step.targets))
            {
                if matches!(place, Place::Cell { index, .. } if index < plan.annexed) {
                    assert!(near(user, place.rank()), "rank {user} uses {place:?}");
                    annexed += 1;
                }
            }
        }
        assert!(annexed > 0);
    }
}

#[test]
fn relays_across_nodes_are_proved() {
    for (wiring, nodes) in
        [(ring(5), 2), (ring(5), 3), (ring(16), 2), (ring(8), 5), (machine(8, cube), 11)]
    {
        let ranks = wiring.ranks();
        let interleaved = Vec::from_iter((0..nodes * ranks).map(|rank| (rank % nodes, ())));
        for cluster in [Cluster::uniform(nodes, ranks), Cluster::new(&interleaved)] {
            let cluster = cluster.wired(&wiring);
            for collective in [AllReduce, ReduceScatter, AllGather] {
                let plans = plans(Strategy::Relay, &cluster, collective, 0).unwrap();
                assert_eq!(claim(&cluster, collective, 0, true).verify(&plans), Ok(()));
            }
        }
    }
}

#[test]
fn only_large_calls_take_a_relay_across_nodes() {
    let cluster = Cluster::uniform(4, 8).wired(&ring(8));
    for collective in [AllReduce, ReduceScatter, AllGather] {
        let menu = Menu::new(&cluster, collective, &GPU, &Network::RDMA);
        let is_relayed = [8, 1 << 30].map(|bytes| menu.choose(bytes) == Strategy::Relay);
        assert_eq!(is_relayed, [false, true], "{collective:?}");
    }
}

/// Each real machine's file and graph, and the total of the rings that upstream finds for `nodes`.
fn real_machines(nodes: &str) -> Option<Vec<(String, Topology, f64)>> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/topologies");
    let Ok(table) = std::fs::read_to_string(corpus.join("expected/search.tsv")) else {
        // Written past the harness, which would hide it for a test that passes.
        io::stderr().write_all(b"not run: ../shared/topologies is missing\n").unwrap();
        return None;
    };
    let rows = table.lines().map(|line| Vec::from_iter(line.split('\t')));
    let searched = rows.filter(|row| row[1] == nodes && row[2] != "on" && row[3] == "ring");
    let machine = |row: Vec<&str>| {
        let description = Description::load(corpus.join(row[0])).unwrap();
        let topology = Topology::new(&description, &Settings::default()).unwrap();
        (row[0].to_owned(), topology, row[8].parse().unwrap())
    };
    Some(searched.filter(|row| row[9] != "LOC").map(machine).collect())
}

const SIXTEEN_GPUS: [&str; 2] = ["rccl/topo_16p1h.xml", "rccl/topo_4p4h.xml"];

/// With `--nocapture`, prints the table in `docs/algorithms.md`.
#[test]
fn real_machines_keep_up_with_the_rings_that_upstream_finds() {
    let Some(machines) = real_machines("1") else { return };
    let mut need_rings = Vec::new();
    for (file, topology, upstream) in machines {
        let wiring = Wiring::new(&topology).unwrap();
        prove(&wiring, &file);
        let results = [(Bf16, false), (F32, false), (Bf16, true)]
            .map(|(datatype, rings)| all_reduce(&wiring, (datatype, Sum), rings));
        let cells = results.map(|(way, bandwidth)| format!("{bandwidth:.1} {way:?}"));
        println!("| {file} | {upstream} | {} |", cells.join(" | "));
        let [fixed, _, rings] = results.map(|(_, bandwidth)| bandwidth);
        if topology.shape() == Shape::FullMesh {
            let [first, others @ ..] = topology.gpus() else { unreachable!() };
            let links: f64 = others.iter().map(|gpu| topology.gpu_path(first, gpu).bw).sum();
            assert!(fixed >= 0.95 * links, "{file}");
        }
        assert!(rings >= 0.7 * upstream, "{file}");
        need_rings.extend((fixed < 0.7 * upstream).then_some(file));
    }
    assert_eq!(need_rings, SIXTEEN_GPUS);
}

#[test]
fn pairs_of_real_machines_keep_up_too() {
    let Some(machines) = real_machines("2") else { return };
    let mut behind = Vec::new();
    for (file, topology, upstream) in machines {
        let wiring = Wiring::new(&topology).unwrap();
        let cluster = Cluster::uniform(2, wiring.ranks()).wired(&wiring);
        let way = Menu::new(&cluster, AllReduce, &GPU, &wiring.network().unwrap()).choose(1 << 34);
        let per_byte =
            wiring.estimate_across(&GPU, way, &cluster, AllReduce).unwrap().cost.per_byte;
        let bandwidth = (2.0 - 1.0 / wiring.ranks() as f64) / per_byte / 1e9;
        behind.extend((bandwidth < 0.7 * upstream).then_some(file));
    }
    assert_eq!(behind, SIXTEEN_GPUS);
}
