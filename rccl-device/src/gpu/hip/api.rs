//! The calls, constants and structures that only HIP has.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::os::unix::Library;

use crate::gpu::api::{Opaque, Symbol, table};
use crate::{Backend, Result};

pub(super) const ATTRIBUTE_COMPUTE_UNITS: c_int = 63;
pub(super) const ATTRIBUTE_VIRTUAL_MEMORY: c_int = 89;
pub(super) const ATTRIBUTE_FINE_GRAIN: c_int = 10016;
pub(super) const COPY_DEFAULT: c_int = 4;
pub(super) const MALLOC_DEFAULT: c_uint = 0;
pub(super) const MALLOC_UNCACHED: c_uint = 3;
pub(super) const ALLOCATION_UNCACHED: c_int = 0x4000_0000;
pub(super) const HOST_REGISTER_UNCACHED: c_uint = 0x8000_0000;

/// `hipDeviceProp_tR0600`, of which no attribute gives this one field.
#[repr(C)]
pub(super) struct Properties {
    _before: [u64; 145],
    pub(super) architecture: [u8; 256],
    _after: [u64; 7],
}

impl Properties {
    pub(super) const EMPTY: Self =
        Self { _before: [0; 145], architecture: [0; 256], _after: [0; 7] };
}

/// `hipGetErrorString`, which returns no status.
pub(super) type ErrorText = unsafe extern "C" fn(c_int) -> *const c_char;

table!(Own {
    take_error() = hipGetLastError;
    get_device(*mut c_int) = hipGetDevice;
    set_device(c_int) = hipSetDevice;
    properties(*mut Properties, c_int) = hipGetDevicePropertiesR0600;
    link(c_int, c_int, *mut u32, *mut u32) = hipExtGetLinkTypeAndHopCount;
    enable_peer_access(c_int, c_uint) = hipDeviceEnablePeerAccess;
    allocate(*mut usize, usize, c_uint) = hipExtMallocWithFlags;
    copy(usize, usize, usize, c_int, Opaque) = hipMemcpyAsync;
    launch(
        Opaque, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Opaque,
        *const *const c_void, *const *const c_void
    ) = hipModuleLaunchKernel;
});

table!(Since71 {
    stream_id(Opaque, *mut u64) = hipStreamGetId;
});

#[cfg(feature = "check-bindings")]
mod bindings {
    use cubecl_hip_sys::*;

    use super::*;
    use crate::gpu::bindings::{same, same_offsets};

    same! {
        ATTRIBUTE_COMPUTE_UNITS = hipDeviceAttribute_t_hipDeviceAttributeMultiprocessorCount;
        ATTRIBUTE_VIRTUAL_MEMORY
            = hipDeviceAttribute_t_hipDeviceAttributeVirtualMemoryManagementSupported;
        ATTRIBUTE_FINE_GRAIN = hipDeviceAttribute_t_hipDeviceAttributeFineGrainSupport;
        COPY_DEFAULT = hipMemcpyKind_hipMemcpyDefault;
        MALLOC_DEFAULT = hipDeviceMallocDefault;
        MALLOC_UNCACHED = hipDeviceMallocUncached;
        ALLOCATION_UNCACHED = hipMemAllocationType_hipMemAllocationTypeUncached;
        HOST_REGISTER_UNCACHED = hipExtHostRegisterUncached;
    }
    same_offsets!(Properties = hipDeviceProp_tR0600 { architecture = gcnArchName });
    const _: unsafe extern "C" fn(c_uint) -> *const c_char = hipGetErrorString;
}
