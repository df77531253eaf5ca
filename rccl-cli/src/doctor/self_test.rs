//! Runs the ranks of a test as processes, so that one which crashes or hangs is only a finding.

use std::env;
use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use rccl::UniqueId;
use serde::Serialize;

/// How long the other ranks get to report a failure themselves.
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct Route {
    name: &'static str,
    disabled: &'static [&'static str],
}

pub(super) const ROUTES: [Route; 3] = [
    Route { name: "the best transport", disabled: &[] },
    Route { name: "shared memory", disabled: &["NCCL_P2P_DISABLE"] },
    Route { name: "the network", disabled: &["NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"] },
];

#[derive(Serialize)]
pub(super) struct Trial {
    pub(super) route: &'static str,
    pub(super) ranks: usize,
    /// What the library chose, if rank 0 came so far.
    pub(super) transport: Option<String>,
    pub(super) problems: Vec<String>,
    /// What the ranks have logged.
    pub(super) log: Vec<String>,
}

struct Rank {
    process: Child,
    log: JoinHandle<io::Result<String>>,
}

impl Route {
    pub(super) fn try_out(&self, ranks: usize, limit: Duration) -> Trial {
        let mut trial = Trial {
            route: self.name,
            ranks,
            transport: None,
            problems: Vec::new(),
            log: Vec::new(),
        };
        if let Err(error) = self.run(&mut trial, limit) {
            trial.problems.push(format!("{error:#}"));
        }
        trial
    }

    fn run(&self, trial: &mut Trial, limit: Duration) -> Result<()> {
        let (id, size) = (UniqueId::generate()?, trial.ranks);
        let ranks = (0..size).map(|rank| self.start(&id, rank, size));
        let mut ranks = ranks.collect::<Result<Vec<_>>>()?;
        let mut deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            let ends = ranks.iter_mut().map(|rank| rank.process.try_wait());
            let ends = ends.collect::<io::Result<Vec<_>>>()?;
            if ends.iter().all(Option::is_some) {
                break;
            } else if ends.iter().flatten().any(|status| !status.success()) {
                deadline = deadline.min(Instant::now() + GRACE);
            }
            thread::sleep(Duration::from_millis(10));
        }
        for (index, Rank { mut process, log }) in ranks.into_iter().enumerate() {
            match process.try_wait()? {
                Some(status) if status.success() => {}
                Some(status) => trial.problems.push(format!("rank {index} failed ({status})")),
                None => {
                    trial.problems.push(format!("rank {index} had not finished, and was killed"))
                }
            }
            process.kill().and_then(|()| process.wait())?;
            for line in log.join().expect("reading does not panic")?.lines() {
                match line.strip_prefix(super::exercise::TRANSPORT) {
                    Some(transport) => _ = trial.transport.get_or_insert(transport.to_owned()),
                    None if line.contains(rccl::IMPLEMENTATION) => {}
                    None => trial.log.push(format!("[{index}] {line}")),
                }
            }
        }
        Ok(())
    }

    fn start(&self, id: &UniqueId, rank: usize, ranks: usize) -> Result<Rank> {
        let (reader, writer) = io::pipe()?;
        let mut process = Command::new(env::current_exe()?)
            .args(["doctor", &format!("--ranks={ranks}"), &format!("--as-rank={rank}")])
            .envs(self.disabled.iter().map(|name| (name, "1")))
            .env("NCCL_MULTI_RANK_GPU_ENABLE", "1")
            .env("NCCL_DEBUG", env::var_os("NCCL_DEBUG").unwrap_or("WARN".into()))
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        // A rank that has died already is reported with the others.
        _ = process.stdin.take().map(|mut input| input.write_all(id.as_bytes()));
        Ok(Rank { process, log: thread::spawn(|| io::read_to_string(reader)) })
    }
}
