//! Keeps subnormals in a thread that flushes them, as `-ffast-math` libraries and
//! `torch.set_flush_denormal` make it do. Ranks would otherwise disagree about a sum.

use std::arch::asm;

/// Rounds to nearest, keeps subnormals and masks every exception.
const STANDARD: u32 = 0x1f80;
/// The bits of MXCSR that only record exceptions.
const FLAGS: u32 = 0x3f;

/// Restores the thread's own mode when dropped.
pub(super) struct Standard(u32);

impl Standard {
    /// `None` if the thread is in the standard mode already.
    pub(super) fn enter() -> Option<Self> {
        let previous = mode();
        (previous & !FLAGS != STANDARD).then(|| {
            set_mode(STANDARD);
            Self(previous)
        })
    }
}

impl Drop for Standard {
    fn drop(&mut self) {
        set_mode(self.0);
    }
}

fn mode() -> u32 {
    let mut mode = 0;
    // SAFETY: stores four bytes to a local.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
    mode
}

fn set_mode(mode: u32) {
    // SAFETY: the mode is the standard one, or the one in which the caller's own code runs.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
}

#[cfg(test)]
mod tests {
    use rccl_device::{DataType, Fp8Format, Reduction};

    use super::*;
    use crate::host::tests::reduce;

    #[test]
    fn a_thread_that_flushes_subnormals_gets_them_and_keeps_its_mode() {
        const FLUSHING: u32 = STANDARD | 0x8040;
        set_mode(FLUSHING);
        let sum = reduce((DataType::F32, Fp8Format::Ocp), Reduction::Sum, &[vec![1], vec![2]], &[]);
        let after = mode();
        set_mode(STANDARD);
        assert_eq!((sum, after & !FLAGS), (vec![3], FLUSHING));
    }
}
