//! Interfaces, address families, rails and partitions. `--layouts` takes all other tests to the
//! network too.

mod rack;

use std::fs;
use std::time::{Duration, Instant};

use self::rack::{ISOLATED, RAILS, Rack};
use super::{KIB, MIB, expect_failure, short_tour, sum, sum_works};
use crate::OPTIONS;
use crate::case::{Call, Case, attempt, check};
use crate::harness::{Layout, Rank, Test, test};
use crate::reference::Type;
use crate::system::process::{set, unset};
use crate::system::{Comm, last_error};

pub(super) fn tests() -> Vec<Test> {
    let isolated = |test: Test, size, layout| test.ranks([size]).layout(layout).under(ISOLATED);
    let on_host = |test: Test| test.needs("the host back end", !OPTIONS.backend.is_gpu());
    vec![
        isolated(test!(NewProcesses, loopback_serves_in_each_family), 4, Layout::Pairs),
        test!(an_absent_interface_is_named).ranks([4]).layout(Layout::Pairs),
        isolated(test!(NewProcesses, the_policy_sets_how_many_rails_carry_data), 2, Layout::Apart),
        isolated(test!(NewProcesses, containers_of_one_host_take_the_network), 4, Layout::Node),
        isolated(test!(NewProcesses, a_partition_names_the_lost_ranks), 6, Layout::Pairs),
        on_host(isolated(test!(NewProcesses, sixteen_nodes_of_four_reduce), 64, Layout::Fours)),
    ]
}

/// All ranks are in one namespace, which has only loopback.
fn loopback_serves_in_each_family(rank: &Rank) {
    rack::follow(rank, 0);
    let _anything = unset("NCCL_SOCKET_IFNAME");
    sum_works(rank, &rank.world());
    for interface in ["lo", "=lo"] {
        let _interface = set("NCCL_SOCKET_IFNAME", interface);
        for family in ["AF_INET", "AF_INET6"] {
            let _family = set("NCCL_SOCKET_FAMILY", family);
            sum_works(rank, &rank.world());
        }
        let _mixed = set("NCCL_SOCKET_FAMILY", ["AF_INET", "AF_INET6"][rank.index % 3 % 2]);
        check(rank, &rank.world(), short_tour(rank.size));
    }
}

fn an_absent_interface_is_named(rank: &Rank) {
    let id = rank.id_from(0);
    let _interface = set("NCCL_SOCKET_IFNAME", "=absent0");
    let outcome = Comm::init(rank.size, id, rank.index).map(drop);
    expect_failure(outcome, &["NCCL_SOCKET_IFNAME", "absent0"]);
    rank.barrier();
}

fn the_policy_sets_how_many_rails_carry_data(rank: &Rank) {
    const BYTES: usize = 12 * MIB;
    let rack = Rack::join(rank, 1);
    // A GPU needs a block for each rail, and the stand-in's devices may get fewer by default.
    let _blocks = set("NCCL_MAX_CTAS", (2 * RAILS).to_string());
    for (policy, rails) in [("MAX:1", 1), ("MAX:2", 2), ("ALL", RAILS)] {
        let _policy = set("NCCL_NETDEVS_POLICY", policy);
        let comm = rank.world();
        for (call, sent) in [(Call::AllReduce, 1), (Call::SendRecv, 1), (Call::AlltoAll, 2)] {
            let before = rack.counters();
            rank.barrier();
            check(rank, &comm, [Case::of_bytes(call, Type::F32, BYTES * sent, rank.size)]);
            rank.barrier();
            let after = rack.counters();
            for way in 0..2 {
                let moved = Vec::from_iter((0..RAILS).map(|n| after[n][way] - before[n][way]));
                let busy = moved.iter().filter(|&&bytes| bytes > BYTES / rails / 2).count();
                let idle = moved.iter().filter(|&&bytes| bytes < 64 * KIB).count();
                assert_eq!((busy, idle), (rails, RAILS - rails), "{policy}, {call:?}: {moved:?}");
            }
        }
    }
}

/// They are one node, and so give one node's bits, but only each container's ranks share memory.
fn containers_of_one_host_take_the_network(rank: &Rank) {
    let _rack = Rack::join(rank, 3);
    let log = rank.folder.join(format!("rank-{}.log", rank.index));
    let _settings = [set("NCCL_DEBUG", "INFO"), set("NCCL_DEBUG_FILE", &log)];
    check(rank, &rank.world(), short_tour(rank.size));
    let log = fs::read_to_string(log).expect("the log");
    assert!(log.contains("descriptors cannot pass") && log.contains("via NET"), "{log}");
    assert_eq!(log.contains("via SHM") || log.contains("via P2P"), rank.index < 3, "{log}");
}

fn a_partition_names_the_lost_ranks(rank: &Rank) {
    const LIMIT: Duration = Duration::from_secs(2);
    let _limit = set("RCCL_HEARTBEAT_LIMIT", LIMIT.as_secs().to_string());
    let rack = Rack::join(rank, 2);
    let comm = rank.world();
    check(rank, &comm, [sum(MIB)]);
    rank.barrier();
    let is_cut_off = |rank: usize| rank / 2 == 1;
    if is_cut_off(rank.index) {
        rack.cut_off();
    }
    rank.barrier();

    let started = Instant::now();
    expect_failure(attempt(rank, &comm, sum(MIB)), &["is lost", "silent"]);
    assert!(started.elapsed() < 3 * LIMIT, "the error took {:?}", started.elapsed());
    let message = last_error();
    let (before, _) = message.split_once(") is lost").expect("a lost rank");
    let lost = before.rsplit("rank ").next().and_then(|rest| rest.split(' ').next()?.parse().ok());
    assert_eq!(lost.map(is_cut_off), Some(!is_cut_off(rank.index)), "{message}");
    rank.barrier();
    comm.abort();
}

fn sixteen_nodes_of_four_reduce(rank: &Rank) {
    let _rack = Rack::join(rank, 4);
    check(rank, &rank.world(), [sum(101), sum(300 * KIB + 1)]);
}
