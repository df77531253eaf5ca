//! Builds the stand-in for the HIP runtime, and runs the whole-system tests on it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::kernels::{self, Images};
use crate::{root, target};

const DEFAULT_CHIP: &str = "gfx942";

/// `cargo xtask stand-in`: the tests that `arguments` select, on a quick build of the library.
pub(crate) fn run(sh: &Shell, arguments: &[String]) -> Result<()> {
    let chip = sh.var("STAND_IN_CHIP").unwrap_or(DEFAULT_CHIP.to_owned());
    sh.set_var("RCCL_GPU_TARGETS", &chip);
    kernels::configure(sh, Images::AtHand)?;
    install(sh, &chip)?;
    cmd!(sh, "cargo build --package rccl-capi --package rccl-tests").run()?;
    let library = target("debug/librccl_capi.so");
    whole_system(sh, &target("debug/rccl-tests"), &library, &chip, arguments)
}

/// Runs `tests` on the stand-in, which has been installed for `chip`.
fn whole_system(
    sh: &Shell,
    tests: &Path,
    library: &Path,
    chip: &str,
    arguments: &[impl AsRef<std::ffi::OsStr>],
) -> Result<()> {
    let fnuz = (fp8_format(chip) == "fnuz").then_some("--fnuz");
    let run = cmd!(sh, "{tests} --library {library} --backend hip {fnuz...} {arguments...}");
    Ok(run.env("LD_LIBRARY_PATH", folder()).env("STAND_IN_CHIP", chip).run()?)
}

/// A program with this in `LD_LIBRARY_PATH` finds the stand-in before any real runtime.
fn folder() -> PathBuf {
    target("stand-in")
}

fn fp8_format(chip: &str) -> &'static str {
    if chip == "gfx942" { "fnuz" } else { "ocp" }
}

fn install(sh: &Shell, chip: &str) -> Result<()> {
    cmd!(sh, "cargo build --package rccl-hip-stand-in").run()?;
    for name in ["libamdhip64.so", "libamdhip64.so.7"] {
        let link = sh.create_dir(folder())?.join(name);
        if !link.is_symlink() {
            symlink("../debug/librccl_hip_stand_in.so", link)?;
        }
    }
    compile_kernels(sh, fp8_format(chip))
}

/// Compiles the kernels' source for the host, unless it is unchanged.
fn compile_kernels(sh: &Shell, format: &str) -> Result<()> {
    let (source, headers) = (root().join("rccl-hip-stand-in/emulator.cpp"), "rccl-kernels/hip");
    let library = folder().join(format!("libkernels-{format}.so"));
    let changed = |path: &PathBuf| fs::metadata(path).and_then(|file| file.modified()).ok();
    if sh.read_dir(headers)?.iter().chain([&source]).all(|file| changed(file) < changed(&library)) {
        return Ok(());
    }
    let clang = sh.var("RCCL_CLANG").ok().or_else(kernels::installed_clang);
    let clang = clang.context("the stand-in needs clang 20 or later: run `cargo xtask kernels`")?;
    let mut words = clang.split_whitespace();
    let (clang, object) = (words.next().unwrap_or_default(), library.with_extension("o"));
    let flags = "-std=c++20 -O2 -ffp-contract=off -fwrapv -fno-strict-aliasing -fno-exceptions \
                 -fPIC -fvisibility=hidden -Wno-pass-failed";
    let flags = flags.split_whitespace().chain((format == "fnuz").then_some("-DEMULATE_FNUZ"));
    // Without it, each conversion of a 16-bit float is a call.
    let f16c = (env::consts::ARCH == "x86_64").then_some("-mf16c");
    cmd!(sh, "{clang} {words...} {flags...} {f16c...} -I {headers} -c {source} -o {object}")
        .run()?;
    Ok(cmd!(sh, "cc -shared -Wl,--no-undefined {object} -o {library}").run()?)
}
