//! Split, shrink, grow, revoke, suspend and resume, blocking and not.

use std::thread::sleep;
use std::time::Duration;

use super::misuse::{ARGUMENT, USAGE, refused};
use super::{KIB, MIB, expect_failure, sum, sum_works, tour};
use crate::case::{Staged, attempt, check};
use crate::harness::{Rank, Test, test};
use crate::system::abi::{Code, Config};
use crate::system::process::set;
use crate::system::{Census, Comm, Handle, Place, Stream, UniqueId, group};

const NO_COLOR: i32 = -1;
const SHRINK_ABORT: i32 = 1;
const SUSPEND_MEMORY: i32 = 1;

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(a_split_orders_its_ranks_by_key_and_outlives_its_parent),
        test!(a_shrink_leaves_a_sound_parent_usable).ranks([4]),
        test!(a_shrink_can_abort_the_parents_work).ranks([3]),
        test!(a_grow_keeps_the_members_ranks).ranks([4]),
        test!(a_revoked_communicator_refuses_work_and_can_be_split).ranks([3]),
        test!(a_suspend_gives_memory_back_until_the_resume).ranks([3]),
        test!(a_graph_survives_a_suspend).ranks([2]).needs_gpu(),
        test!(non_blocking_calls_return_before_their_peers_come).ranks([2]),
        test!(a_failed_non_blocking_init_keeps_its_error).ranks([1]),
        test!(OneThread, one_thread_inits_and_splits_without_blocking).ranks([3]),
    ]
}

/// A blocking world, and then a non-blocking one.
fn worlds(rank: &Rank) -> impl Iterator<Item = Comm> {
    [true, false].into_iter().map(|blocking| rank.world_with(Config::blocking(blocking)))
}

/// Splits, and checks the new rank and size against those that `choice` implies.
fn split(comm: &Comm, choice: impl Fn(usize) -> (i32, i32)) -> Option<Comm> {
    let (color, key) = choice(comm.rank);
    let child = comm.handle().split(color, key).expect("ncclCommSplit");
    assert_eq!(child.is_none(), color == NO_COLOR, "whether colour {color} gives NULL");
    let mut ranks = Vec::from_iter((0..comm.size).filter(|&rank| choice(rank).0 == color));
    ranks.sort_by_key(|&rank| (choice(rank).1, rank));
    let index = ranks.iter().position(|&rank| rank == comm.rank)?;
    let mut child = child?.adopt(index, ranks.len());
    child.nodes = ranks.iter().map(|&rank| comm.nodes[rank]).collect();
    Some(child)
}

fn a_split_orders_its_ranks_by_key_and_outlives_its_parent(rank: &Rank) {
    for world in worlds(rank) {
        let reversed = split(&world, |rank| (i32::MAX, -(rank as i32))).expect("a colour");
        let halves = split(&reversed, |rank| (rank as i32 % 2, 7));
        let some = split(&world, |rank| (if rank == 1 { NO_COLOR } else { 0 }, rank as i32 % 2));
        assert!(split(&world, |_| (NO_COLOR, 0)).is_none());
        sum_works(rank, &world);
        drop(world);
        for child in [Some(reversed), halves, some].into_iter().flatten() {
            check(rank, &child, tour(child.size, &[10 * KIB]));
        }
    }
}

fn a_shrink_leaves_a_sound_parent_usable(rank: &Rank) {
    for world in worlds(rank) {
        let shrink = |excluded: &[usize], flags| match world.handle().shrink(excluded, flags) {
            Ok(_) => Code::SUCCESS,
            Err(code) => code,
        };
        refused!(ARGUMENT, "empty excludeRanksList excludeRanksCount", shrink(&[], 0));
        refused!(ARGUMENT, "excluded", shrink(&[rank.index], 0));
        refused!(ARGUMENT, "9", shrink(&[9], 0));
        refused!(ARGUMENT, "shrinkFlags", shrink(&[(rank.index + 1) % 4], 2));
        if rank.index % 2 == 1 {
            let child = world.handle().shrink(&[2, 0], 0).expect("ncclCommShrink");
            sum_works(rank, &child.adopt(rank.index / 2, 2));
        }
        sum_works(rank, &world);
    }
}

/// Rank 0 is alive, but never makes the call.
fn a_shrink_can_abort_the_parents_work(rank: &Rank) {
    let stream = Stream::new(rank.device());
    for world in worlds(rank) {
        let mut staged = Staged::new(rank, &world, sum(MIB));
        // The first to shrink fails the other's call, which must be under way by then.
        if rank.index != 0 {
            staged.issue(&stream);
        }
        rank.barrier();
        if rank.index != 0 {
            let child = world.handle().shrink(&[0], SHRINK_ABORT).expect("ncclCommShrink");
            _ = stream.try_wait();
            world.async_error().expect("the parent's state");
            sum_works(rank, &child.adopt(rank.index - 1, 2));
        }
        rank.barrier();
    }
}

/// Two ranks become three, and then four.
fn a_grow_keeps_the_members_ranks(rank: &Rank) {
    for blocking in [true, false] {
        let (id, config) = (rank.id_from(0), Config::blocking(blocking));
        let mut comm = (rank.index < 2)
            .then(|| Comm::init_with(2, id, rank.index, config).expect("ncclCommInitRankConfig"));
        for size in [3, 4] {
            let (parent, place) = (comm.as_ref().map(Comm::handle), Place::default());
            let made = parent.filter(|_| rank.index == 1).map(Handle::unique_id);
            let ids = rank.exchange(made.as_ref().map_or(&[], |id| &id.0));
            let id = UniqueId(ids[1][..].try_into().expect("an id's 128 bytes"));
            let code = if parent.is_some() {
                refused!(ARGUMENT, "nRanks", place.grow(parent, size - 1, None, -1));
                refused!(ARGUMENT, "rank", place.grow(parent, size, None, 0));
                place.grow(parent, size, made.as_ref(), -1)
            } else if rank.index < size {
                refused!(ARGUMENT, "uniqueId", place.grow(None, size, None, 2));
                refused!(ARGUMENT, "rank", place.grow(None, size, Some(&id), 4));
                place.grow(None, size, Some(&id), rank.index as i32)
            } else {
                continue;
            };
            let grown = place.get().ok_or(code).expect("ncclCommGrow");
            grown.settle(code).expect("ncclCommGrow");
            comm.iter().for_each(|parent| sum_works(rank, parent));
            sum_works(rank, comm.insert(grown.adopt(rank.index, size)));
        }
    }
}

/// Rank 0 never makes the call.
fn a_revoked_communicator_refuses_work_and_can_be_split(rank: &Rank) {
    let stream = Stream::new(rank.device());
    for world in worlds(rank) {
        let (handle, mut staged) = (world.handle(), Staged::new(rank, &world, sum(MIB)));
        refused!(ARGUMENT, "revokeFlags", handle.revoke(1));
        if rank.index != 0 {
            staged.issue(&stream);
        }
        rank.barrier();
        sleep(Duration::from_millis(20) * rank.index as u32);
        handle.settle(handle.revoke(0)).expect("ncclCommRevoke");
        _ = stream.try_wait();
        rank.barrier();
        world.async_error().expect("the state after ncclCommRevoke");
        refused!(USAGE, "revoked", staged.try_issue(&stream));
        refused!(ARGUMENT, "revoked", handle.revoke(0));
        sum_works(rank, &split(&world, |_| (0, 0)).expect("a colour"));
    }
}

fn a_suspend_gives_memory_back_until_the_resume(rank: &Rank) {
    for world in worlds(rank) {
        let handle = world.handle();
        let statistics = || [0, 1, 2, 3].map(|which| handle.memory_statistic(which).unwrap());
        let [releasable, suspended, persistent, total] = statistics();
        assert!(releasable > 0 && suspended == 0 && total == releasable + persistent);
        assert_eq!(handle.memory_statistic(4), Err(ARGUMENT));
        refused!(USAGE, "suspended", handle.resume());
        refused!(ARGUMENT, "flags", handle.suspend(2));
        for _ in 0..2 {
            sum_works(rank, &world);
            let before = Census::take(rank.device());
            rank.barrier();
            handle.settle(handle.suspend(SUSPEND_MEMORY)).expect("ncclCommSuspend");
            assert_eq!(statistics(), [releasable, 1, persistent, total]);
            rank.barrier();
            let after = Census::take(rank.device());
            assert!(after.holds_less_than(before), "nothing was freed: {before:?}, {after:?}");
            refused!(USAGE, "suspended", handle.suspend(SUSPEND_MEMORY));
            expect_failure(attempt(rank, &world, sum(10)), &["suspended"]);
            rank.barrier();
            handle.settle(handle.resume()).expect("ncclCommResume");
            assert_eq!(statistics()[1], 0);
        }
        check(rank, &world, tour(rank.size, &[10 * KIB, MIB]));
    }
}

fn a_graph_survives_a_suspend(rank: &Rank) {
    let world = rank.world();
    let mut staged = Staged::new(rank, &world, sum(MIB));
    let graph = rank.stream().capture(|| staged.issue(rank.stream()));
    world.handle().suspend(SUSPEND_MEMORY).expect("ncclCommSuspend");
    world.handle().resume().expect("ncclCommResume");
    graph.replay(rank.stream());
    staged.conclude(Code::SUCCESS, rank.stream()).expect("a replay after the resume");
}

/// Rank 1 makes each call only when rank 0's has returned.
fn non_blocking_calls_return_before_their_peers_come(rank: &Rank) {
    let in_turn = |call: &dyn Fn(), while_waiting: &mut dyn FnMut()| {
        if rank.index == 0 {
            call();
            while_waiting();
            rank.barrier();
        } else {
            rank.barrier();
            call();
        }
    };
    let (id, [parent, child]) = (rank.id_from(0), [(); 2].map(|()| Place::default()));
    let init =
        || assert_eq!(parent.init(2, id, rank.index, Config::blocking(false)), Code::IN_PROGRESS);
    in_turn(&init, &mut || {
        let comm = Comm::unchecked(parent.wait(), 0, 2);
        assert_eq!(comm.async_error(), Code::IN_PROGRESS);
        refused!(ARGUMENT, "progress", Staged::new(rank, &comm, sum(10)).try_issue(rank.stream()));
        comm.release();
    });
    let parent = parent.wait();
    parent.settle(Code::IN_PROGRESS).expect("the init");

    in_turn(&|| child.split(parent, 0, 0).expect("ncclCommSplit"), &mut || {
        assert!(parent.state() == Code::IN_PROGRESS && child.get().is_none());
        refused!(ARGUMENT, "progress", parent.finalize());
    });
    parent.settle(Code::IN_PROGRESS).expect("the split");
    for handle in [parent, child.get().expect("the child's handle")] {
        let comm = handle.adopt(rank.index, 2);
        sum_works(rank, &comm);
        assert_eq!(handle.finalize(), Code::IN_PROGRESS, "a child inherits non-blocking");
        handle.settle(Code::IN_PROGRESS).expect("ncclCommFinalize");
    }
}

fn a_failed_non_blocking_init_keeps_its_error(rank: &Rank) {
    let _timeout = set("RCCL_TIMEOUT", "0.1");
    let place = Place::default();
    rank.device().make_current();
    assert_eq!(place.init(2, UniqueId::new(), 0, Config::blocking(false)), Code::IN_PROGRESS);
    let handle = place.wait();
    for _ in 0..2 {
        expect_failure(handle.settle(Code::IN_PROGRESS), &["rank 1", "did not come"]);
    }
    handle.destroy().expect("ncclCommDestroy");

    let (id, places) = (UniqueId::new(), [(); 2].map(|()| Place::default()));
    let mixed = || (0..2).for_each(|n| _ = places[n].init(2, id, n, Config::blocking(n == 0)));
    refused!(ARGUMENT, "blocking", group(mixed));
    assert!(places.iter().all(|place| place.get().is_none()), "a failed group left a handle");
}

fn one_thread_inits_and_splits_without_blocking(ranks: &[Rank]) {
    let (id, size) = (UniqueId::new(), ranks.len());
    let [parents, children] =
        [(); 2].map(|()| Vec::from_iter(ranks.iter().map(|_| Place::default())));
    let settle = || parents.iter().try_for_each(|place| place.wait().settle(Code::IN_PROGRESS));
    let init = |rank: &Rank| {
        rank.device().make_current();
        _ = parents[rank.index].init(size, id, rank.index, Config::blocking(false));
    };
    assert_eq!(group(|| ranks.iter().for_each(init)), Code::IN_PROGRESS);
    settle().expect("the inits");
    let split = |n: usize| children[n].split(parents[n].wait(), 0, 0).expect("ncclCommSplit");
    assert_eq!(group(|| (0..size).for_each(split)), Code::IN_PROGRESS);
    settle().expect("the splits");

    let comms = Vec::from_iter((0..size).map(|n| children[n].wait().adopt(n, size)));
    let mut staged = Vec::from_iter((0..size).map(|n| Staged::new(&ranks[n], &comms[n], sum(999))));
    group(|| (0..size).for_each(|n| staged[n].issue(ranks[n].stream()))).expect("ncclGroupEnd");
    ranks.iter().for_each(|rank| rank.stream().wait());
    staged.iter().for_each(Staged::verify);
    parents.iter().for_each(|place| place.wait().destroy().expect("ncclCommDestroy"));
}
