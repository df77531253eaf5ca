//! After init: exchanges, deaths, goodbyes, forks and teardown.

use std::thread;
use std::time::Duration;

use rustix::process::{Signal, geteuid};

use crate::{LAYOUTS, Layout, Puppet, expect, init, order, spawn, start, tests};

tests![
    a_large_gather_survives_ranks_that_exit_right_after_it,
    sixteen_processes_exchange_descriptors,
    descriptors_that_cannot_pass_are_a_distinct_error_on_both_sides,
    running_out_of_descriptors_is_an_error_and_no_hang,
    a_rank_without_room_for_its_peers_descriptors_says_so,
    every_survivor_hears_of_a_death_and_can_shrink,
    a_death_is_seen_though_a_forked_child_lives_on,
    a_forked_child_that_exits_disturbs_nothing,
    deaths_are_still_seen_after_inner_ranks_have_left,
    a_rank_stopped_briefly_is_not_blamed,
    a_rank_stopped_past_the_limit_is_lost_and_learns_so,
    deriving_does_not_wait_for_a_rank_that_is_gone,
    descriptors_and_threads_stay_level,
];

fn died(rank: usize) -> String {
    format!("Lost {{ rank: {rank}, cause: Died }}")
}

fn list(ranks: impl IntoIterator<Item = usize>) -> String {
    ranks.into_iter().map(|rank| format!(" {rank}")).collect()
}

fn a_large_gather_survives_ranks_that_exit_right_after_it() {
    for layout in LAYOUTS {
        let mut ranks = spawn(18, layout);
        init(&ranks);
        ranks.iter().for_each(|puppet| puppet.send("gather 65536\ngoodbye"));
        for puppet in ranks.drain(..) {
            assert_eq!([puppet.answer(), puppet.answer()], ["ok", "ok"], "{layout:?}");
        }
    }
}

fn sixteen_processes_exchange_descriptors() {
    let ranks = spawn(16, Layout::OneHost);
    // Only root may have more descriptors in flight than it may have open.
    if geteuid().is_root() {
        order(&ranks, "become_nobody");
    }
    init(&ranks);
    for _ in 0..3 {
        order(&ranks, &format!("exchange{}", list(0..16)));
    }
}

fn descriptors_that_cannot_pass_are_a_distinct_error_on_both_sides() {
    for difference in ["host other", "become_nobody"] {
        if difference == "become_nobody" && !geteuid().is_root() {
            return eprintln!("not run: a rank of another user, which takes root");
        }
        let ranks = spawn(3, Layout::OneHost);
        ranks[2].order(difference);
        init(&ranks);
        expect(&ranks[1..], "exchange 1 2", &["NoDescriptorPassing"]);
        order(&ranks[..2], "exchange 0 1");
    }
}

fn running_out_of_descriptors_is_an_error_and_no_hang() {
    // The poller and the listeners take 4. Each limit then runs out at another link or pidfd.
    let ranks = spawn(4, Layout::OneHost);
    order(&ranks, "timeout 1000");
    let mut failures = 0;
    for limit in 4..17 {
        ranks[2].order(&format!("spare_descriptors {limit}"));
        start(&ranks, &ranks[0].ask("id"), 4);
        ranks.iter().for_each(|puppet| puppet.send("gather 1"));
        let answers: Vec<_> = ranks.iter().map(Puppet::answer).collect();
        if answers.iter().any(|answer| answer != "ok") {
            failures += 1;
            assert!(answers[2].contains("Too many open files"), "{limit}: {answers:?}");
            assert!(
                [0, 1, 3].iter().all(|&rank| answers[rank].contains("rank 2")),
                "{limit}: {answers:?}"
            );
        }
        order(&ranks, "drop");
    }
    assert!((1..13).contains(&failures));
}

fn a_rank_without_room_for_its_peers_descriptors_says_so() {
    for turns in [[2, 0], [0, 2]] {
        let ranks = spawn(4, Layout::OneHost);
        init(&ranks);
        // Its own parcel takes 8 and a peer's 4. So one peer's fits, whenever it comes, and three
        // do not, even if a link is still to open or to close.
        ranks[2].order("spare_descriptors 16");
        for rank in turns {
            ranks[rank].send(if rank == 2 { "exchange 0 1 2 3" } else { "exchange 2" });
            thread::sleep(Duration::from_millis(100));
        }
        // Once another has its parcel, only receiving can fail.
        assert_eq!(ranks[0].answer(), "ok");
        order([&ranks[1], &ranks[3]], "exchange 2");
        let answer = ranks[2].answer();
        assert!(answer.contains("descriptors: too many open files"), "{answer}");
    }
}

fn every_survivor_hears_of_a_death_and_can_shrink() {
    // With 18 ranks, 0 is the root, 16 an inner node and 17 its leaf.
    for layout in LAYOUTS {
        for (size, victim) in [(4, 0), (4, 2), (18, 0), (18, 16), (18, 17)] {
            let mut ranks = spawn(size, layout);
            init(&ranks);
            drop(ranks.remove(victim));
            expect(&ranks, "gather 1", &[&format!("rank {victim} (pid"), "its process ended"]);
            expect(&ranks, "event", &[&died(victim)]);
            order(&ranks, &format!("derive{}", list((0..size).filter(|&rank| rank != victim))));
            order(&ranks, "gather 1");
            order(&ranks, "no_event");
        }
    }
}

fn a_death_is_seen_though_a_forked_child_lives_on() {
    for (layout, how) in
        [(Layout::OneHost, "stays"), (Layout::HostEach, "stays"), (Layout::OneHost, "raw")]
    {
        let ranks = spawn(3, layout);
        init(&ranks);
        ranks[0].order(&format!("fork {how}"));
        ranks[0].signal(Signal::KILL);
        expect(&ranks[1..], "event", &[&died(0)]);
    }
}

fn a_forked_child_that_exits_disturbs_nothing() {
    for layout in LAYOUTS {
        let ranks = spawn(3, layout);
        init(&ranks);
        order(&ranks, "fork exits");
        order(&ranks, "gather 1");
        order(&ranks, "no_event");
    }
}

fn deaths_are_still_seen_after_inner_ranks_have_left() {
    for layout in LAYOUTS {
        let mut ranks = spawn(20, layout);
        init(&ranks);
        for (index, rank) in [(16, 16), (0, 0), (0, 1), (14, 17)] {
            ranks.remove(index).order("goodbye");
            expect(&ranks, "event", &[&format!("Goodbye {{ rank: {rank}, payload: [{rank}] }}")]);
        }
        drop(ranks.pop());
        expect(&ranks, "event", &[&died(19)]);
    }
}

fn a_rank_stopped_briefly_is_not_blamed() {
    let ranks = spawn(3, Layout::HostEach);
    order(&ranks, "heartbeat 2000");
    init(&ranks);
    // One rank within the limit; the whole job beyond it, as for a checkpoint; then only idle.
    for (stopped, millis) in [(&ranks[..1], 700), (&ranks[..], 3000), (&[], 3000)] {
        stopped.iter().for_each(|puppet| puppet.signal(Signal::STOP));
        thread::sleep(Duration::from_millis(millis));
        stopped.iter().for_each(|puppet| puppet.signal(Signal::CONT));
        order(&ranks, "gather 1");
        order(&ranks, "no_event");
    }
}

fn a_rank_stopped_past_the_limit_is_lost_and_learns_so() {
    for layout in LAYOUTS {
        let ranks = spawn(3, layout);
        order(&ranks, "heartbeat 1000");
        init(&ranks);
        ranks[0].signal(Signal::STOP);
        expect(&ranks[1..], "event", &["Lost { rank: 0, cause: Silent }"]);
        ranks[0].signal(Signal::CONT);
        expect(&ranks[..1], "event", &["Lost { rank: 0, cause: Silent }"]);
        expect(&ranks, "gather 1", &["rank 0 (pid", "heartbeat"]);
        order(&ranks, "no_event");
    }
}

fn deriving_does_not_wait_for_a_rank_that_is_gone() {
    for (victim, says_goodbye) in [(0, false), (0, true), (2, false), (2, true)] {
        let mut ranks = spawn(3, Layout::OneHost);
        init(&ranks);
        let leaver = ranks.remove(victim);
        order(&ranks, "derive 0 1 2");
        if says_goodbye {
            leaver.order("goodbye");
        }
        drop(leaver);
        expect(&ranks, "members", &["Remote", &format!("rank {victim}")]);
    }
}

fn descriptors_and_threads_stay_level() {
    for layout in LAYOUTS {
        let ranks = spawn(4, layout);
        let before = ranks[0].ask("census");
        for _ in 0..100 {
            init(&ranks);
            for command in ["derive 3 2 1 0", "gather 1", "drop"] {
                order(&ranks, command);
            }
        }
        for puppet in &ranks {
            // The kernel lists a thread for a moment after it has been joined.
            let level = (0..1000).any(|_| puppet.ask("census") == before);
            assert!(level, "{} and not {before}", puppet.ask("census"));
        }
    }
}
