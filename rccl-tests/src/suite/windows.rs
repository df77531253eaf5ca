//! Buffers that all ranks register together.

use std::ptr::null_mut;

use super::{KIB, MIB, expect_failure, short_or_soak, tour};
use crate::case::{Call, Case, Staged, attempt, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Type, hash, input};
use crate::system::abi::Code;
use crate::system::process::set;
use crate::system::registration::{self, SYMMETRIC};
use crate::system::{Log, Memory, Registration, Window, group, last_error};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(every_call_works_in_a_window),
        test!(Threads, ranks_that_are_threads_share_windows).ranks([3]),
        test!(every_alignment_works_in_a_window).ranks([3]),
        test!(any_mix_with_plain_buffers_gives_the_same_bits),
        test!(a_graph_outlives_its_window).needs_gpu(),
        test!(the_handle_and_the_queries_lead_to_each_peers_bytes)
            .ranks([3])
            .needs("ROCm 7.0", has_virtual_memory()),
        test!(a_group_stores_its_windows_at_its_end).ranks([2]),
        test!(one_ranks_obstacle_gives_all_a_null_window).ranks([2]),
        test!(a_bad_argument_is_refused_with_no_wait).ranks([2]),
        test!(a_window_lasts_through_suspend_and_ends_after_a_failure).ranks([2]),
        test!(memory_that_is_freed_too_early_keeps_its_addresses).ranks([2]),
    ]
}

/// Large enough for most calls to use their peers' buffers.
pub(super) const LARGE: usize = 1200 * KIB;
/// Large enough for an all-reduce to do so on every kind of machine.
pub(super) const LENT: usize = 3 * MIB;
pub(super) const ARENA: usize = 32 * MIB;

/// What the log says of each buffer that a call lends, and of each mapping that is given up.
pub(super) const READ: &str = "peers may read";
pub(super) const UNMAPS: &str = "lets go of a buffer";

pub(super) fn has_virtual_memory() -> bool {
    !crate::OPTIONS.backend.is_hip_before(70_000_000)
}

pub(super) fn shareable(case: Case) -> Case {
    Case { memory: [Memory::Shareable; 2], ..case }
}

fn every_call_works_in_a_window(rank: &Rank) {
    let log = Log::start(&rank.folder, "REG");
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let window = Window::new(&comm, &arena);
    assert_eq!(window.user_pointer(), arena.at(0));
    let sizes: &[usize] = short_or_soak(&[200, LARGE], &[1, 200, 90 * KIB, LARGE, 7 * MIB]);
    let both_ways = |case: Case| {
        case.call.placements().iter().map(move |&in_place| Case { in_place, ..shareable(case) })
    };
    check(rank, &comm, tour(rank.size, sizes).into_iter().flat_map(both_ways));
    log.news();
    check(rank, &comm, [shareable(Case::of_bytes(Call::AllReduce, Type::F32, LENT, rank.size))]);
    log.expect("peers may read and write", 2);
    rank.barrier();
    drop(window);
    log.await_news(UNMAPS, rank.size - 1);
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
    let log = Log::start(&rank.folder, "REG");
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
    log.expect(UNMAPS, 0);
    rank.barrier();
    drop(graph);
    log.await_news(UNMAPS, rank.size - 1);
    rank.barrier();
}

/// PyTorch's kernels find a peer at `base + peer * stride * 4 GiB`, with both read from the handle.
fn the_handle_and_the_queries_lead_to_each_peers_bytes(rank: &Rank) {
    let size_of = |rank| (2 + 2 * rank) * MIB;
    let (comm, arena) = (rank.world(), rank.heap.share(size_of(rank.index)));
    arena.write(&input(Type::U8, rank.index).take(arena.count));
    let window = Window::new(&comm, &arena);
    let last_bytes = rank.exchange(&arena.read()[arena.count - 64..]);
    // SAFETY: the handle and the windows are live.
    let peek = |at, bytes| unsafe { rank.heap.peek(at, bytes) };
    let record = peek(window.raw, 28);
    let field = |at: usize, bytes| {
        record[at..][..bytes].iter().rfold(0, |all, &byte| all << 8 | byte as usize)
    };
    assert_eq!([field(16, 4), field(20, 4)], [rank.index; 2]);
    for (peer, wanted) in last_bytes.iter().enumerate() {
        let offset = size_of(peer) - 64;
        let pointer = window.peer_pointer(peer, offset).expect("a peer's pointer");
        assert_eq!(pointer.addr(), field(8, 8) + peer * (field(24, 4) << 32) + offset);
        assert_eq!(&peek(pointer, 64), wanted, "the end of the window of rank {peer}");
        assert_eq!(window.peer_pointer(peer, size_of(peer)), Err(Code::INVALID_ARGUMENT));
    }
    assert_eq!(window.peer_pointer(rank.size, 0), Err(Code::INVALID_ARGUMENT));
    rank.barrier();
}

fn a_group_stores_its_windows_at_its_end(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let mut windows = [null_mut(); 2];
    group(|| {
        for (index, window) in windows.iter_mut().enumerate() {
            let (at, bytes) = (arena.at(index * 4096), ARENA - 8192);
            // SAFETY: the handle is live, and `window` stays valid until the group has ended.
            unsafe {
                registration::ncclCommWindowRegister(comm.raw(), at, bytes, window, SYMMETRIC)
            }
            .expect("ncclCommWindowRegister");
        }
    })
    .expect("ncclGroupEnd");
    assert!(!windows.contains(&null_mut()) && windows[0] != windows[1], "{windows:?}");
    check(rank, &comm, tour(rank.size, &[LARGE]).into_iter().take(3).map(shareable));
}

fn one_ranks_obstacle_gives_all_a_null_window(rank: &Rank) {
    let log = Log::start(&rank.folder, "REG");
    for (memory, enabled, reason) in
        [(Memory::Plain, "1", "ncclMemAlloc"), (Memory::Shareable, "0", "NCCL_WIN_ENABLE")]
    {
        let (memory, enabled) =
            if rank.index == 1 { (memory, enabled) } else { (Memory::Shareable, "1") };
        let _setting = set("NCCL_WIN_ENABLE", enabled);
        let (comm, arena) = (rank.world(), rank.heap.share_own(memory, 8 * MIB));
        assert_eq!(
            Window::try_register(&comm, arena.at(0), arena.count, SYMMETRIC),
            Ok(null_mut())
        );
        let news = log.news();
        assert!(news.contains("on rank 1") && news.contains(reason), "{news}");
        check(
            rank,
            &comm,
            [shareable(Case::of_bytes(Call::AllReduce, Type::F32, LARGE, rank.size))],
        );
    }
}

fn a_bad_argument_is_refused_with_no_wait(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share(2 * MIB));
    let cases = [
        (null_mut(), 4096, "buff is NULL"),
        (arena.at(0), 0, "size is 0"),
        (arena.at(0), usize::MAX, "no buffer has"),
        (arena.at(256), 4096, "multiple of 4096"),
    ];
    for (at, bytes, phrase) in cases.into_iter().filter(|_| rank.index == 0) {
        assert_eq!(Window::try_register(&comm, at, bytes, SYMMETRIC), Err(Code::INVALID_ARGUMENT));
        assert!(last_error().contains(phrase), "{}", last_error());
    }
    let stale = Window::new(&comm, &arena).raw;
    // SAFETY: the communicator is live, and a window's handle is only looked up.
    let again = unsafe { registration::ncclCommWindowDeregister(comm.raw(), stale) };
    assert_eq!(again, Code::INVALID_ARGUMENT);
}

fn a_window_lasts_through_suspend_and_ends_after_a_failure(rank: &Rank) {
    let log = Log::start(&rank.folder, "REG");
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let (window, registration) = (Window::new(&comm, &arena), Registration::new(&comm, &arena));
    comm.handle().suspend(1).expect("ncclCommSuspend");
    comm.handle().resume().expect("ncclCommResume");
    let case = |bytes| shareable(Case::of_bytes(Call::AllReduce, Type::F32, bytes, rank.size));
    check(rank, &comm, [case(LENT)]);
    log.expect("peers may read and write", 2);
    expect_failure(attempt(rank, &comm, case(LENT + 8 * rank.index)), &["collective #1"]);
    drop((window, registration));
    rank.barrier();
}

fn memory_that_is_freed_too_early_keeps_its_addresses(rank: &Rank) {
    let (comm, old) = (rank.world(), rank.heap.share(ARENA));
    let _window = Window::new(&comm, &old);
    for _ in 0..4 {
        let new = rank.heap.share(ARENA);
        assert!(new.at(0).addr().abs_diff(old.at(0).addr()) >= ARENA);
        check(
            rank,
            &comm,
            [shareable(Case::of_bytes(Call::AllReduce, Type::F32, LENT, rank.size))],
        );
    }
}
