//! Several teams, joined by TCP on loopback.

use std::net::Ipv4Addr;

use rccl_device::link::{self, Receiver, Route, Sender};
use rccl_plan::Strategy;
use rccl_transport_net::{Endpoint, Link};

use super::*;

struct Loopback {
    endpoint: Endpoint,
    addresses: Vec<Vec<u8>>,
}

fn link(Route { peer, traffic, lane }: Route) -> Link {
    Link { peer: peer as u32, channel: 2 * lane as u32 + traffic as u32, rail: 0 }
}

impl Dialer for Loopback {
    fn lanes(&self, _: usize) -> usize {
        3
    }

    fn sender(&self, route: Route) -> Result<Box<dyn Sender>, link::Error> {
        Ok(self.endpoint.sender(link(route), &self.addresses[route.peer]).unwrap())
    }

    fn receiver(&self, route: Route) -> Result<Box<dyn Receiver>, link::Error> {
        Ok(self.endpoint.receiver(link(route), &self.addresses[route.peer]).unwrap())
    }
}

/// A letter for each rank. Ranks with the same letter are a node, and in the same case a team.
fn job(homes: &str) -> Vec<Executor> {
    let homes = Vec::from_iter(homes.bytes().map(|home| (home.to_ascii_lowercase(), home)));
    let (cluster, ranks) = (Arc::new(Cluster::new(&homes)), 0..homes.len());
    let open = |rank| {
        let (rank, timeout) = (rank as u32, Duration::from_secs(30));
        let options = rccl_transport_net::Options { rank, secret: [7; 32], timeout };
        Endpoint::tcp(&options, &[Ipv4Addr::LOCALHOST.into()], 1).unwrap()
    };
    let endpoints = Vec::from_iter(ranks.clone().map(open));
    let addresses = Vec::from_iter(endpoints.iter().map(Endpoint::address));
    let allocate = |rank| Host.allocate(scratch_bytes(&cluster, rank)).unwrap();
    let scratch = Vec::from_iter(ranks.map(allocate));
    let executor = |(rank, endpoint)| {
        let dialer = Some(Arc::new(Loopback { endpoint, addresses: addresses.clone() }) as _);
        let team = cluster.team(rank).iter().map(|&member| scratch[member].clone());
        Executor::new(&Options { dialer, ..options(rank, &cluster) }, team.collect())
    };
    endpoints.into_iter().enumerate().map(executor).collect()
}

#[test]
fn every_strategy_gives_the_defined_result() {
    for homes in ["ab", "abc", "aabb", "aaab", "ababc", "aAAbb"] {
        on_threads(&mut job(homes), |rank, executor| {
            stream_cells_of_odd_ranks(rank, executor);
            for strategy in Strategy::ALL {
                executor.collectives.catalog.preferred = Some(strategy);
                let cluster = executor.collectives.catalog.cluster.clone();
                let served = |&collective: &Collective| strategy.serves(&cluster, collective);
                for collective in Collective::ALL.into_iter().filter(served) {
                    let case = Case { homes, ..Case::new(collective, homes.len(), 0) };
                    case.check_variants(&[1, 33, 1031, 300_001], rank, executor, strategy);
                }
            }
        });
    }
}

#[test]
fn outputs_that_bypass_the_cache_are_still_passed_on() {
    on_threads(&mut job("aab"), |rank, executor| {
        let case = Case::new(Collective::AllReduce, 3, STREAMING_BYTES / 4 + 1);
        Case { homes: "aab", ..case }.check(rank, executor, "streaming");
    });
}

#[test]
fn messages_cross_teams_and_stay_within_them_at_once() {
    on_threads(&mut job("aba"), exchange_messages);
}

#[test]
fn a_disagreement_is_found_whatever_the_lengths() {
    for counts in [[1, 2], [1 << 20, 3], [1 << 20, 1 << 21]] {
        let mut job = job("ab");
        let monitors = [job[0].monitor(), job[1].monitor()];
        on_threads(&mut job, |rank, executor| {
            let mut data = vec![1.0; counts[rank]];
            let data = address(&mut data);
            let [ours, theirs] = [rank, 1 - rank]
                .map(|rank| call(Collective::AllReduce, 0, counts[rank], data, data));
            let fault = execute(executor, Work { calls: &[ours], ..Work::default() });
            let (ours, theirs, peer) = (ours.signature, theirs.signature, 1 - rank);
            let mismatch = Fault::Mismatch { peer, sequence: FIRST_SEQUENCE, ours, theirs };
            // The first to see it ends the other's wait, as its communicator would.
            if fault != Some(Fault::Aborted) {
                assert_eq!(fault, Some(mismatch));
                monitors[peer].abort();
            }
        });
    }
}

#[test]
fn a_receive_of_another_length_fails_and_writes_nothing_beyond_it() {
    for (sent, expected) in [(0, 5), (5, 0), (1 << 20, (1 << 20) - 1), (3, 1 << 20)] {
        let mut job = job("ab");
        let sender = job[0].monitor();
        on_threads(&mut job, |rank, executor| {
            let mut data = vec![rank as f32; [sent, expected + 1][rank]];
            let (direction, count) =
                [(Direction::Send, sent), (Direction::Receive, expected)][rank];
            let transfers = &[transfer(direction, 1 - rank, &mut data[..count])];
            let fault = execute(executor, Work { transfers, ..Work::default() });
            if rank == 1 {
                sender.abort();
                let (sent, bytes) = (4 * sent, 4 * expected);
                assert_eq!(fault, Some(Fault::Length { peer: 0, sent, expected: bytes }));
                assert_eq!(data[expected], 1.0);
            }
        });
    }
}

#[test]
fn what_a_rank_sent_before_it_left_arrives_and_nothing_more_is_awaited() {
    let mut job = job("ab");
    let (mut sent, mut received) = ([7.0], [0.0]);
    let mut exchange = |rank: usize, transfer| {
        job[1].monitor().depart(0);
        let fault = execute(&mut job[rank], Work { transfers: &[transfer], ..Work::default() });
        job[0].hang_up();
        fault
    };
    assert_eq!(exchange(0, transfer(Direction::Send, 1, &mut sent)), None);
    let receive = transfer(Direction::Receive, 0, &mut received);
    assert_eq!(exchange(1, receive), None);
    assert_eq!(exchange(1, receive), Some(Fault::Departed { peer: 0 }));
    assert_eq!(received, sent);
}

#[test]
fn a_wait_on_a_link_shows_its_peer_and_ends_by_abort_or_by_the_end_of_the_link() {
    let mut job = job("abc");
    let monitors = [job[0].monitor(), job[1].monitor()];
    on_threads(&mut job, |rank, executor| {
        if rank == 2 {
            while monitors.iter().any(|monitor| monitor.progress().waiting_for != [2]) {
                thread::sleep(NAP);
            }
            monitors[0].abort();
            return executor.hang_up();
        }
        let mut data = [0.0];
        let transfers = &[transfer(Direction::Receive, 2, &mut data)];
        match (rank, execute(executor, Work { transfers, ..Work::default() })) {
            (0, Some(Fault::Aborted)) | (1, Some(Fault::Link { peer: 2, .. })) => {}
            other => panic!("{other:?}"),
        }
    });
}
