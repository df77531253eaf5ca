//! Lays out `target/dist`, which can be moved anywhere.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::kernels::{self, Images};
use crate::{exports, header, target};

/// The version that the header states.
const ABI_VERSION: &str = "2.27.7";

pub(crate) fn run(sh: &Shell, images: Images) -> Result<()> {
    kernels::configure(sh, images)?;
    cmd!(sh, "cargo build --release --package rccl-capi --package rccl-cli").run()?;

    let dist = target("dist");
    // New files, and not new contents: a running job may have the old ones mapped.
    sh.remove_path(&dist)?;
    let lib = sh.create_dir(dist.join("lib"))?;
    sh.copy_file(target("release/librccl_capi.so"), lib.join("librccl.so.1"))?;
    build_libnccl(sh, &lib)?;
    symlink("librccl.so.1", lib.join("librccl.so"))?;
    symlink("libnccl.so.2", lib.join("libnccl.so"))?;
    sh.copy_file(target("release/rccl"), sh.create_dir(dist.join("bin"))?)?;

    // nccl.h is a whole copy, since build scripts search its text for the version.
    for (source, path) in [
        (header::PATH, "include/rccl/rccl.h"),
        (header::PATH, "include/nccl.h"),
        ("xtask/package/rccl.pc", "lib/pkgconfig/rccl.pc"),
        ("xtask/package/rccl-config.cmake", "lib/cmake/rccl/rccl-config.cmake"),
        ("xtask/package/rccl-config-version.cmake", "lib/cmake/rccl/rccl-config-version.cmake"),
    ] {
        sh.write_file(dist.join(path), sh.read_file(source)?.replace("@VERSION@", ABI_VERSION))?;
    }
    let targets = sh.var("RCCL_GPU_TARGETS").unwrap_or("those that compile".to_owned());
    println!("wrote {}; GPU kernels: {targets}", dist.display());
    Ok(())
}

/// libnccl.so.2 is an ELF filter: a linker sees its symbols, and the loader takes each of them from
/// the librccl.so.1 beside it. So a process has one copy of the library under any name.
fn build_libnccl(sh: &Shell, lib: &Path) -> Result<()> {
    let stubs: String = exports::of(sh, &lib.join("librccl.so.1"))?
        .iter()
        .map(|name| format!("void {name}(void) {{ __builtin_trap(); }}\n"))
        .collect();
    let output = lib.join("libnccl.so.2");
    let flags = "-Wl,-soname,libnccl.so.2,--filter,librccl.so.1,-rpath,$ORIGIN";
    Ok(cmd!(sh, "cc -shared -fPIC -nostdlib -s -x c - -o {output} {flags}").stdin(stubs).run()?)
}
