//! Generates the C header.

use anyhow::{Result, anyhow, ensure};
use xshell::Shell;

use crate::root;

pub(crate) const PATH: &str = "rccl-capi/include/rccl.h";

pub(crate) fn run(sh: &Shell, check: bool) -> Result<()> {
    let capi = root().join("rccl-capi");
    let config = cbindgen::Config::from_file(capi.join("cbindgen.toml")).map_err(|e| anyhow!(e))?;
    let mut header = Vec::new();
    let builder = cbindgen::Builder::new().with_config(config).with_src(capi.join("src/lib.rs"));
    builder.generate()?.write(&mut header);
    if check {
        ensure!(sh.read_binary_file(PATH)? == header, "{PATH} is stale: run `cargo xtask header`");
    } else {
        sh.write_file(PATH, header)?;
    }
    Ok(())
}
