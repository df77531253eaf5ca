//! The calls, constants and structures that only HIP has.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::os::unix::Library;

use crate::gpu::api::{Opaque, Symbol, table};
use crate::{Backend, Result};

pub(super) const ERROR_INVALID_VALUE: c_int = 1;
pub(super) const ERROR_PEER_ACCESS_ALREADY_ENABLED: c_int = 704;
pub(super) const ATTRIBUTE_COMPUTE_UNITS: c_int = 63;
pub(super) const ATTRIBUTE_VIRTUAL_MEMORY: c_int = 89;
pub(super) const ATTRIBUTE_FINE_GRAIN: c_int = 10016;
pub(super) const COPY_DEFAULT: c_int = 4;
pub(super) const MALLOC_DEFAULT: c_uint = 0;
pub(super) const MALLOC_UNCACHED: c_uint = 3;
pub(super) const ALLOCATION_UNCACHED: c_int = 0x4000_0000;
pub(super) const HOST_REGISTER_UNCACHED: c_uint = 0x8000_0000;
pub(super) const IPC_LAZY_PEER_ACCESS: c_uint = 1;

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

/// `hipIpcMemHandle_t`.
#[repr(C)]
pub(super) struct IpcHandle(pub(super) [u8; 64]);

/// `hipGetErrorString`, which returns no status.
pub(super) type ErrorText = unsafe extern "C" fn(c_int) -> *const c_char;

table!(Own {
    take_error() = "hipGetLastError";
    get_device(*mut c_int) = "hipGetDevice";
    set_device(c_int) = "hipSetDevice";
    properties(*mut Properties, c_int) = "hipGetDevicePropertiesR0600";
    link(c_int, c_int, *mut u32, *mut u32) = "hipExtGetLinkTypeAndHopCount";
    enable_peer_access(c_int, c_uint) = "hipDeviceEnablePeerAccess";
    allocate(*mut usize, usize, c_uint) = "hipExtMallocWithFlags";
    ipc_export(*mut IpcHandle, usize) = "hipIpcGetMemHandle";
    ipc_open(*mut usize, IpcHandle, c_uint) = "hipIpcOpenMemHandle";
    ipc_close(usize) = "hipIpcCloseMemHandle";
    copy(usize, usize, usize, c_int, Opaque) = "hipMemcpyAsync";
    launch(
        Opaque, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Opaque,
        *const *const c_void, *const *const c_void
    ) = "hipModuleLaunchKernel";
});

table!(Since71 {
    stream_id(Opaque, *mut u64) = "hipStreamGetId";
});
