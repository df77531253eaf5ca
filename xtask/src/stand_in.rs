//! Builds the stand-in for the HIP runtime, and runs the whole-system tests on it.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::test::Build;
use crate::{kernels, root, target};

/// A machine for the stand-in to play, with a rank on each device.
#[derive(Clone, Copy, Debug)]
struct Machine {
    devices: usize,
    rocm: &'static str,
    chip: &'static str,
    link: &'static str,
}

const USUAL: Machine = Machine { devices: 4, rocm: "7.14", chip: "gfx942", link: "xgmi" };

/// Machines, and the arguments that select their tests.
fn matrix(soak: bool) -> Vec<(Machine, &'static str)> {
    let on = |devices, rocm| Machine { devices, rocm, ..USUAL };
    let over_pcie =
        (Machine { chip: "gfx1100", link: "pcie", ..on(2, "7.0") }, "arithmetic::every_");
    if !soak {
        let quick = "--skip endurance:: --skip buffers:: --skip arithmetic:: --skip any_number_of \
                     --skip every_size --skip failure:: --skip kill::chaos";
        let all_but_the_longest = "--skip every_alignment_works:: --skip every_size \
                                   --skip endurance:: --skip abort_from_another_thread";
        return vec![
            (USUAL, all_but_the_longest),
            (on(2, "6.2"), quick),
            (on(8, "7.0"), "every_spelling"),
            (on(8, "7.14"), "--layouts node,fours topology::routes"),
            over_pcie,
            (USUAL, "--layouts tcp,last-apart every_spelling"),
            (USUAL, "--layouts last-apart any_call_may"),
            (USUAL, "--layouts pairs arithmetic::every_"),
            (USUAL, "--layouts pairs point_to_point::"),
            (USUAL, "--layouts pairs streams::every_"),
            (USUAL, "--layouts pairs failure::a_mismatch"),
        ];
    }
    let all = ["6.2", "7.0", "7.14"].map(|rocm| [2, 4, 8].map(|devices| (on(devices, rocm), "")));
    let across_nodes = [
        (USUAL, "--layouts tcp,pairs,last-apart,interleaved --skip any_number_of"),
        (on(8, "7.14"), "--layouts pairs --skip any_number_of"),
        (on(9, "7.14"), "--soak copy_engines::a_large_batch"),
    ];
    all.into_iter()
        .flatten()
        .chain([(Machine { chip: "gfx950", ..USUAL }, ""), over_pcie])
        .chain(across_nodes)
        .collect()
}

/// `cargo xtask stand-in`: the tests that `arguments` select.
pub(crate) fn run(sh: &Shell, arguments: &[String]) -> Result<()> {
    let chip = sh.var("STAND_IN_CHIP").unwrap_or(USUAL.chip.to_owned());
    let Build { tests, library, .. } = Build::all(sh)?;
    install(sh, &chip)?;
    Ok(whole_system(sh, &tests, &library, &chip).args(arguments).run()?)
}

/// The part of `cargo xtask test` that needs the stand-in. `library` has every chip's kernels.
pub(crate) fn test(sh: &Shell, tests: &Path, library: &Path, soak: bool) -> Result<()> {
    install(sh, USUAL.chip)?;
    // With `--workspace`, these are the programs that are built already.
    for test in [
        "--test gpu",
        "--test connectors a_copy_engine",
        "--test jobs doctor::",
        "--test jobs on_a_gpu",
        "--test failures",
    ] {
        let soak = (soak && test.ends_with("failures")).then_some("--soak");
        let test = test.split(' ');
        cmd!(sh, "cargo test --release --workspace {test...} -- {soak...}")
            .envs(environment())
            .run()?;
    }
    for (machine @ Machine { devices, rocm, chip, link }, selection) in matrix(soak) {
        println!("On the stand-in, as {machine:?}");
        install(sh, chip)?;
        whole_system(sh, tests, library, chip)
            .envs([("STAND_IN_ROCM", rocm), ("STAND_IN_LINK", link)])
            .env("STAND_IN_DEVICES", devices.to_string())
            .arg(format!("--ranks={devices}"))
            .args(selection.split_whitespace())
            .run()?;
    }
    Ok(())
}

/// What the stand-in cannot show: that AMD's own library has the calls. It needs no GPU.
pub(crate) fn test_real_runtime(sh: &Shell, not_run: &mut Vec<String>) -> Result<()> {
    let libraries = target("rocm/lib");
    if !libraries.exists() {
        not_run.push("loading the real HIP runtime: see docs/amd.md".to_owned());
        return Ok(());
    }
    let test = cmd!(sh, "cargo test --release --workspace --test jobs doctor::the_real_runtime");
    Ok(test.env("REAL_HIP", libraries).run()?)
}

fn whole_system<'a>(sh: &'a Shell, tests: &Path, library: &Path, chip: &str) -> Cmd<'a> {
    let fnuz = (fp8_format(chip) == "fnuz").then_some("--fnuz");
    let run = cmd!(sh, "{tests} --library {library} --backend hip {fnuz...}");
    run.envs(environment()).env("STAND_IN_CHIP", chip)
}

/// Its devices are not in sysfs, so without a level the host's CPU would decide about P2P.
fn environment() -> [(&'static str, OsString); 2] {
    [("LD_LIBRARY_PATH", folder().into()), ("NCCL_P2P_LEVEL", "SYS".into())]
}

/// A program with this in `LD_LIBRARY_PATH` finds the stand-in before any real runtime.
fn folder() -> PathBuf {
    target("stand-in")
}

fn fp8_format(chip: &str) -> &'static str {
    if chip == "gfx942" { "fnuz" } else { "ocp" }
}

fn install(sh: &Shell, chip: &str) -> Result<()> {
    for name in ["libamdhip64.so", "libamdhip64.so.7"] {
        let link = sh.create_dir(folder())?.join(name);
        if !link.is_symlink() {
            symlink("../release/librccl_hip_stand_in.so", link)?;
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
