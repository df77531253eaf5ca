//! Both versions of the interface, with the plugin in `tests/plugin.c`.

use std::collections::BTreeSet;
use std::process::{self, Command};
use std::sync::Mutex;
use std::{env, fs};

use rccl_transport_net::{Endpoint, Settings, VerbsSettings};

use crate::body::in_own_process;
use crate::gpu;
use crate::pair::{Pair, find, options, to};

const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

/// Compiles the plugin as `name`, and returns its path.
fn build(name: &str, definitions: &[&str]) -> String {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let (path, mut built) = (format!("{FOLDER}/{name}"), BUILT.lock().unwrap());
    if built.insert(path.clone()) {
        // Other processes of this test may have the old file open.
        let new = format!("{path}.{}", process::id());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plugin.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wall", "-Werror", source, "-o", &new]);
        assert!(compiler.args(definitions).status().unwrap().success());
        fs::rename(new, &path).unwrap();
    }
    path
}

fn version(number: u32) -> String {
    build(&format!("librccl-net-test{number}.so"), &[&format!("-DVERSION={number}")])
}

fn with(plugins: &str, network: Option<&str>) -> Settings {
    let verbs = VerbsSettings { disabled: true, ..VerbsSettings::default() };
    let (plugins, network) = (Some(plugins.to_owned()), network.map(str::to_owned));
    Settings { plugins, network, verbs, ..Settings::default() }
}

fn pair(number: u32, rails: &[usize]) -> Pair {
    Pair::on(&with(&version(number), Some(&format!("test{number}"))), rails)
}

mod v10 {
    crate::body::suite!(Some(super::pair(10, &[0, 1])));
}

mod v11 {
    crate::body::suite!(Some(super::pair(11, &[0, 1])));
}

#[test]
fn a_gpu_sees_what_it_received() {
    for number in [10, 11] {
        gpu::either_end_may_be_a_gpu(&pair(number, &[1]));
        gpu::the_cpu_never_copies_for_a_gpu(&pair(number, &[1]));
    }
}

#[test]
fn the_self_test_passes_only_where_bytes_arrive() {
    let pair = pair(11, &[0, 1, 2]);
    let file = |bytes| tempfile::tempfile().inspect(|file| file.set_len(bytes).unwrap()).unwrap();
    gpu::self_test(&pair, 1, None).unwrap();
    gpu::self_test(&pair, 1, Some(file(8192).into())).unwrap();
    for (rail, dma_buf, expected) in [
        (0, None, "Test11 cannot reach a GPU's memory"),
        (1, Some(file(1).into()), "error 5: the dma-buf is shorter than 8192 bytes"),
        (2, None, "the bytes did not arrive"),
    ] {
        let reason = gpu::self_test(&pair, rail, dma_buf).unwrap_err().to_string();
        assert!(reason.ends_with(expected), "{reason}");
    }
}

#[test]
fn devices_are_described_and_those_with_kernels_left_out() {
    let network = find(&with(&version(10), None)).unwrap();
    let nics = network.nics().iter().map(|nic| (&*nic.name, nic.speed, nic.may_reach_gpus));
    let speed = Some(25_000);
    assert!(nics.eq([("host0", speed, false), ("gpu1", speed, true), ("lossy2", speed, true)]));
}

#[test]
fn the_first_plugin_that_works_and_has_the_name_is_taken() {
    if !in_own_process(&[&format!("LD_LIBRARY_PATH={FOLDER}")]) {
        return;
    }
    let (_, _, broken) = (version(10), version(11), broken());
    build("libnccl-net-other.so", &["-DVERSION=10"]);
    for (plugins, name, expected) in [
        ("test10", None, "Test10"),
        ("librccl-net-test11.so", None, "Test11"),
        ("other", None, "Test10"),
        (&format!("absent, {broken},test11 ,test10"), None, "Test11"),
        ("test11,test10", Some("TEST10"), "Test10"),
        ("test11", Some("socket"), "Socket"),
        (&broken, None, "Socket"),
        ("None", None, "Socket"),
    ] {
        assert_eq!(find(&with(plugins, name)).unwrap().name(), expected, "{plugins}");
    }
}

fn broken() -> String {
    build("broken.so", &["-DVERSION=11", "-DBROKEN"])
}

#[test]
fn a_network_that_was_asked_for_says_why_it_is_missing() {
    let (old, empty) =
        (build("old.so", &["-DVERSION=9", "-w"]), ["-DVERSION=11", "-DDEVICES=0", "-w"]);
    for (plugins, name, expected) in [
        (
            broken(),
            "Test11",
            "init failed with error 2: no card in slots 1 2 3 4 -5 at 3.3 V, sorry",
        ),
        (old, "Test9", "it exports neither ncclNetPlugin_v11 nor ncclNetPlugin_v10"),
        (build("empty.so", &empty), "Test11", "it has no usable device"),
        (version(10), "Libfabric", "its name is Test10"),
        ("absent".to_owned(), "Test11", "libnccl-net-absent.so: cannot open shared object file"),
        ("none".to_owned(), "IB", "cannot use verbs: NCCL_IB_DISABLE is set"),
    ] {
        let reason = find(&with(&plugins, Some(name))).err().unwrap().to_string();
        let start = format!("NCCL_NET={name} is not available");
        assert!(reason.starts_with(&start) && reason.contains(expected), "{reason}");
    }
}

#[test]
fn ranks_on_different_networks_are_named() {
    let tcp = Endpoint::open(&options(1), find(&with("none", None)).unwrap(), &[0]).unwrap();
    let refusal = pair(10, &[0]).0[0].sender(to(1, 0), &tcp.address()).err().unwrap().to_string();
    assert!(
        refusal.starts_with("rank 1 uses the network Socket and rank 0 uses Test10"),
        "{refusal}"
    );
}
