//! Runs clang, a linker and ptxas. No vendor's headers or libraries are needed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub(crate) const TARGETS: [&str; 7] =
    ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_90"];

/// A fused multiply-add, a flushed subnormal or an overflow taken as impossible would each break
/// the agreement with the host.
const ARITHMETIC: [&str; 3] = ["-O3", "-ffp-contract=off", "-fwrapv"];
const DEVICE_ONLY: [&str; 5] = [
    "-std=c++20",
    "--offload-device-only",
    "-nogpuinc",
    "-nogpulib",
    "-fno-gpu-flush-denormals-to-zero",
];
/// ROCm 6.2 does not load version 6.
const CODE_OBJECT: &str = "-mcode-object-version=5";

pub(crate) struct Compiler {
    clang: String,
    ptxas: Option<String>,
}

impl Compiler {
    pub(crate) fn find(clang: Option<String>, ptxas: Option<String>) -> Option<Self> {
        let works = |line: &String| run(command(line).arg("--version")).is_ok();
        let versions = (18..=30).rev().map(|version| format!("clang-{version}"));
        let mut names = versions.chain(["amdclang", "clang"].map(String::from));
        let clang = clang.or_else(|| names.find(works))?;
        Some(Self { clang, ptxas: ptxas.or_else(|| Some("ptxas".to_owned()).filter(works)) })
    }

    /// Writes the images of one target into `out`, the one to prefer first.
    pub(crate) fn build(
        &self,
        source: &Path,
        target: &str,
        out: &Path,
    ) -> Result<Vec<PathBuf>, String> {
        let file = |extension: &str| out.join(target).with_extension(extension);
        let front_end = |language: &str| {
            let mut clang = command(&self.clang);
            clang.args(["-x", language]).args(ARITHMETIC).args(DEVICE_ONLY);
            clang.arg(format!("--offload-arch={target}")).arg(source);
            clang
        };
        if target.starts_with("gfx") {
            // By way of bitcode, because the direct route needs an lld beside clang.
            let bitcode = [CODE_OBJECT, "--no-gpu-bundle-output", "-emit-llvm", "-c", "-o"];
            let optimised_later = ["-Xclang", "-disable-llvm-passes"];
            run(front_end("hip").args(optimised_later).args(bitcode).arg(file("bc")))?;
            let mut back_end = command(&self.clang);
            back_end
                .args(["--target=amdgcn-amd-amdhsa", "-nogpulib", CODE_OBJECT])
                .args(ARITHMETIC);
            run(back_end
                .arg(format!("-mcpu={target}"))
                .arg("-c")
                .arg(file("bc"))
                .arg("-o")
                .arg(file("o")))?;
            let link = ["-flavor", "gnu", "-shared", "--no-undefined"];
            run(rust_lld()?.args(link).arg(file("o")).arg("-o").arg(file("hsaco")))?;
            return Ok(vec![file("hsaco")]);
        }

        run(front_end("cuda").args(["--cuda-feature=+ptx81", "-S", "-o"]).arg(file("ptx")))?;
        let mut images = Vec::new();
        if let Some(ptxas) = &self.ptxas {
            run(command(ptxas)
                .arg(format!("-arch={target}"))
                .arg(file("ptx"))
                .arg("-o")
                .arg(file("cubin")))?;
            images.push(file("cubin"));
        }
        // The newest PTX also serves chips that came after it. The driver reads up to a NUL.
        if images.is_empty() || target == TARGETS[TARGETS.len() - 1] {
            let text = fs::read(file("ptx")).map_err(|error| error.to_string())?;
            fs::write(file("ptx"), [text, vec![0]].concat()).map_err(|error| error.to_string())?;
            images.push(file("ptx"));
        }
        Ok(images)
    }
}

/// The linker that comes with Rust.
fn rust_lld() -> Result<Command, String> {
    let rustc = env::var("RUSTC").unwrap_or_else(|_| "rustc".to_owned());
    let libraries = run(Command::new(rustc).args(["--print", "target-libdir"]))?;
    Ok(Command::new(Path::new(libraries.trim()).with_file_name("bin").join("rust-lld")))
}

/// A program's path, or else words.
fn command(line: &str) -> Command {
    if Path::new(line).is_file() {
        return Command::new(line);
    }
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr))),
    }
}
