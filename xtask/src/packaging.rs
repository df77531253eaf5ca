//! Installs the last commit in every way that the docs offer, outside the checkout, and uses it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::python::{environment, pip};
use crate::{root, target};

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let commit = cmd!(sh, "git rev-parse HEAD").read()?;
    let url = format!("file://{}", root().display());
    let (sh, scratch) = (sh.clone(), sh.create_temp_dir()?);
    sh.change_dir(scratch.path());
    sh.set_var("RCCL_BACKEND", "host");
    sh.set_var("NCCL_SOCKET_IFNAME", "lo");
    // Only other people's crates are reused from one build to the next.
    sh.set_var("CARGO_TARGET_DIR", target("packaging"));

    let wheel = pip_installs_from_git(&sh, &format!("git+{url}@{commit}"))?;
    let prefix = the_wheel_installs(&sh, &wheel)?;
    c_programs_build(&sh, &prefix)?;

    cmd!(sh, "cargo install --quiet --locked --git {url} --rev {commit} --root cargo rccl-cli")
        .run()?;
    expect(cmd!(sh, "cargo/bin/rccl bench -e 1M"), ": 0 OK")?;
    a_crate_needs_only_rccl_topo(&sh, &url, &commit)?;
    println!("Every way to install has worked.");
    Ok(())
}

fn expect(command: Cmd, wanted: &str) -> Result<()> {
    let output = command.read()?;
    ensure!(output.contains(wanted), "`{command}` printed {output:?}, without {wanted:?}");
    println!("ok: {command}");
    Ok(())
}

fn use_python(sh: &Shell, python: &Path) -> Result<()> {
    let (example, rccl) =
        (root().join("examples/python/all_reduce.py"), python.with_file_name("rccl"));
    expect(cmd!(sh, "{python} {example}"), "every sum is right")?;
    expect(cmd!(sh, "{rccl} bench -e 1M"), ": 0 OK")
}

/// Returns the wheel that pip made on the way.
fn pip_installs_from_git(sh: &Shell, url: &str) -> Result<PathBuf> {
    let python = environment(sh, &sh.current_dir().join("from-git"), &[])?;
    // pip keeps what it builds from a fixed commit in its cache.
    let cache = ["--cache-dir", "pip-cache"];
    pip(sh, &python).args(cache).args(["install", url]).run()?;
    use_python(sh, &python)?;
    pip(sh, &python).args(cache).args(["wheel", "--no-deps", "--wheel-dir", "wheel", url]).run()?;
    Ok(sh.read_dir("wheel")?.remove(0))
}

/// Returns where the library and its headers now are.
fn the_wheel_installs(sh: &Shell, wheel: &Path) -> Result<PathBuf> {
    let python = environment(sh, &sh.current_dir().join("from-wheel"), &[])?;
    pip(sh, &python).arg("install").arg(wheel).run()?;
    use_python(sh, &python)?;
    Ok(cmd!(sh, "{python} -c 'import rccl; print(rccl.PREFIX)'").read()?.into())
}

fn c_programs_build(sh: &Shell, prefix: &Path) -> Result<()> {
    let (project, lib) = (root().join("examples/c"), prefix.join("lib"));
    let flags = cmd!(sh, "pkg-config --cflags --libs rccl")
        .env("PKG_CONFIG_PATH", lib.join("pkgconfig"))
        .read()?;
    cmd!(sh, "cc {project}/all_reduce.c -o example").args(flags.split_whitespace()).run()?;
    expect(cmd!(sh, "./example").env("LD_LIBRARY_PATH", &lib), "every sum is right")?;

    cmd!(sh, "cmake -S {project} -B cmake -DCMAKE_PREFIX_PATH={prefix}").read()?;
    cmd!(sh, "cmake --build cmake").read()?;
    expect(cmd!(sh, "cmake/all_reduce"), "every sum is right")
}

fn a_crate_needs_only_rccl_topo(sh: &Shell, url: &str, commit: &str) -> Result<()> {
    cmd!(sh, "cargo new --quiet --vcs none count-gpus").run()?;
    let _inside = sh.push_dir("count-gpus");
    sh.copy_file(root().join("xtask/fixtures/count_gpus.rs"), "src/main.rs")?;
    cmd!(sh, "cargo add --quiet rccl-topo --git {url} --rev {commit}").run()?;
    let machine = root().join("rccl-topo/tests/machines/four-gpus.xml");
    expect(cmd!(sh, "cargo run --quiet --release -- {machine}"), "4 GPUs")?;
    let crates = cmd!(sh, "cargo tree --prefix none").read()?;
    let ours = crates.lines().filter(|line| line.starts_with("rccl")).count();
    ensure!(ours == 1, "rccl-topo brings other crates of ours:\n{crates}");
    Ok(())
}
