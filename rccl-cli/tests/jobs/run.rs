use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{assert_refused, rccl, text};

/// A folder with two libraries that announce themselves when they are loaded.
fn libraries(parent: &Path, name: &str) -> PathBuf {
    let folder = parent.canonicalize().unwrap().join(name);
    fs::create_dir(&folder).unwrap();
    for name in ["librccl.so.1", "libnccl.so.2"] {
        let hello = format!(
            r#"__attribute__((constructor)) void {}(void) {{ dprintf(1, "{name} "); }}"#,
            &name[..7]
        );
        fs::write(folder.join("hello.c"), format!("#include <stdio.h>\n{hello}")).unwrap();
        text(
            Command::new("cc")
                .args(["-shared", "-fPIC", "hello.c", "-o", name])
                .current_dir(&folder),
        );
    }
    folder
}

#[test]
fn the_program_gets_the_libraries_its_arguments_and_its_exit_code() {
    let scratch = tempfile::tempdir().unwrap();
    for name in ["lib", "with space"] {
        let folder = libraries(scratch.path(), name);
        let script = r#"echo "$0|$VLLM_NCCL_SO_PATH|$LD_LIBRARY_PATH"; exit 7"#;
        let mut command = rccl("run --lib");
        command
            .arg(&folder)
            .args(["--", "/bin/sh", "-c", script, "$a; b"])
            .env("LD_LIBRARY_PATH", "/old");
        let (output, folder) = (command.output().unwrap(), folder.display());
        let wanted =
            format!("libnccl.so.2 librccl.so.1 $a; b|{folder}/librccl.so.1|{folder}:/old\n");
        assert_eq!(String::from_utf8_lossy(&output.stdout), wanted);
        assert_eq!(output.status.code(), Some(7));
    }
}

#[test]
fn what_is_missing_is_named() {
    let scratch = tempfile::tempdir().unwrap();
    let run = |folder: &Path, program| {
        let mut command = rccl("run --lib");
        command.arg(folder).arg(program);
        command
    };
    assert_refused(&mut run(scratch.path(), "/bin/true"), "lacks librccl.so.1");
    assert_refused(&mut run(&libraries(scratch.path(), "a:b"), "/bin/true"), "a path with a colon");
    assert_refused(
        &mut run(&libraries(scratch.path(), "lib"), "/nonesuch"),
        "cannot run /nonesuch",
    );
}
