//! Communicators come and go and leave nothing behind, whatever else the process does.

use rustix::process::Resource;

use super::{KIB, MIB, expect_failure, few_on_a_gpu, short_or_soak, sum, sum_works};
use crate::OPTIONS;
use crate::case::{Call, Case, Staged, check};
use crate::harness::{Rank, Test, test};
use crate::reference::Type;
use crate::system::abi::Config;
use crate::system::process::{Fork, cover_dev_shm, limit};
use crate::system::{Census, Comm, Strangers, UniqueId};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(NewProcesses, cycles_of_init_and_destroy_stay_level).ranks([8]),
        test!(NewProcesses, rounds_with_splits_and_aborts_stay_level).ranks([4]),
        test!(NewProcesses, the_size_of_dev_shm_does_not_matter)
            .ranks([8])
            .needs("a back end other than CUDA", OPTIONS.backend.name() != "cuda")
            .under(&["unshare", "--user", "--map-root-user", "--mount"]),
        test!(a_forked_child_disturbs_nothing).ranks([2]),
        // An id that an earlier test left unused would keep the listener open, and so hide it.
        test!(NewProcesses, strangers_neither_stall_nor_fail_a_job).ranks([3]),
    ]
}

/// Runs `round` so many times, and compares the process after `warm_up` of them and after all.
fn expect_level(rank: &Rank, warm_up: usize, rounds: usize, round: impl Fn(usize)) {
    (0..warm_up).for_each(&round);
    rank.barrier();
    let level = Census::take(rank.device());
    rank.barrier();
    (warm_up..rounds).for_each(&round);
    rank.barrier();
    level.expect_again(rank.device());
    rank.barrier();
}

/// 8, 4 and 2 ranks back to back, blocking and not. All ranks destroy at the same moment.
fn cycles_of_init_and_destroy_stay_level(rank: &Rank) {
    expect_level(rank, few_on_a_gpu(6, 18), few_on_a_gpu(30, 300), |cycle| {
        let (size, config) = ([8, 4, 2][cycle % 3], Config::blocking(cycle % 2 == 0));
        let id = rank.id_from(0);
        let comm = (rank.index < size).then(|| Comm::init_with(size, id, rank.index, config));
        let comm = comm.transpose().expect("ncclCommInitRankConfig");
        comm.iter().for_each(|comm| check(rank, comm, [sum(32 * KIB)]));
        rank.barrier();
        drop(comm);
    });
}

fn rounds_with_splits_and_aborts_stay_level(rank: &Rank) {
    let _limit = limit(Resource::Nofile, 256);
    expect_level(rank, few_on_a_gpu(4, 20), few_on_a_gpu(12, 300), |round| {
        let comm = rank.world();
        sum_works(rank, &comm);
        let half = comm.handle().split(rank.index as i32 % 2, 0).expect("ncclCommSplit");
        let half = half.expect("a colour was given").adopt(rank.index / 2, 2);
        sum_works(rank, &half);
        [comm, half].into_iter().for_each(if round % 2 == 0 { drop } else { Comm::abort });
    });
}

fn the_size_of_dev_shm_does_not_matter(rank: &Rank) {
    for (flags, options) in [(0, c"size=64m"), (0, c"size=1m"), (libc::MS_RDONLY, c"")] {
        cover_dev_shm(flags, options);
        let case = |call| Case::of_bytes(call, Type::F32, short_or_soak(4, 64) * MIB, rank.size);
        for comm in &[(); 4].map(|()| rank.world()) {
            check(rank, comm, [Call::AllReduce, Call::AlltoAll].map(case));
        }
    }
}

fn a_forked_child_disturbs_nothing(rank: &Rank) {
    let comm = rank.world();
    let mut staged = Staged::new(rank, &comm, sum(100 * KIB));
    Fork::new(|| ()).expect_success();
    Fork::new(|| {
        expect_failure(staged.try_issue(rank.stream()).ok(), &["forked"]);
        comm.handle().destroy().expect("ncclCommDestroy in a child");
        comm.handle().abort().expect("ncclCommAbort in a child");
        if !rank.device().is_gpu() {
            sum_works(rank, &Comm::init(1, UniqueId::new(), 0).expect("a child's own init"));
        }
    })
    .expect_success();
    rank.barrier();
    staged.run();
    let twin = comm.handle().split(0, 0).expect("ncclCommSplit").expect("a colour was given");
    sum_works(rank, &twin.adopt(rank.index, rank.size));
}

fn strangers_neither_stall_nor_fail_a_job(rank: &Rank) {
    let mut strangers = Strangers::new();
    let id = rank.id_from(0);
    assert!(strangers.visit() > 0 || rank.index != 0, "the id's maker listens nowhere");
    rank.barrier();
    let comm = Comm::init(rank.size, id, rank.index).expect("ncclCommInitRank");
    assert!(strangers.visit() > 0, "the rank listens nowhere");
    sum_works(rank, &comm);
    let twin = comm.handle().split(0, 0).expect("ncclCommSplit").expect("a colour was given");
    sum_works(rank, &twin.adopt(rank.index, rank.size));
}
