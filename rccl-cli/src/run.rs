//! `rccl run`: an unmodified program, on this library instead of RCCL or NCCL.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const EXAMPLES: &str = "\
Examples:
  rccl run -- torchrun --nproc-per-node 8 train.py
  mpirun -n 16 rccl run -- ./all_reduce_perf -b 8 -e 1G -f 2
  NCCL_DEBUG=VERSION rccl run -- vllm serve MODEL    the log shows which library runs
  rccl run -- env                                    what it sets";

const LIBRARY: &str = "librccl.so.1";
/// Answers for NCCL's name, and forwards to the other.
const ALIAS: &str = "libnccl.so.2";

/// These clients open a library by its path, which preloading does not reach.
const PATH_VARIABLES: [&str; 4] =
    ["VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH", "SGLANG_DIFFUSION_NCCL_SO_PATH", "NCCL_LIBRARY"];

/// Run a program that was built for RCCL or NCCL on this library
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder with librccl.so.1 [default: the one that came with this command]
    #[arg(long, value_name = "FOLDER")]
    lib: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let folder = library_folder(args.lib)?;
    let has = |byte| folder.as_os_str().as_encoded_bytes().contains(&byte);
    ensure!(!has(b':'), "the loader cannot take a path with a colon: {}", folder.display());
    // LD_PRELOAD has no way to quote a space, but LD_LIBRARY_PATH needs none.
    let preloaded =
        [LIBRARY, ALIAS].map(|name| if has(b' ') { name.into() } else { folder.join(name) });

    let (program, arguments) = args.command.split_first().expect("clap requires one");
    let error = Command::new(program)
        .args(arguments)
        .env("LD_LIBRARY_PATH", list(&[folder.clone().into(), inherited("LD_LIBRARY_PATH")]))
        // Sanitizers and profilers have to stay first.
        .env("LD_PRELOAD", list(&[inherited("LD_PRELOAD"), env::join_paths(preloaded)?]))
        .envs(PATH_VARIABLES.map(|name| (name, folder.join(LIBRARY))))
        .exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

fn library_folder(chosen: Option<PathBuf>) -> Result<PathBuf> {
    let program = env::current_exe()?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    // The second is where `cargo run` finds what `cargo xtask dist` built.
    let folders = chosen
        .map_or_else(|| vec![prefix.join("lib"), prefix.join("dist/lib")], |folder| vec![folder]);
    let is_complete =
        |folder: &&PathBuf| [LIBRARY, ALIAS].iter().all(|name| folder.join(name).is_file());
    let folder = folders.iter().find(is_complete).with_context(|| {
        format!(
            "{} lacks {LIBRARY} or {ALIAS}; install the Python wheel, or run `cargo xtask dist` \
             and pass --lib target/dist/lib",
            folders[0].display()
        )
    })?;
    Ok(folder.canonicalize()?)
}

fn inherited(variable: &str) -> OsString {
    env::var_os(variable).unwrap_or_default()
}

/// The loader would take an empty entry for the working directory.
fn list(entries: &[OsString]) -> OsString {
    Vec::from_iter(entries.iter().filter(|entry| !entry.is_empty()).cloned()).join(OsStr::new(":"))
}
