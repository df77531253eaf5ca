//! Runs one block on the calling thread, with a fiber for each lane.
//!
//! A lane runs until it pauses. A block that only polls sleeps now and then, so that many more blocks
//! than cores can wait for each other.

use std::cell::Cell;
use std::time::Duration;
use std::{mem, ptr, thread};

use corosensei::stack::{Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use memmap2::{MmapOptions, MmapRaw};

const MOST_LANES: usize = 1024;
/// The lanes that a crew barrier joins.
const CREW: usize = 32;
/// Not a multiple of a page, or the tops of all stacks would share a few cache sets.
const STACK_BYTES: usize = (32 << 10) + 320;
/// Enough that a wait can count its way to its next look at the abort flag.
const SWITCHES_PER_NAP: usize = 256;
const NAP_STEP: Duration = Duration::from_micros(10);
const LONGEST_NAP: Duration = Duration::from_micros(250);

/// The twin of `Pause` in `emulator.cpp`, which makes its values.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
#[expect(dead_code)]
enum Pause {
    Barrier,
    /// It has polled in vain.
    Poll,
    CrewBarrier,
}

/// The twin of `Hooks` in `emulator.cpp`, with one more field.
#[repr(C)]
pub(crate) struct Hooks {
    thread: Cell<u32>,
    block: u32,
    pause: extern "C" fn(&Hooks, Pause),
    running: Cell<*const Yielder<(), Pause>>,
}

pub(crate) type Enter = unsafe extern "C" fn(*const Hooks);

extern "C" fn pause(hooks: &Hooks, why: Pause) {
    let lane = hooks.running.get();
    // SAFETY: the calling lane set it when it last got to run, and it lies on that lane's stack.
    unsafe { (*lane).suspend(why) };
    hooks.running.set(lane);
}

/// One lane's part of its thread's stacks.
struct LaneStack(usize);

// SAFETY: the range is aligned and no other lane's. It has no guard page, of which a process cannot
// have so many; kernels do not recurse, and their frames are a small part of it.
unsafe impl Stack for LaneStack {
    fn base(&self) -> StackPointer {
        self.limit().saturating_add(STACK_BYTES)
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0).expect("mapped memory")
    }
}

thread_local! {
    static STACKS: MmapRaw =
        MmapOptions::new().len(MOST_LANES * STACK_BYTES).map_anon().expect("stacks").into();
}

pub(crate) struct Block {
    pub(crate) index: u32,
    pub(crate) threads: u32,
    /// Whether the last lane runs first.
    pub(crate) backwards: bool,
}

impl Block {
    pub(crate) fn run(self, enter: Enter, kernel: &dyn Fn()) {
        assert!(self.threads as usize <= MOST_LANES);
        let running = Cell::new(ptr::null());
        let hooks = &Hooks { thread: Cell::new(0), block: self.index, pause, running };
        // SAFETY: only the lanes below use the hooks.
        unsafe { enter(hooks) };
        let stacks = STACKS.with(|stacks| stacks.as_mut_ptr() as usize);
        let mut lanes = Vec::from_iter((0..self.threads as usize).map(|lane| {
            let body = move |yielder: &Yielder<(), Pause>, ()| {
                hooks.running.set(yielder);
                kernel();
            };
            // SAFETY: every lane ends before this function does, so what it borrows outlives it.
            unsafe { Coroutine::with_stack_unchecked(LaneStack(stacks + lane * STACK_BYTES), body) }
        }));

        let (mut runnable, mut at_barrier) = (Vec::new(), Vec::from_iter(0..self.threads));
        let mut at_crew_barrier = vec![Vec::new(); (self.threads as usize).div_ceil(CREW)];
        let (mut switches, mut nap) = (0, Duration::ZERO);
        // As on AMD's chips, a lane that has ended counts as having reached every barrier.
        while !at_barrier.is_empty() {
            mem::swap(&mut runnable, &mut at_barrier);
            runnable.sort_unstable_by_key(|&lane| if self.backwards { !lane } else { lane });
            let mut has_polled = false;
            while !runnable.is_empty() {
                if mem::replace(&mut has_polled, true) && switches >= SWITCHES_PER_NAP {
                    nap = LONGEST_NAP.min(nap + NAP_STEP);
                    thread::sleep(nap);
                    switches = 0;
                }
                switches += runnable.len();
                runnable.retain(|&lane| {
                    hooks.thread.set(lane);
                    let CoroutineResult::Yield(why) = lanes[lane as usize].resume(()) else {
                        return false;
                    };
                    match why {
                        Pause::Barrier => at_barrier.push(lane),
                        Pause::CrewBarrier => at_crew_barrier[lane as usize / CREW].push(lane),
                        Pause::Poll => {}
                    }
                    why == Pause::Poll
                });
                for crew in at_crew_barrier.iter_mut().filter(|crew| crew.len() == CREW) {
                    runnable.append(crew);
                    has_polled = false;
                }
            }
            assert!(at_crew_barrier.iter().all(Vec::is_empty), "a lane missed its crew's barrier");
        }
    }
}
