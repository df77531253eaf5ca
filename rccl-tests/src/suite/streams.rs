//! Stream order and graphs.

use std::slice;

use super::{KIB, MIB, short_or_soak, tour_for_a_group};
use crate::case::{Call, Case, Staged, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Image, Op, Type, Values, input};
use crate::system::{Buffer, Comm, Graph, Stream, abi, group};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(calls_keep_their_order_across_streams),
        test!(each_replay_reflects_its_own_inputs).needs_gpu(),
        test!(every_collective_can_be_captured_at_its_first_use).needs_gpu(),
    ]
}

/// Each sum reads the output of the one before, which was made on another stream. The chain starts
/// and ends with a copy of the test's own.
fn calls_keep_their_order_across_streams(rank: &Rank) {
    const LINKS: usize = 9;
    let comm = rank.world();
    let device = rank.device();
    let streams = [Stream::new(device), Stream::new(device), Stream::null(device)];
    let stream = |link: usize| &streams[(link + rank.index) % streams.len()];
    let first = (0..rank.size).map(|rank| input(Type::U64, rank)).collect();
    let sum = |inputs| Values::of(Op::Sum, inputs, 0, &comm.nodes).reduced;
    let wanted = (1..LINKS).fold(sum(first), |sofar, _| sum(vec![sofar; rank.size]));

    for count in [1, 3 * KIB, 300 * KIB] {
        let source = rank.heap.filled(&input(Type::U64, rank.index).take(count));
        let empty = || rank.heap.filled(&Image::poison(Type::U64, count));
        let (chain, result): (Vec<_>, _) = ((0..=LINKS).map(|_| empty()).collect(), empty());
        chain[0].copy_from(&source, stream(0));
        for link in 0..LINKS {
            rank.announce(format_args!("link {link} of the chain of {count} elements"));
            all_reduce(&comm, &chain[link], &chain[link + 1], stream(link));
        }
        result.copy_from(&chain[LINKS], stream(LINKS - 1));
        stream(LINKS - 1).wait();
        result.expect(&wanted.take(count), format_args!("rank {}: the chain's end", rank.index));
    }
}

fn all_reduce(comm: &Comm, from: &Buffer, to: &Buffer, stream: &Stream) {
    let (dtype, sum) = (from.dtype as _, Op::Sum as _);
    // SAFETY: the handles are live; the caller keeps the buffers, of one size, until it has waited.
    unsafe {
        abi::ncclAllReduce(from.at(0), to.at(0), to.count, dtype, sum, comm.raw(), stream.raw())
    }
    .expect("ncclAllReduce");
}

fn capture(rank: &Rank, staged: &mut [Staged]) -> Graph {
    rank.stream().capture(|| staged.iter_mut().for_each(|staged| staged.issue(rank.stream())))
}

fn replay_with_new_inputs(rank: &Rank, graph: &Graph, staged: &mut [Staged], stream: &Stream) {
    staged.iter_mut().for_each(Staged::reload);
    rank.announce("a replay");
    graph.replay(stream);
    stream.wait();
    staged.iter().for_each(Staged::verify);
}

fn each_replay_reflects_its_own_inputs(rank: &Rank) {
    let comm = rank.world();
    let case = |bytes| Case::new(Call::AllReduce, Type::F32, bytes / 4);
    let mut first = [KIB, 64 * KIB, 4 * MIB].map(|bytes| Staged::new(rank, &comm, case(bytes)));
    let mut second = Staged::new(rank, &comm, Case { op: Op::DevicePreMul, ..case(2 * KIB) });
    let graphs = [capture(rank, &mut first), capture(rank, slice::from_mut(&mut second))];
    let other_stream = Stream::new(rank.device());
    for round in 0..short_or_soak(30, 1000) {
        replay_with_new_inputs(rank, &graphs[0], &mut first, rank.stream());
        if round % 3 == 0 {
            replay_with_new_inputs(rank, &graphs[1], slice::from_mut(&mut second), &other_stream);
        }
        // A replay and an eager call follow each other with no wait between.
        let mut eager = Staged::new(rank, &comm, case([KIB, 200 * KIB][round % 2]));
        second.reload();
        graphs[1].replay(rank.stream());
        eager.run();
        second.verify();
    }
    drop((first, second));
    rank.barrier();
    rank.announce("ncclCommAbort with graphs alive");
    comm.abort();
    drop(graphs);
}

fn every_collective_can_be_captured_at_its_first_use(rank: &Rank) {
    let comm = rank.world();
    let cases = tour_for_a_group(rank.size);
    for grouped in [false, true] {
        let mut staged: Vec<_> = cases.iter().map(|&case| Staged::new(rank, &comm, case)).collect();
        let graph = rank.stream().capture(|| {
            let mut issue = || staged.iter_mut().for_each(|staged| staged.issue(rank.stream()));
            if grouped { group(issue).expect("ncclGroupEnd") } else { issue() }
        });
        for _ in 0..3 {
            replay_with_new_inputs(rank, &graph, &mut staged, rank.stream());
            check(rank, &comm, cases.iter().copied().take(11));
        }
    }
}
