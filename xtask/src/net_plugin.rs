//! Runs whole-system tests through the network plugin of the transport's tests.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::target;

pub(crate) fn test(sh: &Shell, tests: &Path, library: &Path) -> Result<()> {
    let (source, plugin) = ("rccl-transport-net/tests/plugin.c", target("librccl-net-test.so"));
    cmd!(sh, "cc -shared -fPIC -DVERSION=11 {source} -o {plugin}").run()?;
    let run = cmd!(sh, "{tests} --library {library} --ranks 3 collectives::");
    let run = run.env("NCCL_NET", "Test11").env("NCCL_NET_PLUGIN", plugin);
    Ok(run.env("NCCL_P2P_DISABLE", "1").env("NCCL_SHM_DISABLE", "1").run()?)
}
