//! Runs tests on ranks. The driver keeps a pool of worker processes from test to test, because a
//! GPU context takes about a second to create.

mod driver;
mod layout;
mod rank;
mod worker;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::driver::drive;
pub(crate) use self::layout::Layout;
pub(crate) use self::rank::Rank;
pub(crate) use self::worker::serve;
use crate::OPTIONS;

/// How a test's ranks are spread over processes and threads.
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
    layouts: Vec<Layout>,
    /// How often the body runs, each time with the next seed.
    runs: usize,
    /// What it needs and cannot have here.
    lacks: Option<&'static str>,
    /// The command that its processes are started under.
    wrapper: &'static [&'static str],
}

impl Test {
    /// A test that runs at each of `--ranks` and `--layouts`. `path` is that of its function.
    pub(crate) fn new(path: &str, body: Body) -> Self {
        let name = path.trim_start_matches("rccl_tests::suite::").to_owned();
        let (sizes, layouts) = (OPTIONS.ranks.clone(), OPTIONS.layouts.clone());
        Self { name, body, sizes, layouts, runs: 1, lacks: None, wrapper: &[] }
    }

    /// Runs it at these rank counts instead.
    pub(crate) fn ranks(self, sizes: impl IntoIterator<Item = usize>) -> Self {
        Self { sizes: sizes.into_iter().collect(), ..self }
    }

    /// Runs it in this layout alone, and only if `--layouts` asks for the network.
    pub(crate) fn layout(self, layout: Layout) -> Self {
        let is_wanted = OPTIONS.layouts.iter().any(|&layout| layout != Layout::Node);
        Self { layouts: Vec::from_iter(is_wanted.then_some(layout)), ..self }
    }

    /// Runs it only where all ranks share memory.
    pub(crate) fn in_one_node(mut self) -> Self {
        self.layouts.retain(|&layout| layout == Layout::Node);
        self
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
    layout: Layout,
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
