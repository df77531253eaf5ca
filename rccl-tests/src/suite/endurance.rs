//! Long runs and huge counts: wherever a number could wrap.

use std::thread;
use std::time::Duration;

use super::{MIB, short_or_soak, short_tour};
use crate::case::{Call, Case, check};
use crate::harness::{Rank, Test, test};
use crate::reference::Type;
use crate::system::{Comm, process};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(a_long_run_stays_exact).ranks([2, 4]),
        test!(counters_pass_their_limits).ranks([2, 4]),
        test!(huge_counts_are_exact).ranks([2]),
    ]
}

/// Small collectives, with a large one every thousand, while the last rank pauses now and then.
fn run(rank: &Rank, comm: &Comm, calls: usize) {
    let kinds: Vec<_> = Call::all().chain([Call::AllReduce; 12]).collect();
    let case = |n: usize| {
        if n % 1500 == 700 && rank.index == rank.size - 1 {
            thread::sleep(Duration::from_millis(5));
        }
        match n % 1000 {
            999 => Case::new(Call::AllReduce, Type::F32, 1_000_000),
            _ => Case {
                root: n % rank.size,
                ..Case::new(kinds[n % kinds.len()], Type::F32, 1 + n % 61)
            },
        }
    };
    check(rank, comm, (0..calls).map(case));
}

fn a_long_run_stays_exact(rank: &Rank) {
    run(rank, &rank.world(), short_or_soak(1 << 13, 1 << 22));
}

fn counters_pass_their_limits(rank: &Rank) {
    for limit in [1u64 << 31, 1 << 32] {
        // Starting close, the small messages cross the limit; or else the large ones do.
        for small_first in [true, false] {
            let _preset = process::set("RCCL_FIRST_SEQUENCE", (limit - 5).to_string());
            let comm = rank.world();
            if small_first {
                run(rank, &comm, short_or_soak(300, 20_000));
            }
            check(rank, &comm, short_tour(rank.size).into_iter().rev());
        }
    }
}

/// Only the full form passes 2^31 and 2^32 elements.
fn huge_counts_are_exact(rank: &Rank) {
    let comm = rank.world();
    let half = short_or_soak(32 * MIB, 1 << 31);
    for (call, count, in_place) in [
        (Call::AllReduce, 2 * half + 5, true),
        (Call::Broadcast, 2 * half + 5, true),
        (Call::SendRecv, 2 * half + 5, false),
        (Call::AllGather, half + 3, true),
        (Call::AlltoAll, half + 3, false),
    ] {
        check(rank, &comm, [Case { in_place, ..Case::new(call, Type::U8, count) }]);
    }
}
