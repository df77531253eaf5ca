//! Copies, each the fastest for one kind of target.

use std::ptr;

use super::prefetch::{self, LINE};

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
            true => copy_prefetching(from, to, bytes),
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

    // SAFETY: the caller's contract, and each line is aligned in `to`.
    unsafe {
        copy_by_lines(from, to, bytes, |from, to| {
            for at in [0, LINE / 2] {
                _mm256_stream_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()));
            }
        });
    }
}

/// # Safety
/// As for [`copy`].
#[multiversion::multiversion(targets("x86_64+avx"))]
pub(super) unsafe fn copy_prefetching(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        copy_by_lines(from, to, bytes, |from, to| {
            prefetch::ahead_of_read(from.addr(), LINE);
            prefetch::ahead_of_write(to.addr(), LINE);
            ptr::copy_nonoverlapping(from, to, LINE);
        });
    }
}

/// Has `line` copy each whole cache line of the target, and copies the two ends itself.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_by_lines(
    from: *const u8,
    to: *mut u8,
    bytes: usize,
    line: impl Fn(*const u8, *mut u8),
) {
    let start = to.align_offset(LINE).min(bytes);
    let end = bytes - (bytes - start) % LINE;
    // SAFETY: the three parts make up the caller's range.
    unsafe {
        ptr::copy_nonoverlapping(from, to, start);
        for at in (start..end).step_by(LINE) {
            line(from.add(at), to.add(at));
        }
        ptr::copy_nonoverlapping(from.add(end), to.add(end), bytes - end);
    }
}
