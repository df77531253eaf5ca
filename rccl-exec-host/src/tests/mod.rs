//! Ranks as threads, with each algorithm forced in turn, which no test from outside can do.

mod linked;

use std::thread;

use rccl_device::{DataType, Device, Host, Reduction};
use rccl_plan::{Algorithm, Call, Collective, Direction, LocalCopy, Scalar, Signature, Transfer};
use rccl_transport_p2p::Beacon;

use super::*;
use crate::direct::Reach;
use crate::round::STREAMING_BYTES;
use crate::task::Store;

const FIRST_SEQUENCE: u64 = u64::MAX - 2;

fn options(rank: usize, cluster: &Arc<Cluster>) -> Options {
    let (cluster, network, peer_memory) = (cluster.clone(), Network::TCP, Vec::new());
    Options { rank, cluster, dialer: None, network, first_sequence: FIRST_SEQUENCE, peer_memory }
}

/// A node in which rank `r` reaches its peers as `reach(r)` says.
fn node(ranks: usize, reach: impl Fn(usize) -> Reach) -> Vec<Executor> {
    let beacon = Beacon::new().unwrap();
    let memory = PeerMemory::probe(&beacon.card()).expect("a process can read itself");
    let cluster = Arc::new(Cluster::uniform(1, ranks));
    let bytes = scratch_bytes(&cluster, 0).max(1);
    let scratch = Vec::from_iter((0..ranks).map(|_| Host.allocate(bytes).unwrap()));
    let executor = |rank| {
        let peer_memory = vec![(reach(rank) > Reach::Scratch).then_some(memory); ranks];
        let options = Options { peer_memory, ..options(rank, &cluster) };
        let mut executor = Executor::new(&options, scratch.clone());
        if reach(rank) == Reach::Kernel {
            executor.collectives.direct.read_through_kernel();
        }
        executor
    };
    (0..ranks).map(executor).collect()
}

fn on_threads(node: &mut [Executor], body: impl Fn(usize, &mut Executor) + Sync) {
    struct AbortOnPanic<'a>(&'a [Monitor]);
    impl Drop for AbortOnPanic<'_> {
        fn drop(&mut self) {
            self.0.iter().filter(|_| thread::panicking()).for_each(Monitor::abort);
        }
    }
    let monitors = Vec::from_iter(node.iter().map(Executor::monitor));
    thread::scope(|scope| {
        for (rank, executor) in node.iter_mut().enumerate() {
            let (body, guard) = (&body, AbortOnPanic(&monitors));
            scope.spawn(move || (body(rank, executor), drop(guard)));
        }
    });
}

fn execute(executor: &mut Executor, work: Work<'_>) -> Option<Fault> {
    // SAFETY: every test names only its own live vectors.
    unsafe { run(&mut [Batch { executor, work }]) };
    executor.fault()
}

/// Floats whose sum depends on the order.
fn value(rank: usize, index: usize) -> f32 {
    let hash = (index * 64 + rank + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (hash >> 32) as i32 as f32 / 3.0
}

fn address(values: &mut [f32]) -> usize {
    values.as_mut_ptr() as usize
}

fn call(collective: Collective, root: usize, count: usize, input: usize, output: usize) -> Call {
    let root = if collective.has_root() { root } else { 0 };
    let (datatype, reduction) = (DataType::F32, Reduction::Sum);
    let signature = Signature { collective, datatype, reduction, root, count };
    Call { signature, input, output, bias: None, scalar: Scalar::Value(0) }
}

#[derive(Clone, Copy, Debug)]
struct Case {
    collective: Collective,
    ranks: usize,
    count: usize,
    in_place: bool,
    biased: bool,
    /// A letter for each rank's node, in either case. Empty for one node.
    homes: &'static str,
}

impl Case {
    fn new(collective: Collective, ranks: usize, count: usize) -> Self {
        Self { collective, ranks, count, in_place: false, biased: false, homes: "" }
    }

    /// Each node's ranks in order, and then the nodes in pairs.
    fn sum(self, index: usize) -> f32 {
        let mut nodes = [None; 4];
        for rank in 0..self.ranks {
            let home = self.homes.as_bytes().get(rank).unwrap_or(&b'a').to_ascii_lowercase();
            let node = &mut nodes[usize::from(home - b'a')];
            *node = Some(node.unwrap_or(0.0) + value(rank, index));
        }
        let [a, b, c, d] = nodes.map(|node| node.unwrap_or(0.0));
        (a + b) + (c + d)
    }

    /// Checks each count as it is, in place, and with ranks that differ in placement and bias.
    fn check_variants(
        self,
        counts: &[usize],
        rank: usize,
        executor: &mut Executor,
        context: impl std::fmt::Debug,
    ) {
        let biased = self.collective == Collective::AllReduce && rank == 0;
        for &count in counts {
            for (in_place, biased) in [(false, false), (true, false), (rank % 2 == 1, biased)] {
                Self { count, in_place, biased, ..self }.check(rank, executor, &context);
            }
        }
    }

    fn check(self, rank: usize, executor: &mut Executor, context: impl std::fmt::Debug) {
        let Self { collective, ranks, count, in_place, biased, .. } = self;
        let root = count % ranks;
        let (inputs, outputs) = collective.blocks(rank, ranks, root);
        // The input, the output and a guard on either side share one vector.
        let (input, output) = match (in_place, inputs, outputs) {
            (true, 1, 2..) => (1 + rank * count, 1),
            (true, 2.., 1) => (1, 1 + rank * count),
            (true, ..) => (1, 1),
            (false, ..) => (1, 2 + inputs * count),
        };
        let mut memory = vec![0.5; (inputs + outputs) * count + 3];
        (0..inputs * count).for_each(|index| memory[input + index] = value(rank, index));
        let mut bias = vec![1e9; if biased { count } else { 0 }];

        let mut expected = memory.clone();
        for index in 0..outputs * count {
            let at = index % count
                + if collective.blocks(root, ranks, root).0 > 1 { rank * count } else { 0 };
            let result = match collective {
                Collective::Broadcast | Collective::Scatter => value(root, at),
                _ if collective.reduces() => self.sum(at),
                _ => value(index / count, at),
            };
            expected[output + index] = bias.get(index).map_or(result, |bias| result + bias);
        }

        let [input, output] = [input, output].map(|start| address(&mut memory) + 4 * start);
        let bias = biased.then(|| address(&mut bias));
        let calls = &[Call { bias, ..call(collective, root, count, input, output) }];
        assert_eq!(execute(executor, Work { calls, ..Work::default() }), None);
        let wrong = memory.iter().zip(&expected).position(|(got, expected)| got != expected);
        assert_eq!(wrong, None, "rank {rank}: {self:?}, {context:?}");
    }
}

/// The other ranks choose by timing, which would leave streamed cells to chance.
fn stream_cells_of_odd_ranks(rank: usize, executor: &mut Executor) {
    executor.collectives.space.handover.forced = (rank % 2 == 1).then_some(Store::Streaming);
}

fn check_algorithm(algorithm: Algorithm, reach: Reach, ranks: usize, counts: &[usize]) {
    on_threads(&mut node(ranks, |_| reach), |rank, executor| {
        executor.collectives.catalog.prefer(algorithm);
        stream_cells_of_odd_ranks(rank, executor);
        let served = |&collective: &Collective| algorithm.plan(collective, 0, ranks, 0).is_some();
        for collective in Collective::ALL.into_iter().filter(served) {
            Case::new(collective, ranks, 0).check_variants(
                counts,
                rank,
                executor,
                (algorithm, reach),
            );
        }
    });
}

fn reaches(algorithm: Algorithm) -> &'static [Reach] {
    match algorithm.is_zero_copy() {
        _ if algorithm.writes_to_peers() => &[],
        true => &[Reach::Kernel, Reach::Pointers],
        false => &[Reach::Scratch],
    }
}

#[test]
fn every_algorithm_gives_the_defined_result() {
    for algorithm in Algorithm::ALL {
        for &reach in reaches(algorithm) {
            for ranks in [1, 2, 3, 5] {
                check_algorithm(algorithm, reach, ranks, &[1, 24, 25, 33, 1031, 140_001]);
            }
            check_algorithm(algorithm, reach, 17, &[3, 4099]);
        }
    }
}

#[test]
fn every_algorithm_serves_outputs_that_bypass_the_cache() {
    for algorithm in Algorithm::ALL {
        if let Some(&reach) = reaches(algorithm).first() {
            check_algorithm(algorithm, reach, 2, &[STREAMING_BYTES / 4 + 1]);
        }
    }
}

#[test]
fn the_largest_node_has_room_for_every_algorithm() {
    for algorithm in [Algorithm::OneShot, Algorithm::TwoShot, Algorithm::PullTwoShot] {
        on_threads(&mut node(MAX_NODE_RANKS, |_| Reach::Pointers), |rank, executor| {
            executor.collectives.catalog.prefer(algorithm);
            for collective in [Collective::AllReduce, Collective::AlltoAll] {
                let ranks = MAX_NODE_RANKS;
                let case = Case { in_place: true, ..Case::new(collective, ranks, 4300) };
                case.check(rank, executor, algorithm);
            }
        });
    }
}

#[test]
fn ranks_of_different_reach_agree_on_the_worst() {
    for worst in [Reach::Scratch, Reach::Kernel] {
        let reach = |rank| if rank == 1 { worst } else { Reach::Pointers };
        on_threads(&mut node(3, reach), |rank, executor| {
            executor.collectives.catalog.prefer(Algorithm::Pull);
            for collective in Collective::ALL {
                Case::new(collective, 3, 999).check(rank, executor, worst);
            }
            assert_eq!(executor.collectives.direct.hope(), worst);
        });
    }
}

fn transfer(direction: Direction, peer: usize, values: &mut [f32]) -> Transfer {
    Transfer { direction, peer, address: address(values), bytes: size_of_val(values) }
}

#[test]
fn messages_arrive_in_order_whatever_their_length_and_place() {
    for reach in [Reach::Scratch, Reach::Kernel, Reach::Pointers] {
        on_threads(&mut node(3, |_| reach), exchange_messages);
    }
}

/// The part of one of three ranks.
fn exchange_messages(rank: usize, executor: &mut Executor) {
    let counts = [0, 1, 29, 8192, 8193, 0, 100_003, STREAMING_BYTES / 4 + 1];
    let message = |from: usize, to: usize, ordinal: usize| {
        Vec::from_iter((0..counts[ordinal]).map(|index| value(from * 3 + to, index + ordinal)))
    };
    for in_place in [false, true] {
        let peers = [(rank + 1) % 3, (rank + 2) % 3];
        let ends = peers.iter().flat_map(|&peer| (0..counts.len()).map(move |n| (peer, n)));
        let mut buffers = Vec::from_iter(ends.map(|(peer, ordinal)| {
            (peer, ordinal, message(rank, peer, ordinal), vec![0.5; counts[ordinal]])
        }));
        let mut transfers = Vec::new();
        for (peer, _, sent, received) in &mut buffers {
            let target = if in_place { &mut *sent } else { received };
            transfers.push(transfer(Direction::Receive, *peer, target));
            transfers.push(transfer(Direction::Send, *peer, sent));
        }
        let (mut own, mut copied) = (message(rank, rank, 6), vec![0.5; counts[6]]);
        let (from, to) = (address(&mut own), address(&mut copied));
        let copies = &[LocalCopy { from, to, bytes: 4 * counts[6] }];
        let work = Work { calls: &[], transfers: &transfers, copies, signals: &[] };
        assert_eq!(execute(executor, work), None);
        assert!(copied == own);
        for (peer, ordinal, sent, received) in buffers {
            let received = if in_place { sent } else { received };
            assert!(received == message(peer, rank, ordinal), "{peer} to {rank}, #{ordinal}");
        }
    }
}

#[test]
fn a_stall_shows_who_is_missing_and_ends_when_that_rank_departs() {
    let mut node = node(3, |_| Reach::Pointers);
    let monitors = [node[0].monitor(), node[1].monitor()];
    on_threads(&mut node, |rank, executor| {
        let mut data = [1.0];
        let calls = &[call(Collective::AllReduce, 0, 1, address(&mut data), address(&mut data))];
        if rank < 2 {
            let fault = if rank == 0 { Fault::Departed { peer: 2 } } else { Fault::Aborted };
            return assert_eq!(execute(executor, Work { calls, ..Work::default() }), Some(fault));
        }
        while monitors.iter().any(|monitor| monitor.progress().waiting_for != [2]) {
            thread::sleep(NAP);
        }
        assert_eq!(monitors[0].progress().call, Some(calls[0].signature));
        monitors[0].depart(2);
        monitors[1].abort();
    });
}

#[test]
fn a_mismatch_is_found_whichever_algorithms_the_two_calls_choose() {
    let counts = [1, 1 << 20];
    on_threads(&mut node(2, |_| Reach::Pointers), |rank, executor| {
        let mut data = vec![1.0; counts[rank]];
        let data = address(&mut data);
        let [ours, theirs] =
            [rank, 1 - rank].map(|rank| call(Collective::AllReduce, 0, counts[rank], data, data));
        let fault = execute(executor, Work { calls: &[ours], ..Work::default() });
        let (ours, theirs, sequence) = (ours.signature, theirs.signature, FIRST_SEQUENCE);
        assert_eq!(fault, Some(Fault::Mismatch { peer: 1 - rank, sequence, ours, theirs }));
    });
}
