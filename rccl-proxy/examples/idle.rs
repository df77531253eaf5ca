//! Measures the CPU that a proxy uses while its TCP links are connected and idle.

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use rccl_device::Host;
use rccl_device::fifo::Fifo;
use rccl_proxy::Proxy;
use rccl_transport_net::{Endpoint, Link, Options};
use rustix::time::{ClockId, clock_gettime};

const SPAN: Duration = Duration::from_secs(3);

fn main() -> Result<(), Box<dyn Error>> {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    for links in [0, 1, 16, 256] {
        let open = |rank| {
            let options = Options { rank, secret: [0; 32], timeout: Duration::from_secs(60) };
            Endpoint::tcp(&options, &[[127, 0, 0, 1].into()], 1)
        };
        let (ours, peer) = (open(0)?, open(1)?);
        let proxy = Proxy::start(|failure| eprintln!("{failure:?}"))?;
        for channel in 0..links {
            let link = Link { peer: 1, channel, rail: 0 };
            proxy.send(1, Fifo::new(&Host, 4096)?, ours.sender(link, &peer.address())?);
            proxy.receive(1, Fifo::new(&Host, 4096)?, ours.receiver(link, &peer.address())?);
        }
        thread::sleep(SPAN);
        let (began, before) = (Instant::now(), used()?);
        thread::sleep(SPAN);
        let share = (used()? - before).div_duration_f64(began.elapsed());
        println!("{links:3} links each way: {:.2}% of a core", 100.0 * share);
    }
    Ok(())
}
