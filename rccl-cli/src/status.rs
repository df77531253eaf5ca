//! `rccl status`: where each rank of the user's running jobs is, and who is being waited for.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::thread;

use anyhow::{Result, ensure};
use rccl::status::{self, Report};
use serde::Serialize;

const EXAMPLES: &str = "\
Examples:
  rccl status                  all of your jobs on this machine
  rccl status 4711 4712        only these processes
  rccl status --calls          with each rank's last calls
  srun --overlap --jobid 42 --ntasks-per-node 1 rccl status    every node of a job";

/// Show the call that each rank of your running jobs has reached, and who is being waited for
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The processes to ask [default: all of yours that have a communicator]
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// List each rank's last calls
    #[arg(long)]
    calls: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status {
    communicators: Vec<Communicator>,
    /// Why some processes are missing.
    unanswered: Vec<String>,
}

#[derive(Serialize)]
struct Communicator {
    /// `None` for ranks that have not met their peers yet.
    id: Option<String>,
    size: usize,
    /// The ranks that are waited for, and not known to be waiting themselves.
    held_up_by: BTreeSet<usize>,
    ranks: Vec<Report>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let running = status::processes()?;
    for pid in &args.pids {
        ensure!(running.contains(pid), "you have no process {pid} with a communicator");
    }
    let status = Status::gather(if args.pids.is_empty() { &running } else { &args.pids });
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&status)?)?);
    }
    if status.communicators.is_empty() && status.unanswered.is_empty() {
        writeln!(out, "None of your processes on this machine has a communicator.")?;
    }
    for communicator in &status.communicators {
        communicator.write(&mut out, args.calls)?;
    }
    Ok(status.unanswered.iter().try_for_each(|reason| writeln!(out, "{reason}"))?)
}

impl Status {
    fn gather(pids: &[u32]) -> Self {
        // All at once, so that the answers are of one moment and stopped processes cost one wait.
        let askers = BTreeSet::from_iter(pids)
            .into_iter()
            .map(|&pid| thread::spawn(move || status::query(pid)));
        let (mut groups, mut unanswered) = (BTreeMap::<_, Vec<Report>>::new(), Vec::new());
        for asker in Vec::from_iter(askers) {
            match asker.join().expect("a query does not panic") {
                Ok(reports) => reports.into_iter().for_each(|report| {
                    groups.entry((report.communicator, report.size)).or_default().push(report);
                }),
                Err(error) => unanswered.push(error.to_string()),
            }
        }
        let communicators =
            groups.into_iter().map(|((id, size), ranks)| Communicator::new(id, size, ranks));
        Self { communicators: communicators.collect(), unanswered }
    }
}

impl Communicator {
    fn new(id: Option<u64>, size: usize, mut ranks: Vec<Report>) -> Self {
        ranks.sort_by_key(|report| report.rank);
        let waits =
            || ranks.iter().filter_map(|report| Some((report.rank, report.waiting.as_ref()?)));
        let awaited = BTreeSet::from_iter(waits().flat_map(|(_, wait)| wait.ranks.iter().copied()));
        let held_up_by = &awaited - &waits().map(|(rank, _)| rank).collect();
        Self { id: id.map(|id| format!("{id:016x}")), size, held_up_by, ranks }
    }

    fn write(&self, out: &mut impl Write, with_calls: bool) -> io::Result<()> {
        match &self.id {
            Some(id) => write!(out, "communicator {id}")?,
            None => write!(out, "communicator in init")?,
        }
        if let Some(name) = self.ranks.iter().find_map(|report| report.name.as_ref()) {
            write!(out, " {name:?}")?;
        }
        writeln!(out, ": {} of {} ranks answered", self.ranks.len(), self.size)?;
        for report in &self.ranks {
            let Report { rank, pid, device, state, .. } = report;
            writeln!(out, "  rank {rank:<3} pid {pid:<7} {device}, {state}{}", activity(report))?;
            for call in report.recent_calls.iter().filter(|_| with_calls) {
                writeln!(out, "      {call}")?;
            }
        }
        if !self.held_up_by.is_empty() {
            writeln!(out, "  held up by {}", name_ranks(self.held_up_by.iter()))?;
        } else if self.id.is_some() && self.ranks.iter().all(|report| report.waiting.is_some()) {
            writeln!(out, "  these ranks wait for each other")?;
        }
        writeln!(out)
    }
}

fn activity(report: &Report) -> String {
    match (&report.error, &report.waiting, report.recent_calls.last()) {
        (Some(error), ..) => format!(": {error}"),
        (_, Some(wait), _) => {
            let awaited = match wait.ranks.is_empty() {
                true => "other ranks".to_owned(),
                false => name_ranks(wait.ranks.iter()),
            };
            format!(": {} has waited {:.1} s for {awaited}", wait.call, wait.seconds)
        }
        (.., Some(call)) => format!(": its last call was {call}"),
        (.., None) => ": it has made no call".to_owned(),
    }
}

fn name_ranks<'a>(ranks: impl ExactSizeIterator<Item = &'a usize>) -> String {
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", Vec::from_iter(ranks.map(usize::to_string)).join(", "))
}
