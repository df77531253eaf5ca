//! Prints what it costs to bring up 1,000 to 100,000 ranks on simulated sockets, and to plan their
//! first collectives.
//!
//! `cargo run --release -p rccl-bootstrap --features simulation --example scale`

use std::collections::BTreeSet;

use rccl_bootstrap::simulation::{Report, measure};
use rccl_plan::Collective::{AllGather, AllReduce, Broadcast, Reduce, ReduceScatter};
use rccl_plan::{Cluster, Collective, Direction, Strategy};

/// The plans of a reduce-scatter and an all-gather grow with the ranks, so only this many ranks,
/// spread evenly from rank 0, make them.
const SAMPLE: usize = 61;

/// What a communicator of several nodes gathers after the table: the teams and their terms, the
/// network addresses, and that all are ready.
const GATHERS: u64 = 3;

fn main() {
    println!(
        "| Ranks | Nodes | Ids | Rounds: table | all-gather | whole init | death | first all-reduce \
         | Messages sent: mean | most | kB sent: mean | most \
         | Descriptors: most in init | most with links |"
    );
    println!("{}|", "|--:".repeat(14));
    for ranks in [1_000usize, 10_000, 100_000] {
        let mut planned = None;
        for ids in [1, ranks.div_ceil(128)] {
            let Report {
                init_rounds,
                gather_rounds,
                death_rounds,
                messages,
                bytes,
                descriptors,
                members,
            } = measure(ranks, ids);
            let (rounds, links) = planned.get_or_insert_with(|| plan(&members));
            // The endpoint that links connect to listens on one more.
            let held = members.iter().zip(&*links).map(|((_, held), links)| held + 1 + links);
            let with_links = held.max().unwrap_or(0);
            let whole = init_rounds + GATHERS * gather_rounds;
            println!(
                "| {ranks} | {} | {ids} | {init_rounds} | {gather_rounds} | {whole} | {death_rounds} \
                 | {rounds} | {} | {} | {} | {} | {descriptors} | {with_links} |",
                ranks / 8,
                messages.0,
                messages.1,
                bytes.0 / 1000,
                bytes.1 / 1000,
            );
            let most = descriptors.max(with_links);
            assert!(whole <= 60 && most <= 1024, "over the design's limits");
        }
    }
}

/// The rounds of a small all-reduce, and for each rank the links that all its strategies need.
fn plan(members: &[(String, usize)]) -> (u64, Vec<usize>) {
    let cluster = Cluster::new(&Vec::from_iter(members.iter().map(|(host, _)| (host, ()))));
    let links = |rank: usize| {
        let is_sampled = rank.is_multiple_of(members.len() / SAMPLE);
        let growing: &[Collective] = if is_sampled { &[ReduceScatter, AllGather] } else { &[] };
        let mut peers = [BTreeSet::new(), BTreeSet::new()];
        for &collective in [AllReduce, Reduce, Broadcast].iter().chain(growing) {
            for plan in Strategy::ALL.iter().flat_map(|it| it.plan(&cluster, collective, rank, 0)) {
                peers[0].extend(plan.peers(Direction::Send));
                peers[1].extend(plan.peers(Direction::Receive));
            }
        }
        peers[0].len() + peers[1].len()
    };
    let smallest = Strategy::Doubling.plan(&cluster, AllReduce, 0, 0).expect("there are nodes");
    (smallest.rounds(1) as u64 - 1, (0..members.len()).map(links).collect())
}
