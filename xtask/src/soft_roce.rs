//! Runs the tests of verbs in a qemu guest, whose kernel emulates RoCE ports.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::test::Build;
use crate::{root, target};

const PACKAGES: &str = "qemu-system-x86 busybox-static ibverbs-providers iproute2";
const PROVIDERS: &str = "/usr/lib/x86_64-linux-gnu/libibverbs";
/// In the order in which they load.
const MODULES: [&str; 7] =
    ["crc32_generic", "ib_core", "ib_uverbs", "udp_tunnel", "ip6_udp_tunnel", "rdma_rxe", "dummy"];
/// Every collective, and sends. The guest moves only some tens of megabytes a second.
const QUICK: [&str; 3] =
    ["collectives::every_spelling", "collectives::copies", "messages_match_in_order"];
const SECONDS: &str = "900";

/// Whether this machine has what the guest is made of.
pub(crate) fn is_possible(sh: &Shell) -> bool {
    let packages = PACKAGES.split(' ');
    cmd!(sh, "dpkg --status {packages...}").quiet().ignore_stdout().ignore_stderr().run().is_ok()
}

/// `cargo xtask soft-roce`: [`test`], after a build.
pub(crate) fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    ensure!(is_possible(sh), "the guest needs Debian on x86-64, with {PACKAGES}");
    let Build { tests, library, .. } = Build::all(sh)?;
    test(sh, &tests, &library, filters)
}

/// Runs the whole-system `tests` that `filters` select, with all data over verbs. With no filter,
/// it runs the transport's own tests and the [`QUICK`] ones.
pub(crate) fn test(sh: &Shell, tests: &Path, library: &Path, filters: &[String]) -> Result<()> {
    let (guest, mut job) = (Guest::new(sh)?, String::new());
    let mut filters = Vec::from_iter(filters.iter().map(String::as_str));
    if filters.is_empty() {
        guest.add(&transport_tests(sh)?, "transport-tests")?;
        job += "RCCL_TEST_SOFT_ROCE=1 RCCL_TEST_LARGEST_MIB=4 /transport-tests verbs::\n";
        filters.extend(QUICK);
    }
    guest.add(tests, "rccl-tests")?;
    guest.add(library, "librccl.so")?;
    sh.write_file(guest.files.join("filters"), filters.join("\n") + "\n")?;
    job += "export NCCL_NET=IB NCCL_IB_HCA=rxe0 NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1
            while read -r filter; do
              /rccl-tests --library /librccl.so --ranks 3 --patience 120 -- \"$filter\" </dev/null
            done </filters";
    guest.boot(&job)
}

fn transport_tests(sh: &Shell) -> Result<PathBuf> {
    // With `--workspace`, this is the program that is built already.
    let report =
        cmd!(sh, "cargo test --release --workspace --test it --no-run --message-format json")
            .read()?;
    let messages =
        report.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let manifest = root().join("rccl-transport-net/Cargo.toml");
    let mut ours =
        messages.filter(|message| message["manifest_path"].as_str() == manifest.to_str());
    ours.find_map(|message| Some(message["executable"].as_str()?.into()))
        .context("cargo built no test")
}

/// A root file system in the making.
struct Guest<'a> {
    sh: &'a Shell,
    files: PathBuf,
    kernel: PathBuf,
}

impl<'a> Guest<'a> {
    fn new(sh: &'a Shell) -> Result<Self> {
        let (unpacked, files) = (fetch_kernel(sh)?, target("soft-roce/root"));
        sh.remove_path(&files)?;
        let modules = sh.create_dir(files.join("modules"))?;
        for (index, name) in MODULES.iter().enumerate() {
            sh.copy_file(unpacked.join(format!("{name}.ko")), modules.join(format!("{index}.ko")))?;
        }
        sh.copy_file(root().join("xtask/soft-roce/init"), files.join("init"))?;
        sh.write_file(files.join("etc/libibverbs.d/rxe.driver"), "driver rxe\n")?;
        let guest = Self { sh, files, kernel: unpacked.join("vmlinuz") };
        for program in ["busybox", "rdma"] {
            guest.add(&which::which(program)?, format!("bin/{program}"))?;
        }
        let is_rxe = |path: &PathBuf| path.to_string_lossy().contains("librxe");
        let provider =
            sh.read_dir(PROVIDERS)?.into_iter().find(is_rxe).context("no rxe provider")?;
        guest.add(&provider, &provider)?;
        Ok(guest)
    }

    /// Copies a program or a library to `place`, and the libraries that it needs to theirs.
    fn add(&self, file: &Path, place: impl AsRef<Path>) -> Result<()> {
        let needs = cmd!(self.sh, "ldd {file}").ignore_status().ignore_stderr().read()?;
        let needs = needs.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
        for (from, to) in needs.map(|path| (path, path)).chain([(file, place.as_ref())]) {
            let to = self.files.join(to.strip_prefix("/").unwrap_or(to));
            self.sh.create_dir(to.parent().expect("it lies in the guest's root"))?;
            self.sh.copy_file(from, to)?;
        }
        Ok(())
    }

    /// Runs the shell script `job`, and shows the console.
    fn boot(&self, job: &str) -> Result<()> {
        let (sh, kernel, archive) = (self.sh, &self.kernel, target("soft-roce/root.cpio"));
        sh.write_file(self.files.join("job"), job)?;
        let _inside = sh.push_dir(&self.files);
        let names = cmd!(sh, "find .").read()?;
        cmd!(sh, "busybox cpio -o -H newc -F {archive}").stdin(names).quiet().run()?;

        // On a busy host, the kernel's check of its timer can fail.
        let machine = "-accel tcg -cpu max -smp 2 -m 2048 -nic none -no-reboot -display none \
                       -serial stdio";
        let (machine, options) =
            (machine.split(' '), "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off");
        let qemu = cmd!(
            sh,
            "timeout {SECONDS} qemu-system-x86_64 {machine...} -kernel {kernel} -initrd {archive} -append {options}"
        );
        let mut qemu = Command::from(qemu).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let (mut passed, mut ran_nothing) = (false, false);
        for line in BufReader::new(qemu.stdout.take().expect("it is piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            passed |= line == "soft-roce: passed";
            ran_nothing |= line == "running 0 tests";
            println!("{line}");
        }
        let status = qemu.wait()?;
        ensure!(!ran_nothing, "a filter selects no test");
        ensure!(
            passed,
            "the tests in the guest failed, or took over {SECONDS} s (qemu's {status})"
        );
        Ok(())
    }
}

/// Unpacks Debian's kernel and the [`MODULES`], once. Nothing is installed.
fn fetch_kernel(sh: &Shell) -> Result<PathBuf> {
    let folder = target("soft-roce/kernel");
    if !folder.join("vmlinuz").exists() {
        sh.remove_path(&folder)?;
        let _inside = sh.push_dir(sh.create_dir(&folder)?);
        let needs = cmd!(sh, "apt-cache depends linux-image-amd64").read()?;
        let package = needs.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        let package = package.context("apt knows no linux-image-amd64: run `apt-get update`")?;
        cmd!(sh, "apt-get download -qq {package}").run()?;
        let archive = sh.read_dir(".")?.pop().context("apt fetched nothing")?;
        let files = cmd!(sh, "dpkg-deb --fsys-tarfile {archive}").output()?.stdout;
        let (wanted, flatten) =
            (MODULES.map(|name| format!("*/{name}.ko")), "s|.*/||;s|^vmlinuz.*|vmlinuz|");
        cmd!(sh, "tar -x --transform {flatten} --wildcards */vmlinuz-* {wanted...}")
            .stdin(files)
            .run()?;
        sh.remove_path(archive)?;
    }
    Ok(folder)
}
