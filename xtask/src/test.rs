//! Runs every test that needs no GPU.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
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

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Part {
    /// The header, the vendors' declarations, and each crate's own tests
    Crates,
    /// The rules for the kernels' machine code
    MachineCode,
    /// C and C++ programs that use target/dist
    Dist,
    /// The whole-system tests on the host
    Host,
    /// The same across nodes, and through a network plugin
    Nodes,
    /// Verbs, in a qemu guest
    SoftRoce,
    /// The HIP back end, on the stand-in
    StandIn,
    /// The wheel
    Python,
}

/// Runs the `chosen` parts, or all if there is none.
pub(crate) fn run(sh: &Shell, chosen: &[Part], soak: bool) -> Result<()> {
    sh.set_var("NCCL_SOCKET_IFNAME", "lo");
    let has_kernels = kernels::configure(sh, Images::AtHand)?;
    dist::run(sh, Images::AtHand)?;
    cmd!(sh, "cargo build --release --package rccl-tests").run()?;

    // The kernels take minutes to compile, and debug builds run only the stand-in's.
    let debug = sh.clone();
    if has_kernels {
        debug.set_var("RCCL_GPU_TARGETS", stand_in::USUAL_CHIP);
    }
    let not_run = vec!["the tests on a GPU: see docs/testing.md".to_owned()];
    let mut run = Run { sh, debug: &debug, has_kernels, soak, not_run };
    for &part in Part::value_variants() {
        if chosen.is_empty() || chosen.contains(&part) {
            let start = Instant::now();
            run.part(part).with_context(|| format!("{part:?} failed"))?;
            println!("{part:?} took {} s", start.elapsed().as_secs());
        } else {
            run.not_run.push(format!("{part:?}: not chosen"));
        }
    }
    if !soak {
        run.skip("the full forms of the long and the large tests, and packaging: needs --soak");
    } else if chosen.is_empty() {
        packaging::run(sh)?;
    }

    println!("Everything that ran has passed. Not run:");
    run.not_run.iter().for_each(|what| println!("- {what}"));
    Ok(())
}

struct Run<'a> {
    sh: &'a Shell,
    /// For cargo's dev profile.
    debug: &'a Shell,
    has_kernels: bool,
    soak: bool,
    not_run: Vec<String>,
}

impl Run<'_> {
    fn skip(&mut self, what: &str) {
        self.not_run.push(what.to_owned());
    }

    fn part(&mut self, part: Part) -> Result<()> {
        let Self { sh, debug, soak, .. } = *self;
        let (tests, library) = (target("release/rccl-tests"), target("dist/lib/librccl.so"));
        match part {
            Part::Crates => {
                header::run(sh, true)?;
                bindings::run(sh)?;
                cmd!(debug, "cargo test --workspace --no-fail-fast").run()?;
                cmd!(debug, "cargo run --quiet --example all_reduce").run()?;
                stand_in::test_real_runtime(debug, &mut self.not_run)?;
            }
            Part::MachineCode | Part::StandIn if !self.has_kernels => {
                self.skip(&format!("{part:?}: needs the GPU kernels; run `cargo xtask kernels`"));
            }
            Part::MachineCode => {
                cmd!(sh, "cargo test --release --package rccl-kernels --test machine_code")
                    .run()?;
            }
            Part::Dist => {
                let failures = dist_tests::run(sh, &mut self.not_run)?;
                ensure!(failures == 0, "{failures} tests of target/dist failed");
            }
            Part::Host => {
                cmd!(sh, "{tests} --library {library}").args(soak.then_some("--soak")).run()?;
            }
            Part::Nodes => {
                for selection in ACROSS_NODES {
                    cmd!(sh, "{tests} --library {library}").args(selection.split(' ')).run()?;
                }
                net_plugin::test(sh, &tests, &library)?;
            }
            Part::SoftRoce if !soft_roce::is_possible(sh) => {
                self.skip("verbs on Soft-RoCE: `cargo xtask soft-roce` says what it needs");
            }
            Part::SoftRoce => soft_roce::test(debug, &tests, &library, &[])?,
            Part::StandIn => stand_in::test(debug, &tests, &library, soak)?,
            Part::Python => python::test(sh, &mut self.not_run)?,
        }
        Ok(())
    }
}
