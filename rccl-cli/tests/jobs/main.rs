//! `rccl bench`, `status`, `env`, `run` and `doctor`, as a user runs them.

mod bench;
mod doctor;
mod env;
mod run;
mod status;
mod trace;

use std::process::{Command, Output};

use serde_json::Value;

/// The command with none of the caller's settings, on the host and on loopback.
fn rccl(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rccl"));
    command.args(args.split_whitespace()).env_clear();
    command.envs([("RCCL_BACKEND", "host"), ("NCCL_SOCKET_IFNAME", "lo"), ("RCCL_TIMEOUT", "60")]);
    command
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn text(command: &mut Command) -> String {
    stdout(command.output().unwrap())
}

fn json(command: &mut Command) -> Value {
    serde_json::from_str(&text(command.arg("--json"))).unwrap()
}

#[track_caller]
fn assert_refused(command: &mut Command, reason: &str) {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?} succeeded");
    assert_has(&String::from_utf8_lossy(&output.stderr), reason);
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn every_command_s_help_has_examples() {
    for name in ["bench", "status", "env", "run", "doctor"] {
        assert_has(&text(rccl(name).arg("--help")), &format!("Examples:\n  rccl {name}"));
    }
}
