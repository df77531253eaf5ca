//! Keeps the cache lines of the scratch memory with one core at a time.
//!
//! On AMD's CPUs, a store to a line that another core has only read is up to eight times slower than
//! one to a line that it has written. So a reader that is alone scribbles on what it has read.

use std::sync::LazyLock;

use crate::scratch::LINE_PAIR;

const LINE: usize = 64;

pub(crate) fn claims_pay() -> bool {
    static IS_AMD: LazyLock<bool> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        return std::arch::x86_64::__cpuid(0).ebx == u32::from_le_bytes(*b"Auth");
        #[cfg(not(target_arch = "x86_64"))]
        false
    });
    cfg!(test) || *IS_AMD
}

/// Spoils a byte in each line of the range, unless it is so short that it may share a flag's lines.
///
/// # Safety
/// The range is scratch memory that nobody will read before it has been written again.
#[inline]
pub(crate) unsafe fn claim(address: usize, bytes: usize) {
    if bytes > LINE_PAIR {
        for offset in (0..bytes).step_by(LINE) {
            // SAFETY: the caller's contract.
            unsafe { ((address + offset) as *mut u8).write_volatile(0) };
        }
    }
}
