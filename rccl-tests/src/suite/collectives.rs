//! Every collective, at every kind of size.

use std::iter;

use super::{KIB, MIB, any_type, short_or_soak, tour};
use crate::case::{Call, Case, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{PERIOD, Type};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(every_spelling_works_at_every_root_and_placement),
        test!(any_call_may_be_a_communicators_first),
        test!(copies_keep_every_type_intact),
        test!(every_size_is_exact),
        test!(large_messages_are_exact),
    ]
}

fn every_spelling_works_at_every_root_and_placement(rank: &Rank) {
    let comm = rank.world();
    for call in Call::all().chain(Call::OLD_SPELLINGS) {
        for root in 0..if call.has_root() { rank.size } else { 1 } {
            for &in_place in call.placements() {
                let case = |count| Case { root, in_place, ..Case::new(call, Type::F32, count) };
                check(rank, &comm, [1000, 0, 1, rank.size + 1, 40_001].map(case));
            }
        }
    }
}

/// What a communicator sets up on first use must not depend on an earlier call.
fn any_call_may_be_a_communicators_first(rank: &Rank) {
    for case in tour(rank.size, &[8 * KIB, 400 * KIB]) {
        check(rank, &rank.world(), [case]);
    }
}

fn copies_keep_every_type_intact(rank: &Rank) {
    let comm = rank.world();
    for call in Call::COPIES {
        let case = |dtype| Case::new(call, dtype, PERIOD + 2).varied(dtype as usize, rank.size);
        check(rank, &comm, Type::ALL.map(case));
    }
}

/// Algorithms, slots and tiles all change at some size, which the test doesn't know.
fn every_size_is_exact(rank: &Rank) {
    let comm = rank.world();
    let growth = short_or_soak(5, 40);
    let odd_sizes = iter::successors(Some(71), |bytes| Some((bytes + bytes / growth + 2) | 1));
    let near_powers = (6..=20).flat_map(|shift| [-1, 0, 1].map(|step| (1 << shift, step)));
    for (seed, call) in Call::all().enumerate() {
        let tiny = (0..70).map(|count| Case::new(call, any_type(seed + count), count));
        let sweep = odd_sizes.clone().take_while(|&bytes| bytes < 3 * MIB);
        let sweep =
            sweep.map(|bytes| Case::of_bytes(call, any_type(seed + bytes), bytes, rank.size));
        let edges = near_powers.clone().filter(|(bytes, _)| bytes * call.blocks(rank.size) <= MIB);
        let edges = edges.map(|(bytes, step): (usize, isize)| {
            let dtype = any_type(seed + bytes);
            Case::new(call, dtype, (bytes / dtype.size()).wrapping_add_signed(step))
        });
        check(rank, &comm, tiny.chain(sweep).chain(edges).map(|case| case.varied(seed, rank.size)));
    }
}

fn large_messages_are_exact(rank: &Rank) {
    let comm = rank.world();
    let sizes: &[usize] =
        short_or_soak(&[5 * MIB + KIB, 21 * MIB], &[5 * MIB, 21 * MIB, 300 * MIB]);
    check(rank, &comm, tour(rank.size, sizes));
    let all_reduce = Case::new(Call::AllReduce, Type::F32, 16 * MIB);
    check(rank, &comm, [all_reduce, Case { in_place: true, count: 9 * MIB + 3, ..all_reduce }]);
}
