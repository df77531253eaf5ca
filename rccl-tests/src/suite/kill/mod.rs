//! Ranks whose processes are killed, stopped or end. On a GPU, these must run without MPS.

mod chaos;

use std::fs;
use std::sync::OnceLock;
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use super::{MIB, expect_failure, sum, sum_works};
use crate::case::{Staged, attempt};
use crate::harness::{Rank, Test, test};
use crate::reference::{Image, Type};
use crate::system::abi::{Code, Config};
use crate::system::process::{self, Fork, set};
use crate::system::{Comm, Handle, Place, Stream};

/// How soon every survivor hears of a death.
const NEWS_LIMIT: Duration = Duration::from_secs(1);

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(survivors_name_rank_0_and_start_again).ranks([4]),
        test!(survivors_name_rank_2_and_start_again).ranks([4]),
        test!(survivors_shrink_and_go_on).ranks([4]).runs(2),
        test!(a_death_is_seen_though_a_forked_child_lives_on).ranks([3]),
        test!(a_death_during_init_is_named).ranks([4]),
        test!(a_paused_rank_is_waited_for_and_a_silent_one_is_named).ranks([3]),
        test!(a_process_may_exit_with_work_that_waits).ranks([3]),
        chaos::test(),
    ]
}

/// Kills this rank after `delay`, and leaves the time of its death.
fn die_after(rank: &Rank, delay: Duration) {
    rank.doom();
    let file = rank.folder.join("death");
    thread::spawn(move || {
        sleep(delay);
        let now = serde_json::to_vec(&SystemTime::now()).expect("the time");
        fs::write(file, now).expect("writing the time of death");
        process::kill_self()
    });
}

/// Runs `work` beside a thread that polls, as PyTorch's watchdog does, and says when that thread
/// first saw an error.
fn watched(comm: &Comm, work: impl FnOnce()) -> SystemTime {
    let handle = comm.handle();
    thread::scope(|scope| {
        let watchdog = scope.spawn(|| (handle.await_change(Code::SUCCESS), SystemTime::now()).1);
        work();
        watchdog.join().expect("the watchdog")
    })
}

fn expect_news_of_death(rank: &Rank, comm: &Comm, victim: usize, work: impl FnOnce()) {
    let (handle, heard) = (comm.handle(), watched(comm, work));
    let death = fs::read(rank.folder.join("death")).expect("an error came before the death");
    let died = serde_json::from_slice(&death).expect("the time of death");
    let delay = heard.duration_since(died).expect("an error came before the death");
    assert!(delay < NEWS_LIMIT, "the death was reported after {delay:?}");
    assert_eq!(handle.state(), Code::REMOTE_ERROR);
    expect_failure(handle.state().ok(), &[&format!("rank {victim} (host"), "its process ended"]);
}

/// Repeats a large sum, in the middle of which the victim is killed.
fn lose_a_rank(rank: &Rank, comm: &Comm, victim: usize) {
    let mut staged = Staged::new(rank, comm, sum(16 * MIB));
    staged.run();
    rank.barrier();
    if rank.index == victim {
        die_after(rank, Duration::from_millis(30));
    }
    expect_news_of_death(rank, comm, victim, || {
        let mut issued = Code::SUCCESS;
        while issued == Code::SUCCESS && comm.async_error() == Code::SUCCESS {
            issued = staged.try_issue(rank.stream());
            rank.stream().wait();
        }
        let issued = if issued == Code::SUCCESS { comm.async_error() } else { issued };
        expect_failure(staged.conclude(issued, rank.stream()), &[&format!("rank {victim} (host")]);
    });
}

fn without(rank: &Rank, victim: usize) -> (usize, usize) {
    (rank.index - usize::from(rank.index > victim), rank.size - 1)
}

fn sum_works_without(rank: &Rank, comm: Comm, victim: usize) {
    sum_works(rank, &comm.among((0..rank.size).filter(|&other| other != victim)));
}

fn start_again(rank: &Rank, victim: usize) {
    let comm = rank.world();
    lose_a_rank(rank, &comm, victim);
    sleep(Duration::from_millis(60) * rank.index as u32);
    comm.abort();
    let (index, size) = without(rank, victim);
    let survivors = Comm::init(size, rank.id_from(1), index).expect("the survivors' init");
    sum_works_without(rank, survivors, victim);
}

fn survivors_name_rank_0_and_start_again(rank: &Rank) {
    start_again(rank, 0);
}

fn survivors_name_rank_2_and_start_again(rank: &Rank) {
    start_again(rank, 2);
}

fn shrink_and_sum(rank: &Rank, comm: &Comm, victim: usize, flags: i32) {
    rank.announce("ncclCommShrink");
    let child = comm.handle().shrink(&[victim], flags).expect("ncclCommShrink");
    comm.async_error().expect("the parent's state after a shrink");
    let (index, size) = without(rank, victim);
    sum_works_without(rank, child.adopt(index, size), victim);
}

/// First blocking and with the default flags, then non-blocking and with NCCL_SHRINK_ABORT.
fn survivors_shrink_and_go_on(rank: &Rank) {
    let (victim, blocking, flags) = [(3, true, 0), (0, false, 1)][rank.seed % 2];
    let comm = rank.world_with(Config::blocking(blocking));
    lose_a_rank(rank, &comm, victim);
    shrink_and_sum(rank, &comm, victim, flags);
}

/// No call is under way either.
fn a_death_is_seen_though_a_forked_child_lives_on(rank: &Rank) {
    let comm = rank.world();
    rank.barrier();
    if rank.index == 1 {
        Fork::new(|| {
            let started = Instant::now();
            while rank.folder.exists() && started.elapsed() < 10 * NEWS_LIMIT {
                sleep(Duration::from_millis(20));
            }
        });
        die_after(rank, Duration::ZERO);
    }
    expect_news_of_death(rank, &comm, 1, || ());
}

/// Rank 2 dies after first contact, and rank 3 comes only after that.
fn a_death_during_init_is_named(rank: &Rank) {
    let id = rank.id_from(0);
    rank.announce("an init that loses rank 2");
    if rank.index == 2 {
        assert_eq!(Place::default().init(4, id, 2, Config::blocking(false)), Code::IN_PROGRESS);
        sleep(Duration::from_millis(300));
        rank.doom();
        process::kill_self();
    }
    if rank.index == 3 {
        rank.barrier();
    }
    expect_failure(Comm::init(4, id, rank.index).map(drop), &["rank 2", "during init"]);
    if rank.index != 3 {
        rank.barrier();
    }
    let (index, size) = without(rank, 2);
    let survivors = Comm::init(size, rank.id_from(0), index).expect("the survivors' init");
    sum_works_without(rank, survivors, 2);
}

fn a_paused_rank_is_waited_for_and_a_silent_one_is_named(rank: &Rank) {
    const LIMIT: Duration = Duration::from_secs(2);
    let _limit = set("RCCL_HEARTBEAT_LIMIT", LIMIT.as_secs().to_string());
    let comm = rank.world();
    if rank.index == 1 {
        process::stop_self(LIMIT / 4);
    }
    sum_works(rank, &comm);
    rank.barrier();

    if rank.index == 1 {
        process::stop_self(2 * LIMIT);
        expect_failure(comm.handle().await_change(Code::SUCCESS).ok(), &["RCCL_HEARTBEAT_LIMIT"]);
    } else {
        let started = SystemTime::now();
        let call = || expect_failure(attempt(rank, &comm, sum(1000)), &["rank 1 (host", "silent"]);
        let waited = watched(&comm, call).duration_since(started).expect("the clock");
        assert!(waited < LIMIT * 5 / 4 + NEWS_LIMIT, "the silence was reported after {waited:?}");
        shrink_and_sum(rank, &comm, 1, 0);
    }
    rank.barrier();
}

/// Rank 0 just exits, and rank 1 aborts in an exit handler, as PyTorch does.
fn a_process_may_exit_with_work_that_waits(rank: &Rank) {
    static OPEN: OnceLock<Handle> = OnceLock::new();
    extern "C" fn abort() {
        OPEN.get().inspect(|handle| handle.abort_in_time());
    }
    let (comm, idle, stream) = (rank.world(), rank.world(), Stream::new(rank.device()));
    if rank.index < 2 {
        let buffer = rank.heap.filled(&Image::poison(Type::F32, MIB));
        comm.recv(&buffer, 2, &stream).expect("ncclRecv");
        if rank.index == 1 {
            OPEN.get_or_init(|| comm.handle());
            process::at_exit(abort);
        }
        rank.barrier();
        rank.doom();
        std::process::exit(0);
    }
    rank.barrier();
    sleep(NEWS_LIMIT);
    idle.async_error().expect("the state after the others have exited");
    expect_failure(attempt(rank, &idle, sum(1000)), &["needs rank", "exited"]);
}
