//! Generates the C header.

use anyhow::{Result, anyhow, ensure};
use xshell::Shell;

use crate::{exports, root};

pub(crate) const PATH: &str = "rccl-capi/include/rccl.h";

pub(crate) fn run(sh: &Shell, check: bool) -> Result<()> {
    let capi = root().join("rccl-capi");
    let config = cbindgen::Config::from_file(capi.join("cbindgen.toml")).map_err(|e| anyhow!(e))?;
    let mut header = sh.read_binary_file(capi.join("prelude.h"))?;
    header.push(b'\n');
    let builder = cbindgen::Builder::new().with_config(config).with_src(capi.join("src/lib.rs"));
    builder.generate()?.write(&mut header);
    let header = finish(String::from_utf8(header)?);
    if check {
        ensure!(sh.read_file(PATH)? == header, "{PATH} is stale: run `cargo xtask header`");
    } else {
        sh.write_file(PATH, header)?;
    }
    Ok(())
}

/// Declares the aliases of the C functions in `header`, and closes what the prelude opened.
fn finish(mut header: String) -> String {
    let is_declared =
        |name: &&str| [' ', '*'].iter().any(|c| header.contains(&format!("{c}{name}(")));
    let declare = |name| format!("extern __typeof__({name}) p{name};\n");
    let aliases: String = exports::aliased().filter(is_declared).map(declare).collect();
    header +=
        "\n/* For profilers: each reaches the library even if its plain name is interposed. */\n";
    header + &aliases + "\n#ifdef __cplusplus\n}\n#endif\n#endif\n"
}
