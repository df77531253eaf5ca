//! Chooses whether cells reach the peers through this core's cache or through memory.
//!
//! The cache is the faster way between cores that share one. Between dies, memory is twice as fast.
//! A virtual machine hides which is the case and can change it, so a rank now and then times both
//! kinds of store, on a cell that its peers have read. Readers need not know what it chose.

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use rccl_kernels::host::{finish_streaming, streaming_pays};

use crate::task::Store;

static SAMPLE: [u8; 8 << 10] = [0; _];

/// A shorter tile would not make up for the fence after streaming stores.
const SHORTEST_TILE: usize = 2 * SAMPLE.len();
/// Trials then take about a hundredth of the time.
const BYTES_BETWEEN_TRIALS: usize = 2 << 20;
/// How many times faster streaming must be, since the readers then fetch from memory.
const MARGIN: f32 = 1.75;
/// The lead at which cells are streamed. It grows to twice that.
const ENOUGH: u8 = 4;

#[derive(Default)]
pub(crate) struct Handover {
    since_trial: usize,
    /// By how many trials streaming is ahead.
    lead: u8,
    #[cfg(test)]
    pub(crate) forced: Option<Store>,
}

impl Handover {
    /// How to write the `bytes` at `cell`.
    ///
    /// # Safety
    /// They are ours to write, and what they hold is no longer needed.
    #[inline]
    pub(crate) unsafe fn store_for(&mut self, cell: usize, bytes: usize) -> Store {
        #[cfg(test)]
        if let Some(store) = self.forced {
            return store;
        }
        if bytes < SHORTEST_TILE || !streaming_pays() {
            return Store::ForPeer;
        }
        self.since_trial += bytes;
        if self.since_trial >= BYTES_BETWEEN_TRIALS {
            // SAFETY: the caller's contract, and both samples fit.
            let (cached, streamed) = unsafe {
                (time(Store::ForPeer, cell), time(Store::Streaming, cell + SAMPLE.len()))
            };
            self.record(cached, streamed);
        }
        self.choice()
    }

    fn choice(&self) -> Store {
        if self.lead >= ENOUGH { Store::Streaming } else { Store::ForPeer }
    }

    /// A loss counts double: a cell that has been streamed or evicted makes the cache look slow.
    fn record(&mut self, cached: Duration, streamed: Duration) {
        self.since_trial = 0;
        self.lead = match cached > streamed.mul_f32(MARGIN) {
            true => (self.lead + 1).min(2 * ENOUGH),
            false => self.lead.saturating_sub(2),
        };
    }
}

/// # Safety
/// A sample may be written at `to`.
#[cold]
unsafe fn time(store: Store, to: usize) -> Duration {
    let start = Instant::now();
    // SAFETY: the caller's contract.
    unsafe { store.copy(SAMPLE.as_ptr() as usize, to, SAMPLE.len()) };
    finish_streaming();
    // The clock is read only when the stores have left the core.
    fence(Ordering::SeqCst);
    start.elapsed()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choice after each trial, for trials in which streaming was that many times faster.
    fn choices(gains: &[f32]) -> String {
        let (mut handover, streamed) = (Handover::default(), Duration::from_nanos(500));
        let choose = |&gain| {
            handover.record(streamed.mul_f32(gain), streamed);
            if handover.choice() == Store::Streaming { 'S' } else { 'c' }
        };
        gains.iter().map(choose).collect()
    }

    #[test]
    fn only_a_clear_and_steady_gain_leaves_the_cache() {
        assert_eq!(choices(&[3.0; 6]), "cccSSS");
        assert_eq!(choices(&[1.5; 6]), "cccccc");
        assert_eq!(choices(&[3.0, 3.0, 1.0].repeat(4)), "cccccccccccc");
    }

    #[test]
    fn a_long_lead_outlasts_two_losses_but_not_three() {
        assert!(choices(&[[3.0; 300].as_slice(), &[1.0; 3]].concat()).ends_with("SSSc"));
    }
}
