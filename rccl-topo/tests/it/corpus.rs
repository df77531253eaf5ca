//! Real machines against the answers of RCCL's and NCCL's own code, from `../shared/topologies`.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::support::{assert_rings_fit, topology_with, total};
use rccl_topo::{
    Description, Detector, Dialect, Direction, Gpu, Job, JobGpu, JobPort, NodeKind, PathType, Port,
    Topology, Vacancy,
};

type Row = HashMap<String, String>;

fn corpus() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared/topologies")
}

/// Checks the `wanted` rows of a table, each on its file under the settings that it asks for.
fn check(
    table: &str,
    wanted: impl Fn(&Row) -> bool,
    settings: impl Fn(&Row) -> String,
    mut verify: impl FnMut(&Topology, &Row),
) {
    let Ok(text) = fs::read_to_string(corpus().join("expected").join(table)) else {
        // Written past the harness, which would hide it for a test that passes.
        let notice = format!("not run: ../shared/topologies lacks {table}\n");
        return io::stderr().write_all(notice.as_bytes()).unwrap();
    };
    let mut lines = text.lines().map(|line| line.split('\t').map(String::from));
    let header: Vec<_> = lines.next().unwrap().collect();
    let rows: Vec<Row> =
        lines.map(|cells| header.iter().cloned().zip(cells).collect()).filter(wanted).collect();
    let mut built = HashMap::new();
    for row in &rows {
        let topology =
            built.entry((&row["file"], settings(row))).or_insert_with_key(|(file, settings)| {
                topology_with(&Description::load(corpus().join(file)).unwrap(), settings)
            });
        verify(topology, row);
    }
    assert!(!rows.is_empty());
    eprintln!("{table}: {} rows checked", rows.len());
}

fn every(_: &Row) -> bool {
    true
}

fn without_pxn(_: &Row) -> String {
    "NCCL_PXN_DISABLE=1".into()
}

fn gpu<'a>(topology: &'a Topology, rank: &str) -> &'a Gpu {
    topology.gpu(rank.parse().unwrap()).unwrap()
}

fn list(numbers: impl IntoIterator<Item = usize>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

fn devs(ports: Vec<&Port>) -> String {
    list(ports.iter().map(|port| port.dev))
}

/// RCCL 2.21.5, which wrote the tables, rates the CPU link of Intel's model 143 at 10 and not 22.
fn expected_bw(row: &Row, kind: &str, bw: &str) -> f64 {
    let old_rating = row["file"] == "rccl/topo_8p_940.xml" && kind == "SYS" && bw == "10";
    if old_rating { 22.0 } else { bw.parse().unwrap() }
}

#[test]
fn graphs_have_upstreams_nodes() {
    check("counts.tsv", every, without_pxn, |topology, row| {
        assert_eq!(topology.dialect().version().to_string(), row["version"]);
        assert_eq!(
            topology.gaps().is_empty(),
            row["builds"] == "yes",
            "{row:?}: {:?}",
            topology.gaps()
        );
        if row["builds"] == "no" {
            return assert!(topology.gpus().is_empty());
        }
        let count =
            |is: fn(&NodeKind) -> bool| topology.nodes().iter().filter(|n| is(&n.kind)).count();
        for (column, ours) in [
            ("gpus", topology.gpus().len()),
            ("nets", topology.ports().iter().map(|port| port.listed).sum()),
            ("nics", count(|kind| *kind == NodeKind::Nic)),
            ("cpus", count(|kind| matches!(kind, NodeKind::Cpu(_)))),
            ("pci_switches", count(|kind| *kind == NodeKind::Switch)),
            ("nvswitches", count(|kind| *kind == NodeKind::NvSwitch)),
        ] {
            assert_eq!(ours.to_string(), row[column], "{column} of {row:?}");
        }
    });
}

#[test]
fn files_survive_writing_and_respelling() {
    check("counts.tsv", every, without_pxn, |_, row| {
        let text = fs::read_to_string(corpus().join(&row["file"])).unwrap();
        let written = text.parse::<Description>().unwrap().to_string();
        let count = |name| written.matches(&format!("<{name} ")).count();
        let counts = [
            count("cpu"),
            count("pci"),
            count("gpu"),
            count("net"),
            count("xgmi") + count("nvlink"),
        ];
        let columns = ["xml_cpu", "xml_pci", "xml_gpu", "xml_net", "xml_gpu_links"];
        assert_eq!(
            counts.map(|count| count.to_string()),
            columns.map(|column| row[column].clone())
        );

        let body = text.replace("  ", "\t").replace('"', "'").replace('\n', "\r\n");
        for spelling in [&format!("\u{feff}<?xml version='1.0'?>{body}"), &written] {
            assert_eq!(spelling.parse::<Description>().unwrap().to_string(), written, "{row:?}");
        }
    });
}

#[test]
fn gpu_paths_are_upstreams_where_no_gpu_relays() {
    let settings = |_: &Row| "NCCL_NVB_DISABLE=1".into();
    check("gpu_gpu.tsv", every, settings, assert_gpu_path);
}

#[test]
fn gpus_two_links_apart_are_nvb_and_the_rest_as_upstream() {
    check("gpu_gpu.tsv", every, without_pxn, |topology, row| {
        let (from, to) = (gpu(topology, &row["src_rank"]), gpu(topology, &row["dst_rank"]));
        let link = |a, b| Some(topology.gpu_path(a, b)).filter(|path| path.kind == PathType::Nvl);
        let through = topology
            .gpus()
            .iter()
            .filter_map(|via| Some(link(from, via)?.bw.min(link(via, to)?.bw)));
        match through.reduce(f64::max) {
            Some(widest) if !["XGMI", "NVL"].contains(&row["type"].as_str()) => {
                let path = topology.gpu_path(from, to);
                assert_eq!((path.kind, path.bw), (PathType::Nvb, widest), "{row:?}");
                assert!(topology.p2p(from, to).allowed);
            }
            _ => assert_gpu_path(topology, row),
        }
    });
}

fn assert_gpu_path(topology: &Topology, row: &Row) {
    let (from, to) = (gpu(topology, &row["src_rank"]), gpu(topology, &row["dst_rank"]));
    let path = topology.gpu_path(from, to);
    let ours = (path.kind.name(topology.dialect()), path.bw, topology.p2p(from, to).allowed);
    assert_eq!(ours, (&*row["type"], row["bw"].parse().unwrap(), row["p2p"] == "1"), "{row:?}");
}

#[test]
fn nic_paths_and_gdr_are_upstreams() {
    for (disable, suffix) in [(1, ""), (0, "_pxn")] {
        check(
            "gpu_nic.tsv",
            every,
            |_| format!("NCCL_PXN_DISABLE={disable}"),
            |topology, row| {
                let gpu = gpu(topology, &row["rank"]);
                let port =
                    topology.ports().iter().find(|p| p.dev.to_string() == row["nic_dev"]).unwrap();
                let (path, gdr) =
                    (topology.nic_path(gpu, port), topology.gdr(gpu, port, Direction::Receive));
                let [kind, bw, direct] =
                    ["type", "bw", "gdr"].map(|name| &*row[&format!("{name}{suffix}")]);
                let ours = (path.kind.name(topology.dialect()), path.bw, gdr.allowed);
                assert_eq!(
                    ours,
                    (kind, expected_bw(row, kind, bw), direct == "1"),
                    "{suffix} {row:?}"
                );
            },
        );
    }
}

#[test]
fn pools_and_sharers_are_upstreams() {
    check("local_nics.tsv", every, without_pxn, |topology, row| {
        let gpu = gpu(topology, &row["rank"]);
        let pool = topology.nic_pool(gpu);
        let sharers = list(topology.sharers(pool[0]).iter().map(|gpu| gpu.rank));
        let expected = ["gpu_dev", "nic_devs", "sharing_ranks"].map(|column| row[column].clone());
        assert_eq!([gpu.dev.to_string(), devs(pool), sharers], expected, "{row:?}");
    });
}

#[test]
fn nic_cycles_are_upstreams() {
    let settings = |row: &Row| format!("NCCL_PXN_DISABLE=1 NCCL_NETDEVS_POLICY={}", row["policy"]);
    check(
        "nic_choice.tsv",
        |row| row["rule"] != "A",
        settings,
        |topology, row| {
            assert_eq!(topology.dialect() == Dialect::Rccl, row["rule"] == "B");
            assert_eq!(
                devs(topology.nic_cycle(gpu(topology, &row["rank"]))),
                row["nic_cycle"],
                "{row:?}"
            );
        },
    );
}

#[test]
fn routes_to_remote_peers_are_upstreams() {
    let settings = |row: &Row| {
        format!(
            "NCCL_PXN_DISABLE=0 NCCL_CROSS_NIC={} NCCL_P2P_PXN_LEVEL={}",
            row["cross_nic"], row["pxn_level"]
        )
    };
    check("peer_nic.tsv", every, settings, |topology, row| {
        let route = |dev: &str| {
            topology.route(gpu(topology, &row["rank"]), 0, dev.parse().unwrap()).unwrap()
        };
        let routes: Vec<_> = row["peer_gpu_devs"].split(',').map(route).collect();
        assert_eq!(list(routes.iter().map(|route| route.port.dev)), row["nic_devs"], "{row:?}");
        assert_eq!(
            list(routes.iter().map(|route| route.proxy.rank)),
            row["proxy_ranks"],
            "{row:?}"
        );
    });
}

#[test]
fn rings_carry_at_least_what_upstream_finds() {
    let searched =
        |row: &Row| row["nodes"] == "1" && row["graph"] == "ring" && row["presets"] != "on";
    check(
        "search.tsv",
        searched,
        |_| String::new(),
        |topology, row| {
            let rings = topology.rings();
            assert_rings_fit(topology, &rings);
            assert!(total(&rings) >= row["total_bw"].parse().unwrap(), "{rings:?} for {row:?}");
            if row["file"] == "rccl/topo_8p_940.xml" {
                assert_eq!(total(&rings), 336.0);
            }
        },
    );
}

#[test]
fn the_policy_sets_how_many_of_three_nics_a_rank_uses() {
    for (policy, expected) in [("MAX:1", 1), ("MAX:2", 2), ("ALL", 3)] {
        let settings = |_: &Row| format!("NCCL_P2P_PXN_LEVEL=0 NCCL_NETDEVS_POLICY={policy}");
        check(
            "counts.tsv",
            |row| row["file"] == "rccl/topo_8p6l_5nic.xml",
            settings,
            |topology, _| {
                let gpu = gpu(topology, "0");
                let routes =
                    (0..12).map(|channel| topology.route(gpu, channel, 5).unwrap().port.dev);
                assert_eq!(topology.nic_pool(gpu).len(), 3);
                assert_eq!(routes.collect::<std::collections::HashSet<_>>().len(), expected);
            },
        );
    }
}

#[test]
fn vendors_skeletons_place_the_devices_of_a_guest_that_sees_nothing() {
    check(
        "counts.tsv",
        |row| row["builds"] == "no",
        without_pxn,
        |skeleton, row| {
            // A device's NUMA node, and the switch that it hangs from.
            let place = |topology: &Topology, node: usize| {
                let nodes = topology.nodes();
                let lineage: Vec<_> =
                    std::iter::successors(Some(node), |&node| nodes[node].parent).collect();
                (
                    nodes[*lineage.last().unwrap()].kind.clone(),
                    nodes[lineage[1]].pcie.map(|pcie| pcie.bus_id),
                )
            };
            let (mut job, mut places) = (Job::default(), Vec::new());
            for (index, node) in skeleton.nodes().iter().enumerate() {
                if let NodeKind::Vacant(Vacancy::Gpu | Vacancy::Unknown) = node.kind {
                    job.gpus.push(JobGpu::new(
                        places.len(),
                        places.len(),
                        node.pcie.unwrap().bus_id,
                        "sm_90",
                    ));
                    places.push(place(skeleton, index));
                }
            }
            job.ports.push(JobPort::new(0, "eth0"));

            let nothing = tempfile::tempdir().unwrap();
            let merged =
                Detector::under(&nothing).describe(&job, Some(&corpus().join(&row["file"])));
            let merged = topology_with(&merged.unwrap(), "");
            assert!(places.len() >= 8 && merged.gaps().is_empty(), "{row:?}");
            assert_eq!(
                merged.gpus().iter().map(|gpu| place(&merged, gpu.node)).collect::<Vec<_>>(),
                places
            );
        },
    );
}
