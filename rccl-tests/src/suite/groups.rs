//! ncclGroupStart and ncclGroupEnd.

use super::point_to_point::Message;
use super::{KIB, MIB, any_type, expect_failure, short_tour, tour, tour_for_a_group};
use crate::case::{Call, Case, Staged, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Image, Type};
use crate::system::abi::Code;
use crate::system::{Comm, Stream, group};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(a_group_mixes_collectives_and_messages),
        test!(ranks_may_group_their_collectives_differently),
        test!(an_alltoallv_in_place_may_not_follow_a_lone_send).ranks([2]),
        test!(only_the_outermost_end_launches),
        test!(a_group_spans_communicators_and_streams),
        test!(a_bad_call_drops_its_group_and_no_other).ranks([2]),
    ]
}

fn stage<'a>(rank: &'a Rank, comm: &'a Comm, cases: &[Case]) -> Vec<Staged<'a>> {
    cases.iter().map(|&case| Staged::new(rank, comm, case)).collect()
}

fn a_group_mixes_collectives_and_messages(rank: &Rank) {
    let comm = rank.world();
    let (me, size) = (rank.index, rank.size);
    let small = |n| Case::new(Call::AllReduce, any_type(n), 1 + 7 * n).varied(n, size);
    for cases in [tour_for_a_group(size), (0..200).map(small).collect()] {
        let mut staged = stage(rank, &comm, &cases);
        let message = |from| Message::new(from, (from + size - 1) % size, 5 * MIB, 0);
        let (send, recv) = (message(me).sending(rank), message((me + 1) % size).receiving(rank));
        group(|| {
            staged.iter_mut().for_each(|staged| staged.issue(rank.stream()));
            send.issue(rank, &comm);
            recv.issue(rank, &comm);
        })
        .expect("ncclGroupEnd");
        rank.stream().wait();
        staged.iter().for_each(Staged::verify);
        recv.verify(rank);
    }
}

fn ranks_may_group_their_collectives_differently(rank: &Rank) {
    let comm = rank.world();
    let mut cases = tour(rank.size, &[100, 300 * KIB]);
    // A group gives its messages, and so AlltoAllv, no order among its collectives.
    cases.retain(|case| !matches!(case.call, Call::SendRecv | Call::AlltoAllv));
    let mut staged = stage(rank, &comm, &cases);
    for some in staged.chunks_mut(1 + 2 * rank.index) {
        group(|| some.iter_mut().for_each(|one| one.issue(rank.stream()))).expect("ncclGroupEnd");
    }
    rank.stream().wait();
    staged.iter().for_each(Staged::verify);
}

fn an_alltoallv_in_place_may_not_follow_a_lone_send(rank: &Rank) {
    let comm = rank.world();
    let in_place = Case { in_place: true, ..Case::new(Call::AlltoAllv, Type::F32, 300 * KIB + 1) };
    let mut staged = stage(rank, &comm, &[Case::new(Call::SendRecv, Type::F32, MIB), in_place]);
    let lone_send = || {
        comm.send(staged[0].buffer("input"), 1 - rank.index, rank.stream()).expect("ncclSend");
        _ = staged[1].try_issue(rank.stream());
    };
    expect_failure(group(lone_send).ok(), &["in place", "group of its own"]);
    group(|| staged.iter_mut().for_each(|one| one.issue(rank.stream()))).expect("ncclGroupEnd");
    rank.stream().wait();
    staged.iter().for_each(Staged::verify);
}

fn only_the_outermost_end_launches(rank: &Rank) {
    group(|| {}).expect("an empty group");
    let comm = rank.world();
    let case = Case::new(Call::AllReduce, Type::F32, 1000);
    let [mut inner, mut outer] = [case; 2].map(|case| Staged::new(rank, &comm, case));
    group(|| {
        group(|| {
            group(|| {}).expect("an empty inner group");
            inner.issue(rank.stream());
        })
        .expect("the inner ncclGroupEnd");
        rank.stream().wait();
        let untouched = Image::poison(case.dtype, case.count);
        inner.buffer("output").expect(&untouched, "before the outermost ncclGroupEnd");
        outer.issue(rank.stream());
    })
    .expect("ncclGroupEnd");
    rank.stream().wait();
    inner.verify();
    outer.verify();
}

fn a_group_spans_communicators_and_streams(rank: &Rank) {
    let forwards = rank.world();
    let backwards = Comm::init(rank.size, rank.id_from(0), rank.size - 1 - rank.index);
    let comms = [forwards, backwards.expect("ncclCommInitRank").among((0..rank.size).rev())];
    let streams = [(); 3].map(|()| Stream::new(rank.device()));
    for cases in short_tour(rank.size).chunks(11) {
        let stage = |(n, &case): (usize, _)| Staged::new(rank, &comms[n % 2], case);
        let mut staged: Vec<_> = cases.iter().enumerate().map(stage).collect();
        group(|| {
            let streams = streams.iter().cycle();
            staged.iter_mut().zip(streams).for_each(|(staged, stream)| staged.issue(stream));
        })
        .expect("ncclGroupEnd");
        // Each stream waits for all the work of the communicators that used it.
        streams[0].wait();
        staged.iter().for_each(Staged::verify);
        streams.iter().for_each(Stream::wait);
    }
}

fn a_bad_call_drops_its_group_and_no_other(rank: &Rank) {
    let comm = rank.world();
    let case = Case::new(Call::AllReduce, Type::F32, 1000);
    let [mut before, mut after] = [case; 2].map(|case| Staged::new(rank, &comm, case));
    let end = group(|| {
        before.issue(rank.stream());
        let inner_end = group(|| {
            let code = comm.send(before.buffer("input"), rank.size, rank.stream());
            assert_eq!(code, Code::INVALID_ARGUMENT, "a send to a rank that doesn't exist");
        });
        assert_eq!(inner_end, Code::SUCCESS, "the inner ncclGroupEnd");
        // Whether a failed group still accepts calls is open; it must not run them.
        let _ = after.try_issue(rank.stream());
    });
    assert_eq!(end, Code::INVALID_ARGUMENT, "the outermost ncclGroupEnd");

    check(rank, &comm, [case, Case::new(Call::SendRecv, Type::U8, 100)]);
    for dropped in [before, after] {
        let untouched = Image::poison(case.dtype, case.count);
        dropped.buffer("output").expect(&untouched, "a call of the dropped group");
    }
}
