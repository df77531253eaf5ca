//! Plans for several teams.

use rccl_plan::Collective::{AllGather, AllReduce, Broadcast, Reduce, ReduceScatter};
use rccl_plan::Strategy::{Direct, Doubling, Halving, Tree};
use rccl_plan::{Cluster, Collective, Direction, Fabric, Machine, Menu, Network, Plan, Strategy};

use crate::claim;

pub(crate) fn plans(
    strategy: Strategy,
    cluster: &Cluster,
    collective: Collective,
    root: usize,
) -> Option<Vec<Plan>> {
    (0..cluster.ranks()).map(|rank| strategy.plan(cluster, collective, rank, root)).collect()
}

/// Proves every strategy for `collectives`, where each rank has its node and team in `homes`.
fn check(homes: &[(usize, usize)], collectives: &[Collective], roots: &[usize]) {
    let cluster = Cluster::new(homes);
    for &collective in collectives {
        let served = Strategy::ALL.iter().any(|way| way.serves(&cluster, collective));
        assert_eq!(served, cluster.has_links());
        for strategy in Strategy::ALL {
            for &root in if collective.has_root() { roots } else { &[0] } {
                let Some(plans) = plans(strategy, &cluster, collective, root) else { continue };
                for in_place in [false, true] {
                    if let Err(flaw) = claim(&cluster, collective, root, in_place).verify(&plans) {
                        panic!("{strategy:?} {collective:?}, root {root}: {flaw}, on {homes:?}");
                    }
                }
            }
        }
    }
}

/// Nodes of consecutive ranks, each cut into teams of `team`.
fn nodes(sizes: &[usize], team: usize) -> Vec<(usize, usize)> {
    let node = |(node, &size)| (0..size).map(move |place| (node, place / team));
    sizes.iter().enumerate().flat_map(node).collect()
}

#[test]
fn every_way_to_group_five_ranks_is_proved() {
    let mut layouts = vec![vec![(0, 0)]];
    for ranks in 2..=5 {
        let grow = |layout: &Vec<(usize, usize)>| {
            // The next rank joins a team, starts one in a node, or starts a node.
            let new_teams = layout.iter().map(|&(node, _)| (node, ranks));
            let mut homes = Vec::from_iter(layout.iter().copied().chain(new_teams));
            homes.push((ranks, 0));
            homes.sort_unstable();
            homes.dedup();
            Vec::from_iter(homes.into_iter().map(|home| [layout, &[home][..]].concat()))
        };
        layouts = layouts.iter().flat_map(grow).collect();
        layouts.iter().for_each(|homes| check(homes, &Collective::ALL, &Vec::from_iter(0..ranks)));
    }
    assert_eq!(layouts.len(), 358);
}

#[test]
fn every_number_of_nodes_up_to_40_is_proved() {
    for count in 2..=40 {
        for each in [1, 2] {
            let ranks = count * each;
            check(&nodes(&vec![each; count], each), &Collective::ALL, &[ranks / 3, ranks - 1]);
        }
    }
}

#[test]
fn uneven_interleaved_and_split_nodes_are_proved() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    for _ in 0..60 {
        let (ranks, nodes, teams) = (6 + below(50), 1 + below(14), 1 + below(2) * below(5));
        let homes = Vec::from_iter((0..ranks).map(|_| (below(nodes), below(teams))));
        check(&homes, &Collective::ALL, &[below(ranks)]);
    }
}

#[test]
fn the_fullest_pages_and_messages_stay_within_their_bounds() {
    #[rustfmt::skip]
    let cases: [(&[usize], usize); 10] = [
        (&[64], 1), (&[64; 2], 64), (&[64; 3], 1), (&[64, 1], 64), (&[1, 64, 63], 7),
        (&[8; 8], 8), (&[8; 13], 8), (&[8; 7], 1), (&[8, 8, 7, 8, 8, 8, 8, 8, 8], 8), (&[1; 131], 1),
    ];
    for (sizes, team) in cases {
        let homes = nodes(sizes, team);
        check(&homes, &Collective::ALL, &[homes.len() - 1]);
    }
    // These take several waves of shards.
    for (count, each) in [(35, 8), (257, 1), (9, 32)] {
        check(&nodes(&vec![each; count], each), &[AllReduce, Reduce, Broadcast], &[count - 1]);
    }
}

#[test]
fn a_rank_among_100_000_has_few_peers_and_few_stages() {
    for nodes in [8193, 12_500] {
        let cluster = Cluster::uniform(nodes, 8);
        for rank in [0, 9, 8 * 4097, cluster.ranks() - 8] {
            for collective in [AllReduce, Reduce, Broadcast] {
                let ways = Strategy::ALL.iter();
                for plan in ways.filter_map(|way| way.plan(&cluster, collective, rank, 0)) {
                    let peers = [Direction::Send, Direction::Receive].map(|way| plan.peers(way));
                    assert!(peers.iter().all(|peers| peers.len() <= 160), "{peers:?}");
                    assert!(plan.stages <= 2 * 14 + 10, "{}", plan.stages);
                }
            }
        }
        for collective in [ReduceScatter, AllGather] {
            let plan = Halving.plan(&cluster, collective, 0, 0).unwrap();
            assert!(plan.peers(Direction::Send).len() <= 64);
        }
    }
}

#[test]
fn small_calls_take_few_hops_and_large_ones_few_bytes() {
    let host = Machine { fabric: Fabric::Memory, barrier: 2e-7, memory: 4e10, link: f64::INFINITY };
    for (homes, collective, small, large) in [
        (nodes(&[1; 2], 1), AllReduce, Doubling, Halving),
        (nodes(&[4], 1), AllReduce, Direct, Halving),
        (nodes(&[8; 100], 8), AllReduce, Doubling, Halving),
        (nodes(&[2; 16], 2), Reduce, Tree, Halving),
        (nodes(&[2; 16], 2), Broadcast, Tree, Halving),
        (nodes(&[2], 1), Broadcast, Tree, Tree),
        (nodes(&[3, 1], 3), AllGather, Halving, Halving),
    ] {
        let menu = Menu::new(&Cluster::new(&homes), collective, &host, &Network::TCP);
        assert_eq!([8, 1 << 30].map(|bytes| menu.choose(bytes)), [small, large], "{homes:?}");
    }
}
