//! Model-checks `src/protocol.rs`, unchanged, on loom's atomics.
//!
//! The data is in loom's cells, so a missing ordering shows as a race. A sleep has no time limit
//! here, so a lost wake-up shows as a deadlock.

#[allow(dead_code)]
#[path = "../src/protocol.rs"]
mod protocol;

use std::sync::Arc;
use std::time::Duration;

use loom::cell::Cell;
use loom::thread;

use self::protocol::{Barrier, Bell, Loan, Node, Ranks, Receiver, Ring, Sender};
use self::sync::{AtomicU64, Ordering};

mod sync {
    use std::cell::RefCell;
    use std::ops::Deref;
    use std::time::Duration;

    pub(crate) use loom::sync::atomic::{AtomicU64, Ordering, fence};
    pub(crate) use loom::thread::yield_now;

    /// A word with the kernel's queue for it.
    #[derive(Default)]
    pub(crate) struct AtomicU32 {
        word: loom::sync::atomic::AtomicU32,
        sleeper: RefCell<Option<loom::thread::Thread>>,
    }

    impl Deref for AtomicU32 {
        type Target = loom::sync::atomic::AtomicU32;

        fn deref(&self) -> &Self::Target {
            &self.word
        }
    }

    pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, _: Duration) {
        // An exchange reads the latest value, and loom switches threads only before it.
        if word.fetch_add(0, Ordering::Relaxed) == expected {
            word.sleeper.replace(Some(loom::thread::current()));
            loom::thread::park();
        }
    }

    pub(crate) fn futex_wake(word: &AtomicU32) {
        if let Some(sleeper) = word.sleeper.take() {
            sleeper.unpark();
        }
    }
}

/// One rank's scratch.
#[derive(Default)]
struct Memory {
    bell: Bell,
    loan: Loan,
    flags: [AtomicU64; 2],
    cells: [Cell<u64>; 2],
}

struct View {
    rank: usize,
    node: Arc<[Memory]>,
}

impl Node for View {
    fn rank(&self) -> usize {
        self.rank
    }

    fn peers(&self) -> Ranks {
        (0..self.node.len()).filter(|&peer| peer != self.rank).collect()
    }

    fn bell(&self, rank: usize) -> &Bell {
        &self.node[rank].bell
    }

    fn flag(&self, rank: usize, half: usize) -> &AtomicU64 {
        &self.node[rank].flags[half]
    }

    fn loan(&self, rank: usize) -> &Loan {
        &self.node[rank].loan
    }
}

/// A ring from rank 0 to rank 1, in rank 0's flags and cells.
impl Ring for View {
    const SLOTS: u64 = 2;

    fn filled(&self, slot: usize) -> &AtomicU64 {
        self.flag(0, slot)
    }

    fn emptied(&self) -> &AtomicU64 {
        self.flag(1, 0)
    }

    fn bell(&self) -> &Bell {
        &self.node[1 - self.rank].bell
    }
}

impl View {
    /// Waits as the executor does once its patience is over.
    fn wait<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let bell = &self.node[self.rank].bell;
        let mut found = attempt();
        while found.is_none() {
            bell.arm();
            found = attempt();
            if found.is_none() {
                bell.sleep(Duration::MAX);
            }
            bell.disarm();
        }
        found.unwrap()
    }
}

/// Runs `body` as each rank, in every order that needs at most so many preemptions.
#[allow(clippy::arc_with_non_send_sync, reason = "loom's threads take turns on one")]
fn model(ranks: usize, preemptions: Option<usize>, body: fn(&View)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    builder.check(move || {
        let node = Arc::from_iter((0..ranks).map(|_| Memory::default()));
        let spawn = |rank| {
            let view = View { rank, node: Arc::clone(&node) };
            thread::spawn(move || body(&view))
        };
        let threads = Vec::from_iter((1..ranks).map(spawn));
        body(&View { rank: 0, node });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

fn exchange(view: &View, rounds: u64) {
    let mut barrier = Barrier::default();
    for round in 1..=rounds {
        view.node[view.rank].cells[barrier.writing()].set(round);
        barrier.arrive(view, round);
        view.wait(|| (barrier.missing(view) == Ranks::NONE).then_some(()));
        for peer in view.peers().iter() {
            assert_eq!(view.node[peer].cells[barrier.reading()].get(), round);
        }
    }
}

#[test]
fn a_barrier_orders_the_use_and_the_reuse_of_each_half() {
    model(2, Some(3), |view| exchange(view, 3));
}

#[test]
fn the_last_of_three_to_arrive_wakes_the_others() {
    model(3, Some(2), |view| exchange(view, 1));
}

#[test]
fn a_bell_never_leaves_its_owner_asleep() {
    model(2, None, |view| {
        let aborted = view.flag(0, 0);
        if view.rank == 0 {
            view.wait(|| (aborted.load(Ordering::Acquire) == 1).then_some(()));
        } else {
            aborted.store(1, Ordering::Release);
            view.node[0].bell.ring();
        }
    });
}

#[test]
fn a_ring_delivers_in_order_and_reuses_only_emptied_slots() {
    model(2, Some(3), |view| {
        let (mut sender, mut receiver) = (Sender::default(), Receiver::default());
        let slots = &view.node[0].cells;
        for message in 1..=View::SLOTS + 1 {
            if view.rank == 0 {
                view.wait(|| sender.try_send(view, |slot| slots[slot].set(message)).then_some(()));
            } else {
                assert_eq!(slots[view.wait(|| receiver.front(view))].get(), message);
                receiver.pop(view);
            }
        }
    });
}

#[test]
fn no_thread_reads_a_buffer_that_has_been_withdrawn() {
    model(2, None, |view| {
        let buffer = &view.node[0].cells[0];
        if view.rank == 0 {
            Loan::withdraw(view, view.peers());
            buffer.set(1);
        } else {
            assert_ne!(Loan::borrow(view, || buffer.get()), Ok(1));
        }
    });
}

#[test]
fn a_process_that_read_a_withdrawn_buffer_finds_out() {
    model(2, None, |view| {
        // The kernel's copy may race with the owner's next write.
        let buffer = view.flag(0, 0);
        if view.rank == 0 {
            Loan::withdraw(view, Ranks::NONE);
            buffer.store(1, Ordering::Relaxed);
        } else {
            assert_ne!(Loan::borrow(view, || buffer.load(Ordering::Relaxed)), Ok(1));
        }
    });
}
