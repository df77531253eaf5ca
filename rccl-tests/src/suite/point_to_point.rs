//! Send and Recv.

use super::{KIB, MIB, any_type};
use crate::case::{Call, Case, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Image, Type, hash, input};
use crate::system::{Buffer, Comm, group};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(messages_match_in_order_however_they_are_grouped),
        test!(a_group_takes_hundreds_of_messages),
        test!(a_group_serves_its_peers_in_any_order),
        test!(a_rank_sends_to_itself),
        test!(empty_messages_shift_nothing).ranks([4]),
    ]
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    from: usize,
    to: usize,
    dtype: Type,
    count: usize,
    /// Tells its data from that of the pair's other messages.
    tag: usize,
}

impl Message {
    pub(super) fn new(from: usize, to: usize, bytes: usize, tag: usize) -> Self {
        let dtype = any_type(from + tag);
        Self { from, to, dtype, count: bytes.div_ceil(dtype.size()), tag }
    }

    fn image(self) -> Image {
        input(self.dtype, self.from).skip(131 * self.to + 1021 * self.tag).take(self.count)
    }

    pub(super) fn sending(self, rank: &Rank) -> End {
        End { message: self, sends: true, buffer: rank.heap.filled(&self.image()) }
    }

    pub(super) fn receiving(self, rank: &Rank) -> End {
        let buffer = rank.heap.filled(&Image::poison(self.dtype, self.count));
        End { message: self, sends: false, buffer }
    }
}

/// One end of a message, with its buffer ready.
pub(super) struct End {
    message: Message,
    sends: bool,
    buffer: Buffer,
}

impl End {
    pub(super) fn issue(&self, rank: &Rank, comm: &Comm) {
        let Self { message, sends, buffer } = self;
        rank.announce(format_args!("the {} of {message:?}", if *sends { "send" } else { "recv" }));
        let code = match sends {
            true => comm.send(buffer, message.to, rank.stream()),
            false => comm.recv(buffer, message.from, rank.stream()),
        };
        code.expect(format_args!("rank {}: {message:?}", rank.index));
    }

    pub(super) fn verify(&self, rank: &Rank) {
        let name = format_args!("rank {}: {:?}", rank.index, self.message);
        self.buffer.expect(&self.message.image(), name);
    }
}

fn run_singly(rank: &Rank, comm: &Comm, ends: &[End]) {
    ends.iter().for_each(|end| end.issue(rank, comm));
    finish(rank, ends);
}

fn run_grouped(rank: &Rank, comm: &Comm, ends: &[End]) {
    group(|| ends.iter().for_each(|end| end.issue(rank, comm))).expect("ncclGroupEnd");
    finish(rank, ends);
}

fn finish(rank: &Rank, ends: &[End]) {
    rank.stream().wait();
    ends.iter().for_each(|end| end.verify(rank));
}

/// Even ranks make single calls. Their partners group the same messages, with all sends first.
fn messages_match_in_order_however_they_are_grouped(rank: &Rank) {
    let comm = rank.world();
    let (me, partner) = (rank.index, rank.index ^ 1);
    if partner < rank.size {
        let sizes = [1, 0, 70 * KIB + 1, 19 * MIB + 3, 8, 3 * MIB].into_iter().enumerate();
        let sends = sizes.clone().map(|(tag, bytes)| Message::new(me, partner, bytes, tag));
        let recvs = sizes.map(|(tag, bytes)| Message::new(partner, me, bytes, tag));
        let (sends, recvs) = (sends.map(|m| m.sending(rank)), recvs.map(|m| m.receiving(rank)));
        if me < partner {
            let ends: Vec<_> = sends.zip(recvs).flat_map(<[End; 2]>::from).collect();
            run_singly(rank, &comm, &ends);
        } else {
            run_grouped(rank, &comm, &sends.chain(recvs).collect::<Vec<_>>());
        }
    }
    // Pairs have now made different numbers of calls, which must not upset a collective.
    check(rank, &comm, [Case::new(Call::AllReduce, Type::F32, 1000)]);
}

fn a_group_takes_hundreds_of_messages(rank: &Rank) {
    let comm = rank.world();
    let message = |from, to, tag| {
        let draw = hash([from, to, tag]) as usize;
        let bytes = if draw.is_multiple_of(40) { 700 * KIB } else { draw % 5000 / (1 + tag % 50) };
        Message::new(from, to, bytes, tag)
    };
    for round in 0..2 {
        let tags = round * 1000..round * 1000 + 400 / rank.size;
        let all = (0..rank.size).flat_map(|peer| tags.clone().map(move |tag| (peer, tag)));
        let sends = all.clone().map(|(to, tag)| message(rank.index, to, tag).sending(rank));
        let recvs = all.map(|(from, tag)| message(from, rank.index, tag).receiving(rank));
        let ends: Vec<_> = match (rank.index + round) % 2 {
            0 => sends.chain(recvs).collect(),
            _ => recvs.chain(sends).collect(),
        };
        run_grouped(rank, &comm, &ends);
    }
}

/// Rank 0 names its peers in rising order, while they can only answer in falling order: each waits
/// for a token from the next. The messages are too large for any queue to hide this.
fn a_group_serves_its_peers_in_any_order(rank: &Rank) {
    let comm = rank.world();
    let (me, bytes) = (rank.index, 12 * MIB + 1);
    let (out, back) =
        (|peer| Message::new(0, peer, bytes, 0), |peer| Message::new(peer, 0, bytes, 1));
    let token = |from: usize| Message::new(from, from - 1, 1, 2);
    if me == 0 {
        let with = |peer| [out(peer).sending(rank), back(peer).receiving(rank)];
        run_grouped(rank, &comm, &(1..rank.size).flat_map(with).collect::<Vec<_>>());
    } else {
        let mut ends = Vec::from_iter((me + 1 < rank.size).then(|| token(me + 1).receiving(rank)));
        ends.extend([back(me).sending(rank), out(me).receiving(rank)]);
        ends.extend((me > 1).then(|| token(me).sending(rank)));
        run_singly(rank, &comm, &ends);
    }
}

fn a_rank_sends_to_itself(rank: &Rank) {
    let comm = rank.world();
    // Only the two ends take part, so the ranks needn't agree on how many there are.
    for bytes in [0, 1, 5000, 9 * MIB + 1].into_iter().skip(rank.index % 3) {
        let [a, b] = [0, 1].map(|tag| Message::new(rank.index, rank.index, bytes + tag, tag));
        let ends = [a.receiving(rank), a.sending(rank), b.sending(rank), b.receiving(rank)];
        run_grouped(rank, &comm, &ends);

        let same = &ends[1];
        group(|| {
            same.issue(rank, &comm);
            comm.recv(&same.buffer, rank.index, rank.stream()).expect("ncclRecv into the source");
        })
        .expect("ncclGroupEnd");
        finish(rank, &ends);
    }
}

fn empty_messages_shift_nothing(rank: &Rank) {
    let comm = rank.world();
    let exchange = |tag, bytes: fn(usize, usize) -> usize| {
        let message = |from, to| Message::new(from, to, bytes(from, to), tag);
        let me = rank.index;
        let with = |peer| [message(me, peer).sending(rank), message(peer, me).receiving(rank)];
        run_grouped(rank, &comm, &(0..rank.size).flat_map(with).collect::<Vec<_>>());
    };
    exchange(0, |from, to| if (from + 2 * to) % 3 == 0 { 1_000_000 } else { 0 });
    exchange(1, |_, _| 0);
    let calls = Call::all().chain(Call::OLD_SPELLINGS);
    check(rank, &comm, calls.map(|call| Case::new(call, Type::F32, 0)));
    check(rank, &comm, [Case::new(Call::AllReduce, Type::F32, 250_000)]);
    exchange(2, |_, _| 1000);
}
