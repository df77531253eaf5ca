//! `rccl doctor`: what a bug report needs to say about a machine, and whether the library works on it.

mod exercise;
mod machine;
mod self_test;
mod text;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::machine::Machine;
use self::self_test::Trial;

const EXAMPLES: &str = "\
Examples:
  rccl doctor                       describe this machine, and test each transport
  rccl doctor >report.txt           the same, to attach to a bug report
  RCCL_BACKEND=hip rccl doctor      fail unless AMD's GPUs work
  rccl doctor --no-test --json      describe it only, and start no kernel";

/// Describe this machine for a bug report, and test each transport on it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// How many processes the test starts [default: one for each GPU, and at least 2]
    #[arg(long, value_parser = clap::value_parser!(u8).range(2..=64))]
    ranks: Option<u8>,
    /// Give up on a transport after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u32,
    /// Only describe the machine
    #[arg(long)]
    no_test: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Be this rank of a test, and read its id from standard input
    #[arg(long, hide = true, requires = "ranks")]
    as_rank: Option<usize>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    machine: Machine,
    self_test: Vec<Trial>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let ranks = args.ranks.map(usize::from);
    if let Some((rank, ranks)) = args.as_rank.zip(ranks) {
        return exercise::run(rank, ranks);
    }
    let mut out = io::stdout().lock();
    let mut report = Report { machine: Machine::examine(), self_test: Vec::new() };
    // Text comes bit by bit, so that a driver which takes the machine down leaves some.
    if !args.json {
        text::write_machine(&mut out, &report.machine)?;
    }
    if report.machine.backend.is_some() && !args.no_test {
        let ranks = ranks.unwrap_or(report.machine.gpu_count().max(2));
        for route in &self_test::ROUTES {
            let trial = route.try_out(ranks, Duration::from_secs(args.timeout.into()));
            if !args.json {
                text::write_trial(&mut out, &trial, report.self_test.is_empty())?;
            }
            report.self_test.push(trial);
        }
    }
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    }
    let failed = report.self_test.iter().filter(|trial| !trial.problems.is_empty());
    let failed = failed.map(|trial| format!("the test over {} failed", trial.route));
    let problems = Vec::from_iter(report.machine.problems.iter().cloned().chain(failed));
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}
