//! Environment variables, the configuration file and the log.

use std::path::{Path, PathBuf};
use std::{fs, process as std_process};

use super::{KIB, MIB, short_tour, tour};
use crate::case::{Call, Case, check};
use crate::harness::{Rank, Test, test};
use crate::reference::Type;
use crate::system::process::{Setting, set, unset};
use crate::system::{Comm, last_error};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(any_limit_on_blocks_gives_the_same_results),
        test!(results_are_the_same_without_p2p).in_one_node(),
        test!(NewProcesses, the_log_names_the_transport).ranks([2]).in_one_node(),
        test!(NewProcesses, the_environment_beats_the_configuration_file).ranks([2]),
        test!(NewProcesses, a_bad_tuning_value_is_named).ranks([2]),
    ]
}

fn any_limit_on_blocks_gives_the_same_results(rank: &Rank) {
    for limit in ["1", "3", "64"] {
        let _limit = set("NCCL_MAX_CTAS", limit);
        check(rank, &rank.world(), short_tour(rank.size));
    }
}

fn results_are_the_same_without_p2p(rank: &Rank) {
    let _disabled = set("NCCL_P2P_DISABLE", "1");
    check(rank, &rank.world(), tour(rank.size, &[8, 3 * KIB, 100 * KIB, 3 * MIB]));
}

/// Logs to a file a process, which is known only by the library's own expansion of its name.
pub(super) fn log_to_file(rank: &Rank) -> [Setting; 2] {
    [set("NCCL_DEBUG", "INFO"), set("NCCL_DEBUG_FILE", rank.folder.join("environment.%h.%p.log"))]
}

fn log_path(folder: &Path, stem: &str) -> PathBuf {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").expect("the host's name");
    let names = [host.trim(), host.trim().split('.').next().unwrap_or_default()];
    let [long, short] =
        names.map(|host| folder.join(format!("{stem}.{host}.{}.log", std_process::id())));
    if long.exists() { long } else { short }
}

pub(super) fn read_log(rank: &Rank, stem: &str) -> String {
    let path = log_path(&rank.folder, stem);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn all_reduce_and_broadcast(rank: &Rank, comm: &Comm) {
    let case = |call| Case::new(call, Type::F32, 100_001);
    check(rank, comm, [Call::AllReduce, Call::Broadcast].map(case));
}

fn the_log_names_the_transport(rank: &Rank) {
    let _log = log_to_file(rank);
    let disabled = set("NCCL_P2P_DISABLE", "1");
    all_reduce_and_broadcast(rank, &rank.world());
    let log = read_log(rank, "environment");
    assert!(log.contains("RCCL in Rust"), "no banner in:\n{log}");
    assert!(log.contains("via SHM") && !log.contains("via P2P"), "with P2P disabled:\n{log}");

    drop(disabled);
    if rank.device().is_gpu() {
        all_reduce_and_broadcast(rank, &rank.world());
        let log = &read_log(rank, "environment")[log.len()..];
        assert!(log.contains("via P2P") && !log.contains("via SHM"), "by default:\n{log}");
    }
}

/// Both ranks take the level from the file. Rank 1 also has a log's name in its environment.
fn the_environment_beats_the_configuration_file(rank: &Rank) {
    let file = rank.folder.join(format!("rank-{}.conf", rank.index));
    let log = rank.folder.join("file.%h.%p.log");
    let text = format!("# A comment\n\nNCCL_DEBUG=INFO\nNCCL_DEBUG_FILE={}\n", log.display());
    fs::write(&file, text).expect("writing the configuration");
    let _settings = [set("NCCL_CONF_FILE", file), unset("NCCL_DEBUG"), unset("NCCL_DEBUG_FILE")];
    let _override = (rank.index == 1)
        .then(|| set("NCCL_DEBUG_FILE", rank.folder.join("environment.%h.%p.log")));
    all_reduce_and_broadcast(rank, &rank.world());

    let [used, unused] = [["file", "environment"], ["environment", "file"]][rank.index];
    let log = read_log(rank, used);
    assert!(log.contains("NCCL INFO"), "the log of the {used} has no information:\n{log}");
    assert!(!log_path(&rank.folder, unused).exists(), "the log of the {unused} was written too");
}

fn a_bad_tuning_value_is_named(rank: &Rank) {
    let _log = log_to_file(rank);
    for (name, value, well_formed) in [
        ("NCCL_ALGO", "NVLS", true),
        ("NCCL_ALGO", "^Ring", true),
        ("NCCL_ALGO", "ring,tree;allreduce:tree", true),
        ("NCCL_ALGO", "bogus", false),
        ("NCCL_BUFFSIZE", "", true),
        ("NCCL_BUFFSIZE", "0x400000", true),
        ("NCCL_BUFFSIZE", "abc", false),
        ("NCCL_BUFFSIZE", "-1", false),
        ("NCCL_BUFFSIZE", "123456789012345678901234567890", false),
        ("NCCL_MAX_CTAS", "many", false),
    ] {
        let _setting = set(name, value);
        let earlier = fs::read(log_path(&rank.folder, "environment")).map_or(0, |log| log.len());
        let complaints = match Comm::init(rank.size, rank.id_from(0), rank.index) {
            Ok(comm) => {
                all_reduce_and_broadcast(rank, &comm);
                let log = &read_log(rank, "environment")[earlier..];
                log.lines().filter(|line| line.contains("WARN")).map(str::to_owned).collect()
            }
            Err(code) => {
                assert!(!well_formed, "{name}={value} gave {code:?}");
                vec![last_error()]
            }
        };
        let about_it = Vec::from_iter(complaints.iter().filter(|line| line.contains(name)));
        if well_formed {
            assert!(about_it.is_empty(), "{name}={value} is well formed, but: {about_it:#?}");
        } else {
            let is_named = about_it.iter().any(|line| line.contains(value));
            assert!(is_named, "{name}={value} is named nowhere in {complaints:#?}");
        }
    }
}
