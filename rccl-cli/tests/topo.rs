//! `rccl topo` as a user runs it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use quick_xml::events::Event;
use serde_json::{Value, json};

const MACHINE: &str = "../rccl-topo/tests/machines/four-gpus.xml";

fn run(settings: &[(&str, &str)], args: &[&str]) -> Output {
    let mut rccl = Command::new(env!("CARGO_BIN_EXE_rccl"));
    for name in rccl_topo::Settings::VARIABLES {
        rccl.env_remove(name);
    }
    rccl.envs(settings.iter().copied()).arg("topo").args(args).output().unwrap()
}

fn stdout(settings: &[(&str, &str)], args: &[&str]) -> String {
    let output = run(settings, args);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn report(settings: &[(&str, &str)], file: &[&str]) -> Value {
    serde_json::from_str(&stdout(settings, &[file, &["--json"]].concat())).unwrap()
}

fn write(folder: &Path, name: &str, text: &str) -> String {
    fs::write(folder.join(name), text).unwrap();
    folder.join(name).display().to_string()
}

#[test]
fn the_text_has_a_tree_paths_rings_and_warnings() {
    let text = stdout(&[], &[MACHINE]);
    for part in [
        "4 GPUs (full mesh), 3 NIC ports, 2 NUMA nodes\n",
        "   └─ GPU 3  gfx942, 0000:a3:00.0            PCIe 5 x8, 24 GB/s, narrow\n",
        "  GPU 1  XGMI 48  -        XGMI 48  XGMI 48\n",
        "  GPU 0  PIX 48*  PIX 48*  PHB 48\n",
        "6 rings of 24 GB/s, 144 GB/s in all\n",
        "  GPUs 2-3: no NIC is near",
    ] {
        assert!(text.contains(part), "{text}\nlacks {part}");
    }
}

#[test]
fn the_json_follows_the_settings() {
    let relayed = json!({"rank": 2, "nic": 0, "type": "PXN", "bw": 48, "gdr": true});
    for (name, value, pointer, expected) in [
        ("NCCL_NETDEVS_POLICY", "", "/gpus/0/nics", json!([0, 1])),
        ("NCCL_NETDEVS_POLICY", "", "/gpus/0/nic_cycle", json!([0, 1])),
        ("NCCL_NETDEVS_POLICY", "MAX:1", "/gpus/0/nic_cycle", json!([0])),
        (
            "NCCL_P2P_DISABLE",
            "0",
            "/gpu_paths/0",
            json!({"src": 0, "dst": 1, "type": "XGMI", "bw": 48, "p2p": true}),
        ),
        ("NCCL_P2P_DISABLE", "1", "/rings", json!([{"order": [0, 1, 2, 3], "bw": 16}])),
        ("NCCL_PXN_DISABLE", "0", "/nic_paths/6", relayed),
    ] {
        assert_eq!(
            report(&[(name, value)], &[MACHINE]).pointer(pointer),
            Some(&expected),
            "{name}={value}"
        );
    }
}

#[test]
fn the_configuration_file_counts_and_the_environment_beats_it() {
    let folder = tempfile::tempdir().unwrap();
    let file = ("NCCL_CONF_FILE", &*write(folder.path(), "a.conf", "NCCL_NETDEVS_POLICY=MAX:1\n"));
    let cycle = |settings: &[_]| report(settings, &[MACHINE])["gpus"][0]["nic_cycle"].clone();
    assert_eq!(cycle(&[file]), json!([0]));
    assert_eq!(cycle(&[file, ("NCCL_NETDEVS_POLICY", "ALL")]), json!([0, 1]));
}

#[test]
fn a_bad_setting_is_named_and_the_default_used() {
    let output = run(&[("NCCL_NETDEVS_POLICY", "MAX:0")], &[MACHINE]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("NCCL_NETDEVS_POLICY is \"MAX:0\""));
    assert_eq!(output.stdout, stdout(&[], &[MACHINE]).into_bytes());
}

#[test]
fn a_dump_shows_the_machine_again() {
    let folder = tempfile::tempdir().unwrap();
    let dump = &write(folder.path(), "dump.xml", "");
    for file in [&[MACHINE][..], &[]] {
        let first = report(&[("NCCL_TOPO_DUMP_FILE", dump)], file);
        assert_eq!(report(&[], &[dump]), first);
    }
}

#[test]
fn a_topo_file_of_another_machine_is_shown_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let xml = fs::read_to_string(MACHINE).unwrap().replace("0000:", "fffe:");
    let file = &write(folder.path(), "other.xml", &xml);
    assert_eq!(report(&[("NCCL_TOPO_FILE", file)], &[]), report(&[], &[file]));
}

#[test]
fn a_partial_file_is_shown_and_said_to_be_partial() {
    let folder = tempfile::tempdir().unwrap();
    let xml = r#"<system version="1"><cpu numaid="3"><pci busid="0000:0f:00.0" class="0x030200"/></cpu></system>"#;
    let file = &write(folder.path(), "skeleton.xml", xml);
    let text = stdout(&[], &[file]);
    assert!(text.contains("is partial") && text.contains("└─ GPU ?  0000:0f:00.0"), "{text}");
    assert_eq!(report(&[], &[file])["partial"], true);
}

#[test]
fn a_failure_names_the_file_and_the_fault() {
    let folder = tempfile::tempdir().unwrap();
    let cut = &write(folder.path(), "cut.xml", "<system version=\"2\">\n<cpu numa");
    let nowhere = &folder.path().join("no/where").display().to_string();
    for (settings, args, expected) in [
        (&[][..], &[&**cut][..], "cut.xml, line 2: tag not closed"),
        (&[("NCCL_TOPO_FILE", &**cut)], &[], "cut.xml, line 2: tag not closed"),
        (&[], &[nowhere], "no/where: No such file"),
        (&[], &[MACHINE, "--svg", nowhere], "no/where: No such file"),
        (&[("NCCL_TOPO_DUMP_FILE", nowhere)], &[MACHINE], "no/where: No such file"),
    ] {
        let output = run(settings, args);
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), &b""[..]));
        assert!(String::from_utf8_lossy(&output.stderr).contains(expected), "{output:?}");
    }
}

#[test]
fn drawings_show_every_device_and_keep_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let xml = fs::read_to_string(MACHINE).unwrap().replace("mlx5_0", "&lt;b>&quot;\\&amp;");
    let (file, picture) =
        (&write(folder.path(), "<b>.xml", &xml), &write(folder.path(), "m.svg", ""));

    let dot = stdout(&[], &[file, "--dot", "--svg", picture]);
    assert!(dot.contains(r#"label="NIC 0\n<b>\"\\&amp;, 400 Gb/s"#), "{dot}");
    // Ten links in the PCIe tree, six between the GPUs and one between the CPUs.
    assert_eq!(dot.matches(" -- ").count(), 17);

    let svg = fs::read_to_string(picture).unwrap();
    let (mut reader, mut elements) = (quick_xml::Reader::from_str(&svg), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => elements.push(tag.name().0.to_owned()),
            Event::Eof => break,
            _ => {}
        }
    }
    let count = |name| elements.iter().filter(|element| *element == name).count();
    // Twelve boxes on one background.
    assert_eq!([count("rect"), count("circle"), count("b")], [13, 4, 0]);
}

#[test]
fn the_picture_in_the_manual_is_current() {
    let folder = tempfile::tempdir().unwrap();
    let picture = &write(folder.path(), "m.svg", "");
    stdout(&[], &[MACHINE, "--svg", picture]);
    let current = fs::read(picture).unwrap() == fs::read("../docs/topology.svg").unwrap();
    assert!(current, "in rccl-cli, run: cargo run -- topo {MACHINE} --svg ../docs/topology.svg");
}
