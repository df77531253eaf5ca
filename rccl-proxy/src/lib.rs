//! The thread that mirrors kernels' FIFOs over the network.
//!
//! A kernel posts a message in a [`Fifo`], and the same message appears in a FIFO of the peer's.
//! The host only says which FIFO belongs to which link, once, so a graph replays with no help from
//! it. Nothing announces a replay, so an idle proxy goes on looking at its FIFOs, ever more
//! seldom: see [`Sleep::nap`](rccl_device::link::Sleep::nap).

mod mirror;
mod worker;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rccl_device::fifo::Fifo;
use rccl_device::link::{self, Receiver, Sender};

use crate::mirror::Mirror;
use crate::worker::{Order, Signals, Worker};

/// A link that has ended badly. Its FIFO is marked as broken; the other links go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The rank at its other end.
    pub peer: u32,
    /// What happened.
    pub error: link::Error,
}

/// A running proxy. Dropping it aborts it.
pub struct Proxy {
    orders: mpsc::Sender<Order>,
    signals: Arc<Signals>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Proxy {
    /// Starts the thread. `on_failure` runs on it, and must not block or call the proxy.
    ///
    /// A peer that closes a link between two of its messages is no failure: it may have finished.
    /// The FIFO is marked all the same, for a kernel that wants more.
    pub fn start(on_failure: impl Fn(Failure) + Send + 'static) -> io::Result<Self> {
        let (signals, (orders, inbox)) = (Arc::new(Signals::new()?), mpsc::channel());
        let worker = Worker::new(signals.clone(), inbox, Box::new(on_failure));
        let thread = thread::Builder::new().name("rccl-proxy".to_owned()).spawn(|| worker.run())?;
        Ok(Self { orders, signals, thread: Mutex::new(Some(thread)) })
    }

    /// From now on, sends to `peer` what kernels post in the new `fifo`.
    pub fn send(&self, peer: u32, fifo: Fifo, sender: Box<dyn Sender>) {
        self.order(Order::Add(Mirror::sending(peer, fifo, sender)));
    }

    /// From now on, posts in the new `fifo` what comes from `peer`.
    pub fn receive(&self, peer: u32, fifo: Fifo, receiver: Box<dyn Receiver>) {
        self.order(Order::Add(Mirror::receiving(peer, fifo, receiver)));
    }

    /// Says that a kernel is about to run, which spares it the rest of a nap. Unless the proxy
    /// sleeps, this is one load.
    pub fn wake(&self) {
        if self.signals.dozing.load(Relaxed) && self.signals.dozing.swap(false, Relaxed) {
            self.signals.ring();
        }
    }

    /// Sends what has been posted, and ends. A link that has not taken its share within `limit`
    /// is a failure. Another thread may [`abort`](Self::abort) meanwhile.
    pub fn close(&self, limit: Duration) {
        self.order(Order::Close { began: Instant::now(), limit });
        self.join();
    }

    /// Ends at once, and needs no peer. Afterwards every FIFO is marked as broken, and nothing
    /// touches it.
    pub fn abort(&self) {
        self.signals.aborted.store(true, Relaxed);
        self.signals.ring();
        self.join();
    }

    fn order(&self, order: Order) {
        // If the thread has ended, dropping a mirror marks its FIFO.
        _ = self.orders.send(order);
        self.signals.ring();
    }

    fn join(&self) {
        // The lock is held so that a second caller also waits for the end.
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        thread.take().map(JoinHandle::join);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.abort();
    }
}
