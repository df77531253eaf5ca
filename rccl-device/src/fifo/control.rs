//! The words that the two sides of a FIFO share. Its model check swaps the atomics.

use std::mem::offset_of;

use super::Ordering::{Acquire, Relaxed, Release};
use super::{AtomicU64, Message};

/// The messages that a FIFO holds.
pub const SLOTS: usize = 8;

/// A word with one writer, on a cache line of its own.
#[derive(Debug, Default)]
#[repr(C, align(128))]
struct Word(AtomicU64);

/// A FIFO's counters and headers, all 64-bit words.
///
/// | Offset | Word | Writer |
/// |---|---|---|
/// | 0 | `posted` | producer |
/// | 128 | `freed` | consumer |
/// | 256 | `broken` | proxy |
/// | 384 + 64 × slot | the tag's four words, and the length in bytes | producer |
/// | 896 | `awaited` | kernel |
#[derive(Debug, Default)]
#[repr(C)]
pub struct Control {
    posted: Word,
    freed: Word,
    broken: Word,
    headers: [[AtomicU64; 8]; SLOTS],
    awaited: Word,
}

/// Where kernels find the words.
#[allow(missing_docs)]
impl Control {
    pub const POSTED: usize = offset_of!(Self, posted);
    pub const FREED: usize = offset_of!(Self, freed);
    pub const HEADERS: usize = offset_of!(Self, headers);
    pub const HEADER_BYTES: usize = size_of::<[AtomicU64; 8]>();
    pub const AWAITED: usize = offset_of!(Self, awaited);
}

impl Control {
    /// How many messages the producer has posted.
    pub fn posted(&self) -> u64 {
        self.posted.0.load(Acquire)
    }

    /// How many of them the consumer has freed.
    pub fn freed(&self) -> u64 {
        self.freed.0.load(Acquire)
    }

    /// During a kernel's long wait, what the proxy's counter has to reach. Otherwise 0.
    pub fn awaited(&self) -> u64 {
        self.awaited.0.load(Relaxed)
    }

    /// For the producer: whether it may write the slot of message `number`.
    pub fn has_room(&self, number: u64) -> bool {
        number.wrapping_sub(self.freed()) < SLOTS as u64
    }

    /// For the producer: publishes message `number`, the next, whose payload is written.
    pub fn post(&self, number: u64, message: Message) {
        for (word, value) in self.headers[number as usize % SLOTS].iter().zip(message.to_words()) {
            word.store(value, Relaxed);
        }
        self.posted.0.store(number + 1, Release);
    }

    /// For the consumer: message `number`, once its payload may be read.
    pub fn message(&self, number: u64) -> Option<Message> {
        (self.posted() > number).then(|| {
            let word = |index: usize| self.headers[number as usize % SLOTS][index].load(Relaxed);
            Message::from_words(std::array::from_fn(word))
        })
    }

    /// For the consumer: gives back the slot of message `number`, the oldest.
    pub fn free(&self, number: u64) {
        self.freed.0.store(number + 1, Release);
    }

    /// For the proxy: says that it will post and free no more.
    pub fn set_broken(&self) {
        self.broken.0.store(1, Release);
    }

    /// Whether the link has ended. A wait fails if it sees this, and then still cannot go on.
    pub fn is_broken(&self) -> bool {
        self.broken.0.load(Acquire) != 0
    }
}
