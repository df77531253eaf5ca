//! The parent process: hands tests to workers, and is their watchdog.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use libtest_mimic::{Completion, Trial};
use tempfile::NamedTempFile;

use super::{Body, Layout, Order, Test, activity_file, doom_file};
use crate::OPTIONS;

/// How many of a worker's last lines a failure shows.
const LAST_WORDS: usize = 12;

/// Runs the tests that the command line selects.
pub(crate) fn drive(mut tests: Vec<Test>) -> Result<ExitCode> {
    ensure!(
        OPTIONS.libtest.list || OPTIONS.library.is_file(),
        "there is no library at {}: run `cargo xtask dist`, or pass --library",
        OPTIONS.library.display()
    );
    // Tests that can share workers run together.
    tests.sort_by_key(|test| match test.body {
        Body::Processes(_) => 0,
        Body::NewProcesses(_) => 1,
        Body::Threads(_) | Body::OneThread(_) => 2,
    });
    let pool = Arc::new(Mutex::new(Pool::default()));
    let mut trials = Vec::new();
    for test in tests.into_iter().map(Arc::new) {
        for &layout in &test.layouts {
            for &size in test.sizes.iter().filter(|&&size| layout.suits(test.body, size)) {
                let (test, pool) = (Arc::clone(&test), Arc::clone(&pool));
                let name = match layout {
                    Layout::Node => format!("{}::{size}_ranks", test.name),
                    _ => format!("{}::{size}_ranks::{layout}", test.name),
                };
                trials.push(Trial::ignorable_test(name, move || {
                    let mut pool = pool.lock().expect("tests run in turn");
                    pool.try_test(&test, size, layout).map_err(|error| format!("{error:#}").into())
                }));
            }
        }
    }
    let arguments = libtest_mimic::Arguments { test_threads: Some(1), ..OPTIONS.libtest.clone() };
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

#[derive(Default)]
struct Pool {
    workers: Vec<Worker>,
    /// Whether the pool is one worker, set up to hold all ranks.
    shared: bool,
    failed: bool,
}

impl Pool {
    fn try_test(&mut self, test: &Test, size: usize, layout: Layout) -> Result<Completion> {
        if let Some(what) = test.lacks {
            return Ok(Completion::ignored_with(format!("not run: needs {what}")));
        }
        if !test.wrapper.is_empty() && !wrapped(test.wrapper, "true").output()?.status.success() {
            let wrapper = test.wrapper.join(" ");
            return Ok(Completion::ignored_with(format!("not run: needs `{wrapper}` to work")));
        }
        if self.failed && OPTIONS.fail_fast {
            return Ok(Completion::ignored_with("not run: an earlier test failed"));
        }
        let started = Instant::now();
        let outcome = (OPTIONS.seed..).take(test.runs).try_for_each(|seed| {
            let outcome = self.run(test, size, layout, seed);
            if test.runs > 1 { outcome.context(format!("with --seed {seed}")) } else { outcome }
        });
        print!("{:5.1} s ", started.elapsed().as_secs_f32());
        self.failed |= outcome.is_err();
        outcome.map(|()| Completion::Completed)
    }

    fn run(&mut self, test: &Test, size: usize, layout: Layout, seed: usize) -> Result<()> {
        let shared = matches!(test.body, Body::Threads(_) | Body::OneThread(_));
        let fresh = matches!(test.body, Body::NewProcesses(_));
        if fresh || shared != self.shared {
            self.dismiss()?;
            self.shared = shared;
        }
        let processes = if shared { 1 } else { size };
        while self.workers.len() < processes {
            self.workers.push(Worker::start(shared, test.wrapper).context("starting a rank")?);
        }

        let folder = tempfile::tempdir()?;
        let workers = &mut self.workers[..processes];
        for (rank, worker) in workers.iter_mut().enumerate() {
            let folder = folder.path().to_owned();
            worker.send(&Order { test: test.name.clone(), rank, size, layout, seed, folder })?;
        }
        if let Err(fault) = watch(workers, folder.path(), size) {
            let report = post_mortem(workers, folder.path(), size);
            self.workers.drain(..processes);
            return Err(anyhow!("{fault}\n{report}"));
        }
        for rank in (0..processes).rev().filter(|&rank| doom_file(folder.path(), rank).exists()) {
            self.workers.remove(rank);
        }
        if fresh { self.dismiss() } else { Ok(()) }
    }

    /// Lets the workers exit by themselves, which they must do cleanly.
    fn dismiss(&mut self) -> Result<()> {
        let mut workers = std::mem::take(&mut self.workers);
        workers.iter().for_each(Worker::hang_up);
        workers.iter_mut().try_for_each(|worker| {
            let status = worker.reap()?;
            ensure!(status.success(), "a rank ended with {status}\n{}", worker.last_words());
            Ok(())
        })
    }
}

fn wrapped(wrapper: &[&str], program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(program);
    command
}

fn patience() -> Duration {
    Duration::from_secs(OPTIONS.patience.unwrap_or(if OPTIONS.soak { 300 } else { 30 }))
}

/// Waits until all workers have answered or ended as planned, one has died, or none advances.
fn watch(workers: &mut [Worker], folder: &Path, size: usize) -> Result<()> {
    let mut busy: Vec<_> = workers.iter_mut().enumerate().collect();
    let (mut seen, mut since) = (Vec::new(), Instant::now());
    while let Some((process, worker)) = busy.pop() {
        match worker.orders.read(&mut [0]) {
            Ok(1) => continue,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                busy.insert(0, (process, worker));
            }
            _ => {
                let status = worker.reap()?;
                let as_planned = status.success() || status.signal() == Some(libc::SIGKILL);
                ensure!(
                    as_planned && doom_file(folder, process).exists(),
                    "process {process} ended with {status}"
                );
            }
        }
        let now = activities(folder, size);
        if now != seen {
            (seen, since) = (now, Instant::now());
        }
        ensure!(since.elapsed() < patience(), "no rank has advanced for {:?}", patience());
    }
    Ok(())
}

fn activities(folder: &Path, size: usize) -> Vec<String> {
    let read = |rank| fs::read_to_string(activity_file(folder, rank)).unwrap_or_default();
    (0..size).map(|rank| read(rank).lines().next().unwrap_or("its start").to_owned()).collect()
}

/// Kills the workers, and tells what each was doing and said last.
fn post_mortem(workers: &mut [Worker], folder: &Path, size: usize) -> String {
    // The first to die is not always the one with most to say.
    thread::sleep(Duration::from_millis(200));
    let mut report = String::new();
    for (rank, activity) in activities(folder, size).iter().enumerate() {
        let _ = writeln!(report, "rank {rank} was at {activity}");
    }
    for (process, worker) in workers.iter().enumerate() {
        for line in worker.last_words().lines() {
            let _ = writeln!(report, "[{process}] {line}");
        }
    }
    for worker in workers {
        let _ = worker.child.kill();
    }
    report
}

struct Worker {
    child: Child,
    /// The worker's standard input, which also carries its answers.
    orders: UnixStream,
    output: NamedTempFile,
}

impl Worker {
    fn start(holds_all_ranks: bool, wrapper: &[&str]) -> Result<Self> {
        let (orders, theirs) = UnixStream::pair()?;
        orders.set_read_timeout(Some(Duration::from_millis(20)))?;
        let output = NamedTempFile::new()?;
        let log = File::options().append(true).open(output.path())?;
        let mut command = wrapped(wrapper, env::current_exe()?);
        command.arg("--worker").args(env::args_os().skip(1));
        command.stdin(OwnedFd::from(theirs)).stdout(log.try_clone()?).stderr(log);
        command.env("RCCL_BACKEND", OPTIONS.backend.name()).env("NCCL_MULTI_RANK_GPU_ENABLE", "1");
        command.env("NCCL_SOCKET_IFNAME", "lo");
        if holds_all_ranks {
            // Streams that share a hardware queue would wait for each other's kernels.
            command.env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
        }
        Ok(Self { child: command.spawn()?, orders, output })
    }

    fn send(&mut self, order: &Order) -> Result<()> {
        self.output.as_file().set_len(0)?;
        // A worker that has died is reported by `watch`.
        let _ = writeln!(self.orders, "{}", serde_json::to_string(order)?);
        Ok(())
    }

    fn hang_up(&self) {
        let _ = self.orders.shutdown(std::net::Shutdown::Write);
    }

    /// Waits for the process to end, and kills it if that takes too long.
    fn reap(&mut self) -> io::Result<std::process::ExitStatus> {
        let started = Instant::now();
        while self.child.try_wait()?.is_none() && started.elapsed() < patience() {
            thread::sleep(Duration::from_millis(2));
        }
        let is_stuck = self.child.try_wait()?.is_none();
        self.child.kill()?;
        let status = self.child.wait()?;
        if is_stuck { Err(io::Error::other("a rank's process would not end")) } else { Ok(status) }
    }

    fn last_words(&self) -> String {
        let output = fs::read(self.output.path()).unwrap_or_default();
        let output = String::from_utf8_lossy(&output);
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(LAST_WORDS)..].join("\n")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.hang_up();
        let _ = self.reap();
    }
}
