//! Compares rccl-device's declarations of the vendors' calls with those of the binding crates.

use anyhow::Result;
use xshell::{Shell, cmd};

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let check =
        cmd!(sh, "cargo clippy --package rccl-device --features check-bindings -- -D warnings");
    // The first lets hip-sys build without ROCm's headers. The second picks ROCm 7.14.
    Ok(check.env("DOCS_RS", "1").env("CUBECL_HIP_SYS_HIP_VERSION_OVERRIDE", "60850").run()?)
}
