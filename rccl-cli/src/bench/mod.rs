//! `rccl bench`: times collectives as nccl-tests does, and checks every element.

pub(crate) mod case;
mod data;
mod job;
mod measure;
pub(crate) mod options;
mod registration;
mod table;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use rccl::{Collectives, Communicator, Config};

use self::job::{Place, Role};
use self::measure::Bench;
pub(crate) use self::options::Args;
use self::table::Table;

pub(crate) fn run(args: Args) -> Result<()> {
    rccl::log::install();
    let sizes = args.sizes()?;
    match Role::of(&args)? {
        Role::Launcher { ranks } => {
            args.cases(&sizes, ranks)?;
            job::launch(ranks)
        }
        Role::Rank(place) => run_rank(&args, &sizes, &place),
    }
}

fn run_rank(args: &Args, sizes: &[usize], place: &Place) -> Result<()> {
    let cases = args.cases(sizes, place.size)?;
    let id = place.unique_id()?;
    let config = Config::default().device(place.device(args.backend()?)?).blocking(true);
    let comm = Communicator::join(&id, place.rank, place.size, config)?;
    let mut bench = Bench::new(&comm, args, &cases)?;

    let out: Box<dyn Write> =
        if place.rank == 0 { Box::new(io::stdout()) } else { Box::new(io::sink()) };
    let mut table = Table::start(out, args, describe_ranks(&bench, &comm)?)?;
    for case in &cases {
        table.add(bench.measure(case)?)?;
    }
    let wrong = table.finish()?;
    ensure!(wrong == 0 || place.rank != 0, "{wrong} elements were wrong");
    Ok(())
}

/// A line about each rank.
fn describe_ranks(bench: &Bench, comm: &Communicator) -> Result<Vec<String>> {
    const LENGTH: usize = 256;
    let (report, device) = (comm.report()?, comm.device());
    let line = format!(
        "pid {} on {}, {device} ({}, {})",
        report.pid,
        report.host,
        device.name(),
        device.architecture()
    );
    let mut own = line.into_bytes();
    own.resize(LENGTH, b' ');
    let all = bench.exchange(&own, LENGTH * comm.size(), |own, all| comm.all_gather(own, all))?;
    Ok(all.chunks(LENGTH).map(|line| String::from_utf8_lossy(line).trim_end().into()).collect())
}
