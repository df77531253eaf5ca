//! Uses `target/dist` as a C or C++ project would.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{exports, root, target};

const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];
const HEADERS: [&str; 2] = ["rccl/rccl.h", "nccl.h"];
/// A description of upstream's ABI, for those who have it.
const UPSTREAM: &str = "../shared/reference/abi.md";

struct Language {
    compiler: &'static str,
    flags: [&'static str; 3],
    example: &'static str,
}

const C: Language =
    Language { compiler: "cc", flags: ["-std=c99", "-x", "c"], example: "all_reduce.c" };
const CPP: Language =
    Language { compiler: "c++", flags: ["-std=c++11", "-x", "c++"], example: "one_thread.cpp" };

/// A test's name, the programs or files that it needs, and its body.
type Test = (&'static str, &'static [&'static str], fn(&Dist) -> Result<()>);

const TESTS: &[Test] = &[
    ("both libraries export the listed names", &[], exports_match_the_list),
    ("the list has all of upstream's names", &[UPSTREAM], list_matches_upstream),
    ("the headers compile as C", &[], |dist| headers_compile(dist, &C)),
    ("the headers compile as C++", &["c++"], |dist| headers_compile(dist, &CPP)),
    ("a C program runs under either name", &[], |dist| example_runs(dist, &C)),
    ("a C++ program runs under either name", &["c++"], |dist| example_runs(dist, &CPP)),
    ("ncclCommDump fills a C++ map", &["c++"], dump_fills_a_map),
    ("every file name opens the one library", &[], every_name_opens_one_library),
    ("settings count under RTLD_DEEPBIND", &[], settings_count_under_deep_binding),
    ("LD_PRELOAD replaces another library", &[], preloading_replaces_another_library),
    ("pkg-config finds the library", &["pkg-config"], pkg_config_finds_it),
    ("CMake finds the library", &["cmake", "make", "c++"], cmake_finds_it),
];

/// Runs the tests in a scratch folder, and returns how many failed.
pub(crate) fn run(sh: &Shell, not_run: &mut Vec<String>) -> Result<usize> {
    let (sh, mut failures) = (sh.clone(), 0);
    sh.remove_path(target("dist-tests"))?;
    sh.change_dir(sh.create_dir(target("dist-tests"))?);
    sh.set_var("RCCL_BACKEND", "host");
    let dist = Dist { sh, include: target("dist/include"), lib: target("dist/lib") };
    for (name, needs, body) in TESTS {
        let is_absent = |need: &&&str| which::which(need).is_err() && !root().join(need).exists();
        if let Some(need) = needs.iter().find(is_absent) {
            not_run.push(format!("the test that {name}: needs {need}"));
        } else if let Err(error) = body(&dist) {
            println!("test {name} ... FAILED: {error:#}");
            failures += 1;
        } else {
            println!("test {name} ... ok");
        }
    }
    Ok(failures)
}

struct Dist {
    sh: Shell,
    include: PathBuf,
    lib: PathBuf,
}

impl Dist {
    fn compile(&self, language: &Language, source: &Path) -> xshell::Cmd<'_> {
        let (compiler, flags, include) = (language.compiler, language.flags, &self.include);
        cmd!(self.sh, "{compiler} {STRICT...} -I {include} {flags...} {source} -x none").quiet()
    }

    /// Runs a program, which must succeed within a minute and print `wanted`.
    fn expect_output(&self, program: &str, variable: (&str, &Path), wanted: &str) -> Result<()> {
        let (name, value) = variable;
        let output = cmd!(self.sh, "timeout 60 env {name}={value} {program}").quiet().read()?;
        ensure!(output.contains(wanted), "{program} printed {output:?}, without {wanted:?}");
        Ok(())
    }

    fn expect_right_sums(&self, program: &str) -> Result<()> {
        self.expect_output(program, ("LD_LIBRARY_PATH", &self.lib), "every sum is right")
    }
}

fn fixture(name: &str) -> PathBuf {
    root().join("xtask/fixtures").join(name)
}

fn example(language: &Language) -> PathBuf {
    root().join("examples/c").join(language.example)
}

fn exports_match_the_list(dist: &Dist) -> Result<()> {
    for file in ["librccl.so.1", "libnccl.so.2"] {
        let (listed, exported) = (exports::listed(), exports::of(&dist.sh, &dist.lib.join(file))?);
        exports::ensure_none_missing(&listed, &exported, &format!("{file} lacks"))?;
        exports::ensure_none_missing(&exported, &listed, "rccl-capi/exports.txt lacks")?;
    }
    Ok(())
}

fn list_matches_upstream(dist: &Dist) -> Result<()> {
    let described = exports::described_in(&dist.sh.read_file(root().join(UPSTREAM))?);
    ensure!(described.len() > 100, "only {} functions were found in {UPSTREAM}", described.len());
    let aliases = described.iter().filter(|name| name.starts_with("nccl")).map(|n| format!("p{n}"));
    let wanted = aliases.chain(described.iter().cloned()).collect();
    exports::ensure_none_missing(&wanted, &exports::listed(), "rccl-capi/exports.txt lacks")
}

/// Alone, and before and after a stand-in for each GPU runtime's header.
fn headers_compile(dist: &Dist, language: &Language) -> Result<()> {
    for header in HEADERS {
        let compile = |source| dist.compile(language, &fixture(source)).arg("-fsyntax-only");
        compile("header_alone.c").args(["-include", header]).run()?;
        for (runtime, its_header, flags) in [
            ("hip", "hip/hip_runtime.h", &["-DSTREAM=hipStream_t", "-D__HIP_PLATFORM_AMD__"][..]),
            ("cuda", "cuda_runtime.h", &["-DSTREAM=cudaStream_t"]),
        ] {
            for [first, second] in [[header, its_header], [its_header, header]] {
                let command = compile("header_with_runtime.c").arg("-I").arg(fixture(runtime));
                command.args(flags).args(["-include", first, "-include", second]).run()?;
            }
        }
    }
    Ok(())
}

fn example_runs(dist: &Dist, language: &Language) -> Result<()> {
    for header in HEADERS {
        for (flag, soname) in [("-lrccl", "[librccl.so.1]"), ("-lnccl", "[libnccl.so.2]")] {
            let command = dist.compile(language, &example(language)).args(["-include", header]);
            command.arg("-L").arg(&dist.lib).args([flag, "-o", "example"]).run()?;
            let needs = cmd!(dist.sh, "readelf --dynamic example").quiet().read()?;
            ensure!(needs.contains(soname), "linking with {flag} doesn't ask for {soname}");
            dist.expect_right_sums("./example")?;
        }
    }
    Ok(())
}

fn dump_fills_a_map(dist: &Dist) -> Result<()> {
    let command = dist.compile(&CPP, &fixture("dump.cpp")).arg("-L").arg(&dist.lib);
    command.args(["-lrccl", "-o", "dump"]).run()?;
    let wanted = "kept, rank 0 of 1, #0 AllReduce(count 1, float32, sum)";
    dist.expect_output("./dump", ("LD_LIBRARY_PATH", &dist.lib), wanted)
}

fn every_name_opens_one_library(dist: &Dist) -> Result<()> {
    dist.compile(&C, &fixture("open.c")).args(["-ldl", "-o", "open"]).run()?;
    let names = exports::listed();
    for file in ["libnccl.so.2", "libnccl.so", "librccl.so.1", "librccl.so"] {
        let (path, names) = (dist.lib.join(file), &names);
        let owners = cmd!(dist.sh, "./open {path} {names...}").quiet().read()?;
        let is_real =
            |line: &&str| line.ends_with("/librccl.so.1") || line.ends_with("/librccl.so");
        let real = owners.lines().filter(is_real).count();
        ensure!(real == names.len(), "through {file}, only {real} are librccl's:\n{owners}");
    }
    Ok(())
}

fn settings_count_under_deep_binding(dist: &Dist) -> Result<()> {
    dist.compile(&C, &fixture("deep_bind.c")).args(["-ldl", "-o", "deep"]).run()?;
    dist.expect_output("./deep", ("LIBRARY", &dist.lib.join("librccl.so")), "NCCL_MAX_CTAS=many")
}

/// The program is tied to the other library by DT_RPATH, as PyTorch is.
fn preloading_replaces_another_library(dist: &Dist) -> Result<()> {
    for soname in ["libnccl.so.2", "librccl.so.1"] {
        let other = dist.sh.create_dir(format!("other-{soname}"))?;
        let library = dist.compile(&C, &fixture("other_library.c")).args(["-shared", "-fPIC"]);
        library.arg(format!("-Wl,-soname,{soname}")).arg("-o").arg(other.join(soname)).run()?;
        let program = dist.compile(&C, &fixture("version.c")).arg(other.join(soname));
        program
            .args(["-Wl,--disable-new-dtags,-rpath"])
            .arg(&other)
            .args(["-o", "version"])
            .run()?;

        dist.expect_output("./version", ("LD_LIBRARY_PATH", &dist.lib), "version 1.")?;
        dist.expect_output("./version", ("LD_PRELOAD", &dist.lib.join(soname)), "version 2.")?;
    }
    Ok(())
}

fn pkg_config_finds_it(dist: &Dist) -> Result<()> {
    let _path = dist.sh.push_env("PKG_CONFIG_PATH", dist.lib.join("pkgconfig"));
    let script = r#"eval "cc \"\$0\" $(pkg-config --cflags --libs rccl) -o example""#;
    let source = example(&C);
    cmd!(dist.sh, "sh -c {script} {source}").quiet().run()?;
    dist.expect_right_sums("./example")?;

    let version = cmd!(dist.sh, "pkg-config --modversion rccl").quiet().read()?;
    let header = dist.sh.read_file(dist.include.join("nccl.h"))?;
    for (part, number) in ["MAJOR", "MINOR", "PATCH"].iter().zip(version.split('.')) {
        let line = format!("#define NCCL_{part} {number}\n");
        ensure!(header.contains(&line), "the header's version isn't {version}");
    }
    Ok(())
}

fn cmake_finds_it(dist: &Dist) -> Result<()> {
    let (project, prefix) = (root().join("examples/c"), target("dist"));
    cmd!(dist.sh, "cmake -S {project} -B cmake -DCMAKE_PREFIX_PATH={prefix}").quiet().read()?;
    cmd!(dist.sh, "cmake --build cmake").quiet().read()?;
    dist.expect_right_sums("cmake/all_reduce")
}
