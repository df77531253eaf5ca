//! What a developer repeats: `cargo xtask --help`.

mod bindings;
mod dist;
mod dist_tests;
mod exports;
mod header;
mod kernels;
mod net_plugin;
mod packaging;
mod python;
mod soft_roce;
mod stand_in;
mod test;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

use crate::kernels::Images;

/// Builds and tests RCCL in Rust.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile the kernels for every GPU, and list their sizes
    Kernels,
    /// Check the declarations of HIP's and CUDA's calls against the binding crates
    Bindings,
    /// Generate rccl-capi/include/rccl.h
    Header {
        /// Write nothing, and fail if the file is stale
        #[arg(long)]
        check: bool,
    },
    /// Build the libraries, headers and `rccl` command in target/dist
    Dist {
        /// Leave out the GPU kernels, and so fetch no compiler
        #[arg(long)]
        host_only: bool,
    },
    /// Build the Python wheel in target/wheel, install it in target/python, and test it
    Python,
    /// Install the last commit by pip and by cargo, outside the checkout, and use it
    Packaging,
    /// Run the tests of RDMA verbs on Soft-RoCE, in a qemu guest (see docs/network.md)
    SoftRoce {
        /// Run only the whole-system tests whose names hold one of these
        filters: Vec<String>,
    },
    /// Run the whole-system tests on a stand-in for the HIP runtime (see docs/amd.md)
    StandIn {
        /// For rccl-tests
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run every test that needs no GPU
    Test {
        /// Run only these parts
        parts: Vec<test::Part>,
        /// Run the long and the large tests at full size (needs about 18 GB)
        #[arg(long)]
        soak: bool,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(root());
    match task {
        Task::Kernels => kernels::run(&sh),
        Task::Bindings => bindings::run(&sh),
        Task::Header { check } => header::run(&sh, check),
        Task::Dist { host_only } => {
            dist::run(&sh, if host_only { Images::None } else { Images::All })
        }
        Task::Python => {
            let mut not_run = Vec::new();
            python::test(&sh, &mut not_run)?;
            not_run.iter().for_each(|what| println!("Not run: {what}"));
            Ok(())
        }
        Task::Packaging => packaging::run(&sh),
        Task::SoftRoce { filters } => soft_roce::run(&sh, &filters),
        Task::StandIn { arguments } => stand_in::run(&sh, &arguments),
        Task::Test { parts, soak } => test::run(&sh, &parts, soak),
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// A path in cargo's build folder.
fn target(path: &str) -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join(path)
}
