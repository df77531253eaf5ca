//! Sessions whose ranks are processes, each limited to 256 descriptors.

mod init;
mod life;
mod namespaces;
mod puppet;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use puppet::Puppet;

/// Lists a module's tests as `TESTS`.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub(crate) const TESTS: &[(&str, fn())] = &[$((stringify!($test), $test)),*];
    };
}
use tests;

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == puppet::FLAG) {
        puppet::obey();
        return ExitCode::SUCCESS;
    }
    let trials =
        init::TESTS.iter().chain(life::TESTS).chain(namespaces::TESTS).map(|&(name, test)| {
            Trial::test(name, move || {
                test();
                Ok(())
            })
        });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    /// Linked by Unix sockets.
    OneHost,
    /// Linked by TCP, over loopback.
    HostEach,
}

const LAYOUTS: [Layout; 2] = [Layout::OneHost, Layout::HostEach];

fn spawn(size: usize, layout: Layout) -> Vec<Puppet> {
    let ranks: Vec<_> = (0..size).map(|_| Puppet::spawn()).collect();
    for (rank, puppet) in ranks.iter().enumerate().filter(|_| layout == Layout::HostEach) {
        puppet.order(&format!("host host{rank}"));
    }
    ranks
}

/// Gives all the command before it waits for any, and checks that each answer has all `parts`.
#[track_caller]
fn expect<'a>(ranks: impl IntoIterator<Item = &'a Puppet>, command: &str, parts: &[&str]) {
    let ranks: Vec<_> = ranks.into_iter().collect();
    ranks.iter().for_each(|puppet| puppet.send(command));
    for (index, puppet) in ranks.iter().enumerate() {
        let answer = puppet.answer();
        assert!(parts.iter().all(|part| answer.contains(part)), "{command} #{index}: {answer}");
    }
}

#[track_caller]
fn order<'a>(ranks: impl IntoIterator<Item = &'a Puppet>, command: &str) {
    let ranks: Vec<_> = ranks.into_iter().collect();
    ranks.iter().for_each(|puppet| puppet.send(command));
    for (index, puppet) in ranks.iter().enumerate() {
        assert_eq!(puppet.answer(), "ok", "{command} #{index}");
    }
}

#[track_caller]
fn start(ranks: &[Puppet], ids: &str, size: usize) {
    for (rank, puppet) in ranks.iter().enumerate() {
        puppet.order(&format!("start {ids} {rank} {size}"));
    }
}

/// Forms a session from an id that rank 0 makes.
#[track_caller]
fn init(ranks: &[Puppet]) {
    start(ranks, &ranks[0].ask("id"), ranks.len());
    order(ranks, "gather 1");
}
