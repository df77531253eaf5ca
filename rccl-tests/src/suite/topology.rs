//! Topology files, sound and faulty.

use std::fs;

use crate::case::{Call, Case, check};
use crate::harness::{Layout, Rank, Test, test};
use crate::reference::{Op, Type};
use crate::system::process::set;
use crate::system::{Comm, Log, last_error};

pub(super) fn tests() -> Vec<Test> {
    let files = [
        test!(NewProcesses, an_odd_topology_file_is_passed_over_or_named).ranks([2]),
        test!(a_dumped_topology_can_be_read_again).ranks([2]).in_one_node(),
    ];
    let routes = [
        test!(NewProcesses, routes_over_a_pcie_tree_give_the_same_bits).ranks([6]).in_one_node(),
        test!(NewProcesses, routes_between_p2p_islands_give_the_same_bits).ranks([6]).in_one_node(),
        test!(NewProcesses, routes_in_two_nodes_give_the_same_bits)
            .ranks([8])
            .layout(Layout::Fours),
    ];
    files.into_iter().chain(routes.map(Test::needs_gpu)).collect()
}

fn all_reduce(rank: &Rank, comm: &Comm) {
    check(rank, comm, [Case::new(Call::AllReduce, Type::F32, 1001)]);
}

fn an_odd_topology_file_is_passed_over_or_named(rank: &Rank) {
    let log = rank.folder.join(format!("rank-{}.log", rank.index));
    let _log = [set("NCCL_DEBUG", "WARN"), set("NCCL_DEBUG_FILE", &log)];
    let system = |inside: &str| Some(format!("<system version=\"1\">\n{inside}\n</system>\n"));
    let bridge = |id| format!("<pci busid=\"{id:04x}:fe:00.0\" class=\"0x060400\"/>\n");
    let bridges = String::from_iter((1..2000).map(bridge));
    for (name, text, fault) in [
        ("bare.xml", system("<cpu numaid=\"0\"/><cpu numaid=\"1\"/>"), None),
        ("large.xml", system(&format!("<cpu numaid=\"0\">{bridges}</cpu>")), None),
        ("cut.xml", Some("<system version=\"1\">\n<cpu numa".into()), Some("line 2")),
        ("empty.xml", Some(String::new()), Some("empty")),
        ("absent.xml", None, None),
    ] {
        let file = rank.folder.join(name);
        text.iter().filter(|_| rank.index == 0).for_each(|text| fs::write(&file, text).unwrap());
        let _file = set("NCCL_TOPO_FILE", &file);
        let id = rank.id_from(0);
        rank.device().make_current();
        let said = match Comm::init(rank.size, id, rank.index) {
            Ok(comm) => {
                assert_eq!(fault, None, "{name} was accepted");
                all_reduce(rank, &comm);
                fs::read_to_string(&log).expect("the log")
            }
            Err(code) => {
                assert!(fault.is_some(), "{name} gave {code:?}: {}", last_error());
                last_error()
            }
        };
        let after_name = said.split_once(name).map(|(_, rest)| rest);
        let is_explained = after_name.is_some_and(|rest| rest.contains(fault.unwrap_or_default()));
        assert!(is_explained, "{name} is not named with its fault in: {said}");
    }
}

fn a_dumped_topology_can_be_read_again(rank: &Rank) {
    let [first, second] = ["first.xml", "second.xml"].map(|name| rank.folder.join(name));
    let _dump = set("NCCL_TOPO_DUMP_FILE", &first);
    all_reduce(rank, &rank.world());
    let _again = [set("NCCL_TOPO_FILE", &first), set("NCCL_TOPO_DUMP_FILE", &second)];
    all_reduce(rank, &rank.world());

    let [first, second] = [first, second].map(|file| fs::read_to_string(file).expect("a dump"));
    assert!(first.starts_with("<system"), "{first}");
    assert_eq!(first.matches("<gpu ").count(), if rank.device().is_gpu() { rank.size } else { 0 });
    assert_eq!(words(&first), words(&second));
}

fn routes_over_a_pcie_tree_give_the_same_bits(rank: &Rank) {
    under_narrow_switches(rank, 3, "SYS");
}

fn routes_between_p2p_islands_give_the_same_bits(rank: &Rank) {
    under_narrow_switches(rank, 3, "PXB");
}

fn routes_in_two_nodes_give_the_same_bits(rank: &Rank) {
    under_narrow_switches(rank, 2, "SYS");
    under_narrow_switches(rank, 2, "PXB");
}

/// Narrow links above switches of `width` GPUs make the planner relay, chain and use rings.
fn under_narrow_switches(rank: &Rank, width: usize, p2p_level: &str) {
    let [dump, tree] = ["dump.xml", "tree.xml"].map(|name| rank.folder.join(name));
    {
        let _one_node = [set("NCCL_TOPO_DUMP_FILE", &dump), set("NCCL_HOSTID", "all")];
        drop(rank.world());
    }
    rank.barrier();
    let dump = fs::read_to_string(dump).expect("a dump");
    let devices = dump.split("<pci ").filter(|element| element.contains("<gpu "));
    let bus_id = |element: &str| Some(element.split_once("busid=\"")?.1[..12].to_owned());
    let gpus = Vec::from_iter(devices.filter_map(bus_id));
    let pci = |id: &str, class, lanes, inside: &str| {
        let link = format!("link_speed=\"8 GT/s\" link_width=\"{lanes}\"");
        format!("<pci busid=\"{id}\" class=\"{class}\" {link}>{inside}</pci>")
    };
    let switch = |(index, below): (usize, &[String])| {
        let below = String::from_iter(below.iter().map(|id| pci(id, "0x038000", 2, "")));
        pci(&format!("ffff:0{index}:00.0"), "0x060400", 1, &below)
    };
    let switches = String::from_iter(gpus.chunks(width).enumerate().map(switch));
    if rank.index == 0 {
        let text = format!("<system version=\"2\"><cpu numaid=\"0\">{switches}</cpu></system>");
        fs::write(&tree, text).unwrap();
    }

    let log = Log::start(&rank.folder, "GRAPH,INIT");
    let _tree = [set("NCCL_TOPO_FILE", &tree), set("NCCL_P2P_LEVEL", p2p_level)];
    rank.barrier();
    let (comm, news) = (rank.world(), log.news());
    // Ranks that share a GPU have no links.
    let has_links = gpus.len() == rank.size;
    assert_eq!(news.contains("plans are fitted"), has_links, "{news}");
    assert_eq!(news.contains("take P2P between"), has_links && p2p_level == "PXB", "{news}");
    for call in Call::REDUCTIONS.into_iter().chain([Call::Broadcast, Call::AllGather]) {
        for (seed, dtype) in [Type::Bf16, Type::F32, Type::I32].into_iter().enumerate() {
            let case = Case::of_bytes(call, dtype, 3 << 19, rank.size).varied(seed, rank.size);
            check(rank, &comm, [case, Case { op: Op::Sum, ..case }]);
        }
    }
}

/// The order of attributes means nothing.
fn words(xml: &str) -> Vec<&str> {
    let mut words = Vec::from_iter(xml.split([' ', '/', '>']));
    words.sort_unstable();
    words
}
