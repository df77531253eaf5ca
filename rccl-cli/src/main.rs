//! The rccl command.

mod bench;
mod doctor;
mod env;
mod plan;
mod run;
mod status;
mod topo;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Tools for the RCCL collective-communication library.
#[derive(Parser)]
#[command(name = "rccl", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Bench(bench::Args),
    Run(run::Args),
    Status(status::Args),
    Env(env::Args),
    Doctor(doctor::Args),
    Topo(topo::Args),
    Plan(plan::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Bench(args) => bench::run(args),
        Command::Run(args) => run::run(args),
        Command::Status(args) => status::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Env(args) => env::run(args),
        Command::Topo(args) => topo::run(args),
        Command::Plan(args) => plan::run(args),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            eprintln!("rccl: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A reader such as `head` has seen enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
