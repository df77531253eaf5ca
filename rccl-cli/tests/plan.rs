//! `rccl plan` as a user runs it.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

const MACHINE: &str = "../rccl-topo/tests/machines/four-gpus.xml";

fn run(settings: &[(&str, &str)], args: &[&str]) -> Output {
    let mut rccl = Command::new(env!("CARGO_BIN_EXE_rccl"));
    rccl.env_clear().envs(settings.iter().copied()).arg("plan").args(args).output().unwrap()
}

fn report(settings: &[(&str, &str)], args: &[&str]) -> Value {
    let output = run(settings, &[args, &["--json"]].concat());
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The test machine, without the lines that hold `part`.
fn without(part: &str) -> tempfile::NamedTempFile {
    let (text, file) =
        (fs::read_to_string(MACHINE).unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, String::from_iter(text.lines().filter(|line| !line.contains(part)))).unwrap();
    file
}

#[test]
fn the_text_has_every_collective_and_says_that_it_is_modelled() {
    let text = String::from_utf8(run(&[], &[MACHINE]).stdout).unwrap();
    assert!(text.contains("Modelled from the plans"), "{text}");
    assert_eq!(text.matches("busiest link").count(), 8, "{text}");
    assert!(text.contains("1 GiB  TwoShot"), "{text}");
}

#[test]
fn a_full_mesh_is_filled_and_then_its_nics_are_the_limit() {
    let rows = |nodes| {
        let report = report(&[], &[MACHINE, "all_reduce", "--sizes", "8,64G", "--nodes", nodes]);
        assert_eq!(report["modelled"], true);
        report["rows"].clone()
    };
    let (one, many) = (rows("1"), rows("100"));
    assert_eq!([&one[0]["algorithm"], &one[1]["algorithm"]], ["OneShot", "TwoShot"]);
    assert_eq!(one[1]["bus_bandwidth"].as_f64().unwrap().round(), 3.0 * 48.0);
    assert_eq!(one[1]["busiest_link"], "GPU 0 to GPU 1, 48 GB/s");
    assert_eq!([&many[0]["algorithm"], &many[1]["algorithm"]], ["Doubling", "Halving"]);
    assert!(many[1]["bus_bandwidth"].as_f64().unwrap() < 3.0 * 48.0);
}

#[test]
fn reducing_rings_are_offered_and_taken_only_on_request() {
    let tree = without("<xgmi");
    let args = [tree.path().to_str().unwrap(), "all_reduce", "--sizes", "1G"];
    let p2p = ("NCCL_P2P_LEVEL", "SYS");
    let [fixed, free] = ["0", "1"].map(|on| report(&[p2p, ("RCCL_REDUCING_RINGS", on)], &args));
    let rate = |report: &Value, field: &str| report["rows"][0][field].as_f64().unwrap();
    assert!(fixed["notes"][0].as_str().unwrap().contains("RCCL_REDUCING_RINGS=1"), "{fixed}");
    assert!(rate(&fixed, "bus_bandwidth") < rate(&free, "bus_bandwidth"));
    let promised = rate(&fixed, "bus_bandwidth_with_reducing_rings");
    assert!((promised - rate(&free, "bus_bandwidth")).abs() < 1e-9);
    assert_eq!(free["notes"], Value::Array(Vec::new()));
}

#[test]
fn what_cannot_be_modelled_is_named() {
    let no_nic = without("<net ");
    for (args, cause) in [
        (&[no_nic.path().to_str().unwrap(), "--nodes", "2"][..], "no NIC"),
        (&[MACHINE, "--nodes", "0"], "--nodes"),
        (&[MACHINE, "--nodes", "4000000000"], "up to 131072"),
        (&[MACHINE, "sendrecv"], "no algorithm"),
        (&[MACHINE, "-d", "all"], "name one"),
        (&["absent.xml"], "absent.xml"),
    ] {
        let output = run(&[], args);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{args:?}: {said}");
    }
}
