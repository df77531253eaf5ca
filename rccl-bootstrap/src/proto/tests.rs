//! Seeded properties of the parser, the handshake and the tree.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::auth::{HELLO_LEN, Hello, REFUSAL};
use super::ledger::{Fate, News};
use super::links::{HELLO_LIMIT, Input, Links, MAX_STRANGERS};
use super::tree::Place;
use super::wire::{Decoder, Frame, Join, MAX_FRAME, Message, Verdict};
use super::*;

const KEY: Key = Key([1; 32]);
const ENDPOINT: Endpoint = Endpoint {
    socket: std::net::SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1),
    host: 1,
    node: 1,
};

fn chunk(bytes: &[u8]) -> Chunk {
    Bytes::copy_from_slice(bytes).into()
}

fn record(slot: u64) -> Record {
    let (host_name, process, card) = Default::default();
    Record { endpoint: ENDPOINT, slot: Slot(slot), host_name, pid: 1, process, card }
}

fn any_frame() -> impl Strategy<Value = Frame> {
    let number = || prop_oneof![4 => 0..4usize, 1 => any::<usize>()];
    let bytes = || vec(any::<u8>(), 0..100);
    let fate = prop_oneof![
        Just(Fate::Died),
        Just(Fate::Silent),
        Just(Fate::Vanished),
        (any::<u64>(), bytes()).prop_map(|(gathers, payload)| Fate::Goodbye { gathers, payload }),
        any::<String>().prop_map(Fate::Fault),
    ];
    let join =
        (number(), proptest::option::of(number()), vec(number(), 0..3), any::<(u64, bool)>());
    let message = prop_oneof![
        join.prop_map(|(size, share, ranks, (seconds, expired))| {
            let entries = ranks.into_iter().map(|rank| (rank, record(rank as u64))).collect();
            let timeout = Duration::from_secs(seconds);
            Message::Join(Box::new(Join { size, share, entries, referral: None, timeout, expired }))
        }),
        any::<String>().prop_map(|text| Message::Failed(Verdict::Remote(text))),
        number().prop_map(|rank| Message::Greet { rank }),
        vec((number(), fate).prop_map(|(rank, fate)| News { rank, fate }), 0..3)
            .prop_map(Message::News),
        (number(), any::<bool>()).prop_map(|(fds, passes)| Message::Parcel { fds, passes }),
        proptest::sample::select(vec![
            Message::Complete,
            Message::Ping,
            Message::Part,
            Message::Whole
        ]),
    ];
    (message, bytes()).prop_map(|(message, body)| message.with(body.into()))
}

fn stream_of(frames: &[Frame]) -> Vec<u8> {
    frames.iter().cloned().flat_map(Frame::encode).flat_map(|chunk| chunk.bytes).collect()
}

/// Connects to a door as a caller who sends `hello` and a frame. Says whether the frame got through.
fn admits(links: &mut Links, hello: &[u8]) -> bool {
    let link = links.handle_accept();
    links.handle_data(link, chunk(&[hello, &stream_of(&[Message::Ping.into()])].concat()));
    matches!(links.poll_input(), Some((_, _, Input::Frame(_))))
}

fn links_with_a_door() -> Links {
    let mut links = Links::new(2);
    links.open_door(Slot(5), KEY, 1);
    links
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frames_survive_any_cutting_of_the_stream(frames in vec(any_frame(), 0..6), cut in 1..200usize) {
        let (mut decoder, mut decoded) = (Decoder::default(), Vec::new());
        for piece in stream_of(&frames).chunks(cut) {
            decoder.push(chunk(piece));
            decoded.extend(std::iter::from_fn(|| decoder.next_frame().unwrap()));
        }
        prop_assert_eq!(format!("{decoded:?}"), format!("{frames:?}"));
    }

    #[test]
    fn a_length_past_the_limit_is_refused_on_sight(message: u32, body: u32, shift in 0..6u32) {
        let (message, body) = (message >> shift, body >> shift);
        let mut decoder = Decoder::default();
        decoder.push(chunk([message.to_le_bytes(), body.to_le_bytes()].as_flattened()));
        prop_assert_eq!(decoder.next_frame().is_err(), message as usize + body as usize > MAX_FRAME);
    }

    #[test]
    fn a_node_outlives_any_stream_and_can_still_be_emptied(
        frames in vec(any_frame(), 0..12),
        damage in vec(any::<(prop::sample::Index, u8)>(), 0..3),
        to_desk: bool,
    ) {
        let mut stream = stream_of(&[vec![Message::Greet { rank: 1 }.into()], frames].concat());
        for (place, byte) in damage {
            *place.get_mut(&mut stream) = byte;
        }
        let mut node = Node::new(ENDPOINT.node);
        let tickets = &[Ticket { endpoint: ENDPOINT, key: KEY, origin: Origin::Fixed }];
        let (timeout, heartbeat_limit) = (Duration::from_secs(1), Duration::from_secs(1));
        node.join(Plan { rank: 0, size: 3, record: record(9), tickets, timeout, heartbeat_limit });
        let link = node.handle_accept();
        let slot = if to_desk { KEY.desk_slot() } else { Slot(9) };
        node.handle_data(link, chunk(&Hello::new(&KEY, slot, [0, 0]).0));
        prop_assert_eq!(node.owner(link), Some(slot));
        node.handle_data(link, chunk(&stream));
        node.leave(Slot(9), Vec::new());
        prop_assert!(node.is_idle() && node.owner(link).is_none());
    }

    #[test]
    fn only_an_exact_and_fresh_hello_is_admitted(nonce: [u64; 2], bit in 0..8 * HELLO_LEN) {
        let mut links = links_with_a_door();
        let hello = Hello::new(&KEY, Slot(5), nonce).0;
        let mut flipped = hello;
        flipped[bit / 8] ^= 1 << (bit % 8);
        let wrong_key = Hello::new(&Key([2; 32]), Slot(5), nonce).0;
        let admitted = [flipped, wrong_key, hello, hello].map(|hello| admits(&mut links, &hello));
        prop_assert_eq!(admitted, [false, false, true, false]);
    }

    #[test]
    fn whoever_is_gone_the_rest_form_one_shallow_tree(
        size in 1..600usize,
        runs in vec((0..600usize, 0..100usize), 0..8),
    ) {
        let gone: BTreeSet<usize> = runs.into_iter().flat_map(|(first, len)| first..first + len).collect();
        let place = |rank| Place::of(rank, size, |other| !gone.contains(&other));
        let present: Vec<usize> = (0..size).filter(|rank| !gone.contains(rank)).collect();
        let mut reached = Vec::from_iter(present.first().copied());
        let mut level = reached.clone();
        for _ in 0..3 {
            let mut next = Vec::new();
            for parent in level {
                let children = place(parent).children;
                prop_assert!(children.len() <= 3 * 15);
                prop_assert!(children.iter().all(|&child| place(child).parent == Some(parent)));
                next.extend(children);
            }
            reached.extend(&next);
            level = next;
        }
        reached.sort();
        prop_assert_eq!(reached, present);
    }
}

#[test]
fn a_caller_reads_nothing_from_a_callee_without_the_key() {
    for answer in [REFUSAL, [7; 32]] {
        let mut links = links_with_a_door();
        let link = links.dial(Slot(5), ENDPOINT, Slot(6), &KEY);
        links
            .handle_data(link, chunk(&[&answer[..], &stream_of(&[Message::Ping.into()])].concat()));
        assert!(matches!(links.poll_input(), Some((_, _, Input::Ended(End::Unknown)))));
        assert!(links.poll_input().is_none());
    }
}

#[test]
fn silent_strangers_are_limited_in_number_and_in_time() {
    let mut links = links_with_a_door();
    let closed =
        |links: &Links| links.actions.iter().filter(|it| matches!(it, Action::Close(_))).count();
    for _ in 0..100 {
        links.handle_accept();
    }
    assert_eq!(closed(&links), 100 - MAX_STRANGERS);
    assert!(admits(&mut links, &Hello::new(&KEY, Slot(5), [0, 0]).0));
    links.now = HELLO_LIMIT;
    links.handle_timeout();
    assert_eq!(closed(&links), 100);
}

#[test]
fn ranks_are_named_in_runs() {
    assert_eq!(name_ranks([2]), "rank 2");
    assert_eq!(name_ranks([1, 4, 5, 6, 9]), "ranks 1, 4-6, 9");
    assert!(name_ranks((0..100).step_by(2)).ends_with("28, 30, ... (50 in all)"));
}
