//! A rank's last calls. Any thread can read them while a call is blocked.

mod ring;

use std::sync::atomic::{self, AtomicU64, Ordering::Relaxed};

use rccl_plan::{Direction, Signal, Signature, Work};

use self::ring::Ring;

/// Tags that stand where a collective has its number.
const SEND: u64 = u64::MAX;
const RECEIVE: u64 = u64::MAX - 1;
const SIGNAL: u64 = u64::MAX - 2;
const WAIT: u64 = u64::MAX - 3;

/// Written only by the holder of the rank's executor.
#[derive(Default)]
pub(super) struct History {
    /// A collective's number and signature, or a transfer's tag, peer and length.
    entries: Ring<32>,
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
        let mark = Mark { recorded: self.entries.pushed(), collectives: self.collectives() };
        for (call, number) in work.calls.iter().zip(mark.collectives..) {
            let [kind, count] = call.signature.encode();
            self.entries.push([number, kind, count]);
        }
        for transfer in work.transfers {
            let tag = if transfer.direction == Direction::Send { SEND } else { RECEIVE };
            self.entries.push([tag, transfer.peer as u64, transfer.bytes as u64]);
        }
        for signal in work.signals {
            self.entries.push(match *signal {
                Signal::Send { peer, .. } => [SIGNAL, peer as u64, 1],
                Signal::Wait { peer, count } => [WAIT, peer as u64, count],
            });
        }
        self.collectives.store(mark.collectives + work.calls.len() as u64, Relaxed);
        mark
    }

    /// Takes back the numbers and the entries of work that was refused.
    pub(super) fn rewind(&self, mark: Mark) {
        self.entries.retract_from(mark.recorded);
        self.collectives.store(mark.collectives, Relaxed);
    }

    /// Oldest first.
    pub(super) fn recent(&self) -> Vec<String> {
        let describe = |entry: [u64; 3]| match entry {
            [SEND, peer, bytes] => Some(format!("Send({bytes} bytes to rank {peer})")),
            [RECEIVE, peer, bytes] => Some(format!("Recv({bytes} bytes from rank {peer})")),
            [SIGNAL, peer, _] => Some(format!("Signal(to rank {peer})")),
            [WAIT, peer, count] => Some(format!("WaitSignal({count} from rank {peer})")),
            [number, kind, count] => {
                Some(format!("#{number} {}", Signature::decode([kind, count])?))
            }
        };
        self.entries.recent().filter_map(describe).collect()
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
