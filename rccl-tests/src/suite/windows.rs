//! Buffers that all ranks register together.

use super::{KIB, MIB, short_or_soak, tour};
use crate::case::{Call, Case, Staged, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Type, hash};
use crate::system::{Memory, Window, group};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(every_call_works_in_a_window),
        test!(Threads, ranks_that_are_threads_share_windows).ranks([3]),
        test!(every_alignment_works_in_a_window).ranks([3]),
        test!(any_mix_with_plain_buffers_gives_the_same_bits),
        test!(a_graph_outlives_its_window).needs_gpu(),
    ]
}

/// Too large for the algorithms that never use a peer's buffers.
pub(super) const LARGE: usize = 1200 * KIB;
pub(super) const ARENA: usize = 32 * MIB;

pub(super) fn shareable(case: Case) -> Case {
    Case { memory: [Memory::Shareable; 2], ..case }
}

fn every_call_works_in_a_window(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let window = Window::new(&comm, &arena);
    assert_eq!(window.user_pointer(), arena.at(0));
    let sizes: &[usize] = short_or_soak(&[200, LARGE], &[1, 200, 90 * KIB, LARGE, 7 * MIB]);
    let both_ways = |case: Case| {
        case.call.placements().iter().map(move |&in_place| Case { in_place, ..shareable(case) })
    };
    check(rank, &comm, tour(rank.size, sizes).into_iter().flat_map(both_ways));
}

fn ranks_that_are_threads_share_windows(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let _window = Window::new(&comm, &arena);
    check(rank, &comm, tour(rank.size, &[LARGE]).into_iter().map(shareable));
}

fn every_alignment_works_in_a_window(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let _window = Window::new(&comm, &arena);
    for (step, dtype) in [Type::U8, Type::F16, Type::F32, Type::U64].into_iter().enumerate() {
        let offset = |step: usize| step * dtype.size() % 64;
        let offsets = [offset(step + rank.index), offset(3 * step + 2 * rank.index + 1)];
        let case = |call| Case::of_bytes(call, dtype, LARGE, rank.size).varied(step, rank.size);
        check(rank, &comm, Call::all().map(|call| Case { offsets, ..shareable(case(call)) }));
    }
}

/// In each call, one rank has a plain input, a plain output or both; the next call is all in windows.
fn any_mix_with_plain_buffers_gives_the_same_bits(rank: &Rank) {
    use Memory::{Plain, Shareable};
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let _window = Window::new(&comm, &arena);
    for (round, mix) in [[Plain, Shareable], [Shareable, Plain], [Plain; 2]].into_iter().enumerate()
    {
        let pair = |(seed, case): (usize, Case)| {
            let is_odd_one = hash([seed, round]) as usize % rank.size == rank.index;
            let memory = if is_odd_one { mix } else { [Shareable; 2] };
            let next = (seed % 3 == round).then(|| shareable(case));
            [Case { memory, ..case }].into_iter().chain(next)
        };
        check(
            rank,
            &comm,
            tour(rank.size, &[LARGE + round]).into_iter().enumerate().flat_map(pair),
        );
    }
}

fn a_graph_outlives_its_window(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let mut window = Some(Window::new(&comm, &arena));
    let stage = |case| Staged::new(rank, &comm, shareable(case));
    let calls = [Call::AllReduce, Call::AllGather, Call::ReduceScatter, Call::SendRecv];
    let mut staged = calls.map(|call| stage(Case::of_bytes(call, Type::F32, LARGE, rank.size)));
    let graph = rank.stream().capture(|| {
        let issue = || staged.iter_mut().for_each(|staged| staged.issue(rank.stream()));
        group(issue).expect("ncclGroupEnd");
    });
    for round in 0..4 {
        staged.iter_mut().for_each(Staged::reload);
        rank.announce(format_args!("replay {round}"));
        graph.replay(rank.stream());
        rank.stream().wait();
        staged.iter().for_each(Staged::verify);
        window.take_if(|_| round >= rank.index % 2);
        rank.barrier();
    }
}
