//! Software prefetch, for the Xeons from Skylake to Cooper Lake.
//!
//! One of their cores writes to memory half as fast by streaming stores as by plain ones whose
//! lines it has asked for ahead of time. Other CPUs are left to their own prefetchers.

use std::ops::Range;

/// The bytes in a cache line.
pub const LINE: usize = 64;
/// How far ahead a pass asks. It asks past its end too, where the next piece usually lies.
const DISTANCE: usize = 1 << 10;
/// A shorter pass would mostly fetch lines that it does not use.
const SHORTEST_PASS: usize = 2 * DISTANCE;

/// Whether this is such a CPU: no other in servers has AVX-512BW and lacks VBMI.
#[inline]
pub(super) fn pays() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512bw") && !is_x86_feature_detected!("avx512vbmi");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Whether a pass over `bytes` should ask for its lines.
#[inline]
pub(super) fn pays_for(bytes: usize) -> bool {
    bytes >= SHORTEST_PASS && pays()
}

/// Starts to take the first lines of `range` back from the cores that have read them, so that
/// this one's next stores there need not wait. It is only a hint, and any addresses will do.
#[inline]
pub fn reclaim(range: Range<usize>) {
    if pays() {
        range.step_by(LINE).take(SHORTEST_PASS / LINE).for_each(to_write);
    }
}

/// For a pass that is about to read `bytes` at `address`.
#[inline(always)]
pub(super) fn ahead_of_read(address: usize, bytes: usize) {
    (0..bytes / LINE).for_each(|line| to_read(address + DISTANCE + line * LINE));
}

/// For a pass that is about to write `bytes` at `address`.
#[inline(always)]
pub(super) fn ahead_of_write(address: usize, bytes: usize) {
    (0..bytes / LINE).for_each(|line| to_write(address + DISTANCE + line * LINE));
}

#[inline(always)]
fn to_read(_address: usize) {
    // SAFETY: a prefetch changes no memory, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _address, options(nomem, nostack, preserves_flags));
    }
}

#[inline(always)]
fn to_write(_address: usize) {
    // SAFETY: as above.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nomem, nostack, preserves_flags));
    }
}
