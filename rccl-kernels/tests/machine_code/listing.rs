//! Reads a code object or PTX as the accesses, fences and barriers of each kernel.

use std::fs;
use std::path::Path;
use std::process::Command;

use Event::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    Load,
    Store,
    SystemLoad,
    SystemStore,
    /// An access or a fence with a scope that does not reach another device.
    TooNarrow,
    /// Starts to write the L2 cache back.
    WriteBack,
    /// Waits until the wave's stores and write-backs have landed.
    Drain,
    /// Drops what the caches hold of other devices' writes.
    Invalidate,
    /// PTX's release and acquire, which are parts of an access.
    ReleaseStore,
    AcquireLoad,
    Barrier,
    Branch,
}

#[derive(Debug, Default)]
pub(crate) struct Kernel {
    pub(crate) name: String,
    pub(crate) events: Vec<Event>,
    pub(crate) argument_bytes: usize,
    /// What each thread keeps in memory for want of registers.
    pub(crate) stack_bytes: usize,
}

pub(crate) fn read(target: &str, image: &Path) -> Vec<Kernel> {
    let kernels = if target.starts_with("gfx") { read_amd(target, image) } else { read_ptx(image) };
    assert!(!kernels.is_empty(), "{} has no kernel", image.display());
    kernels
}

/// The newest `llvm-NAME` on `PATH`.
pub(crate) fn llvm(name: &str) -> Option<Command> {
    let mut names = (20..=40).rev().map(|version| format!("llvm-{name}-{version}"));
    names.find(|name| Command::new(name).arg("--version").output().is_ok()).map(Command::new)
}

fn output_of(tool: &str, option: &str, image: &Path) -> String {
    let output = llvm(tool).expect("LLVM's tools").arg(option).arg(image).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn read_amd(target: &str, image: &Path) -> Vec<Kernel> {
    let notes = output_of("readelf", "--notes", image);
    let mut kernels = Vec::<Kernel>::new();
    for line in output_of("objdump", "--disassemble", image).lines() {
        if let Some((_, name)) = line.strip_suffix(">:").and_then(|label| label.split_once('<')) {
            let is_ours = |note: &&str| note.split_whitespace().any(|word| word == name);
            let note = notes.split("\n  - .").find(is_ours).expect("a function is a kernel");
            kernels.push(Kernel {
                name: name.to_owned(),
                events: Vec::new(),
                argument_bytes: number_after(note, ".kernarg_segment_size:"),
                stack_bytes: number_after(note, ".private_segment_fixed_size:"),
            });
        } else if let Some(kernel) = kernels.last_mut() {
            let instruction = line.split("//").next().unwrap_or_default();
            kernel
                .events
                .extend(amd_event(target, &Vec::from_iter(instruction.split_whitespace())));
        }
    }
    kernels
}

/// The meanings are those of the memory models in LLVM's guide to the AMDGPU back end.
fn amd_event(target: &str, words: &[&str]) -> Option<Event> {
    let (&operation, operands) = words.split_first()?;
    let has = |word| operands.contains(&word);
    let (is_system, is_narrow) = match target {
        "gfx942" | "gfx950" => (has("sc0") && has("sc1"), has("sc0") != has("sc1")),
        "gfx1201" => (has("scope:SCOPE_SYS"), has("scope:SCOPE_DEV") || has("scope:SCOPE_SE")),
        // A load either passes the near caches or not, and a store always does.
        _ => (has("glc") && !has("slc") || operation.starts_with("buffer_"), false),
    };
    let access = operation.strip_prefix("global_").or(operation.strip_prefix("flat_"));
    let access = access.and_then(|rest| rest.split('_').next());
    Some(match (operation, access) {
        (_, Some("load" | "store")) if is_narrow => TooNarrow,
        (_, Some("load")) if is_system => SystemLoad,
        (_, Some("load")) => Load,
        (_, Some("store")) if is_system => SystemStore,
        (_, Some("store" | "atomic")) => Store,
        ("buffer_wbl2" | "global_wb", _) if is_system => WriteBack,
        ("buffer_wbl2" | "global_wb", _) => TooNarrow,
        ("buffer_invl2" | "buffer_inv" | "buffer_gl1_inv" | "global_inv", _) if is_system => {
            Invalidate
        }
        ("s_waitcnt", _) if target.starts_with("gfx9") && has("vmcnt(0)") => Drain,
        ("s_waitcnt_vscnt" | "s_wait_storecnt" | "s_wait_storecnt_dscnt", _) if has("0x0") => Drain,
        ("s_barrier" | "s_barrier_signal", _) => Barrier,
        _ if operation.contains("branch") => Branch,
        _ => return None,
    })
}

fn read_ptx(image: &Path) -> Vec<Kernel> {
    let text = fs::read_to_string(image).unwrap();
    let kernel = |text: &str| {
        let (name, rest) = text.split_once('(').expect("a list of parameters");
        let (parameters, body) = rest.split_once(')').expect("its end");
        let length = |text: &str, array| {
            text.split_once(array).map_or(0, |(_, rest)| number_after(rest, "["))
        };
        Kernel {
            name: name.trim().to_owned(),
            events: body.split_whitespace().filter_map(ptx_event).collect(),
            argument_bytes: length(parameters, ".b8"),
            stack_bytes: length(body, "__local_depot"),
        }
    };
    text.split(".entry").skip(1).map(kernel).collect()
}

fn ptx_event(word: &str) -> Option<Event> {
    Some(match Vec::from_iter(word.split('.'))[..] {
        ["ld", "relaxed", "sys", ..] => SystemLoad,
        ["st", "relaxed", "sys", ..] => SystemStore,
        ["ld", "acquire", "sys", ..] => AcquireLoad,
        ["st", "release", "sys", ..] => ReleaseStore,
        ["ld" | "st", "relaxed" | "acquire" | "release", ..] => TooNarrow,
        ["ld", "global", ..] => Load,
        ["st", "global", ..] => Store,
        ["barrier", "sync" | "red", ..] => Barrier,
        _ => return None,
    })
}

fn number_after(text: &str, key: &str) -> usize {
    let rest = text.split_once(key).unwrap_or_else(|| panic!("no {key} in {text}")).1.trim_start();
    rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default().parse().unwrap()
}
