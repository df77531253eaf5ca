//! The proxy's loop.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use rccl_device::link::{Error, Sleep};
use rustix::event::{EventfdFlags, eventfd};

use crate::Failure;
use crate::mirror::Mirror;

/// How long the loop stays awake after a message: longer than the gaps within a collective.
const AWAKE: Duration = Duration::from_micros(500);

pub(crate) enum Order {
    Add(Mirror),
    Close { began: Instant, limit: Duration },
}

/// How other threads get the loop's attention.
pub(crate) struct Signals {
    pub(crate) aborted: AtomicBool,
    /// Set from the first nap until the next activity.
    pub(crate) dozing: AtomicBool,
    bell: OwnedFd,
}

impl Signals {
    pub(crate) fn new() -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { aborted: false.into(), dozing: false.into(), bell })
    }

    pub(crate) fn ring(&self) {
        _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

pub(crate) struct Worker {
    signals: Arc<Signals>,
    orders: mpsc::Receiver<Order>,
    on_failure: Box<dyn Fn(Failure) + Send>,
    mirrors: Vec<Mirror>,
}

impl Worker {
    pub(crate) fn new(
        signals: Arc<Signals>,
        orders: mpsc::Receiver<Order>,
        on_failure: Box<dyn Fn(Failure) + Send>,
    ) -> Self {
        Self { signals, orders, on_failure, mirrors: Vec::new() }
    }

    pub(crate) fn run(mut self) {
        let (mut moved, mut rung, mut closing) = (Instant::now(), false, None);
        while !self.signals.aborted.load(Relaxed) {
            for order in self.orders.try_iter() {
                match order {
                    Order::Add(mirror) => self.mirrors.push(mirror),
                    Order::Close { began, limit } => closing = Some((began, limit)),
                }
            }
            if self.step() | mem::take(&mut rung) {
                moved = Instant::now();
                self.signals.dozing.store(false, Relaxed);
            }
            if let Some((began, limit)) = closing {
                if !self.mirrors.iter().any(Mirror::has_unsent) {
                    return;
                } else if began.elapsed() >= limit {
                    return self.give_up(limit);
                }
            }
            match moved.elapsed() {
                idle if idle < AWAKE => thread::yield_now(),
                idle => rung = self.sleep(idle),
            }
        }
    }

    /// Serves every link once, and tells whether anything moved.
    fn step(&mut self) -> bool {
        let mut any = false;
        self.mirrors.retain_mut(|mirror| match mirror.step() {
            Ok(moved) => {
                any |= moved;
                true
            }
            Err(error) => {
                if error != Error::Closed || mirror.has_unsent() {
                    (self.on_failure)(Failure { peer: mirror.peer, error });
                }
                false
            }
        });
        any
    }

    fn give_up(&self, limit: Duration) {
        for mirror in self.mirrors.iter().filter(|mirror| mirror.has_unsent()) {
            let error =
                Error::Failed(format!("the peer did not take our last messages in {limit:?}"));
            (self.on_failure)(Failure { peer: mirror.peer, error });
        }
    }

    /// Tells whether the bell rang.
    fn sleep(&self, idle: Duration) -> bool {
        self.signals.dozing.store(true, Relaxed);
        let mut sleep = Sleep::new(Duration::MAX);
        if !self.mirrors.is_empty() {
            sleep.nap(idle);
        }
        sleep.until_readable(self.signals.bell.as_fd());
        self.mirrors.iter().for_each(|mirror| mirror.watch(&mut sleep));
        sleep.wait();
        rustix::io::read(&self.signals.bell, &mut [0; 8]).is_ok()
    }
}
