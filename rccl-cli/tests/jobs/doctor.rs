//! `rccl doctor`: on the host, on the stand-in for HIP, and on the real HIP runtime with no GPU.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::{assert_has, assert_refused, json, rccl, text};

/// The command on the HIP runtime in `folder`.
fn on_hip(folder: Option<PathBuf>, args: &str) -> Option<Command> {
    let Some(folder) = folder else {
        eprintln!("not run: needs a HIP runtime; see docs/amd.md");
        return None;
    };
    let mut command = rccl(args);
    command.env("RCCL_BACKEND", "hip").env("LD_LIBRARY_PATH", folder).env("STAND_IN_DEVICES", "2");
    Some(command)
}

pub(crate) fn on_stand_in(args: &str) -> Option<Command> {
    let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    on_hip(env::split_paths(&path).find(|folder| folder.ends_with("stand-in")), args)
}

fn transports(report: &Value) -> Vec<&str> {
    let trials = report["self_test"].as_array().unwrap();
    trials.iter().map(|trial| trial["transport"].as_str().unwrap()).collect()
}

#[test]
fn the_host_passes_over_each_transport_and_no_secret_is_shown() {
    let report = json(rccl("doctor").env("RCCL_SECRET", "swordfish").env("HSA_XNACK", "1"));
    assert_eq!(transports(&report), ["SHM", "SHM", "NET"]);
    assert_eq!(report["interfaces"], json!(["lo (127.0.0.1)"]));
    assert_eq!(report["settings"]["HSA_XNACK"], "1");
    assert!(!report.to_string().contains("swordfish"));
}

#[test]
fn a_bad_setting_or_a_missing_interface_fails_it() {
    assert_refused(rccl("doctor").env("NCCL_MAX_CTAS", "many"), "NCCL_MAX_CTAS=many");
    assert_refused(rccl("doctor --no-test").env("NCCL_SOCKET_IFNAME", "=nowhere0"), "nowhere0");
}

#[test]
fn a_rank_that_does_not_finish_is_killed() {
    let output = rccl("doctor --timeout 0").output().unwrap();
    assert!(!output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stdout), "rank 1 had not finished");
}

#[test]
fn amd_gpus_pass_over_each_transport() {
    let Some(mut doctor) = on_stand_in("doctor") else { return };
    let output = doctor.env("STAND_IN_ROCM", "6.4").env("NCCL_P2P_LEVEL", "SYS").output().unwrap();
    for line in [
        "HIP: ROCm 6.4, driver 60400000",
        "1: Stand-in for a GPU, gfx942, 0fed:a1:00.0, 20 compute units, FNUZ fp8",
        "over the best transport (P2P): passed",
        "over shared memory (SHM): passed",
        "over the network (NET): passed",
    ] {
        assert_has(&String::from_utf8_lossy(&output.stdout), line);
    }
}

#[test]
fn missing_peer_access_is_explained() {
    for (chip, link, expected) in [
        ("gfx942", "pcie", "all have peer access"),
        ("gfx942", "none", "no peer access to [1]: the runtime gives it no peer access"),
        ("gfx1100", "xgmi", "all have peer access"),
        ("gfx1100", "pcie", "no peer access to [1]: they are linked by PCIe, over which gfx1100"),
    ] {
        let Some(mut doctor) = on_stand_in("doctor --no-test") else { return };
        assert_has(&text(doctor.env("STAND_IN_CHIP", chip).env("STAND_IN_LINK", link)), expected);
    }
}

#[test]
fn a_call_that_fails_is_in_the_report() {
    let Some(mut doctor) = on_stand_in("doctor") else { return };
    let output = doctor.env("STAND_IN_FAIL", "hipModuleLoadData:1").output().unwrap();
    assert!(!output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stdout), "hipModuleLoadData failed with error 999");
}

#[test]
fn a_gpu_whose_runtime_is_too_old_is_not_passed_over() {
    let Some(mut doctor) = on_stand_in("doctor") else { return };
    doctor.env_remove("RCCL_BACKEND").env("STAND_IN_ROCM", "6.1");
    assert_refused(&mut doctor, "the hip runtime is too old");
}

/// The library asks for devices only once it has found all of its calls.
#[test]
fn the_real_runtime_has_every_call_and_says_that_it_has_no_device() {
    if Path::new("/dev/kfd").exists() {
        return eprintln!("not run: this machine has an AMD GPU");
    }
    let Some(mut doctor) = on_hip(env::var_os("REAL_HIP").map(PathBuf::from), "doctor --no-test")
    else {
        return;
    };
    assert_refused(&mut doctor, "the hip runtime finds no device; check HIP_VISIBLE_DEVICES");
    assert_has(&text(doctor.env_remove("RCCL_BACKEND")), "back end: host");
}
