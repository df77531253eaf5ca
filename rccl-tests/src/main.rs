//! Whole-system tests. They open the built library as a user's program would, and share no code
//! with it.
//!
//! - `suite` holds the tests; `case` describes one collective call and what it must leave behind.
//! - `reference` is the arithmetic and the data.
//! - `system` wraps the library's C ABI and the GPU runtime.
//! - `harness` starts the ranks and watches them.

mod case;
mod harness;
mod reference;
mod suite;
mod system;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;

use clap::Parser;

use crate::harness::Layout;
use crate::system::Backend;

/// Tests the built library through its C ABI, with real ranks.
#[derive(Parser)]
#[command(name = "rccl-tests", next_display_order = 0)]
struct Options {
    /// The library to test
    #[arg(long, default_value = "target/dist/lib/librccl.so")]
    library: PathBuf,
    /// Where the buffers live
    #[arg(long, value_enum, default_value = "host")]
    backend: Backend,
    /// Rank counts for the tests that don't need a particular one
    #[arg(long, value_delimiter = ',', default_value = "2,3,4,8")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(2..=64))]
    ranks: Vec<usize>,
    /// How the ranks are spread over nodes. Any but `node` also brings the tests of the network
    #[arg(long, value_enum, value_delimiter = ',', default_value = "node")]
    layouts: Vec<Layout>,
    /// Run the long and the large tests at full size (needs about 18 GB)
    #[arg(long)]
    soak: bool,
    /// The first seed of the chaos test
    #[arg(long, default_value = "0")]
    seed: usize,
    /// Expect fp8 in the FNUZ formats, as on gfx942
    #[arg(long)]
    fnuz: bool,
    /// Kill a test's ranks when none has advanced for so long [default: 30, or 300 with --soak]
    #[arg(long, value_name = "SECONDS")]
    patience: Option<u64>,
    /// Run nothing after the first failure
    #[arg(long)]
    fail_fast: bool,
    /// Be a rank, and take orders from standard input
    #[arg(long, hide = true)]
    worker: bool,
    #[command(flatten)]
    libtest: libtest_mimic::Arguments,
}

static OPTIONS: LazyLock<Options> = LazyLock::new(Options::parse);

fn main() -> anyhow::Result<ExitCode> {
    let tests = suite::all();
    if OPTIONS.worker { harness::serve(&tests) } else { harness::drive(tests) }
}
