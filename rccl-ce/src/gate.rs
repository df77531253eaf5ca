//! Whether copy engines may run a call. The conditions are RCCL's on HIP, and NCCL's on CUDA.

use std::ops::Range;

use rccl_device::Backend;

/// The bit of a CTA policy that asks for no compute units: `NCCL_CTA_POLICY_ZERO`.
pub const POLICY_ZERO: u32 = 2;

/// ROCm 7.12.
const FIRST_HIP_DRIVER: i32 = 71_200_000;
/// The releases of ROCm 7.0.2 that got batched copies later.
const BACKPORTED_HIP_DRIVERS: Range<i32> = 70_051_831..70_060_000;

/// What one rank knows at init.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// What drives its device.
    pub backend: Backend,
    /// Whether the runtime has `hipMemcpyBatchAsync` or `cuMemcpyBatchAsync`.
    pub has_batched_copies: bool,
    /// What `hipDriverGetVersion` reports.
    pub driver_version: i32,
    /// `NCCL_CTA_POLICY`, or else the communicator's.
    pub cta_policy: u32,
    /// `NCCL_LOCAL_REGISTER`.
    pub local_register: bool,
    /// `NCCL_CUMEM_ENABLE`.
    pub cumem_enable: bool,
}

/// Why a kernel runs instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Refusal {
    #[error("the CTA policy is {0}, not 2")]
    Policy(u32),
    #[error("the host has no copy engines")]
    Host,
    #[error("the runtime has no hipMemcpyBatchAsync")]
    NoBatchedCopies,
    #[error("the HIP driver is {0}, but must be from 70051831 to 70059999, or 71200000 or later")]
    Driver(i32),
    #[error("NCCL_LOCAL_REGISTER is not 0")]
    LocalRegister,
    #[error("NCCL_CUMEM_ENABLE is not 1")]
    NoVirtualMemory,
    #[error("the receive buffer is not in a symmetric window")]
    NoWindow,
    #[error("in place, a block would be overwritten before it has left")]
    InPlace,
}

/// Admits a call whose receive buffer `is_in_window`, or gives the first reason against it.
pub fn gate(facts: &Facts, is_in_window: bool) -> Result<(), Refusal> {
    let &Facts { backend, driver_version: driver, cta_policy, .. } = facts;
    let is_hip = backend == Backend::Hip;
    let knows_batches = driver >= FIRST_HIP_DRIVER || BACKPORTED_HIP_DRIVERS.contains(&driver);
    let objections = [
        (cta_policy & POLICY_ZERO == 0, Refusal::Policy(cta_policy)),
        (backend == Backend::Host, Refusal::Host),
        (is_hip && !facts.has_batched_copies, Refusal::NoBatchedCopies),
        (is_hip && !knows_batches, Refusal::Driver(driver)),
        (is_hip && facts.local_register, Refusal::LocalRegister),
        (is_hip && !facts.cumem_enable, Refusal::NoVirtualMemory),
        (!is_in_window, Refusal::NoWindow),
    ];
    objections
        .into_iter()
        .try_for_each(|(holds, refusal)| if holds { Err(refusal) } else { Ok(()) })
}

#[cfg(test)]
mod tests {
    use super::Refusal::*;
    use super::*;

    const HIP: Facts = Facts {
        backend: Backend::Hip,
        has_batched_copies: true,
        driver_version: 71_200_000,
        cta_policy: 2,
        local_register: false,
        cumem_enable: true,
    };

    /// Fails every condition that only HIP has.
    const CUDA: Facts = Facts {
        backend: Backend::Cuda,
        has_batched_copies: false,
        driver_version: 12_000,
        cta_policy: 2,
        local_register: true,
        cumem_enable: false,
    };

    #[test]
    fn each_condition_decides_alone() {
        for (facts, is_in_window, expected) in [
            (HIP, true, Ok(())),
            (HIP, false, Err(NoWindow)),
            (Facts { has_batched_copies: false, ..HIP }, true, Err(NoBatchedCopies)),
            (Facts { cta_policy: 0, ..HIP }, true, Err(Policy(0))),
            (Facts { cta_policy: 1, ..HIP }, true, Err(Policy(1))),
            (Facts { cta_policy: 3, ..HIP }, true, Ok(())),
            (Facts { local_register: true, ..HIP }, true, Err(LocalRegister)),
            (Facts { cumem_enable: false, ..HIP }, true, Err(NoVirtualMemory)),
            (Facts { backend: Backend::Host, ..HIP }, true, Err(Host)),
            (CUDA, true, Ok(())),
            (CUDA, false, Err(NoWindow)),
            (Facts { cta_policy: 1, ..CUDA }, true, Err(Policy(1))),
        ] {
            assert_eq!(gate(&facts, is_in_window), expected, "{facts:?}, window {is_in_window}");
        }
    }

    #[test]
    fn the_hip_driver_is_judged_on_both_sides_of_each_bound() {
        for (driver_version, is_admitted) in [
            (0, false),
            (70_051_830, false),
            (70_051_831, true),
            (70_059_999, true),
            (70_060_000, false),
            (71_199_999, false),
            (71_200_000, true),
            (i32::MAX, true),
        ] {
            let expected = if is_admitted { Ok(()) } else { Err(Driver(driver_version)) };
            assert_eq!(gate(&Facts { driver_version, ..HIP }, true), expected);
        }
    }
}
