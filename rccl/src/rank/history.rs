//! A rank's last calls. Any thread can read them while a call is blocked.

use std::sync::atomic::{AtomicU64, Ordering::*, fence};

use rccl_plan::{Direction, Signature, Work};

const CAPACITY: u64 = 32;

/// Tags that stand where a collective has its number.
const SEND: u64 = u64::MAX;
const RECEIVE: u64 = u64::MAX - 1;

/// Written only by the holder of the rank's executor.
#[derive(Default)]
pub(super) struct History {
    /// A collective's number and signature, or a transfer's tag, peer and length.
    entries: [[AtomicU64; 3]; CAPACITY as usize],
    recorded: AtomicU64,
    collectives: AtomicU64,
}

/// The length of a [`History`] at one moment.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    recorded: u64,
    collectives: u64,
}

impl History {
    pub(super) fn collectives(&self) -> u64 {
        self.collectives.load(Relaxed)
    }

    /// Returns the mark before `work`.
    #[inline]
    pub(super) fn record(&self, work: Work<'_>) -> Mark {
        let mark = Mark { recorded: self.recorded.load(Relaxed), collectives: self.collectives() };
        for (call, number) in work.calls.iter().zip(mark.collectives..) {
            let [kind, count] = call.signature.encode();
            self.push([number, kind, count]);
        }
        for transfer in work.transfers {
            let tag = if transfer.direction == Direction::Send { SEND } else { RECEIVE };
            self.push([tag, transfer.peer as u64, transfer.bytes as u64]);
        }
        self.collectives.store(mark.collectives + work.calls.len() as u64, Relaxed);
        mark
    }

    /// Takes back the numbers of work that was refused, and blanks its entries.
    pub(super) fn rewind(&self, mark: Mark) {
        for position in (mark.recorded..self.recorded.load(Relaxed)).rev().take(CAPACITY as usize) {
            // No signature has these bits.
            self.write(position, [0, u64::MAX, 0]);
        }
        self.collectives.store(mark.collectives, Relaxed);
    }

    /// Oldest first.
    pub(super) fn recent(&self) -> Vec<String> {
        let end = self.recorded.load(Acquire);
        let read = |position| {
            let entry = self.entry(position).each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            // The writer may have come round to this entry meanwhile.
            (self.recorded.load(Relaxed) < position + CAPACITY).then_some(entry)
        };
        let describe = |entry: [u64; 3]| match entry {
            [SEND, peer, bytes] => Some(format!("Send({bytes} bytes to rank {peer})")),
            [RECEIVE, peer, bytes] => Some(format!("Recv({bytes} bytes from rank {peer})")),
            [number, kind, count] => {
                Some(format!("#{number} {}", Signature::decode([kind, count])?))
            }
        };
        (end.saturating_sub(CAPACITY)..end).filter_map(read).filter_map(describe).collect()
    }

    #[inline]
    fn push(&self, entry: [u64; 3]) {
        let position = self.recorded.load(Relaxed);
        fence(Release);
        self.write(position, entry);
        self.recorded.store(position + 1, Release);
    }

    #[inline]
    fn write(&self, position: u64, entry: [u64; 3]) {
        self.entry(position).iter().zip(entry).for_each(|(word, value)| word.store(value, Relaxed));
    }

    #[inline]
    fn entry(&self, position: u64) -> &[AtomicU64; 3] {
        &self.entries[(position % CAPACITY) as usize]
    }
}

#[cfg(test)]
mod tests {
    use rccl_plan::Transfer;

    use super::*;

    #[test]
    fn it_keeps_the_newest_calls_and_forgets_refused_ones() {
        let history = History::default();
        let send = |bytes| {
            let transfers = &[Transfer { direction: Direction::Send, peer: 3, address: 0, bytes }];
            history.record(Work { transfers, ..Work::default() })
        };
        (0..100).for_each(|bytes| _ = send(bytes));
        history.rewind(send(100));
        let expected = (70..100).map(|bytes| format!("Send({bytes} bytes to rank 3)"));
        assert_eq!(history.recent(), Vec::from_iter(expected));
    }
}
