//! Copies, each the fastest for one kind of target.

use std::ptr;

use super::prefetch;

/// Whether [`copy_streaming`] is ever faster than [`copy`] on this CPU.
#[inline]
pub fn streaming_pays() -> bool {
    !prefetch::pays()
}

/// Copies like [`ptr::copy_nonoverlapping`].
///
/// # Safety
/// As for that function.
#[inline]
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        match prefetch::pays_for(bytes) {
            true => prefetch::copy(from, to, bytes),
            false => ptr::copy_nonoverlapping(from, to, bytes),
        }
    }
}

/// Copies like [`ptr::copy_nonoverlapping`], for a target that other cores keep reading.
///
/// On AMD's CPUs, vector stores to lines that another core has read take three to eight times as
/// long as the string instruction. Whether `memcpy` uses that depends on the C library's version.
///
/// # Safety
/// As for that function.
#[inline]
pub unsafe fn copy_for_peer(from: *const u8, to: *mut u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if bytes >= 256 && !prefetch::pays_for(bytes) {
        // SAFETY: the caller's contract, and the direction flag is clear in Rust code.
        return unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") bytes => _,
                options(nostack, preserves_flags),
            );
        };
    }
    // SAFETY: the caller's contract.
    unsafe { copy(from, to, bytes) }
}

/// Copies like [`ptr::copy_nonoverlapping`], for a target that is too large to stay cached.
///
/// # Safety
/// As for that function. This thread calls [`finish_streaming`] before anyone touches the target.
pub unsafe fn copy_streaming(from: *const u8, to: *mut u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the caller's contract, on a CPU that has AVX.
        return unsafe { copy_with_avx(from, to, bytes) };
    }
    // SAFETY: the caller's contract.
    unsafe { ptr::copy_nonoverlapping(from, to, bytes) }
}

/// Orders this thread's streaming copies before its later stores.
pub fn finish_streaming() {
    // SAFETY: every x86-64 CPU has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_with_avx(from: *const u8, to: *mut u8, bytes: usize) {
    use std::arch::x86_64::{_mm256_loadu_si256, _mm256_stream_si256};

    use prefetch::LINE;

    let start = to.align_offset(LINE).min(bytes);
    let end = bytes - (bytes - start) % LINE;
    // SAFETY: the three parts make up the caller's range, and the middle one is aligned in `to`.
    unsafe {
        ptr::copy_nonoverlapping(from, to, start);
        for line in (start..end).step_by(LINE) {
            for at in [line, line + LINE / 2] {
                _mm256_stream_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()));
            }
        }
        ptr::copy_nonoverlapping(from.add(end), to.add(end), bytes - end);
    }
}
