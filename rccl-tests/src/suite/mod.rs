//! The tests. Every rank runs the same body.

mod arithmetic;
mod buffers;
mod collectives;
mod endurance;
mod groups;
mod lifecycle;
mod misuse;
mod point_to_point;
mod settings;
mod streams;
mod topology;
mod windows;

use crate::OPTIONS;
use crate::case::{Call, Case};
use crate::harness::Test;
use crate::reference::{Type, hash};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub(crate) fn all() -> Vec<Test> {
    let modules = [
        collectives::tests,
        arithmetic::tests,
        point_to_point::tests,
        groups::tests,
        buffers::tests,
        windows::tests,
        streams::tests,
        misuse::tests,
        settings::tests,
        topology::tests,
        endurance::tests,
        lifecycle::tests,
    ];
    modules.iter().flat_map(|tests| tests()).collect()
}

/// Picks the short form of a test, or under `--soak` the full one.
fn short_or_soak<T>(short: T, soak: T) -> T {
    if OPTIONS.soak { soak } else { short }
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
