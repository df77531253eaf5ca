//! Names the library, and lists the aliases through which profilers reach it.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=exports.txt");
    // An alias must reach our function, not the profiler's that interposes it. Our threads may
    // outlive a `dlclose`, so the library is never unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librccl.so.1,-Bsymbolic,-z,nodelete");

    let exports = fs::read_to_string("exports.txt")?;
    let aliased = exports.lines().filter_map(|line| line.strip_suffix(" +p"));
    let aliases: String = aliased.map(|name| format!("alias!(p{name}, {name});\n")).collect();
    fs::write(
        Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("aliases.rs"),
        aliases,
    )
}
