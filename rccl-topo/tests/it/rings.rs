//! The ring search, on machines whose best total is known and on random ones.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{AMD, INTEL, amd_gpu, assert_rings_fit, pci, system, topology, total};

fn linked(gpus: usize, has_link: impl Fn(usize, usize) -> bool) -> String {
    let gpu = |a| amd_gpu(a, (0..gpus).filter(|&b| has_link(a, b)));
    system(2, AMD, &[(0..gpus).map(gpu).collect()])
}

#[test]
fn rings_fill_the_links() {
    let mesh = |gpus| linked(gpus, |_, _| true);
    let switch = |first| pci(0x40 + first, &(amd_gpu(first, []) + &amd_gpu(first + 1, [])));
    for (name, xml, expected) in [
        ("no GPU", mesh(0), 0.0),
        ("a pair", mesh(2), 24.0),
        ("a mesh of 3", mesh(3), 2.0 * 24.0),
        ("a mesh of 4, which needs half links", mesh(4), 3.0 * 24.0),
        ("a mesh of 5", mesh(5), 4.0 * 24.0),
        ("a mesh of 6, which needs half links", mesh(6), 5.0 * 24.0),
        ("a mesh of 7", mesh(7), 6.0 * 24.0),
        ("a mesh of 8", mesh(8), 7.0 * 24.0),
        ("a mesh of 8 less a matching", linked(8, |a, b| a ^ b != 1), 6.0 * 24.0),
        ("a square", linked(4, |a, b| a % 2 != b % 2), 2.0 * 24.0),
        ("a star, which needs a GPU between", linked(4, |a, b| a == 0 || b == 0), 24.0),
        ("two switches", system(2, AMD, &[switch(0) + &switch(2)]), 24.0),
        ("two switches on Intel", system(2, INTEL, &[switch(0) + &switch(2)]), 20.0),
        (
            "four GPUs under a switch, without P2P",
            system(2, AMD, &[pci(0x50, &(switch(0) + &switch(2)))]),
            6.0,
        ),
        ("two sockets", system(2, AMD, &[switch(0), switch(2)]), 16.0),
    ] {
        let topology =
            topology(&xml, if name.ends_with("without P2P") { "NCCL_P2P_DISABLE=1" } else { "" });
        let rings = topology.rings();
        assert_rings_fit(&topology, &rings);
        assert_eq!(total(&rings), expected, "{name}: {rings:?}");
        assert_eq!(rings, topology.rings(), "{name} gives other rings the second time");
    }
}

#[test]
fn rings_stay_on_the_first_host() {
    let pair = |first| amd_gpu(first, []) + &amd_gpu(first + 1, []);
    let xml = system(2, AMD, &[pair(0), pair(2)]).replace("numaid=\"1\"", "host_hash=\"0xb\"");
    assert_eq!(topology(&xml, "").rings()[0].order, [0, 1]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_machine_has_rings_that_fit(
        places in prop::collection::vec((0..3usize, 0..2usize), 2..12),
        links in prop::collection::vec(prop::bool::weighted(0.3), 144),
        cpu in prop::sample::select(vec![AMD, INTEL]),
        settings in "|NCCL_P2P_DISABLE=1|NCCL_NVB_DISABLE=1|NCCL_P2P_LEVEL=NVL",
    ) {
        let gpu = |a: usize| amd_gpu(a, (0..places.len()).filter(|&b| links[a.min(b) * 12 + a.max(b)]));
        let switch = |socket, index| {
            let gpus = (0..places.len()).filter(|&rank| places[rank] == (socket, index)).map(gpu);
            pci(0x40 + 2 * socket + index, &gpus.collect::<String>())
        };
        let sockets = [0, 1, 2].map(|socket| switch(socket, 0) + &switch(socket, 1));
        let topology = topology(&system(2, cpu, &sockets), &settings);
        let rings = topology.rings();
        assert_rings_fit(&topology, &rings);
        // One ring gets at least an equal share, for each of its steps, of Intel's 10 GB/s.
        prop_assert!(total(&rings) >= 10.0 / places.len() as f64, "{:?}", rings);
    }
}
