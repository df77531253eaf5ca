//! Runs every test that needs no GPU.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::kernels::{self, Images};
use crate::{
    bindings, dist, dist_tests, header, net_plugin, packaging, python, soft_roce, stand_in, target,
};

/// Arguments of `rccl-tests`: everything on two nodes, and then the other shapes.
const ACROSS_NODES: [&str; 5] = [
    "--layouts interleaved --ranks 4 --skip any_number",
    "--layouts tcp --ranks 4 kill::survivors",
    "--layouts tcp,pairs,last-apart,tcp-pairs --ranks 4 collectives::",
    "--layouts pairs,last-apart,tcp-pairs,apart --ranks 5 arithmetic::every_",
    "--layouts pairs --ranks 8 collectives::",
];

const SOAK_ACROSS_NODES: [&str; 3] = [
    "--layouts tcp,interleaved,pairs,last-apart,tcp-pairs,apart --ranks 4",
    "--layouts pairs --ranks 8",
    "--layouts tcp --ranks 2 --soak endurance::",
];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Part {
    /// The header, the vendors' declarations, and the crates' own tests, machine code included
    Crates,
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

/// The one build that all tests use. The kernels alone take minutes, so no second profile is made.
pub(crate) struct Build {
    pub(crate) tests: PathBuf,
    pub(crate) library: PathBuf,
    has_kernels: bool,
}

impl Build {
    pub(crate) fn all(sh: &Shell) -> Result<Self> {
        let has_kernels = kernels::configure(sh, Images::AtHand)?;
        dist::run(sh, Images::AtHand)?;
        cmd!(sh, "cargo build --release --workspace --exclude xtask").run()?;
        let (tests, library) = (target("release/rccl-tests"), target("dist/lib/librccl.so"));
        Ok(Self { tests, library, has_kernels })
    }
}

/// Runs the `chosen` parts, or all if there is none.
pub(crate) fn run(sh: &Shell, chosen: &[Part], soak: bool) -> Result<()> {
    sh.set_var("NCCL_SOCKET_IFNAME", "lo");
    let build = Build::all(sh)?;
    let not_run = vec!["the tests on a GPU: see docs/testing.md".to_owned()];
    let mut run = Run { sh, build: &build, soak, not_run };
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
    build: &'a Build,
    soak: bool,
    not_run: Vec<String>,
}

impl Run<'_> {
    fn skip(&mut self, what: &str) {
        self.not_run.push(what.to_owned());
    }

    fn part(&mut self, part: Part) -> Result<()> {
        let Self { sh, build: Build { tests, library, has_kernels }, soak, .. } = *self;
        match part {
            Part::Crates => {
                header::run(sh, true)?;
                bindings::run(sh)?;
                cmd!(sh, "cargo test --release --workspace --no-fail-fast").run()?;
                sh.cmd(target("release/examples/all_reduce")).run()?;
                stand_in::test_real_runtime(sh, &mut self.not_run)?;
            }
            Part::StandIn if !has_kernels => {
                self.skip("the stand-in and the machine code: needs the GPU kernels; run `cargo xtask kernels`");
            }
            Part::Dist => {
                let failures = dist_tests::run(sh, &mut self.not_run)?;
                ensure!(failures == 0, "{failures} tests of target/dist failed");
            }
            Part::Host => {
                cmd!(sh, "{tests} --library {library}").args(soak.then_some("--soak")).run()?;
            }
            Part::Nodes => {
                for selection in if soak { &SOAK_ACROSS_NODES[..] } else { &ACROSS_NODES } {
                    cmd!(sh, "{tests} --library {library}").args(selection.split(' ')).run()?;
                }
                net_plugin::test(sh, tests, library)?;
            }
            Part::SoftRoce if !soft_roce::is_possible(sh) => {
                self.skip("verbs on Soft-RoCE: `cargo xtask soft-roce` says what it needs");
            }
            Part::SoftRoce => soft_roce::test(sh, tests, library, &[])?,
            Part::StandIn => stand_in::test(sh, tests, library, soak)?,
            Part::Python => {
                let _built_already = sh.push_env("RCCL_DIST", target("dist"));
                python::test(sh, &mut self.not_run)?;
            }
        }
        Ok(())
    }
}
