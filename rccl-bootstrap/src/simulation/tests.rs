//! Faults at every moment, on links of uneven speed. A failure prints its seed.

use std::collections::BTreeSet;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use crate::Error;
use crate::proto::derived_desks;

const SEEDS: u64 = 120;
/// In rounds, which are milliseconds.
const SECOND: Round = 1000;

fn rng(seed: u64) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4))
}

/// Mostly fast links, and some that take up to `worst` rounds.
fn uneven(seed: u64, worst: Round) -> impl FnMut() -> Round {
    let mut rng = rng(!seed);
    move || {
        let limit = if rng.random_bool(0.8) { 2 } else { worst };
        rng.random_range(1..=limit)
    }
}

/// A job of one of `sizes`, with one id or several, that no rank has joined yet.
fn random_job(seed: u64, sizes: &[usize]) -> (Job, usize, TestRng) {
    let mut rng = rng(seed);
    let size = sizes[rng.random_range(0..sizes.len())];
    let mut job = Job::new(size, rng.random_range(1..=size.min(3)));
    job.network.latency = Box::new(uneven(seed, 4));
    (job, size, rng)
}

fn running_job(seed: u64, sizes: &[usize], heartbeat_limit: Duration) -> (Job, usize, TestRng) {
    let (mut job, size, rng) = random_job(seed, sizes);
    job.heartbeat_limit = heartbeat_limit;
    (0..size).for_each(|rank| job.start(rank));
    let formed =
        |_, process: &mut Process| rank_of(process).poll_table().map(Result::unwrap).is_some();
    job.network.run_until(SECOND, formed).expect("init ends");
    (job, size, rng)
}

impl Job {
    fn idle(&mut self, rounds: Round) {
        self.network.run_until(rounds, |_, _| false);
    }

    /// Leaves the desks to the ranks, as in a derived session.
    fn derive_tickets(&mut self) {
        let ticket = |rank: usize| Ticket {
            endpoint: self.network.processes[rank].endpoint,
            key: Key([1; 32]).derive("simulation", &rank.to_le_bytes()),
            origin: Origin::Derived(rank),
        };
        self.tickets = derived_desks(self.network.processes.len()).map(ticket).collect();
    }

    fn exit(&mut self, rank: usize) {
        self.network.call(rank, |node| node.leave(SLOT, Vec::new()));
        self.network.kill(rank);
    }

    fn heard(&self, matching: impl Fn(&Event) -> bool) -> BTreeSet<usize> {
        let events = self.network.processes.iter().flat_map(|process| &process.events);
        events.filter(|event| matching(event)).map(Event::rank).collect()
    }

    fn blamed(&self) -> BTreeSet<usize> {
        self.heard(|event| matches!(event, Event::Lost { .. } | Event::Fault { .. }))
    }
}

#[test]
fn thousands_of_ranks_come_up_in_few_rounds_with_few_descriptors() {
    for (size, ids) in [(8, 1), (5000, 1), (5000, 40)] {
        let report = measure(size, ids);
        let (rounds, descriptors) = (report.init_rounds, report.descriptors);
        assert!(rounds <= 30 && descriptors <= 200, "{size}: {rounds}, {descriptors}");
    }
}

#[test]
fn ranks_that_leave_in_any_order_are_never_blamed() {
    for seed in 0..SEEDS {
        let (mut job, size, mut rng) = random_job(seed, &[2, 5, 16, 40, 270]);
        if size > 128 && rng.random() {
            job.derive_tickets();
        }
        job.network.latency = Box::new(uneven(seed, [4, 40][rng.random_range(0..2)]));
        (0..size).for_each(|rank| job.start(rank));
        // Each leaves soon after its own init, while others may still be in theirs.
        let mut staying: Vec<usize> = (0..size).collect();
        while !staying.is_empty() && job.network.now < 10 * SECOND {
            job.idle(1);
            staying.retain(|&rank| {
                let outcome = rank_of(&mut job.network.processes[rank]).poll_table();
                assert!(!matches!(outcome, Some(Err(_))), "seed {seed}: {outcome:?}");
                let leaves = outcome.is_some() && rng.random_bool(0.3);
                leaves.then(|| job.exit(rank)).is_none()
            });
        }
        assert_eq!((staying, job.blamed()), (vec![], [].into()), "seed {seed}");
        let vanished = job.heard(|event| matches!(event, Event::Vanished { .. }));
        assert!(size > 16 || vanished.is_empty(), "seed {seed}");
    }
}

#[test]
fn a_rank_that_opened_a_desk_may_leave_before_the_desk_is_done() {
    let (size, host, inner) = (270, 90, 160);
    let mut job = Job::new(size, 1);
    job.derive_tickets();
    job.start(0);
    // The desk's link to the first is slow, and some of its ranks get the table late.
    job.network.latency = Box::new(|| 100);
    job.start(host);
    job.network.latency = Box::new(|| 1);
    (1..size).filter(|&rank| rank != host).for_each(|rank| job.start(rank));
    job.network.stop(inner);
    let formed =
        |process: &mut Process| rank_of(process).poll_table().map(Result::unwrap).is_some();
    assert!(
        job.network.run_until(SECOND, |rank, process| rank != host || formed(process)).is_some()
    );
    job.exit(host);
    job.idle(10);
    job.network.resume(inner);
    assert!(job.network.run_until(SECOND, |_, process| formed(process)).is_some());
}

#[test]
fn a_death_reaches_all_within_a_second_whoever_has_left_before() {
    for seed in 0..SEEDS {
        let (mut job, size, mut rng) =
            running_job(seed, &[3, 16, 40, 270], Duration::from_secs(600));
        let (victim, share) = (rng.random_range(0..size), rng.random_range(0.0..0.95));
        for rank in (0..size).filter(|&rank| rank != victim) {
            if rng.random_bool(share) {
                job.exit(rank);
                job.idle(rng.random_range(0..3));
            }
        }
        job.idle(SECOND);
        job.network.kill(victim);
        let death = Event::Lost { rank: victim, cause: Loss::Died };
        let rounds = job.network.run_until(SECOND, |_, process| process.events.contains(&death));
        assert!(rounds.is_some() && job.blamed().iter().all(|&rank| rank == victim), "seed {seed}");
    }
}

#[test]
fn a_fault_arrives_before_the_goodbye_that_follows_it() {
    for seed in 0..SEEDS {
        let (mut job, size, mut rng) = running_job(seed, &[40], Duration::from_secs(600));
        // The repair gives some ranks new links, and some two.
        job.exit(0);
        job.idle(rng.random_range(0..30));
        let rank = [1, 16, size - 1][rng.random_range(0..3)];
        job.network.call(rank, |node| node.report_fault(SLOT, "broken"));
        job.exit(rank);
        job.idle(SECOND);
        for process in job.network.processes.iter().filter(|process| process.node.is_some()) {
            let about =
                |event: &&Event| event.rank() == rank && **event != Event::Vanished { rank };
            let heard: Vec<_> = process.events.iter().filter(about).collect();
            assert!(
                matches!(heard[..], [Event::Fault { .. }, Event::Goodbye { .. }]),
                "seed {seed}: {heard:?}"
            );
        }
    }
}

#[test]
fn a_death_at_any_moment_of_init_leaves_nobody_waiting() {
    for seed in 0..SEEDS {
        let (mut job, size, mut rng) = random_job(seed, &[2, 5, 20, 270]);
        job.timeout = Duration::MAX;
        (0..size).for_each(|rank| job.start(rank));
        job.idle(rng.random_range(0..50));
        let victim = [0, 16 % size, rng.random_range(0..size)][rng.random_range(0..3)];
        job.network.kill(victim);
        // Only a table that comes down the tree has to be waited for.
        let limit = if size > 128 { 65 * SECOND } else { SECOND };
        let rounds = job.network.run_until(limit, |_, process| {
            matches!(rank_of(process).poll_table(), Some(Err(_)))
                || process.events.iter().any(|event| event.rank() == victim)
        });
        assert!(rounds.is_some(), "seed {seed}");
    }
}

#[test]
fn the_absent_are_named_to_all_who_came() {
    for seed in 0..SEEDS / 4 {
        let (mut job, size, mut rng) = random_job(seed, &[9, 270, 600]);
        job.timeout = Duration::from_secs(5);
        let absent = [2, 3, 4, size - 1];
        for rank in (0..size).filter(|rank| !absent.contains(rank)) {
            job.start(rank);
            job.idle(rng.random_range(0..5));
        }
        let expected = format!("ranks 2-4, {} of {size} did not come", size - 1);
        let rounds = job.network.run_until(8 * SECOND, |rank, process| {
            absent.contains(&rank)
                || match rank_of(process).poll_table() {
                    Some(Err(Error::Timeout(text))) if text.starts_with(&expected) => true,
                    None => false,
                    Some(other) => panic!("seed {seed}: {other:?}"),
                }
        });
        assert!(rounds.is_some(), "seed {seed}");
    }
}

#[test]
fn a_stopped_rank_is_blamed_only_past_the_limit() {
    for seed in 0..SEEDS / 4 {
        let (mut job, size, mut rng) = running_job(seed, &[2, 5, 40], Duration::from_secs(8));
        let victim = [0, 16 % size, size - 1][rng.random_range(0..3)];
        job.idle(rng.random_range(0..3 * SECOND));
        job.network.stop(victim);
        job.idle(8 * SECOND - 20);
        job.network.resume(victim);
        job.idle(rng.random_range(SECOND..3 * SECOND));
        assert_eq!(job.blamed(), [].into(), "seed {seed}");

        job.network.stop(victim);
        let silence = [Event::Lost { rank: victim, cause: Loss::Silent }];
        let others = job
            .network
            .run_until(10 * SECOND + 50, |rank, it| rank == victim || it.events == silence);
        job.network.resume(victim);
        job.idle(20 * SECOND);
        assert!(
            others.is_some() && job.network.processes.iter().all(|it| it.events == silence),
            "seed {seed}"
        );
    }
}
