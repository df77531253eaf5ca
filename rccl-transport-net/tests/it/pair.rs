//! Two endpoints in one process, driven by one thread.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use rccl_device::link::{Connector, Error, Message, Receiver, Sender, Sleep, Span};
use rccl_transport_net::{Endpoint, Link, Network, Options, Result as Opened, Settings};

pub(crate) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) type Ends = (Box<dyn Sender>, Box<dyn Receiver>);

pub(crate) fn options(rank: u32) -> Options {
    Options { rank, secret: [7; 32], timeout: PATIENCE }
}

pub(crate) fn to(peer: u32, channel: u32) -> Link {
    Link { peer, channel, rail: channel }
}

pub(crate) fn find(settings: &Settings) -> Opened<Network> {
    Network::find(&options(0), settings, &[("lo".to_owned(), LOOPBACK)])
}

/// Ranks 0 and 1.
pub(crate) struct Pair(pub(crate) [Endpoint; 2]);

impl Pair {
    pub(crate) fn new(open: impl Fn(&Options) -> Endpoint) -> Self {
        Self([0, 1].map(|rank| open(&options(rank))))
    }

    pub(crate) fn on(settings: &Settings, rails: &[usize]) -> Self {
        Self::new(|options| Endpoint::open(options, find(settings).unwrap(), rails).unwrap())
    }

    pub(crate) fn link(&self, from: usize, channel: u32) -> Ends {
        let (source, sink) = (&self.0[from], &self.0[1 - from]);
        let sender = source.sender(to(1 - from as u32, channel), &sink.address()).unwrap();
        (sender, sink.receiver(to(from as u32, channel), &source.address()).unwrap())
    }
}

pub(crate) fn span(bytes: &mut [u8]) -> Span {
    Span { address: bytes.as_mut_ptr() as usize, bytes: bytes.len() }
}

/// Bytes that differ by `seed`, with a period that is no power of two.
pub(crate) fn pattern(bytes: usize, seed: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..4099).map(|i| (i * 31 + i / 251 + seed * 17) as u8).collect();
    let mut all = period.repeat(bytes.div_ceil(period.len()));
    all.truncate(bytes);
    all
}

/// Polls until each end has finished its number of messages. A missed wake-up fails the test.
pub(crate) fn finish<const N: usize>(
    mut ends: [(&mut dyn Connector, usize); N],
) -> Result<[Vec<Message>; N], Error> {
    let (mut finished, began) = ([const { Vec::new() }; N], Instant::now());
    loop {
        for ((end, _), finished) in ends.iter_mut().zip(&mut finished) {
            while let Some(message) = end.poll()? {
                finished.push(message);
            }
        }
        if ends.iter().zip(&finished).all(|((_, count), finished)| finished.len() == *count) {
            return Ok(finished);
        }
        let mut sleep = Sleep::new(PATIENCE);
        ends.iter().for_each(|(end, _)| end.watch(&mut sleep));
        sleep.wait();
        assert!(began.elapsed() < PATIENCE, "stalled after {finished:?}");
    }
}

/// Moves one message of `bytes`, and checks it.
pub(crate) fn exchange((sender, receiver): &mut Ends, bytes: usize) {
    let (mut sent, mut received) = (pattern(bytes, 1), vec![0; bytes]);
    // SAFETY: the buffers outlive the message.
    unsafe {
        sender.send([1, 2, 3, 4], &[span(&mut sent)]);
        receiver.receive(&[span(&mut received)]);
    }
    let finished = finish([(&mut **sender, 1), (&mut **receiver, 1)]).unwrap();
    assert_eq!(finished, [[Message { tag: [1, 2, 3, 4], bytes }]; 2]);
    assert!(sent == received, "{bytes} bytes differ");
}
