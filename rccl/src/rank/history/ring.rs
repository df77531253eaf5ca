//! A ring that one thread writes and any can read, with no lock. `tests/model.rs` checks this file.

use super::atomic::{AtomicU64, Ordering::*, fence};

type Entry = [u64; 3];

/// Stands in the first word of an entry that was taken back.
const RETRACTED: u64 = 1 << 63;

/// It shows its last `SLOTS - 1` entries, since the writer may be in the other slot.
pub(super) struct Ring<const SLOTS: usize> {
    slots: [[AtomicU64; 3]; SLOTS],
    pushed: AtomicU64,
}

impl<const SLOTS: usize> Default for Ring<SLOTS> {
    fn default() -> Self {
        Self { slots: std::array::from_fn(|_| Default::default()), pushed: AtomicU64::new(0) }
    }
}

impl<const SLOTS: usize> Ring<SLOTS> {
    #[inline]
    pub(super) fn pushed(&self) -> u64 {
        self.pushed.load(Relaxed)
    }

    #[inline]
    pub(super) fn push(&self, entry: Entry) {
        let position = self.pushed();
        // A reader that sees one of the new words also sees that the slot's old entry is over.
        fence(Release);
        self.slot(position).iter().zip(entry).for_each(|(word, value)| word.store(value, Relaxed));
        self.pushed.store(position + 1, Release);
    }

    /// Hides the entries that were pushed since [`Self::pushed`] was `position`.
    pub(super) fn retract_from(&self, position: u64) {
        for position in (position..self.pushed()).rev().take(SLOTS) {
            self.slot(position)[0].store(RETRACTED, Relaxed);
        }
    }

    /// Oldest first.
    pub(super) fn recent(&self) -> impl Iterator<Item = Entry> {
        let end = self.pushed.load(Acquire);
        (end.saturating_sub(SLOTS as u64)..end).filter_map(|position| {
            let entry = self.slot(position).each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            let is_intact = self.pushed() < position + SLOTS as u64;
            (is_intact && entry[0] != RETRACTED).then_some(entry)
        })
    }

    #[inline]
    fn slot(&self, position: u64) -> &[AtomicU64; 3] {
        &self.slots[position as usize % SLOTS]
    }
}
