//! The rccl command.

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
    Topo(topo::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Topo(args) => topo::run(args),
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
