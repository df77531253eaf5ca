//! The tests. Every rank runs the same body.

mod arithmetic;
mod buffers;
mod collectives;
mod copy_engines;
mod endurance;
mod failure;
mod family;
mod groups;
mod kill;
mod lifecycle;
mod misuse;
mod network;
mod point_to_point;
mod queries;
mod registration;
mod settings;
mod signals;
mod streams;
mod teardown;
mod topology;
mod windows;

use crate::OPTIONS;
use crate::case::{Call, Case, check};
use crate::harness::{Rank, Test};
use crate::reference::{Type, hash};
use crate::system::abi::Code;
use crate::system::{Comm, last_error};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub(crate) fn all() -> Vec<Test> {
    let modules = [
        collectives::tests,
        arithmetic::tests,
        point_to_point::tests,
        groups::tests,
        buffers::tests,
        streams::tests,
        misuse::tests,
        settings::tests,
        topology::tests,
        endurance::tests,
        lifecycle::tests,
        family::tests,
        queries::tests,
        teardown::tests,
        failure::tests,
        kill::tests,
        network::tests,
    ];
    // These are about shared memory, or make their own nodes.
    let local = [windows::tests, registration::tests, copy_engines::tests, signals::tests];
    let local = local.iter().flat_map(|tests| tests()).map(Test::in_one_node);
    modules.iter().flat_map(|tests| tests()).chain(local).collect()
}

/// Picks the short form of a test, or under `--soak` the full one.
fn short_or_soak<T>(short: T, soak: T) -> T {
    if OPTIONS.soak { soak } else { short }
}

/// Picks the shorter of two forms on a GPU, where communicators are slow to make.
fn few_on_a_gpu<T>(gpu: T, host: T) -> T {
    if OPTIONS.backend.is_gpu() { gpu } else { host }
}

fn sum(count: usize) -> Case {
    Case::new(Call::AllReduce, Type::F32, count)
}

fn sum_works(rank: &Rank, comm: &Comm) {
    check(rank, comm, [sum(10 * KIB + 1)]);
}

/// Asserts an error, and that the last message has all of `parts`.
#[track_caller]
fn expect_failure(outcome: Result<(), Code>, parts: &[&str]) {
    assert!(outcome.is_err(), "success, where a failure with {parts:?} was due");
    let message = last_error();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

fn any_type(seed: usize) -> Type {
    Type::ALL[hash([seed]) as usize % Type::ALL.len()]
}

/// Every collective at each of these sizes in bytes, with varied arguments.
fn tour(size: usize, sizes: &[usize]) -> Vec<Case> {
    let pairs = sizes.iter().flat_map(|&bytes| Call::all().map(move |call| (call, bytes)));
    let case = |(seed, (call, bytes))| {
        Case::of_bytes(call, any_type(seed + size), bytes, size).varied(seed, size)
    };
    pairs.enumerate().map(case).collect()
}

/// A tour that reaches the algorithms for small, middling and large messages.
fn short_tour(size: usize) -> Vec<Case> {
    tour(size, &[200, 40 * KIB, 1500 * KIB])
}

/// A short tour in an order that one group can hold: an AlltoAllv in place follows no lone send.
fn tour_for_a_group(size: usize) -> Vec<Case> {
    let mut cases = short_tour(size);
    cases.sort_by_key(|case| case.call == Call::SendRecv);
    cases
}
