//! Runs tests on ranks. The driver keeps a pool of worker processes from test to test, because a
//! GPU context takes about a second to create.

mod driver;
mod rank;
mod worker;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::driver::drive;
pub(crate) use self::rank::Rank;
pub(crate) use self::worker::serve;
use crate::OPTIONS;

/// How a test's ranks are laid over processes and threads.
#[derive(Clone, Copy)]
pub(crate) enum Body {
    /// A process a rank, which earlier tests have used.
    Processes(fn(&Rank)),
    /// A new process a rank, for what the library reads only once.
    NewProcesses(fn(&Rank)),
    /// A thread a rank, in one process.
    Threads(fn(&Rank)),
    /// One thread for all ranks.
    OneThread(fn(&[Rank])),
}

/// A test passes when its body returns on every rank.
pub(crate) struct Test {
    name: String,
    body: Body,
    sizes: Vec<usize>,
    /// How often the body runs, each time with the next seed.
    runs: usize,
    /// What it needs and cannot have here.
    lacks: Option<&'static str>,
    /// The command that its processes are started under.
    wrapper: &'static [&'static str],
}

impl Test {
    /// A test that runs at each of `--ranks`. `path` is that of its function.
    pub(crate) fn new(path: &str, body: Body) -> Self {
        let name = path.trim_start_matches("rccl_tests::suite::").to_owned();
        Self { name, body, sizes: OPTIONS.ranks.clone(), runs: 1, lacks: None, wrapper: &[] }
    }

    /// Runs it at these rank counts instead.
    pub(crate) fn ranks(self, sizes: impl IntoIterator<Item = usize>) -> Self {
        Self { sizes: sizes.into_iter().collect(), ..self }
    }

    /// Runs it so many times, with [`Rank::seed`] counting from `--seed`.
    pub(crate) fn runs(self, runs: usize) -> Self {
        Self { runs, ..self }
    }

    /// Reports it as not run unless `is_there`.
    pub(crate) fn needs(self, what: &'static str, is_there: bool) -> Self {
        Self { lacks: self.lacks.or((!is_there).then_some(what)), ..self }
    }

    pub(crate) fn needs_gpu(self) -> Self {
        self.needs("a GPU", OPTIONS.backend.is_gpu())
    }

    /// Starts its `NewProcesses` as arguments of this command.
    pub(crate) fn under(self, wrapper: &'static [&'static str]) -> Self {
        Self { wrapper, ..self }
    }
}

/// A [`Test`] named after its function: `test!(Threads, f)`, or `test!(f)` for processes.
macro_rules! named_test {
    ($body:ident) => {
        $crate::harness::test!(Processes, $body)
    };
    ($layout:ident, $body:ident) => {
        $crate::harness::Test::new(
            concat!(module_path!(), "::", stringify!($body)),
            $crate::harness::Body::$layout($body),
        )
    };
}
pub(crate) use named_test as test;

/// What the driver asks of a worker, as a line of JSON. The worker answers with one byte, or dies.
#[derive(Serialize, Deserialize)]
struct Order {
    test: String,
    /// The worker's rank, where each rank is a process.
    rank: usize,
    size: usize,
    seed: usize,
    /// A folder that the test's ranks share.
    folder: PathBuf,
}

/// The file whose first line says what a rank is doing.
fn activity_file(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("activity-{rank}"))
}

/// The file that exists once a rank means to end its process.
fn doom_file(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("doom-{rank}"))
}
