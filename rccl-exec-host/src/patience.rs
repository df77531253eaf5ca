//! How a thread passes the time until its peers catch up: it spins, then yields, then sleeps.
//!
//! Which is best depends on who else wants the core, and the length of a yield tells. If another
//! rank ran, spinning only delays it. If a program ran for a whole time slice, yielding is ruinous,
//! whereas a sleeper that is woken gets the core back at once.

use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{hint, thread};

const SPINS: u32 = 256;
const YIELDING: Duration = Duration::from_micros(500);
/// A yield that takes longer let another thread run.
const SWITCH: Duration = Duration::from_nanos(1500);
/// A yield that takes longer let a thread run that does not yield.
const TIME_SLICE: Duration = Duration::from_millis(1);
const WAITS_WITHOUT_YIELD: u32 = 256;

#[derive(Clone, Copy)]
enum Core {
    Ours,
    SharedWithRanks,
    /// Believed for this many more waits.
    Contested(u32),
}

thread_local! {
    static CORE: Cell<Core> = const { Cell::new(Core::Ours) };
}

/// One wait.
#[derive(Default)]
pub(crate) struct Patience {
    spins: u32,
    first_yield: Option<Instant>,
    exhausted: bool,
}

impl Patience {
    /// Passes a moment, or returns false if it is time to give up the core.
    #[inline]
    pub(crate) fn spin(&mut self) -> bool {
        let spins = self.spins < SPINS && !matches!(CORE.get(), Core::SharedWithRanks);
        if spins {
            self.spins += 1;
            hint::spin_loop();
        }
        spins
    }

    /// Passes a moment, or returns false if it is time to sleep.
    pub(crate) fn pause(&mut self) -> bool {
        match CORE.get() {
            _ if self.exhausted => return false,
            _ if self.spin() => {}
            Core::Contested(waits @ 1..) => {
                CORE.set(Core::Contested(waits - 1));
                self.exhausted = true;
            }
            _ => {
                let before = Instant::now();
                thread::yield_now();
                let after = Instant::now();
                CORE.set(match after - before {
                    away if away > TIME_SLICE => Core::Contested(WAITS_WITHOUT_YIELD),
                    away if away > SWITCH => Core::SharedWithRanks,
                    _ => Core::Ours,
                });
                self.exhausted = after - *self.first_yield.get_or_insert(before) > YIELDING;
            }
        }
        true
    }
}
