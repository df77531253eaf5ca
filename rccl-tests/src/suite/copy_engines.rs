//! Collectives that copy engines run.

use std::time::{Duration, Instant};

use super::windows::{ARENA, LARGE, shareable};
use super::{KIB, MIB, any_type, short_or_soak};
use crate::OPTIONS;
use crate::case::{Call, Case, Staged, check};
use crate::harness::{Rank, Test, test};
use crate::reference::Type;
use crate::system::abi::Code;
use crate::system::process::{Setting, set};
use crate::system::{Backend, Comm, Log, Memory, Stream, Window, group, last_error};

pub(super) fn tests() -> Vec<Test> {
    let mut tests = vec![
        test!(four_collectives_alternate_with_kernels),
        test!(only_the_receive_buffer_decides).ranks([3]),
        test!(one_ranks_setting_keeps_all_on_kernels).ranks([2]),
        test!(graphs_and_the_null_stream_copy_singly).ranks([3]),
        test!(a_plain_buffer_on_one_rank_is_a_named_error).ranks([3]),
        test!(another_offset_on_one_rank_is_a_named_error).ranks([3]),
        test!(another_count_on_one_rank_is_a_named_error).ranks([3]),
        test!(abort_releases_a_stream_and_its_graph).ranks([2]),
        test!(a_rank_that_has_left_is_named).ranks([3]),
        test!(a_timeout_names_the_missing_rank).ranks([3]),
    ];
    tests.extend(OPTIONS.soak.then(|| test!(a_large_batch_is_synchronised).ranks([9])));
    let is_recent = !OPTIONS.backend.is_hip_before(71_200_000);
    tests.into_iter().map(|test| test.needs_gpu().needs("ROCm 7.12", is_recent)).collect()
}

const CALLS: [Call; 4] = [Call::AllGather, Call::AlltoAll, Call::Scatter, Call::Gather];
const TAKEN: &str = "CE: rank";

fn ask_for_engines() -> [Setting; 3] {
    [set("NCCL_CTA_POLICY", "2"), set("NCCL_LOCAL_REGISTER", "0"), set("NCCL_CUMEM_ENABLE", "1")]
}

fn symmetric(case: Case) -> Case {
    Case { passes_unused: true, ..shareable(case) }
}

fn all_gather(count: usize) -> Case {
    symmetric(Case::new(Call::AllGather, Type::F32, count))
}

/// Whether `rank` has anything to copy.
fn copies(case: &Case, rank: &Rank) -> bool {
    match case.call {
        Call::Scatter => rank.index == case.root,
        Call::Gather => rank.index != case.root || !case.in_place,
        _ => true,
    }
}

fn four_collectives_alternate_with_kernels(rank: &Rank) {
    let sizes: &[usize] = short_or_soak(&[4, 16 * KIB, LARGE], &[4, 16 * KIB, LARGE, 256 * MIB]);
    let (_settings, log) = (ask_for_engines(), Log::start(&rank.folder, "INIT,COLL"));
    let (comm, arena) = (rank.world(), rank.heap.share(2 * sizes[sizes.len() - 1] + ARENA));
    let _window = Window::new(&comm, &arena);
    log.expect("Init CE", 1);

    let mut cases = Vec::new();
    for (seed, (&bytes, call)) in
        sizes.iter().flat_map(|bytes| CALLS.map(|call| (bytes, call))).enumerate()
    {
        let case = Case::of_bytes(call, any_type(seed), bytes, rank.size).varied(seed, rank.size);
        for &in_place in call.placements() {
            cases.push(symmetric(Case { in_place, ..case }));
            cases.push(Case::new(Call::AllReduce, Type::F32, 1 + 3000 * (seed % 3)));
        }
    }
    let expected =
        cases.iter().filter(|case| CALLS.contains(&case.call) && copies(case, rank)).count();
    check(rank, &comm, cases);
    log.expect("Batch path without intraBatchSync", expected);
    check(rank, &comm, [all_gather(KIB); 20]);
    log.expect(TAKEN, 20);
}

fn a_large_batch_is_synchronised(rank: &Rank) {
    let (_settings, log) = (ask_for_engines(), Log::start(&rank.folder, "COLL"));
    let (comm, arena) = (rank.world(), rank.heap.share(600 * MIB));
    let _window = Window::new(&comm, &arena);
    let enough = (512 * MIB).div_ceil(rank.size);
    for (bytes, line) in [(enough, "with intraBatchSync"), (enough - 1, "without intraBatchSync")] {
        check(rank, &comm, [symmetric(Case::new(Call::AllGather, Type::U8, bytes)), all_gather(1)]);
        let news = log.news();
        assert!(
            news.lines()
                .find(|line| line.contains(TAKEN))
                .is_some_and(|first| first.contains(line)),
            "{news}"
        );
    }
}

fn only_the_receive_buffer_decides(rank: &Rank) {
    use Memory::{Plain, Shareable};
    let (_settings, log) = (ask_for_engines(), Log::start(&rank.folder, "COLL"));
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let _window = Window::new(&comm, &arena);
    for (memory, lines) in [([Plain, Shareable], 1), ([Shareable, Plain], 0), ([Plain; 2], 0)] {
        let all_reduce = shareable(Case::new(Call::AllReduce, Type::F32, 4096));
        check(rank, &comm, [Case { memory, ..all_gather(4096) }, all_reduce]);
        log.expect(TAKEN, lines);
    }
}

fn one_ranks_setting_keeps_all_on_kernels(rank: &Rank) {
    let log = Log::start(&rank.folder, "INIT,COLL");
    let (arena, is_hip) = (rank.heap.share(ARENA), OPTIONS.backend == Backend::Hip);
    for (name, value, matters) in [
        ("NCCL_CTA_POLICY", "ZERO", false),
        ("NCCL_CTA_POLICY", "1", true),
        ("NCCL_LOCAL_REGISTER", "1", is_hip),
        ("NCCL_CUMEM_ENABLE", "0", is_hip),
    ] {
        let _settings = ask_for_engines();
        let _exception = (rank.index == 1).then(|| set(name, value));
        let comm = rank.world();
        let _window = Window::new(&comm, &arena);
        check(rank, &comm, [all_gather(4096)]);
        let (news, asks) = (log.news(), (rank.index, name) != (1, "NCCL_CTA_POLICY"));
        assert_eq!(news.contains(TAKEN), !matters, "{name}={value}:\n{news}");
        assert_eq!(news.contains("not used: on rank 1"), matters && asks, "{news}");
    }
}

fn graphs_and_the_null_stream_copy_singly(rank: &Rank) {
    let (_settings, log) = (ask_for_engines(), Log::start(&rank.folder, "COLL,TUNING"));
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let window = Window::new(&comm, &arena);
    let cases = CALLS.map(|call| symmetric(Case::new(call, Type::F32, 4097)));
    let with_kernel =
        cases.into_iter().chain([Case::new(Call::AllReduce, Type::F32, 9), all_gather(3)]);
    let mut staged = Vec::from_iter(with_kernel.map(|case| Staged::new(rank, &comm, case)));
    let null = Stream::null(rank.device());
    group(|| staged.iter_mut().for_each(|staged| staged.issue(&null))).expect("ncclGroupEnd");
    null.wait();
    staged.iter().for_each(Staged::verify);
    let graph =
        rank.stream().capture(|| staged.iter_mut().for_each(|staged| staged.issue(rank.stream())));
    let news = log.news();
    assert!(!news.contains(TAKEN), "{news}");
    assert_eq!(
        news.matches("[Copy Engine]").count(),
        if rank.index == 0 { 10 } else { 0 },
        "{news}"
    );

    let mut window = Some(window);
    for round in 0..4 {
        staged.iter_mut().for_each(Staged::reload);
        graph.replay(rank.stream());
        check(rank, &comm, [all_gather(77)]);
        staged.iter().for_each(Staged::verify);
        window.take_if(|_| round == 1);
    }
}

/// Runs `case`, which has to fail. Rank 1 is the odd one, and its stream is released like the others.
fn failure_of(rank: &Rank, comm: &Comm, case: Case) -> String {
    let mut staged = Staged::new(rank, comm, case);
    rank.barrier();
    _ = staged.try_issue(rank.stream());
    rank.stream().wait();
    assert_ne!(comm.async_error(), Code::SUCCESS, "the communicator's state");
    last_error()
}

fn expect_disagreement(rank: &Rank, odd: Case, phrase: &str) {
    let _settings = ask_for_engines();
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let _window = Window::new(&comm, &arena);
    check(rank, &comm, [all_gather(1000)]);
    let error = failure_of(rank, &comm, if rank.index == 1 { odd } else { all_gather(1000) });
    assert!(error.contains(phrase) && error.contains("rank 1"), "{error}");
    rank.barrier();
}

fn a_plain_buffer_on_one_rank_is_a_named_error(rank: &Rank) {
    expect_disagreement(
        rank,
        Case { memory: [Memory::Plain; 2], ..all_gather(1000) },
        "symmetric window",
    );
}

fn another_offset_on_one_rank_is_a_named_error(rank: &Rank) {
    expect_disagreement(rank, Case { offsets: [0, 4], ..all_gather(1000) }, "same offset");
}

fn another_count_on_one_rank_is_a_named_error(rank: &Rank) {
    expect_disagreement(rank, all_gather(999), "collective #1 is AllGather");
}

fn abort_releases_a_stream_and_its_graph(rank: &Rank) {
    let _settings = ask_for_engines();
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    std::mem::forget(Window::new(&comm, &arena));
    if rank.index == 0 {
        let mut staged = Staged::new(rank, &comm, all_gather(1000));
        let graph = rank.stream().capture(|| staged.issue(rank.stream()));
        (0..3).for_each(|_| staged.issue(rank.stream()));
        let _buffers = staged.into_outcome();
        let start = Instant::now();
        comm.abort();
        rank.stream().wait();
        assert!(start.elapsed() < Duration::from_secs(10), "the abort took {:?}", start.elapsed());
        graph.replay(rank.stream());
        rank.stream().wait();
        return rank.barrier();
    }
    rank.barrier();
    // The aborted rank has passed barriers alone, which must not count as having taken part.
    assert_ne!(comm.async_error(), Code::SUCCESS);
    assert!(last_error().contains("rank 0"), "{}", last_error());
}

/// Rank 1 makes one call, and then does `instead` of the second.
fn expect_rank_1_to_be_missed(rank: &Rank, instead: fn(Comm) -> Option<Comm>, phrase: &str) {
    let _settings = ask_for_engines();
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    std::mem::forget(Window::new(&comm, &arena));
    check(rank, &comm, [all_gather(1000)]);
    let _comm = if rank.index == 1 {
        rank.barrier();
        instead(comm)
    } else {
        let error = failure_of(rank, &comm, all_gather(1000));
        assert!(error.contains(phrase) && error.contains("rank 1 ("), "{error}");
        Some(comm)
    };
    rank.barrier();
}

fn a_rank_that_has_left_is_named(rank: &Rank) {
    expect_rank_1_to_be_missed(rank, |_| None, "destroyed its communicator");
}

fn a_timeout_names_the_missing_rank(rank: &Rank) {
    let _limit = set("RCCL_TIMEOUT", "3");
    expect_rank_1_to_be_missed(rank, Some, "#1 AllGather(count 1000, float32) waits for rank 1");
}
