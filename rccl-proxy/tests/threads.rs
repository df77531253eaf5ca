//! Proxies over loopback TCP, with threads in the kernels' role.

use std::sync::mpsc;
use std::time::Duration;
use std::{slice, thread};

use rccl_device::Host;
use rccl_device::fifo::{Fifo, SLOTS};
use rccl_device::link::{Error, Message};
use rccl_proxy::{Failure, Proxy};
use rccl_transport_net::{Endpoint, Link, Options};

const PATIENCE: Duration = Duration::from_secs(60);
/// A FIFO of these holds more than a connection's buffers.
const LARGE: usize = 8 << 20;

struct Rank {
    rank: u32,
    endpoint: Endpoint,
    proxy: Proxy,
    failures: mpsc::Receiver<Failure>,
}

fn ranks<const N: usize>() -> [Rank; N] {
    std::array::from_fn(|rank| {
        let options = Options { rank: rank as u32, secret: [1; 32], timeout: PATIENCE };
        let endpoint = Endpoint::tcp(&options, &[[127, 0, 0, 1].into()], 1).unwrap();
        let (report, failures) = mpsc::channel();
        let proxy = Proxy::start(move |failure| _ = report.send(failure)).unwrap();
        Rank { rank: options.rank, endpoint, proxy, failures }
    })
}

impl Rank {
    fn to(&self, peer: &Rank, channel: u32, slot_bytes: usize) -> Fifo {
        let (fifo, link) = (Fifo::new(&Host, slot_bytes).unwrap(), peer.link(channel));
        let sender = self.endpoint.sender(link, &peer.endpoint.address()).unwrap();
        self.proxy.send(peer.rank, fifo.clone(), sender);
        fifo
    }

    fn from(&self, peer: &Rank, channel: u32, slot_bytes: usize) -> Fifo {
        let (fifo, link) = (Fifo::new(&Host, slot_bytes).unwrap(), peer.link(channel));
        let receiver = self.endpoint.receiver(link, &peer.endpoint.address()).unwrap();
        self.proxy.receive(peer.rank, fifo.clone(), receiver);
        fifo
    }

    fn link(&self, channel: u32) -> Link {
        Link { peer: self.rank, channel, rail: 0 }
    }
}

/// Waits as a kernel does: `None` if the FIFO is broken.
fn wait<T>(fifo: &Fifo, ready: impl Fn() -> Option<T>) -> Option<T> {
    for _ in 0..PATIENCE.as_micros() / 100 {
        let broken = fifo.control().is_broken();
        match ready() {
            None if !broken => thread::sleep(Duration::from_micros(100)),
            outcome => return outcome,
        }
    }
    panic!("the FIFO stalled");
}

fn produce(fifo: &Fifo, number: u64, bytes: usize) -> Option<()> {
    wait(fifo, || fifo.control().has_room(number).then_some(()))?;
    // SAFETY: the slot is the producer's until it is posted.
    unsafe { (fifo.slot(number).address as *mut u8).write_bytes(number as u8 ^ 0x5A, bytes) };
    fifo.control().post(number, Message { tag: [number, 2, 3, !number], bytes });
    Some(())
}

/// Checks a message and returns its length.
fn consume(fifo: &Fifo, number: u64) -> Option<usize> {
    let Message { tag, bytes } = wait(fifo, || fifo.control().message(number))?;
    // SAFETY: the slot is the consumer's until it is freed.
    let payload = unsafe { slice::from_raw_parts(fifo.slot(number).address as *const u8, bytes) };
    assert_eq!(tag, [number, 2, 3, !number]);
    assert!(payload.iter().all(|&byte| byte == number as u8 ^ 0x5A), "message {number}");
    fifo.control().free(number);
    Some(bytes)
}

fn fill(fifo: &Fifo) {
    (0..SLOTS as u64).for_each(|number| produce(fifo, number, LARGE).unwrap());
}

#[test]
fn lanes_of_a_ring_stay_in_order_across_pauses() {
    const SLOT: usize = 100_000;
    let ranks = ranks::<3>();
    thread::scope(|scope| {
        for (index, lane) in (0..3).flat_map(|index| (0..4).map(move |lane| (index, lane))) {
            let (rank, next) = (&ranks[index], &ranks[(index + 1) % 3]);
            let size = move |number: u64| [0, 1, SLOT, 8200, 31][(number as usize + lane) % 5];
            let outbound = rank.to(next, lane as u32, SLOT);
            scope.spawn(move || {
                for number in 0..300 {
                    thread::sleep(Duration::from_millis(if number % 100 == 99 { 20 } else { 0 }));
                    produce(&outbound, number, size(number)).unwrap();
                }
            });
            let inbound = next.from(rank, lane as u32, SLOT);
            scope.spawn(move || {
                (0..300).for_each(|n| assert_eq!(consume(&inbound, n), Some(size(n))))
            });
        }
    });
    assert!(ranks.iter().all(|rank| rank.failures.try_recv().is_err()));
}

#[test]
fn closing_sends_what_was_posted_and_is_no_failure() {
    let [first, second] = ranks();
    let (outbound, inbound) = (first.to(&second, 0, LARGE), second.from(&first, 0, LARGE));
    fill(&outbound);
    first.proxy.close(PATIENCE);
    assert_eq!(first.failures.try_recv().ok(), None);
    drop(first);
    (0..SLOTS as u64).for_each(|number| assert_eq!(consume(&inbound, number), Some(LARGE)));
    assert_eq!(consume(&inbound, SLOTS as u64), None);
    assert_eq!(second.failures.try_recv().ok(), None);
}

#[test]
fn closing_gives_up_on_a_peer_that_takes_nothing() {
    let [first, second] = ranks();
    fill(&first.to(&second, 0, LARGE));
    first.proxy.close(Duration::from_millis(50));
    let Failure { peer, error } = first.failures.try_recv().unwrap();
    assert!(peer == 1 && error.to_string().contains("did not take"), "{error}");
}

#[test]
fn abort_ends_a_close_and_releases_the_kernels() {
    let [first, second] = ranks();
    let (outbound, inbound) = (first.to(&second, 0, LARGE), first.from(&second, 0, 64));
    fill(&outbound);
    let proxy = &first.proxy;
    thread::scope(|scope| {
        scope.spawn(|| proxy.close(Duration::MAX));
        scope.spawn(|| assert_eq!(consume(&inbound, 0), None));
        thread::sleep(Duration::from_millis(20));
        proxy.abort();
        assert!(outbound.control().is_broken());
    });
    assert!(first.to(&second, 1, 64).control().is_broken());
    assert_eq!(first.failures.try_recv().ok(), None);
}

#[test]
fn a_failed_link_names_its_peer_and_spares_the_others() {
    let [first, second, third] = ranks();
    let lost = first.to(&third, 0, LARGE);
    fill(&lost);
    drop(third);
    assert_eq!(first.failures.recv_timeout(PATIENCE).unwrap().peer, 2);
    assert_eq!(produce(&lost, 2 * SLOTS as u64 - 1, 0), None);

    let (outbound, inbound) = (first.to(&second, 0, 128), second.from(&first, 0, 64));
    produce(&outbound, 0, 64).and(produce(&outbound, 1, 65)).unwrap();
    assert_eq!([consume(&inbound, 0), consume(&inbound, 1)], [Some(64), None]);
    let error = Error::TooLong { message: Message { tag: [1, 2, 3, !1], bytes: 65 }, room: 64 };
    assert_eq!(second.failures.try_recv(), Ok(Failure { peer: 0, error }));
}

#[test]
fn a_length_past_the_slot_is_refused() {
    let [first, second] = ranks();
    first.to(&second, 0, 64).control().post(0, Message { tag: [0; 4], bytes: 65 });
    let error = first.failures.recv_timeout(PATIENCE).unwrap().error;
    assert!(error.to_string().contains("overran"), "{error}");
}
