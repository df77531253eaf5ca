//! The ways to create a communicator, to lay out its ranks, and to end it.

use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::thread;
use std::time::Duration;

use super::{KIB, MIB, short_tour, tour};
use crate::OPTIONS;
use crate::case::{Call, Case, Staged, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Op, PERIOD, Type};
use crate::system::abi::{self, Code, Config, Ptr};
use crate::system::{Comm, UniqueId, group};

pub(super) fn tests() -> Vec<Test> {
    let all_sizes = match OPTIONS.backend.is_gpu() && !OPTIONS.soak {
        true => vec![5, 7, 16, 17],
        false => (2..=17).chain([33]).collect(),
    };
    vec![
        test!(every_init_call_gives_a_working_communicator),
        test!(finalize_and_destroy_let_queued_work_finish),
        test!(abort_and_destroy_need_no_peer).ranks([3]),
        test!(abort_frees_a_stream_that_waits_for_a_peer).ranks([2]).needs_gpu(),
        test!(a_single_rank_needs_no_id).ranks([1]),
        test!(any_number_of_ranks_works).ranks(all_sizes),
        test!(Threads, ranks_can_be_threads),
        test!(OneThread, one_thread_drives_ranks_from_init_all),
        test!(OneThread, one_thread_drives_ranks_from_grouped_inits).ranks([3]),
    ]
}

fn every_init_call_gives_a_working_communicator(rank: &Rank) {
    let (size, me) = (rank.size as c_int, rank.index as c_int);
    let check_init = |name: &str, init: &dyn Fn(*mut Ptr) -> Code| {
        let mut raw = null_mut();
        rank.announce(name);
        init(&mut raw).expect(name);
        // SAFETY: the init succeeded.
        let comm = unsafe { Comm::adopt(raw, rank.index, rank.size) };
        assert_eq!(comm.device(), rank.device().ordinal, "ncclCommCuDevice after {name}");
        check(rank, &comm, tour(rank.size, &[10 * KIB]));
    };
    let config = Config { blocking: 1, min_ctas: 1, max_ctas: 2, ..Config::UNSET };
    let ids = |count| (0..count).map(|maker| rank.id_from(maker)).collect::<Vec<_>>();
    // SAFETY: the handle's place is valid for the write, and each list has the stated length.
    unsafe {
        check_init("ncclCommInitRankConfig without a config, from the last rank's id", &|comm| {
            abi::ncclCommInitRankConfig(comm, size, rank.id_from(rank.size - 1), me, null())
        });
        check_init("ncclCommInitRankConfig", &|comm| {
            abi::ncclCommInitRankConfig(comm, size, rank.id_from(0), me, &config)
        });
        check_init("ncclCommInitRankScalable with one id", &|comm| {
            abi::ncclCommInitRankScalable(comm, size, me, 1, ids(1).as_ptr(), null())
        });
        check_init("ncclCommInitRankScalable with an id a rank", &|comm| {
            abi::ncclCommInitRankScalable(comm, size, me, size, ids(rank.size).as_ptr(), &config)
        });
    }
}

fn finalize_and_destroy_let_queued_work_finish(rank: &Rank) {
    for finalize in [true, false] {
        let comm = rank.world();
        let cases = [Call::AllReduce, Call::SendRecv, Call::Broadcast];
        let cases = cases.map(|call| Case::new(call, Type::F32, 300 * KIB));
        let mut staged = cases.map(|case| Staged::new(rank, &comm, case));
        if rank.index == 1 {
            thread::sleep(Duration::from_millis(50));
        }
        staged.iter_mut().for_each(|staged| staged.issue(rank.stream()));
        let outcomes = staged.map(Staged::into_outcome);
        if finalize {
            rank.announce("ncclCommFinalize");
            comm.finalize().expect("ncclCommFinalize");
            comm.async_error().expect("the state after ncclCommFinalize");
        }
        rank.announce("ncclCommDestroy");
        drop(comm);
        rank.stream().wait();
        outcomes.iter().for_each(|verify| verify());
    }
}

/// The ranks leave strictly one after another.
fn abort_and_destroy_need_no_peer(rank: &Rank) {
    for (name, leave) in [("ncclCommAbort", Comm::abort as fn(Comm)), ("ncclCommDestroy", drop)] {
        let comm = rank.world();
        check(rank, &comm, [Case::new(Call::AllReduce, Type::F32, 1000)]);
        (0..=rank.index).for_each(|_| rank.barrier());
        rank.announce(name);
        leave(comm);
        (rank.index..rank.size).for_each(|_| rank.barrier());
    }
}

fn abort_frees_a_stream_that_waits_for_a_peer(rank: &Rank) {
    for (call, count) in [(Call::AllReduce, 10), (Call::AllReduce, MIB), (Call::SendRecv, MIB)] {
        let comm = rank.world();
        check(rank, &comm, [Case::new(call, Type::F32, count)]);
        if rank.index == 0 {
            let mut lonely = Staged::new(rank, &comm, Case::new(call, Type::F32, count));
            lonely.issue(rank.stream());
            let _buffers = lonely.into_outcome();
            thread::sleep(Duration::from_millis(20));
            rank.announce("ncclCommAbort");
            comm.abort();
            rank.stream().wait();
            rank.barrier();
        } else {
            rank.barrier();
            comm.abort();
        }
    }
}

fn a_single_rank_needs_no_id(rank: &Rank) {
    let comm = Comm::init(1, UniqueId([0xcc; 128]), 0).expect("ncclCommInitRank");
    check(rank, &comm, tour(1, &[0, 200, 40 * KIB, 3 * MIB]));
    for dtype in Type::ALL {
        for call in Call::REDUCTIONS {
            let case = |op| Case { op, ..Case::new(call, dtype, PERIOD).varied(op as usize, 1) };
            check(rank, &comm, Op::ALL.map(case));
        }
    }
}

fn any_number_of_ranks_works(rank: &Rank) {
    let comm = rank.world();
    let hot =
        [2, 300, 20 * KIB, 500 * KIB].map(|count| Case::new(Call::AllReduce, Type::F32, count));
    check(rank, &comm, short_tour(rank.size).into_iter().chain(hot));
}

fn ranks_can_be_threads(rank: &Rank) {
    let comm = rank.world();
    check(rank, &comm, short_tour(rank.size));
    check(rank, &comm, [Case::new(Call::AllReduce, Type::Bf16, 5 * MIB + 1)]);
    rank.barrier();
}

fn one_thread_drives_ranks_from_init_all(ranks: &[Rank]) {
    let devices: Vec<_> = ranks.iter().map(|rank| rank.device().ordinal).collect();
    // Without a list, rank n takes device n.
    let is_default = !ranks[0].device().is_gpu() || devices.iter().copied().eq(0..ranks.len() as _);
    let list = if is_default { null() } else { devices.as_ptr() };
    let mut handles = vec![null_mut(); ranks.len()];
    ranks[0].device().make_current();
    ranks[0].announce("ncclCommInitAll");
    // SAFETY: both arrays have an entry for each rank.
    unsafe { abi::ncclCommInitAll(handles.as_mut_ptr(), ranks.len() as _, list) }
        .expect("ncclCommInitAll");
    assert!(ranks[0].device().is_current(), "ncclCommInitAll changed the current device");
    // SAFETY: the init succeeded.
    unsafe { drive(ranks, &handles) };
}

fn one_thread_drives_ranks_from_grouped_inits(ranks: &[Rank]) {
    let id = UniqueId::new();
    let mut handles = vec![null_mut(); ranks.len()];
    group(|| {
        for (rank, handle) in ranks.iter().zip(&mut handles).rev() {
            rank.device().make_current();
            rank.announce("ncclCommInitRank in a group");
            // SAFETY: the handle's place stays valid until the group has ended.
            unsafe { abi::ncclCommInitRank(handle, rank.size as _, id, rank.index as _) }
                .expect("ncclCommInitRank");
        }
    })
    .expect("ncclGroupEnd");
    // SAFETY: the inits succeeded.
    unsafe { drive(ranks, &handles) };
}

/// Runs a tour from one thread, then destroys the communicators one after another.
///
/// # Safety
/// `handles` are live, one for each rank, and nothing else destroys them.
unsafe fn drive(ranks: &[Rank], handles: &[Ptr]) {
    // SAFETY: the caller's promise.
    let adopt = |rank: &Rank| unsafe { Comm::adopt(handles[rank.index], rank.index, rank.size) };
    let comms: Vec<_> = ranks.iter().map(adopt).collect();
    let cases = short_tour(ranks.len());
    for cases in cases.chunks(1).chain(cases.chunks(5)) {
        let mut staged = Vec::new();
        for (rank, comm) in ranks.iter().zip(&comms) {
            staged.extend(cases.iter().map(|&case| (Staged::new(rank, comm, case), rank.stream())));
        }
        group(|| staged.iter_mut().for_each(|(staged, stream)| staged.issue(stream)))
            .expect("ncclGroupEnd");
        ranks.iter().for_each(|rank| rank.stream().wait());
        staged.iter().for_each(|(staged, _)| staged.verify());
    }
}
