//! Ranks that disagree, stay away or leave: the others get an error that says who, what and why.

use std::fs;
use std::thread::{self, sleep};
use std::time::Duration;

use rustix::process::Resource;

use super::settings::{log_to_file, read_log};
use super::{KIB, MIB, expect_failure, few_on_a_gpu, short_or_soak, sum, sum_works};
use crate::OPTIONS;
use crate::case::{Call, Case, Staged, attempt, check};
use crate::harness::{Layout, Rank, Test, test};
use crate::reference::{Image, Op, Type, hash};
use crate::system::abi::{Code, Config};
use crate::system::process::{limit, lowest_free_descriptor, reserve_heap, set};
use crate::system::{Census, Comm, Handle, Place, Stream, UniqueId, abort_in_time, group};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(a_mismatch_shows_both_calls).ranks([4]),
        test!(a_mismatch_of_messages_shows_both_lengths).ranks([2]),
        test!(a_split_beside_a_suspend_shows_both_calls).ranks([2]),
        test!(abort_from_another_thread_ends_calls_that_wait).ranks([3]),
        test!(abort_ends_an_init_or_a_split_that_waits).ranks([3]),
        test!(abort_ends_a_replay_that_waits).ranks([2]).needs_gpu(),
        test!(work_that_starts_after_an_abort_writes_nothing).ranks([2]),
        test!(a_wrong_or_absent_rank_fails_init_for_all).ranks([4]),
        test!(a_rank_that_leaves_is_no_error_until_a_call_needs_it).ranks([3]),
        test!(NewProcesses, a_rank_out_of_resources_fails_init_for_all)
            .ranks([4])
            .needs("a back end other than CUDA", OPTIONS.backend.name() != "cuda"),
        test!(NewProcesses, a_stall_is_logged_and_a_timeout_names_the_absent).ranks([3]),
        test!(NewProcesses, a_stall_in_init_or_its_like_is_logged).ranks([3]),
    ]
}

fn a_mismatch_shows_both_calls(rank: &Rank) {
    for count in [2560, 256_000] {
        let (common, counts) = (sum(count), [count, count / 2].map(|n| format!("count {n}")));
        let reduce = Case { call: Call::Reduce, root: 1, ..common };
        let broadcast = Case { call: Call::Broadcast, ..reduce };
        for (theirs, ours, values) in [
            (common, sum(count / 2), [&*counts[0], &*counts[1]]),
            (common, Case { dtype: Type::I32, ..common }, ["float32", "int32"]),
            (common, Case { op: Op::Max, ..common }, ["sum", "max"]),
            (reduce, Case { root: 2, ..reduce }, ["root 1", "root 2"]),
            (broadcast, Case { root: 0, ..broadcast }, ["root 1", "root 0"]),
            (common, Case { call: Call::AllGather, ..common }, ["AllReduce(", "AllGather("]),
        ] {
            let comm = rank.world();
            sum_works(rank, &comm);
            // A rank that is still verifying the sum would be told of the mismatch.
            rank.barrier();
            let outcome = attempt(rank, &comm, if rank.index == 0 { ours } else { theirs });
            // Over a network, a rank that needs no data of rank 0 may finish, and hear of it later.
            let needs_rank_0 = match theirs.call {
                Call::Broadcast => false,
                Call::Reduce => rank.index == theirs.root,
                _ => true,
            };
            let reason = [values[0], values[1], "collective #1", "rank 0"];
            if needs_rank_0 || outcome.is_err() {
                expect_failure(outcome, &reason);
            }
            expect_failure(comm.handle().await_change(Code::SUCCESS).ok(), &reason);
            comm.abort();
        }
    }
}

fn a_mismatch_of_messages_shows_both_lengths(rank: &Rank) {
    for (sent, expected) in [(100, 50), (50, 100), (3 * MIB, 3 * MIB - 1)] {
        let comm = rank.world();
        let buffer = rank.heap.filled(&Image::poison(Type::U8, [sent, expected][rank.index]));
        let call = [Comm::send, Comm::recv][rank.index];
        // A small send may be over before its receive begins.
        _ = call(&comm, &buffer, 1 - rank.index, rank.stream());
        rank.stream().wait();
        let lengths = format!("sent {sent} bytes to a receive of {expected} bytes");
        expect_failure(comm.handle().await_change(Code::SUCCESS).ok(), &[&lengths]);
        buffer.expect_guards("a message of the wrong length");
        rank.barrier();
        comm.abort();
    }
}

fn a_split_beside_a_suspend_shows_both_calls(rank: &Rank) {
    let comm = rank.world();
    let outcome = match rank.index {
        0 => comm.handle().split(0, 0).map(drop),
        _ => comm.handle().suspend(1).ok(),
    };
    expect_failure(outcome, &["split", "suspend"]);
    comm.abort();
}

fn random_delay(rank: &Rank, round: usize) -> Duration {
    Duration::from_micros(hash([round, rank.index]) % 3000)
}

/// Rank 2 never makes the calls.
fn abort_from_another_thread_ends_calls_that_wait(rank: &Rank) {
    let own_stream = Stream::new(rank.device());
    for round in 0..few_on_a_gpu(6, 200) {
        let comms = [rank.world(), rank.world()];
        let handles = comms.each_ref().map(Comm::handle);
        let (count, delay) = ([10, 10 * KIB, 200 * KIB][round % 3], random_delay(rank, round));
        let stream = if round % 2 == 0 { rank.stream() } else { &own_stream };
        let mut staged = comms.each_ref().map(|comm| Staged::new(rank, comm, sum(count)));
        rank.barrier();
        if rank.index != 2 {
            thread::scope(|scope| {
                scope.spawn(move || {
                    for _ in 0..10 {
                        handles.iter().for_each(|handle| _ = handle.state());
                        sleep(delay / 10);
                    }
                    let abort = |handle: &Handle| handle.abort().expect("ncclCommAbort");
                    abort_in_time(|| group(|| handles.iter().for_each(abort)));
                });
                let issued = staged.each_mut().map(|staged| staged.try_issue(stream));
                let waited = stream.try_wait();
                for (staged, issued) in staged.iter().zip(issued) {
                    let issued = if issued == Code::SUCCESS { waited } else { issued };
                    expect_failure(staged.conclude(issued, stream), &[]);
                }
            });
        }
        let untouched = Image::poison(Type::F32, count);
        staged.iter().for_each(|staged| staged.buffer("output").write(&untouched));
        rank.barrier();
        if rank.index == 2 {
            // Its calls come late, and must not reach the others' buffers.
            staged.iter_mut().for_each(|staged| _ = staged.try_issue(rank.stream()));
            rank.stream().wait();
            handles.iter().for_each(|handle| handle.abort_in_time());
        }
        rank.barrier();
        for staged in staged.into_iter().filter(|_| rank.index != 2) {
            staged.buffer("output").expect(&untouched, "after the abort");
        }
        _ = comms.map(Comm::release);
    }
}

/// Rank 2 stays away, and rank 1 is told why it waits in vain when rank 0 aborts.
fn abort_ends_an_init_or_a_split_that_waits(rank: &Rank) {
    for round in 0..few_on_a_gpu(4, 40) {
        let (config, delay) = (Config::blocking(round % 2 == 0), random_delay(rank, round));
        let (id, place) = (rank.id_from(round % 3), &Place::default());
        rank.announce("an init that is aborted");
        thread::scope(|scope| {
            if rank.index == 0 {
                scope.spawn(move || {
                    let handle = place.wait();
                    // Rank 1 must see that this rank was there.
                    sleep(delay + Duration::from_millis(if round < 4 { 200 } else { 0 }));
                    handle.abort_in_time();
                });
            }
            if rank.index == 0 || rank.index == 1 && round < 4 {
                let code = place.init(rank.size, id, rank.index, config);
                let outcome = place.get().map_or(code.ok(), |handle| handle.settle(code));
                expect_failure(outcome, [&["abort"], &["rank 0"]][rank.index]);
                place.get().filter(|_| rank.index == 1).inspect(|handle| handle.abort_in_time());
            }
        });

        let (parent, child) = (rank.world_with(config).release(), Place::default());
        rank.barrier();
        rank.announce("a split that is aborted");
        thread::scope(|scope| {
            if rank.index == 0 {
                scope.spawn(move || {
                    sleep(delay);
                    parent.abort_in_time();
                });
            }
            if rank.index != 2 {
                let code = child.split(parent, 0, 0);
                let outcome = code.ok().and_then(|()| parent.settle(Code::IN_PROGRESS));
                expect_failure(outcome, [&["abort"], &["rank 0"]][rank.index]);
            }
        });
        rank.barrier();
        if rank.index != 0 {
            parent.abort_in_time();
        }
        assert!(child.get().is_none(), "a split that failed gave a communicator");
    }
}

fn abort_ends_a_replay_that_waits(rank: &Rank) {
    let comm = rank.world();
    let mut staged = [sum(10), sum(MIB)].map(|case| Staged::new(rank, &comm, case));
    let issue = || staged.iter_mut().for_each(|staged| staged.issue(rank.stream()));
    let graph = rank.stream().capture(issue);
    let _buffers = staged.map(Staged::into_outcome);
    if rank.index == 0 {
        graph.replay(rank.stream());
        sleep(Duration::from_millis(20));
        comm.abort();
        rank.stream().wait();
        rank.announce("a replay after the abort");
        graph.replay(rank.stream());
        rank.stream().wait();
        rank.barrier();
    } else {
        rank.barrier();
    }
}

/// On rank 0, each of two streams has a gate, which is a call that waits for rank 1, and behind it
/// a call whose communicator is aborted. The first of those is still queued when the second starts.
fn work_that_starts_after_an_abort_writes_nothing(rank: &Rank) {
    let streams = [(); 2].map(|()| Stream::new(rank.device()));
    let [gates, doomed] = [(); 2].map(|()| [rank.world(), rank.world()]);
    let [mut gate_calls, mut doomed_calls] = [&gates, &doomed]
        .map(|comms| comms.each_ref().map(|comm| Staged::new(rank, comm, sum(10))));
    let untouched = Image::poison(Type::F32, 10);
    doomed_calls[1].buffer("output").write(&untouched);
    if rank.index == 1 {
        // Its data will be there, so the call on rank 0 need not wait and see the abort.
        doomed_calls[1].issue(&streams[0]);
    }
    rank.barrier();
    if rank.index == 0 {
        for (index, stream) in streams.iter().enumerate() {
            gate_calls[index].issue(stream);
            doomed_calls[index].issue(stream);
        }
        doomed.iter().for_each(|comm| comm.handle().abort_in_time());
    }
    for (index, stream) in streams.iter().enumerate().rev() {
        rank.barrier();
        if rank.index == 1 {
            gate_calls[index].issue(stream);
        }
        _ = stream.try_wait();
    }
    if rank.index == 0 {
        doomed_calls[1].buffer("output").expect(&untouched, "after the abort");
    } else {
        doomed.iter().for_each(|comm| comm.handle().abort_in_time());
    }
    rank.barrier();
    drop((gate_calls, doomed_calls));
    _ = doomed.map(Comm::release);
}

fn a_wrong_or_absent_rank_fails_init_for_all(rank: &Rank) {
    // The size and the rank that the last process states, and what all are told.
    let cases: [(_, &[&str]); 3] = [
        (Some((5, 3)), &["5", "4", "size"]),
        (Some((4, 1)), &["rank 1", "twice"]),
        (None, &["rank 3", "did not come", "RCCL_TIMEOUT"]),
    ];
    for (claim, reason) in cases {
        let timeout = claim.is_none().then(|| set("RCCL_TIMEOUT", short_or_soak("2", "5")));
        let id = rank.id_from(0);
        let claim = if rank.index == 3 { claim } else { Some((4, rank.index)) };
        if let Some((size, index)) = claim {
            rank.announce(format_args!("an init that fails with {reason:?}"));
            expect_failure(Comm::init(size, id, index).map(drop), reason);
        }
        drop(timeout);
        sum_works(rank, &rank.world());
    }
}

/// Rank 3 is allowed more and more, until the init succeeds.
fn a_rank_out_of_resources_fails_init_for_all(rank: &Rank) {
    reserve_heap();
    sum_works(rank, &Comm::init(1, UniqueId::new(), 0).expect("an init that loads everything"));
    for (resource, step) in [(Resource::As, 3 * MIB), (Resource::Nofile, short_or_soak(7, 1))] {
        for spare in (0..).step_by(step) {
            let timeout = set("RCCL_TIMEOUT", short_or_soak("2", "5"));
            let now = Census::take(rank.device());
            let used = if step > MIB { now.virtual_bytes + MIB } else { lowest_free_descriptor() };
            let id = rank.id_from(0);
            rank.announce(format_args!("an init with {spare} to spare of {resource:?}"));
            let shortage = (rank.index == 3).then(|| limit(resource, used + spare));
            let outcome = Comm::init(rank.size, id, rank.index);
            drop((shortage, timeout));

            let outcomes = rank.exchange(&[outcome.is_ok().into()]);
            assert!(
                outcomes.iter().all(|any| *any == outcomes[0]),
                "not all or none: {outcomes:?}"
            );
            if let Ok(comm) = outcome {
                assert!(spare > 0, "the limit had no effect");
                sum_works(rank, &comm);
                break;
            }
            expect_failure(outcome.map(drop), &["rank 3"]);
        }
    }
}

fn a_rank_that_leaves_is_no_error_until_a_call_needs_it(rank: &Rank) {
    for (verb, leave) in [("destroyed", drop as fn(Comm)), ("aborted", Comm::abort)] {
        let comm = rank.world();
        check(rank, &comm, [Case::new(Call::Broadcast, Type::F32, MIB)]);
        if rank.index == 0 {
            leave(comm);
            (0..3).for_each(|_| rank.barrier());
            continue;
        }
        rank.barrier();
        sleep(Duration::from_millis(400));
        let buffer = rank.heap.filled(&Image::poison(Type::U8, 100));
        [Comm::send, Comm::recv][rank.index - 1](&comm, &buffer, 3 - rank.index, rank.stream())
            .expect("a message between the others");
        rank.stream().wait();
        comm.async_error().expect("the state after rank 0 has left");
        rank.barrier();
        let reason = format!("{verb} its communicator after 1 collectives");
        expect_failure(attempt(rank, &comm, sum(1000)), &["needs rank 0", &reason]);
        rank.barrier();
    }
}

/// Rank 2 is first slow, and then never comes.
fn a_stall_is_logged_and_a_timeout_names_the_absent(rank: &Rank) {
    let _log = log_to_file(rank);
    // Over the network, rank 1 may get rank 2's data by way of rank 0.
    let awaited =
        if rank.index == 0 || Layout::is_shared() { "rank 2 (host" } else { "waits for rank" };
    let warning = set("RCCL_STALL_WARNING", "0.2");
    let comm = rank.world();
    if rank.index == 2 {
        // It comes once both others have logged their wait.
        rank.barrier();
    }
    let stream = Stream::new(rank.device());
    let mut staged = Staged::new(rank, &comm, sum(1234));
    staged.issue(&stream);
    if rank.index != 2 {
        let is_the_stall = |line: &str| {
            ["stalled", "#0 AllReduce(count 1234", awaited].iter().all(|s| line.contains(s))
        };
        while !read_log(rank, "environment").lines().any(is_the_stall) {
            sleep(Duration::from_millis(10));
        }
        rank.barrier();
    }
    staged.conclude(Code::SUCCESS, &stream).expect("a call with a slow rank");
    drop(warning);

    let _timeout = set("RCCL_TIMEOUT", "2");
    let comm = rank.world();
    check(rank, &comm, [sum(11), sum(22)]);
    if rank.index != 2 {
        let reason = ["timed out", "#2 AllReduce(count 33", awaited, "RCCL_TIMEOUT"];
        expect_failure(attempt(rank, &comm, sum(33)), &reason);
        // Another thread may be writing it.
        let calls = "#1 AllReduce(count 22, float32, sum)\n    #2 AllReduce(count 33";
        while !read_log(rank, "environment").contains(calls) {
            sleep(Duration::from_millis(10));
        }
    }
    rank.barrier();
}

/// Rank 2 makes each call only when the others that take part have logged their wait for it.
fn a_stall_in_init_or_its_like_is_logged(rank: &Rank) {
    let (_log, _warning) = (log_to_file(rank), set("RCCL_STALL_WARNING", "1"));
    let late = |call: &str, first: usize, make: &mut dyn FnMut()| {
        let stall = format!("s: {call} waits for rank 2");
        let logs = || {
            let files = fs::read_dir(&rank.folder).expect("the test's folder").flatten();
            let texts = files.filter_map(|file| fs::read_to_string(file.path()).ok());
            texts.filter(|text| text.contains(&stall)).count()
        };
        rank.barrier();
        while rank.index == 2 && logs() < 2 - first {
            sleep(Duration::from_millis(10));
        }
        if rank.index >= first {
            make();
        }
    };
    let (id, mut comm) = (rank.id_from(0), None);
    late("init", 0, &mut || comm = Some(Comm::init(3, id, rank.index).expect("a late init")));
    let handle = comm.as_ref().expect("it was made").handle();
    late("split", 0, &mut || _ = handle.split(-1, 0).expect("a late split"));
    late("suspend", 0, &mut || handle.suspend(1).expect("a late suspend"));
    late("resume", 0, &mut || handle.resume().expect("a late resume"));
    late("shrink", 1, &mut || {
        drop(handle.shrink(&[0], 0).expect("a late shrink").adopt(rank.index - 1, 2));
    });
    rank.barrier();
}
