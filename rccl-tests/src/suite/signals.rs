//! Puts and signals.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::windows::ARENA;
use super::{KIB, MIB};
use crate::OPTIONS;
use crate::case::{Call, Case, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Image, Type, input};
use crate::system::abi::{Code, Ptr};
use crate::system::process::set;
use crate::system::{Buffer, Comm, Memory, Window, group, last_error, registration};

pub(super) fn tests() -> Vec<Test> {
    let on_host = !OPTIONS.backend.is_gpu();
    let across = [
        test!(puts_cross_nodes).ranks([3]),
        test!(a_put_across_nodes_needs_no_call_of_its_target).ranks([2]),
        test!(a_wait_across_nodes_names_a_rank_that_has_left).ranks([2]),
        test!(a_put_across_nodes_to_a_lost_window_fails_both_ranks).ranks([2]),
    ];
    let within = [
        test!(a_signal_brings_every_put_before_it).ranks([1, 3]),
        test!(a_put_needs_no_call_of_its_target).ranks([2]),
        test!(each_replay_signals_anew).ranks([2]).needs_gpu(),
        test!(a_wait_names_a_rank_that_has_left).ranks([2]),
        test!(a_bad_put_or_wait_is_refused).ranks([2]),
    ];
    within.into_iter().chain(across.into_iter().filter(|_| on_host)).collect()
}

/// A rank's window, from whose start each rank cuts the same buffers.
struct Stage<'a> {
    rank: &'a Rank,
    comm: &'a Comm,
    window: Window<'a>,
    arena: Buffer,
}

impl<'a> Stage<'a> {
    fn new(rank: &'a Rank, comm: &'a Comm) -> Self {
        let arena = rank.heap.share(2 * ARENA);
        Self { rank, comm, window: Window::new(comm, &arena), arena }
    }

    fn buffer(&self, image: &Image, offset: usize) -> Buffer {
        let buffer = self.rank.heap.buffer(Memory::Shareable, image.dtype, image.count, offset);
        buffer.write(image);
        buffer
    }

    /// Puts `source` where `peer` has the twin of `target`.
    fn put(&self, source: &Buffer, peer: usize, target: &Buffer) {
        let offset = target.at(0).addr() - self.arena.at(0).addr();
        self.try_put(source.at(0), source.count, peer as _, (self.window.raw, offset), [0; 3])
            .expect("ncclPutSignal");
    }

    fn try_put(
        &self,
        source: Ptr,
        bytes: usize,
        peer: c_int,
        (window, offset): (Ptr, usize),
        [index, context, flags]: [c_int; 3],
    ) -> Code {
        let (comm, stream) = (self.comm.raw(), self.rank.stream().raw());
        // SAFETY: the handles are live, and tests keep their buffers until they have waited.
        unsafe {
            registration::ncclPutSignal(
                source,
                bytes,
                Type::U8 as _,
                peer,
                window,
                offset,
                index,
                context,
                flags,
                comm,
                stream,
            )
        }
    }

    fn signal(&self, peer: usize) {
        // SAFETY: the handles are live.
        unsafe {
            registration::ncclSignal(peer as _, 0, 0, 0, self.comm.raw(), self.rank.stream().raw())
        }
        .expect("ncclSignal");
    }

    /// Each entry is a count and a peer.
    fn try_wait(&self, waits: &[(c_int, usize)]) -> Code {
        let list = Vec::from_iter(waits.iter().map(|&(count, peer)| [count, peer as _, 0, 0]));
        self.rank.announce(format_args!("the wait for the signals {waits:?}"));
        // SAFETY: the handles are live, and the list has that many entries.
        unsafe {
            registration::ncclWaitSignal(
                list.len() as _,
                list.as_ptr(),
                self.comm.raw(),
                self.rank.stream().raw(),
            )
        }
    }

    fn wait(&self, waits: &[(c_int, usize)]) {
        self.try_wait(waits).expect("ncclWaitSignal");
        self.rank.stream().wait();
    }
}

fn message(from: usize, round: usize, bytes: usize) -> Image {
    input(Type::U8, from).skip(131 * round).take(bytes)
}

/// Every rank puts to all, itself included, and follows that with a bare signal.
fn a_signal_brings_every_put_before_it(rank: &Rank) {
    let comm = rank.world();
    let stage = Stage::new(rank, &comm);
    for (round, bytes) in [1, 0, 4099, 300 * KIB, 5 * MIB + 3].into_iter().enumerate() {
        let source = stage.buffer(&message(rank.index, round, bytes), round);
        let inboxes = Vec::from_iter(
            (0..rank.size).map(|from| stage.buffer(&Image::poison(Type::U8, bytes), from)),
        );
        rank.barrier();
        let send = || {
            (0..rank.size).for_each(|peer| stage.put(&source, peer, &inboxes[rank.index]));
            (0..rank.size).for_each(|peer| stage.signal(peer));
        };
        let waits = Vec::from_iter((0..rank.size).map(|peer| (2, peer)));
        if round % 2 == 0 {
            send();
            stage.wait(&waits);
        } else {
            // In a group, a wait does not hold up the puts that are listed after it.
            group(|| (stage.try_wait(&waits).expect("ncclWaitSignal"), send()).1)
                .expect("ncclGroupEnd");
            rank.stream().wait();
        }
        for (from, inbox) in inboxes.iter().enumerate() {
            inbox.expect(
                &message(from, round, bytes),
                format_args!("rank {}: {bytes} bytes of rank {from}", rank.index),
            );
        }
    }
    check(rank, &comm, [Case::new(Call::AllReduce, Type::U32, 100)]);
}

fn puts_cross_nodes(rank: &Rank) {
    let _node = set("NCCL_HOSTID", format!("node-{}", rank.index / 2));
    a_signal_brings_every_put_before_it(rank);
}

/// The put is longer than any socket's buffer, and its source is spoilt before the target looks.
fn a_put_needs_no_call_of_its_target(rank: &Rank) {
    const BYTES: usize = 24 * MIB;
    let comm = rank.world();
    let stage = Stage::new(rank, &comm);
    let poison = Image::poison(Type::U8, BYTES);
    let (source, inbox) = (stage.buffer(&message(0, 0, BYTES), 0), stage.buffer(&poison, 0));
    rank.barrier();
    if rank.index == 0 {
        stage.put(&source, 1, &inbox);
        rank.stream().wait();
        source.write(&poison);
    }
    rank.barrier();
    if rank.index == 1 {
        stage.wait(&[(1, 0)]);
        inbox.expect(&message(0, 0, BYTES), "the put");
    }
    rank.barrier();
}

fn a_put_across_nodes_needs_no_call_of_its_target(rank: &Rank) {
    let _node = set("NCCL_HOSTID", format!("node-{}", rank.index));
    a_put_needs_no_call_of_its_target(rank);
}

fn each_replay_signals_anew(rank: &Rank) {
    let comm = rank.world();
    let (stage, peer) = (Stage::new(rank, &comm), 1 - rank.index);
    let [source, inbox] = [(); 2].map(|()| stage.buffer(&Image::poison(Type::U8, 9001), 0));
    let graph = rank.stream().capture(|| {
        stage.put(&source, peer, &inbox);
        stage.try_wait(&[(1, peer)]).expect("ncclWaitSignal");
    });
    for round in 0..4 {
        // The late rank's peer would find the round before in its inbox, if it did not wait.
        rank.barrier();
        std::thread::sleep(std::time::Duration::from_millis(if round % 2 == rank.index {
            50
        } else {
            0
        }));
        source.write(&message(rank.index, round, 9001));
        graph.replay(rank.stream());
        rank.stream().wait();
        inbox.expect(&message(peer, round, 9001), format_args!("replay {round}"));
    }
    rank.barrier();
}

/// The signal that it sent before still counts.
fn a_wait_names_a_rank_that_has_left(rank: &Rank) {
    let comm = rank.world();
    let stage = Stage::new(rank, &comm);
    if rank.index == 1 {
        stage.signal(0);
        drop(stage);
        drop(comm);
        return rank.barrier();
    }
    rank.barrier();
    stage.wait(&[(1, 1)]);
    comm.async_error().expect("the state after the first wait");
    _ = stage.try_wait(&[(1, 1)]);
    rank.stream().wait();
    assert_ne!(comm.async_error(), Code::SUCCESS);
    assert!(last_error().contains("needs rank 1"), "{}", last_error());
}

fn a_wait_across_nodes_names_a_rank_that_has_left(rank: &Rank) {
    let _node = set("NCCL_HOSTID", format!("node-{}", rank.index));
    a_wait_names_a_rank_that_has_left(rank);
}

/// The put is more than the sockets hold, and its target waits for no signal.
fn a_put_across_nodes_to_a_lost_window_fails_both_ranks(rank: &Rank) {
    let _node = set("NCCL_HOSTID", format!("node-{}", rank.index));
    let comm = rank.world();
    let stage = Some(Stage::new(rank, &comm)).filter(|_| rank.index == 0);
    rank.barrier();
    if let Some(stage) = &stage {
        let put = || stage.try_put(stage.arena.at(0), ARENA, 1, (stage.window.raw, 0), [0; 3]);
        while put() == Code::SUCCESS {}
    }
    rank.barrier();
    assert_ne!(comm.async_error(), Code::SUCCESS);
    assert!(last_error().contains("a window that is deregistered"), "{}", last_error());
}

fn a_bad_put_or_wait_is_refused(rank: &Rank) {
    let comm = rank.world();
    let stage = Stage::new(rank, &comm);
    let (source, window, end) = (stage.arena.at(0), stage.window.raw, stage.arena.count);
    let plain = rank.heap.filled(&message(0, 0, 8));
    let expect = |code, phrase: &str| {
        assert_eq!(code, Code::INVALID_ARGUMENT, "{phrase}");
        assert!(last_error().contains(phrase), "{}", last_error());
    };
    expect(stage.try_put(plain.at(0), 8, 0, (window, 64), [0; 3]), "not in a window");
    expect(stage.try_put(stage.arena.at(end - 4), 8, 0, (window, 64), [0; 3]), "not in a window");
    expect(stage.try_put(source, 8, 0, (null_mut(), 64), [0; 3]), "peerWin is NULL");
    expect(stage.try_put(source, 8, 0, (window, end - 7), [0; 3]), "outside the window");
    expect(stage.try_put(source, 8, 0, (window, usize::MAX), [0; 3]), "outside the window");
    expect(stage.try_put(source, 8, 2, (window, 64), [0; 3]), "peer is 2");
    expect(stage.try_put(source, 8, rank.index as _, (window, 4), [0; 3]), "overlaps");
    expect(stage.try_put(source, 8, 0, (window, 64), [1, 0, 0]), "sigIdx is 1");
    expect(stage.try_put(source, 8, 0, (window, 64), [0, 1, 0]), "ctx is 1");
    expect(stage.try_put(source, 8, 0, (window, 64), [0, 0, 1]), "flags is 1");
    expect(stage.try_wait(&[]), "nDesc is 0");
    expect(stage.try_wait(&[(0, 0)]), "opCnt is 0");
    expect(stage.try_wait(&[(1, 0), (1, 2)]), "peer is 2");
    stage.signal(1 - rank.index);
    stage.wait(&[(1, 1 - rank.index)]);
    rank.barrier();
}
