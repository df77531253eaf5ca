//! How connections are made, and who is refused.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use rccl_device::link::{Memory, Place, Span};
use rccl_transport_net::{Endpoint, Options};

use crate::pair::{LOOPBACK, Pair, exchange, finish, options, to};

fn open(options: &Options) -> Endpoint {
    Endpoint::tcp(options, &[LOOPBACK], 1).unwrap()
}

type Address = (String, u8, Vec<SocketAddr>);

/// Why an empty message to `address` fails.
fn failure_to_reach(endpoint: &Endpoint, address: &[u8]) -> String {
    let mut sender = endpoint.sender(to(1, 0), address).unwrap();
    // SAFETY: there are no parts.
    unsafe { sender.send([0; 4], &[]) };
    finish([(&mut *sender, 1)]).unwrap_err().to_string()
}

#[test]
fn links_work_over_ipv6_and_between_families() {
    let six = IpAddr::from(Ipv6Addr::LOCALHOST);
    if TcpListener::bind((six, 0)).is_err() {
        return eprintln!("not run: loopback has no IPv6 address");
    }
    for families in [[six, six], [six, LOOPBACK], [LOOPBACK, six]] {
        let pair = Pair::new(|it| Endpoint::tcp(it, &[families[it.rank as usize]], 2).unwrap());
        exchange(&mut pair.link(0, 0), 200_000);
    }
}

#[test]
fn a_rank_of_another_job_is_refused() {
    let other = open(&Options { secret: [8; 32], ..options(1) });
    let error = failure_to_reach(&open(&options(0)), &other.address());
    assert!(error.contains("does not know this job's secret"), "{error}");
}

#[test]
fn a_peer_that_never_answers_is_given_up() {
    let mute = TcpListener::bind((LOOPBACK, 0)).unwrap();
    let address: Address = ("Socket".to_owned(), 1, vec![mute.local_addr().unwrap()]);
    let impatient = open(&Options { timeout: Duration::from_millis(100), ..options(0) });
    let error = failure_to_reach(&impatient, &postcard::to_stdvec(&address).unwrap());
    assert!(error.ends_with(&format!("to {}: no answer in 100ms", address.2[0])), "{error}");
}

#[test]
fn callers_that_are_silent_or_talk_nonsense_disturb_nothing() {
    let pair = Pair::new(open);
    let (_, _, listeners): Address = postcard::from_bytes(&pair.0[1].address()).unwrap();
    let call = || TcpStream::connect(listeners[0]).unwrap();
    let (_silent, mut talker): (Vec<_>, _) = ((0..200).map(|_| call()).collect(), call());
    talker.write_all(&b"GET / HTTP/1.1\r\n".repeat(10)).unwrap();
    assert_eq!(talker.read(&mut [0]).unwrap_or(0), 0);
    exchange(&mut pair.link(0, 0), 100);
}

#[test]
fn what_cannot_work_is_refused_at_once() {
    let endpoint = open(&options(0));
    let opening = |interfaces, sockets| Endpoint::tcp(&options(0), interfaces, sockets).err();
    for (refusal, expected) in [
        (opening(&[], 1), "needs a network interface"),
        (opening(&[LOOPBACK], 17), "not 1 to 16"),
        (endpoint.sender(to(0, 0), &endpoint.address()).err(), "cannot link to itself"),
        (endpoint.sender(to(1, 0), &[200; 3]).err(), "rank 1's network address is malformed"),
    ] {
        assert!(refusal.unwrap().to_string().contains(expected), "{expected}");
    }
    let (mut sender, _) = Pair::new(open).link(0, 0);
    let memory =
        Memory { span: Span { address: 0, bytes: 0 }, place: Place::Gpu { dma_buf: None } };
    // SAFETY: the memory is empty.
    unsafe { sender.register(memory) };
    assert_eq!(sender.poll().unwrap_err().to_string(), "TCP cannot reach a GPU's memory");
}
