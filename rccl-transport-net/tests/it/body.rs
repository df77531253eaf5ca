//! What every kind of network must do.

use std::process::Command;
use std::{env, fs, thread};

use rccl_device::link::{Error, Memory, Message, Place, Span};

use crate::pair::{Pair, exchange, finish, pattern, span, to};

/// Makes a test of each function here. `$pair` gives `None` where the network is missing.
macro_rules! suite {
    ($pair:expr) => {
        crate::body::suite!(
            $pair;
            five_transfers_in_a_row_arrive_at_every_size,
            queued_messages_keep_their_order_whatever_their_parts,
            links_of_one_pair_do_not_mix,
            a_message_that_is_too_long_is_named_and_writes_nothing,
            what_was_sent_arrives_after_the_sender_has_gone,
            a_dead_peer_gives_an_error,
            connectors_free_themselves
        );
    };
    ($pair:expr; $($test:ident),*) => {$(
        #[test]
        fn $test() {
            if $pair.is_some() {
                crate::body::$test(&|| $pair.unwrap());
            }
        }
    )*};
}
pub(crate) use suite;

type Open<'a> = &'a dyn Fn() -> Pair;

pub(crate) fn five_transfers_in_a_row_arrive_at_every_size(open: Open) {
    // An emulated NIC takes minutes over 256 MiB.
    let largest = env::var("RCCL_TEST_LARGEST_MIB").map_or(256, |mib| mib.parse().unwrap()) << 20;
    for registered in [false, true] {
        for bytes in [256, 4 << 10, 16 << 10, 135_168, largest] {
            let (mut sent, mut received) = (pattern(bytes + 5, 0), vec![0xEE; bytes + 1]);
            let (mut sender, mut receiver) = open().link(0, 0);
            if registered {
                // SAFETY: the buffers outlive the connectors.
                unsafe {
                    sender.register(Memory { span: span(&mut sent), place: Place::Host });
                    receiver.register(Memory { span: span(&mut received), place: Place::Host });
                }
            }
            for turn in 0..5 {
                let (sent, tag) = (&mut sent[turn..][..bytes], [turn as u64, 1, 2, u64::MAX]);
                // SAFETY: as above.
                unsafe {
                    sender.send(tag, &[span(sent)]);
                    receiver.receive(&[span(&mut received)]);
                }
                let finished = finish([(&mut *sender, 1), (&mut *receiver, 1)]).unwrap();
                assert_eq!(finished, [[Message { tag, bytes }]; 2]);
                assert!(received[..bytes] == *sent, "{bytes} bytes, turn {turn}, {registered}");
                assert_eq!(received[bytes], 0xEE);
            }
        }
    }
}

/// `whole` in `count` uneven parts, and an empty one.
fn cut(whole: Span, count: usize) -> Vec<Span> {
    let edge = |index: usize| whole.bytes * index * index / (count * count);
    let part = |i| Span { address: whole.address + edge(i), bytes: edge(i + 1) - edge(i) };
    [Span { address: 0, bytes: 0 }].into_iter().chain((0..count).map(part)).collect()
}

pub(crate) fn queued_messages_keep_their_order_whatever_their_parts(open: Open) {
    let edges = [0, 0, 1, 40, 8151, 8191, 8192, 8193, 65_537, 262_144, 262_145, 1_500_001];
    let sizes: Vec<usize> =
        edges.into_iter().chain(0..100).chain(edges.into_iter().rev()).collect();
    let mut sent: Vec<_> = sizes.iter().zip(0..).map(|(&bytes, i)| pattern(bytes, i)).collect();
    let mut received: Vec<_> = sizes.iter().map(|bytes| vec![0xEE; bytes + 9000]).collect();
    let (mut sender, mut receiver) = open().link(1, 0);
    for (index, (sent, received)) in sent.iter_mut().zip(&mut received).enumerate() {
        // SAFETY: the buffers outlive the connectors.
        unsafe {
            if sent.len() > 200_000 {
                sender.register(Memory { span: span(sent), place: Place::Host });
                receiver.register(Memory { span: span(received), place: Place::Host });
            }
            sender.send([index as u64; 4], &cut(span(sent), [1, 3, 200][index % 3]));
            receiver.receive(&cut(span(received), [2, 1, 5, 150][index % 4]));
        }
    }
    let finished = finish([(&mut *sender, sizes.len()), (&mut *receiver, sizes.len())]).unwrap();
    for (index, &bytes) in sizes.iter().enumerate() {
        let expected = Message { tag: [index as u64; 4], bytes };
        assert_eq!([finished[0][index], finished[1][index]], [expected; 2]);
        let (payload, rest) = received[index].split_at(bytes);
        assert!(payload == sent[index] && rest == [0xEE; 9000], "message {index}");
    }
}

pub(crate) fn links_of_one_pair_do_not_mix(open: Open) {
    let pair = open();
    let mut links: Vec<_> = (0..8).map(|index| pair.link(index % 2, index as u32 / 2)).collect();
    for (index, (sender, receiver)) in links.iter_mut().enumerate() {
        // SAFETY: there are no parts.
        unsafe { (sender.send([index as u64; 4], &[]), receiver.receive(&[])) };
        assert!(sender.poll().is_ok_and(|sent| sent.is_none_or(|it| it.tag[0] == index as u64)));
    }
    for (index, (sender, receiver)) in links.iter_mut().enumerate().rev() {
        let arrived = loop {
            sender.poll().unwrap();
            match receiver.poll().unwrap() {
                Some(message) => break message,
                None => thread::yield_now(),
            }
        };
        assert_eq!(arrived.tag, [index as u64; 4]);
    }
    let again = pair.0[0].sender(to(1, 0), &pair.0[1].address()).err().unwrap();
    assert!(again.to_string().contains("opened before"), "{again}");
}

pub(crate) fn a_message_that_is_too_long_is_named_and_writes_nothing(open: Open) {
    for bytes in [100, 300_000] {
        let (mut sent, mut received) = (pattern(bytes, 0), vec![0; bytes]);
        let (mut sender, mut receiver) = open().link(0, 0);
        // SAFETY: the buffers outlive the connectors.
        unsafe {
            sender.send([3, 4, 5, 6], &[span(&mut sent)]);
            receiver.receive(&[span(&mut received[1..])]);
        }
        let expected =
            Error::TooLong { message: Message { tag: [3, 4, 5, 6], bytes }, room: bytes - 1 };
        assert_eq!(finish([(&mut *sender, 1), (&mut *receiver, 1)]), Err(expected.clone()));
        assert_eq!(receiver.poll(), Err(expected));
        assert!(received.iter().all(|&byte| byte == 0));
    }
}

pub(crate) fn what_was_sent_arrives_after_the_sender_has_gone(open: Open) {
    let (mut sent, mut received) = (pattern(3000, 0), vec![0; 3000]);
    let mut ends = open().link(0, 0);
    exchange(&mut ends, 1);
    let (mut sender, mut receiver) = ends;
    // SAFETY: the buffers outlive the connectors.
    sent.chunks_mut(1000).for_each(|part| unsafe { sender.send([0; 4], &[span(part)]) });
    finish([(&mut *sender, 3), (&mut *receiver, 0)]).unwrap();
    drop(sender);
    // SAFETY: as above.
    received.chunks_mut(1000).for_each(|part| unsafe { receiver.receive(&[span(part)]) });
    finish([(&mut *receiver, 3)]).unwrap();
    assert_eq!(sent, received);
    // SAFETY: there are no parts.
    unsafe { receiver.receive(&[]) };
    assert_eq!(finish([(&mut *receiver, 1)]), Err(Error::Closed));
}

pub(crate) fn a_dead_peer_gives_an_error(open: Open) {
    let (mut sent, mut received) = (vec![0; 64 << 20], vec![0; 64 << 20]);
    for connected in [false, true] {
        for sender_dies in [false, true] {
            let mut ends = open().link(0, 0);
            if connected {
                exchange(&mut ends, 1);
            }
            let (mut sender, mut receiver) = ends;
            // SAFETY: the buffers outlive the connectors.
            unsafe {
                sender.send([0; 4], &[span(&mut sent)]);
                receiver.receive(&[span(&mut received)]);
            }
            assert_eq!((sender.poll(), receiver.poll()), (Ok(None), Ok(None)));
            let error = if sender_dies {
                drop(sender);
                finish([(&mut *receiver, 1)]).unwrap_err()
            } else {
                drop(receiver);
                finish([(&mut *sender, 1)]).unwrap_err()
            };
            if connected && sender_dies {
                assert_ne!(error, Error::Closed, "half a message is no orderly end");
            }
        }
    }
}

pub(crate) fn connectors_free_themselves(open: Open) {
    if !in_own_process(&[]) {
        return;
    }
    let held = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let pinned = status.lines().find(|line| line.starts_with("VmPin")).map(str::to_owned);
        (fs::read_dir("/proc/self/fd").unwrap().count(), pinned)
    };
    let before = held();
    for round in 0..10 {
        let pair = open();
        let (mut used, unused) = (pair.link(0, 0), pair.link(1, 1));
        // Connectors may outlive their endpoints, or the other way round.
        let pair = (round % 2 == 0).then_some(pair);
        exchange(&mut used, 20_000);
        assert_ne!(held(), before);
        drop((used, unused, pair));
        assert_eq!(held(), before, "round {round}");
    }
}

/// Runs the calling test again, alone in a process that `wrapper` starts. True in that process.
pub(crate) fn in_own_process(wrapper: &[&str]) -> bool {
    if env::var_os("RCCL_TEST_ALONE").is_some() {
        return true;
    }
    let mut child = Command::new("env");
    child.args(wrapper).arg(env::current_exe().unwrap()).env("RCCL_TEST_ALONE", "1");
    let output = child.args(["--exact", thread::current().name().unwrap()]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    false
}
