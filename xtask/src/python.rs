//! Builds the Python wheel, and tests it where it is installed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use which::which;
use xshell::{Shell, cmd};

use crate::target;

const PIP: [&str; 4] = ["-m", "pip", "--quiet", "--disable-pip-version-check"];
const TEST_PACKAGES: [&str; 5] = ["numpy", "packaging", "pytest", "mpi4py", "ml_dtypes"];

/// Makes a virtual environment of `$PYTHON`, and returns its interpreter.
pub(crate) fn environment(sh: &Shell, folder: &Path, options: &[&str]) -> Result<PathBuf> {
    let python = sh.var("PYTHON").unwrap_or("python3".to_owned());
    cmd!(sh, "{python} -m venv {options...} {folder}").run()?;
    Ok(folder.join("bin/python"))
}

pub(crate) fn pip<'a>(sh: &'a Shell, python: &Path) -> xshell::Cmd<'a> {
    cmd!(sh, "{python} {PIP...}")
}

/// Returns the wheel's path.
fn build_wheel(sh: &Shell, python: &Path) -> Result<PathBuf> {
    let folder = target("wheel");
    sh.remove_path(&folder)?;
    pip(sh, python).args(["wheel", "--no-deps", ".", "--wheel-dir"]).arg(&folder).run()?;
    Ok(sh.read_dir(&folder)?.remove(0))
}

pub(crate) fn test(sh: &Shell, not_run: &mut Vec<String>) -> Result<()> {
    let prepare = || {
        let python = environment(sh, &target("python"), &["--system-site-packages"])?;
        pip(sh, &python).arg("install").args(TEST_PACKAGES).run()?;
        anyhow::Ok(python)
    };
    let python = match prepare() {
        Err(_) if sh.var_os("CI").is_none() => {
            not_run
                .push("the Python tests: needs Python 3.10, its venv module, and pip".to_owned());
            return Ok(());
        }
        prepared => prepared?,
    };
    if which("mpirun").is_err() {
        not_run.push("the Python tests between processes: needs Open MPI".to_owned());
    }
    if pip(sh, &python).args(["show", "torch"]).quiet().ignore_stderr().run().is_err() {
        not_run.push("the tests with PyTorch: set PYTHON to a Python that has it".to_owned());
    }
    let wheel = build_wheel(sh, &python)?;
    pip(sh, &python).args(["install", "--no-deps", "--force-reinstall"]).arg(wheel).run()?;
    Ok(cmd!(sh, "{python} -m pytest --quiet").env("RCCL_BACKEND", "host").run()?)
}
