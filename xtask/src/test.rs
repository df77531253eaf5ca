//! Runs every test that needs no GPU.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::kernels::{self, Images};
use crate::{
    bindings, dist, dist_tests, header, net_plugin, packaging, python, soft_roce, stand_in, target,
};

/// Arguments of `rccl-tests`: everything over TCP and on two nodes, and then the other shapes.
const ACROSS_NODES: [&str; 4] = [
    "--layouts tcp,interleaved --ranks 4 --skip any_number",
    "--layouts pairs,last-apart,tcp-pairs --ranks 4 collectives::",
    "--layouts pairs,last-apart,tcp-pairs,apart --ranks 5 arithmetic::",
    "--layouts pairs --ranks 8 collectives::",
];

pub(crate) fn run(sh: &Shell, soak: bool) -> Result<()> {
    let mut not_run = vec!["the tests on a GPU: see docs/testing.md".to_owned()];
    let has_kernels = kernels::configure(sh, Images::AtHand)?;
    if !has_kernels {
        not_run
            .push("the GPU kernels and the stand-in for HIP: run `cargo xtask kernels`".to_owned());
    }
    if !soak {
        not_run.push(
            "the full forms of the long and the large tests, and packaging: needs --soak"
                .to_owned(),
        );
    }

    sh.set_var("NCCL_SOCKET_IFNAME", "lo");
    header::run(sh, true)?;
    bindings::run(sh)?;
    cmd!(sh, "cargo test --workspace").run()?;
    cmd!(sh, "cargo run --quiet --package rccl --example all_reduce").run()?;
    stand_in::test_real_runtime(sh, &mut not_run)?;
    dist::run(sh, Images::AtHand)?;
    let failures = dist_tests::run(sh, &mut not_run)?;
    ensure!(failures == 0, "{failures} tests of target/dist failed");

    let (library, flag) = (target("dist/lib/librccl.so"), soak.then_some("--soak"));
    cmd!(sh, "cargo run --release --package rccl-tests -- --library {library} {flag...}").run()?;
    let tests = target("release/rccl-tests");
    for selection in ACROSS_NODES {
        cmd!(sh, "{tests} --library {library}").args(selection.split(' ')).run()?;
    }
    net_plugin::test(sh, &tests, &library)?;
    if soft_roce::is_possible(sh) {
        soft_roce::test(sh, &tests, &library, &[])?;
    } else {
        not_run.push("verbs on Soft-RoCE: `cargo xtask soft-roce` says what it needs".to_owned());
    }
    if has_kernels {
        stand_in::test(sh, &library, soak)?;
    }

    python::test(sh, &mut not_run)?;
    if soak {
        packaging::run(sh)?;
    }

    println!("Everything that ran has passed. Not run:");
    not_run.iter().for_each(|what| println!("- {what}"));
    Ok(())
}
