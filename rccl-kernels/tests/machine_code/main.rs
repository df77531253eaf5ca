//! Reads the kernels' machine code, since no test on one GPU, or on none, can see a missing fence.
//!
//! It covers the targets that this build has compiled.

#[path = "../../build/compiler.rs"]
mod compiler;
mod listing;
mod rules;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use rccl_kernels::IMAGES;
use rccl_kernels::layout::FACTS;

use crate::compiler::{Compiler, TARGETS};
use crate::listing::Kernel;

const PROBES: &str = include_str!("probes.hip");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/hip");

fn targets() -> Vec<&'static str> {
    let can_read = |target: &str| target.starts_with("sm_") || listing::llvm("objdump").is_some();
    let is_built = |target: &str| IMAGES.iter().any(|image| image.target() == target);
    let (targets, rest): (_, Vec<_>) = TARGETS.iter().partition(|t| is_built(t) && can_read(t));
    if !rest.is_empty() {
        eprintln!("not run for {rest:?}: needs their kernels, and llvm-objdump 20 or later");
    }
    targets
}

fn image(folder: &Path, target: &str) -> PathBuf {
    folder.join(target).with_extension(if target.starts_with("gfx") { "hsaco" } else { "ptx" })
}

fn built(target: &str) -> Vec<Kernel> {
    listing::read(target, &image(env!("OUT_DIR").as_ref(), target))
}

/// Compiles `source` as the build does, beside the headers as `edit` leaves them.
fn compile(target: &str, source: &str, edit: impl Fn(String) -> String) -> Vec<Kernel> {
    let folder = tempfile::tempdir().unwrap();
    for header in fs::read_dir(SOURCES).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(header.path()).unwrap();
        fs::write(folder.path().join(header.file_name()), edit(text)).unwrap();
    }
    let file = folder.path().join("test.hip");
    fs::write(&file, source).unwrap();
    let compiler = Compiler::find(option_env!("RCCL_CLANG").map(String::from), None).unwrap();
    compiler.build(&file, target, folder.path()).unwrap_or_else(|why| panic!("{why}"));
    listing::read(target, &image(folder.path(), target))
}

type Rule = fn(&str, &Kernel) -> Vec<String>;

fn complaints(target: &str, kernels: &[Kernel], rule: Rule) -> String {
    let mut all = String::new();
    for kernel in kernels {
        for complaint in rule(target, kernel) {
            writeln!(all, "{target}: {} {complaint}", kernel.name).unwrap();
        }
    }
    all
}

#[test]
fn the_primitives_order_memory_at_system_scope() {
    for target in targets() {
        let complaints =
            complaints(target, &compile(target, PROBES, |text| text), rules::for_probe);
        assert!(complaints.is_empty(), "{complaints}");
    }
}

#[test]
fn the_kernels_wait_for_each_write_back_and_do_not_spill() {
    let of = |target| complaints(target, &built(target), rules::for_kernel);
    let complaints = String::from_iter(targets().into_iter().map(of));
    assert!(complaints.is_empty(), "{complaints}");
}

/// With the test of the primitives, this gives every access to a flag its scope.
#[test]
fn only_the_primitives_touch_what_another_processor_writes() {
    for file in fs::read_dir(SOURCES).unwrap().map(|entry| entry.unwrap().path()) {
        let text = fs::read_to_string(&file).unwrap();
        for shared in ["ScratchHeader", "Mailbox", "LaneFlags", "Status"] {
            for plain in [format!("global<{shared}>"), format!(">(FIELD({shared},")] {
                assert!(!text.contains(&plain), "{} has {plain}", file.display());
            }
        }
    }
}

#[test]
fn every_layout_is_that_of_the_rust_structures() {
    let mut source = PROBES.to_owned();
    for (expression, value) in FACTS {
        writeln!(source, "static_assert({expression} == {value});").unwrap();
    }
    let entry_points = fs::read_to_string(format!("{SOURCES}/kernels.hip")).unwrap();
    // As in `rccl_plan_##name(const PlanArgs args)`.
    let argument_bytes = |kernel: &str| {
        let declarations =
            entry_points.split(" rccl_").filter_map(|rest| rest.split_once("(const "));
        let mut ours = declarations.filter(|(name, _)| {
            kernel["rccl_".len()..].starts_with(name.trim_end_matches("##name"))
        });
        let size = format!("sizeof({})", ours.next()?.1.split(' ').next()?);
        FACTS.iter().find(|(expression, _)| *expression == size).map(|&(_, bytes)| bytes)
    };
    for target in targets() {
        compile(target, &source, |text| text);
        for Kernel { name, argument_bytes: found, .. } in built(target) {
            assert_eq!(Some(found), argument_bytes(&name), "the arguments of {name} on {target}");
        }
    }
}

#[test]
fn a_fence_that_is_removed_or_narrowed_is_noticed() {
    let probes: (_, Rule) = (PROBES, rules::for_probe);
    let transfers: (_, Rule) = (
        "#include \"transfer.h\"\n\
         KERNEL(BULK_THREADS) transfers(const TransferArgs args) { run_transfers(args); }",
        rules::for_kernel,
    );
    let with_write_back = ["gfx90a", "gfx942", "gfx950", "gfx1201"];
    let (amd, nvidia) = TARGETS.split_at(5);
    let available = targets();
    for ((source, rule), targets, right, wrong) in [
        (probes, &with_write_back[..], r#"__builtin_amdgcn_fence(__ATOMIC_RELEASE, "");"#, ""),
        (probes, amd, r#"__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");"#, ""),
        (probes, &with_write_back, r#"__ATOMIC_RELEASE, "")"#, r#"__ATOMIC_RELEASE, "agent")"#),
        (probes, &with_write_back[1..], "__MEMORY_SCOPE_SYSTEM", "__MEMORY_SCOPE_DEVICE"),
        (probes, nvidia, "st.release.sys", "st.relaxed.sys"),
        (probes, nvidia, "if (publishes)", "if (!publishes)"),
        (probes, nvidia, "ld.acquire.sys", "ld.acquire.gpu"),
        (transfers, &["gfx942"], "acquire();", "{}"),
        (transfers, &["gfx942"], "release_barrier();", "barrier();"),
    ] {
        for target in targets.iter().filter(|target| available.contains(target)) {
            let kernels = compile(target, source, |text| text.replace(right, wrong));
            let complaints = complaints(target, &kernels, rule);
            assert!(!complaints.is_empty(), "{target}: `{wrong}` passes for `{right}`");
            print!("with `{wrong}` for `{right}`:\n{complaints}");
        }
    }
}
