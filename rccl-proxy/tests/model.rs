//! Checks the FIFO's orderings, in every execution that the memory model allows.

#[allow(dead_code, unreachable_pub)]
#[path = "../../rccl-device/src/fifo/control.rs"]
mod control;

use control::{Control, SLOTS};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicU64, Ordering};
use loom::thread;
use rccl_device::link::Message;

#[derive(Default)]
struct Fifo {
    control: Control,
    payloads: [UnsafeCell<u64>; SLOTS],
}

fn message(number: u64) -> Message {
    Message { tag: [number, !number, 2 * number, 3 + number], bytes: number as usize + 1 }
}

impl Fifo {
    fn produce(&self, number: u64) {
        // SAFETY: loom fails the test if this races.
        self.payloads[number as usize % SLOTS].with_mut(|payload| unsafe { *payload = number });
        self.control.post(number, message(number));
    }

    fn try_consume(&self, number: u64) -> bool {
        let Some(found) = self.control.message(number) else { return false };
        // SAFETY: as above.
        let payload = self.payloads[number as usize % SLOTS].with(|payload| unsafe { *payload });
        assert_eq!((found, payload), (message(number), number));
        self.control.free(number);
        true
    }
}

#[test]
fn a_slot_is_read_after_it_is_written() {
    loom::model(|| {
        let fifo = Arc::new(Fifo::default());
        let producer = fifo.clone();
        thread::spawn(move || (0..2).for_each(|number| producer.produce(number)));
        _ = fifo.try_consume(0) && fifo.try_consume(1);
    });
}

#[test]
fn a_slot_is_reused_after_it_is_read() {
    loom::model(|| {
        let (fifo, next) = (Arc::new(Fifo::default()), SLOTS as u64);
        (0..next).for_each(|number| fifo.produce(number));
        let consumer = fifo.clone();
        thread::spawn(move || assert!(consumer.try_consume(0)));
        thread::yield_now();
        if fifo.control.has_room(next) {
            fifo.produce(next);
        }
    });
}

#[test]
fn a_broken_fifo_still_yields_what_was_posted() {
    loom::model(|| {
        let fifo = Arc::new(Fifo::default());
        let proxy = fifo.clone();
        thread::spawn(move || {
            proxy.produce(0);
            proxy.control.set_broken();
        });
        assert!(!fifo.control.is_broken() || fifo.try_consume(0));
    });
}
