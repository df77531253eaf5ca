//! Paths, P2P, GPU-direct RDMA and the choice of NIC, on small machines.

use rccl_topo::{Direction, NetdevsPolicy, PathType, Settings, Shape, Topology};

use crate::support::{
    AMD, FOUR_GPUS, INTEL, amd_gpu, gpu, gpu_path, nic, nic_path, pci, system, topology,
};

const NVSWITCH: &str = r#"<nvlink target="fffffff:ff:ff.0" count="6" tclass="0x068000"/>"#;

/// Ranks 0 and 1 share a switch, 2 is a switch further, 3 on the CPU and 4 on another.
fn pcie_tree(version: u32, cpu: &str) -> String {
    let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|rank| amd_gpu(rank, []));
    system(version, cpu, &[pci(0x40, &(pci(0x41, &(a + &b)) + &c)) + &d, e])
}

fn chain() -> String {
    system(2, AMD, &[amd_gpu(0, [1]) + &amd_gpu(1, [0, 2]), amd_gpu(2, [1, 3]) + &amd_gpu(3, [2])])
}

/// Two linked GPUs on two sockets, each with its own NIC.
fn rails(version: u32) -> String {
    let rail = |rank| pci(0x40 + rank, &(amd_gpu(rank, [0, 1]) + &nic(rank)));
    system(version, AMD, &[rail(0), rail(1)])
}

fn pair(chip: &str, links: &str) -> String {
    system(1, INTEL, &[gpu(0, chip, links) + &gpu(1, chip, links)])
}

#[test]
fn gpu_paths_have_type_bandwidth_and_a_p2p_verdict() {
    let broadcom = |subsystem| {
        format!(
            r#"vendor="0x1000" device="0xc030" subsystem_vendor="0x1000" subsystem_device="{subsystem}" class"#
        )
    };
    let flattened = pcie_tree(2, AMD)
        .replace("40:00.0\" class", &format!("40:00.0\" {}", broadcom("0x0072")))
        .replace("41:00.0\" class", &format!("41:00.0\" {}", broadcom("0x1003")));
    let side = |bus, other, rank| {
        pci(bus, &format!("{}<pcilink target=\"0000:{other}:00.0\"/>", amd_gpu(rank, [])))
    };
    let two_hosts = chain().replace("numaid=\"1\"", "numaid=\"0\" host_hash=\"0x2\"");
    for (xml, settings, to, path, p2p) in [
        (pcie_tree(2, AMD), "", 1, "PIX 24", true),
        (pcie_tree(2, AMD), "", 2, "PXB 24", true),
        (pcie_tree(2, AMD), "", 3, "PHB 24", true),
        (pcie_tree(2, AMD), "", 4, "SYS 16", true),
        (pcie_tree(2, INTEL), "", 3, "PHB 24", false),
        (pcie_tree(2, INTEL), "NCCL_P2P_LEVEL=sys", 4, "SYS 10", true),
        (pcie_tree(2, AMD), "NCCL_P2P_LEVEL=1", 2, "PHB 24", false),
        (pcie_tree(1, AMD), "", 3, "PHB 24", false),
        (system(1, AMD, &[amd_gpu(0, []), amd_gpu(1, [])]), "", 1, "SYS 16", true),
        (flattened, "", 2, "PIX 24", true),
        (system(1, INTEL, &[side(0x40, 41, 0), side(0x41, 40, 1)]), "", 1, "PXB 24", true),
        (chain(), "", 1, "XGMI 24", true),
        (chain(), "", 2, "NVB 24", true),
        (chain(), "", 3, "SYS 16", true),
        (chain(), "NCCL_NVB_DISABLE=1", 2, "SYS 16", true),
        (chain(), "NCCL_P2P_DISABLE=1 NCCL_P2P_LEVEL=SYS", 1, "PHB 24", false),
        (two_hosts, "", 2, "NET 0", false),
        (pair("sm=\"80\"", NVSWITCH), "", 1, "NVL 120", true),
        (pair("sm=\"90\"", &NVSWITCH.repeat(3)), "", 1, "NVL 370.8", true),
    ] {
        let topology = topology(&xml, settings);
        let decision = topology.p2p(topology.gpu(0).unwrap(), topology.gpu(to).unwrap());
        assert_eq!(
            (&*gpu_path(&topology, 0, to), decision.allowed),
            (path, p2p),
            "{settings} {xml}"
        );
    }
}

#[test]
fn a_refusal_names_the_level_and_its_source() {
    for (settings, why) in [
        ("", "PHB is beyond the default level for this CPU, PXB"),
        ("NCCL_P2P_LEVEL=PIX", "PHB is beyond NCCL_P2P_LEVEL, PIX"),
        ("NCCL_P2P_DISABLE=1", "NCCL_P2P_DISABLE is set"),
    ] {
        let topology = topology(&pcie_tree(2, INTEL), settings);
        assert_eq!(topology.p2p(&topology.gpus()[0], &topology.gpus()[3]).why, why);
    }
}

#[test]
fn shapes_are_told_apart() {
    for (xml, settings, shape) in [
        (system(2, AMD, &[]), "", Shape::Single),
        (system(2, AMD, &[amd_gpu(0, [])]), "", Shape::Single),
        (FOUR_GPUS.into(), "", Shape::FullMesh),
        (FOUR_GPUS.into(), "NCCL_P2P_DISABLE=1", Shape::PcieTree),
        (pair("sm=\"90\"", NVSWITCH), "", Shape::Switched),
        (chain(), "", Shape::PartialMesh),
        (pcie_tree(2, AMD), "", Shape::PcieTree),
    ] {
        assert_eq!(topology(&xml, settings).shape(), shape, "{settings} {xml}");
    }
}

#[test]
fn nic_paths_have_type_bandwidth_and_a_gdr_verdict() {
    let on_cpu = |version, cpu, gpu: String| system(version, cpu, &[gpu + &nic(0)]);
    let grace =
        on_cpu(1, "arch=\"arm64\"", gpu(0, "sm=\"90\"", "<c2c count=\"10\" bw=\"45000\"/>"));
    let rome = on_cpu(2, AMD, pci(0x40, &amd_gpu(0, []))).replace("191", "175");
    let guest = on_cpu(2, INTEL, gpu(0, "gcn=\"gfx942\"", "")).replace("0000:80", "0001:00");
    for (xml, settings, dev, expected) in [
        (rails(2), "", 0, "PIX 24*"),
        (rails(2), "", 1, "SYS 16"),
        (rails(2), "NCCL_NET_GDR_LEVEL=SYS", 1, "SYS 16*"),
        (rails(2), "NCCL_NET_GDR_LEVEL=LOC", 0, "PHB 24"),
        (rails(2).replace("200000\" gdr=\"1", "100000\" gdr=\"0"), "", 0, "PHB 12.5"),
        (rails(2), "NCCL_PXN_DISABLE=0", 1, "PXN 24*"),
        (rails(1), "", 1, "PXN 24*"),
        (grace.clone(), "", 0, "P2C 24*"),
        (grace, "NCCL_NET_GDR_C2C=0", 0, "PHB 24"),
        (rome.clone(), "", 0, "PHB 24"),
        (rome.replace("0000:80", "0000:08"), "", 0, "PHB 24*"),
        (guest.clone(), "", 0, "PHB 24"),
        (guest.replace("<system", "<system hyperv=\"1\""), "", 0, "PXB 24*"),
        (on_cpu(2, AMD, gpu(0, "gcn=\"gfx1250\"", "")), "", 0, "PXB 24*"),
    ] {
        assert_eq!(nic_path(&topology(&xml, settings), 0, dev), expected, "{settings} {xml}");
    }
}

#[test]
fn sends_use_gdr_unless_reads_are_slow_or_turned_off() {
    for (sm, links, settings, allowed) in [
        (70, "", "", false),
        (70, "", "NCCL_NET_GDR_READ=1", true),
        (70, NVSWITCH, "", true),
        (80, "", "", true),
        (80, "", "NCCL_NET_GDR_READ=0", false),
    ] {
        let gpus = [0, 1].map(|rank| gpu(rank, &format!("sm=\"{sm}\""), links)).concat();
        let topology = topology(&system(1, INTEL, &[pci(0x40, &(gpus + &nic(0)))]), settings);
        let send = topology.gdr(&topology.gpus()[0], &topology.ports()[0], Direction::Send);
        assert_eq!(send.allowed, allowed, "sm_{sm} {links} {settings}");
    }
}

#[test]
fn channels_cycle_through_the_nearest_nics() {
    for (version, nics, policy, cycles) in [
        (2, 3, "AUTO", "0 1 2"),
        (2, 3, "max:2", "01 12 20"),
        (2, 3, "ALL", "012 120 201"),
        (2, 3, "MAX:9", "012 120 201"),
        (2, 4, "AUTO", "01 23 12"),
        (2, 1, "ALL", "0 0 0"),
        (2, 0, "ALL", "  "),
        (2, 5, "MAX:1", "0 1 2"),
        (1, 4, "MAX:1", "0 2 1"),
    ] {
        let near = [0, 1, 2].map(|rank| amd_gpu(rank, [])).into_iter().chain((0..nics).map(nic));
        let far = if nics > 0 { nic(9) } else { String::new() };
        let topology = topology(
            &system(version, AMD, &[near.collect(), far]),
            &format!("NCCL_NETDEVS_POLICY={policy}"),
        );
        let cycle = |gpu| topology.nic_cycle(gpu).iter().map(|port| port.dev.to_string()).collect();
        let found: Vec<String> = topology.gpus().iter().map(cycle).collect();
        assert_eq!(found.join(" "), cycles, "version {version}, {nics} NICs, {policy}");
        let gpu = &topology.gpus()[1];
        assert_eq!(topology.nic(gpu, 6), topology.nic_cycle(gpu).first().copied());
    }
}

#[test]
fn a_fast_far_nic_beats_a_slow_near_one() {
    let topology = topology(&rails(2).replacen("200000", "10000", 1), "");
    assert_eq!(topology.nic(&topology.gpus()[0], 0).unwrap().dev, 1);
}

#[test]
fn a_route_follows_the_peers_rail_when_asked() {
    for (settings, peer_dev, port_and_proxy) in [
        ("", 1, (0, 0)),
        ("NCCL_CROSS_NIC=0", 1, (1, 0)),
        ("NCCL_CROSS_NIC=0", 7, (0, 0)),
        ("NCCL_PXN_DISABLE=0", 0, (0, 0)),
        ("NCCL_PXN_DISABLE=0", 1, (1, 1)),
        ("NCCL_PXN_DISABLE=0 NCCL_P2P_PXN_LEVEL=1", 1, (1, 1)),
        ("NCCL_PXN_DISABLE=0 NCCL_P2P_PXN_LEVEL=0", 1, (0, 0)),
        ("NCCL_PXN_DISABLE=0 NCCL_P2P_DISABLE=1", 1, (0, 0)),
    ] {
        let topology = topology(&rails(2), settings);
        let route = topology.route(&topology.gpus()[0], 0, peer_dev).unwrap();
        assert_eq!((route.port.dev, route.proxy.rank), port_and_proxy, "{settings} to {peer_dev}");
    }
}

#[test]
fn rccl_turns_pxn_on_in_large_jobs() {
    for (job_size, expected) in [(63, "SYS 16"), (64, "PXN 48*")] {
        let mut settings = Settings::default();
        settings.job_size = job_size;
        let topology = Topology::new(&FOUR_GPUS.parse().unwrap(), &settings).unwrap();
        assert_eq!(nic_path(&topology, 2, 0), expected);
    }
}

#[test]
fn a_bad_setting_is_named_and_changes_nothing() {
    let mut settings = Settings::default();
    for (name, value) in [
        ("NCCL_NETDEVS_POLICY", "MAX:0"),
        ("NCCL_NETDEVS_POLICY", "MAX:-1"),
        ("NCCL_NETDEVS_POLICY", "SOME"),
        ("NCCL_CROSS_NIC", "3"),
        ("NCCL_P2P_LEVEL", "NEAR"),
        ("NCCL_P2P_DISABLE", "maybe"),
        ("NCCL_DEBUG", "INFO"),
    ] {
        let message = settings.set(name, value).unwrap_err().to_string();
        assert!(message.starts_with(&format!("{name} is \"{value}\", but must be ")), "{message}");
    }
    Settings::VARIABLES.iter().for_each(|name| settings.set(name, " ").unwrap());
    assert_eq!(settings, Settings::default());

    settings.set("NCCL_NETDEVS_POLICY", " Max:2x\r").unwrap();
    settings.set("NCCL_P2P_LEVEL", "5").unwrap();
    assert_eq!(settings.netdevs_policy, NetdevsPolicy::Max(2.try_into().unwrap()));
    assert_eq!(settings.p2p_level, Some(PathType::Sys));
}
