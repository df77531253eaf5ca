//! Where buffers may lie.

use super::{KIB, MIB, any_type, short_or_soak, tour};
use crate::case::{Call, Case, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Type, hash};
use crate::system::Memory;

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(every_alignment_works).ranks([3]),
        test!(a_copy_takes_addresses_within_an_element).ranks([3]),
        test!(nothing_beyond_a_buffer_is_touched).ranks([3]),
        test!(pinned_and_managed_buffers_work).needs_gpu(),
    ]
}

fn every_alignment_works(rank: &Rank) {
    let comm = rank.world();
    for dtype in Type::ALL {
        for step in 0..64 / dtype.size() {
            let offset = |step: usize| step * dtype.size() % 64;
            let offsets = [offset(step + rank.index), offset(3 * step + 2 * rank.index + 1)];
            let case = |(seed, call)| {
                let sizes = [40, 900, 900, 13 * KIB, 13 * KIB, 100 * KIB, 100 * KIB, MIB];
                let bytes = sizes[hash([seed, step, dtype as usize]) as usize % sizes.len()];
                let case = Case::of_bytes(call, dtype, bytes + offset(step), rank.size);
                Case { offsets, ..case.varied(seed, rank.size) }
            };
            check(rank, &comm, Call::all().enumerate().map(case));
        }
    }
}

fn a_copy_takes_addresses_within_an_element(rank: &Rank) {
    let comm = rank.world();
    for (step, bytes) in [40, 900, 13 * KIB, 100 * KIB, 3 * MIB].into_iter().enumerate() {
        let offsets = [1 + (step + rank.index) % 7, 1 + (3 * step + 2 * rank.index + 1) % 7];
        let case = |(seed, call)| {
            let case = Case::of_bytes(call, Type::F64, bytes, rank.size);
            Case { offsets, ..case.varied(seed + step, rank.size) }
        };
        check(rank, &comm, Call::COPIES.into_iter().enumerate().map(case));
    }
}

fn nothing_beyond_a_buffer_is_touched(rank: &Rank) {
    let comm = rank.world();
    let sizes: &[usize] = short_or_soak(&[13, 3001, 2 * MIB], &[1, 13, 3001, 70_001, 9 * MIB]);
    for fence in [Memory::BeforeFence, Memory::AfterFence] {
        let fenced = |case| Case { memory: [fence; 2], ..case };
        let all_reduces = Type::ALL.map(|dtype| Case::new(Call::AllReduce, dtype, 1001));
        let bytes = Call::all().map(|call| Case::new(call, Type::U8, 4099));
        let cases = tour(rank.size, sizes).into_iter().chain(all_reduces).chain(bytes);
        check(rank, &comm, cases.map(fenced));
    }
}

fn pinned_and_managed_buffers_work(rank: &Rank) {
    const KINDS: [Memory; 3] = [Memory::Pinned, Memory::Managed, Memory::Plain];
    let comm = rank.world();
    let mixed = [KINDS[rank.index % 3], KINDS[(rank.index + 1) % 3]];
    for (seed, memory) in [[Memory::Pinned; 2], [Memory::Managed; 2], mixed].into_iter().enumerate()
    {
        let large = Case::of_bytes(Call::AllReduce, any_type(seed), 2 * MIB, rank.size);
        let cases = tour(rank.size, &[1000, 100 * KIB]).into_iter().chain([large]);
        check(rank, &comm, cases.map(|case| Case { memory, ..case }));
    }
}
