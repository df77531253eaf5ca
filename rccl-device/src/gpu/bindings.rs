//! Compiles only if our declarations agree with those that others generated from the vendors'
//! headers: hip-sys (HIP 5.4), cubecl-hip-sys (ROCm 7.14) and cudarc (CUDA 12.8). Nothing here runs.

use cubecl_hip_sys::*;
use cudarc::driver::sys::*;

use super::api::*;

pub(super) mod newest {
    pub(crate) use cubecl_hip_sys::*;
    pub(crate) use cudarc::driver::sys::*;
}

/// What both this and [`newest`] have, every release between them has.
pub(super) mod oldest {
    pub(crate) use cubecl_hip_sys::{
        hipGetDevicePropertiesR0600, hipMemGetHandleForAddressRange, hipMemcpyBatchAsync,
        hipStreamBatchMemOp, hipStreamGetId,
    };
    pub(crate) use cudarc::driver::sys::*;
    pub(crate) use hip_sys::hiprt::*;
}

pub(super) fn any<T>() -> T {
    unreachable!("nothing calls the checks")
}

/// Has the compiler compare the number of arguments, and the size of each, of what each pointer
/// points to, and of the result: `transmute` takes only types of one size.
macro_rules! same_call {
    ($name:ident($($arguments:tt)*)) => {
        #[allow(unused_imports, integer_to_ptr_transmutes, unnecessary_transmutes)]
        #[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
        const _: unsafe fn() = || unsafe {
            use std::mem::transmute;
            use $crate::gpu::bindings::{any, newest, oldest, same_call};
            transmute::<_, c_int>(same_call!(@ newest::$name [] $($arguments)*));
            transmute::<_, c_int>(same_call!(@ oldest::$name [] $($arguments)*));
        };
    };
    (@ $function:path [$($done:tt)*]) => { $function($($done)*) };
    (@ $function:path [$($done:tt)*] * $_mutability:tt $target:ty $(, $($rest:tt)*)?) => {
        same_call!(
            @ $function [$($done)* std::ptr::from_mut(&mut transmute::<$target, _>(any())),]
            $($($rest)*)?
        )
    };
    (@ $function:path [$($done:tt)*] $value:ty $(, $($rest:tt)*)?) => {
        same_call!(@ $function [$($done)* transmute::<$value, _>(any()),] $($($rest)*)?)
    };
}

macro_rules! same {
    ($($ours:ident = $($theirs:expr),+;)*) => {
        $($(const _: () = assert!($ours as i64 == $theirs as i64, stringify!($ours));)+)*
    };
}

macro_rules! same_offsets {
    ($ours:ty = $theirs:ty { $($our_field:ident = $their_field:ident),* }) => {
        $(const _: () = assert!(
            std::mem::offset_of!($ours, $our_field) == std::mem::offset_of!($theirs, $their_field)
        );)*
    };
}

pub(super) use {same, same_call, same_offsets};

same! {
    ERROR_INVALID_VALUE = hipError_t_hipErrorInvalidValue, CUresult::CUDA_ERROR_INVALID_VALUE;
    ERROR_DEINITIALIZED = hipError_t_hipErrorDeinitialized, CUresult::CUDA_ERROR_DEINITIALIZED;
    ERROR_NO_DEVICE = hipError_t_hipErrorNoDevice, CUresult::CUDA_ERROR_NO_DEVICE;
    ERROR_NOT_READY = hipError_t_hipErrorNotReady, CUresult::CUDA_ERROR_NOT_READY;
    ERROR_PEER_ACCESS_ALREADY_ENABLED = hipError_t_hipErrorPeerAccessAlreadyEnabled,
        CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    STREAM_NON_BLOCKING = hipStreamNonBlocking, CUstream_flags::CU_STREAM_NON_BLOCKING;
    EVENT_DISABLE_TIMING = hipEventDisableTiming, CUevent_flags::CU_EVENT_DISABLE_TIMING;
    CAPTURE_NONE = hipStreamCaptureStatus_hipStreamCaptureStatusNone,
        CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    CAPTURE_MODE_RELAXED = hipStreamCaptureMode_hipStreamCaptureModeRelaxed,
        CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    CAPTURE_ADD_DEPENDENCIES
        = hipStreamUpdateCaptureDependenciesFlags_hipStreamAddCaptureDependencies,
        CUstreamUpdateCaptureDependencies_flags::CU_STREAM_ADD_CAPTURE_DEPENDENCIES;
    CAPTURE_SET_DEPENDENCIES
        = hipStreamUpdateCaptureDependenciesFlags_hipStreamSetCaptureDependencies,
        CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES;
    USER_OBJECT_NO_DESTRUCTOR_SYNC = hipUserObjectFlags_hipUserObjectNoDestructorSync,
        CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC;
    GRAPH_USER_OBJECT_MOVE = hipUserObjectRetainFlags_hipGraphUserObjectMove,
        CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE;
    HOST_REGISTER_PORTABLE_MAPPED = hipHostRegisterPortable | hipHostRegisterMapped,
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    ALLOCATION_PINNED = hipMemAllocationType_hipMemAllocationTypePinned,
        CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    HANDLE_POSIX_DESCRIPTOR = hipMemAllocationHandleType_hipMemHandleTypePosixFileDescriptor,
        CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR.0;
    LOCATION_DEVICE = hipMemLocationType_hipMemLocationTypeDevice,
        CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    ACCESS_READ_WRITE = hipMemAccessFlags_hipMemAccessFlagsProtReadWrite,
        CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    GRANULARITY_MINIMUM = hipMemAllocationGranularity_flags_hipMemAllocationGranularityMinimum,
        CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    IPC_LAZY_PEER_ACCESS = hipIpcMemLazyEnablePeerAccess,
        CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
    POINTER_MEMORY_TYPE = hipPointer_attribute_HIP_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    POINTER_BUFFER_ID = hipPointer_attribute_HIP_POINTER_ATTRIBUTE_BUFFER_ID,
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID;
    POINTER_IS_MANAGED = hipPointer_attribute_HIP_POINTER_ATTRIBUTE_IS_MANAGED,
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED;
    POINTER_DEVICE = hipPointer_attribute_HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    POINTER_IS_IPC_CAPABLE = hipPointer_attribute_HIP_POINTER_ATTRIBUTE_IS_LEGACY_HIP_IPC_CAPABLE,
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
    MEMORY_TYPE_DEVICE = hipMemoryType_hipMemoryTypeDevice, CUmemorytype::CU_MEMORYTYPE_DEVICE;
    COPY_IN_STREAM_ORDER = hipMemcpySrcAccessOrder_hipMemcpySrcAccessOrderStream,
        CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    COPY_BESIDE_COMPUTE = hipMemcpyFlags_hipMemcpyFlagPreferOverlapWithCompute,
        CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;
    RANGE_DMA_BUF = hipMemRangeHandleType_hipMemRangeHandleTypeDmaBufFd,
        CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
    WORD_WRITE_LOW = hipStreamBatchMemOpType_hipStreamMemOpWriteValue32,
        CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_32;
    WORD_WAIT = hipStreamBatchMemOpType_hipStreamMemOpWaitValue64,
        CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WAIT_VALUE_64;
    WORD_WRITE = hipStreamBatchMemOpType_hipStreamMemOpWriteValue64,
        CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64;
    WAIT_AT_LEAST = hipStreamWaitValueGte, CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ;
    WAIT_EQUAL = hipStreamWaitValueEq, CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_EQ;
}

same_offsets!(Location = hipMemLocation { kind = type_, id = id });
same_offsets!(Access = hipMemAccessDesc { location = location, flags = flags });
same_offsets!(Access = CUmemAccessDesc { location = location, flags = flags });
same_offsets!(AllocationProperties = hipMemAllocationProp {
    kind = type_, location = location, windows_metadata = win32HandleMetaData, flags = allocFlags
});
same_offsets!(AllocationProperties = CUmemAllocationProp {
    kind = type_, handle_kinds = requestedHandleTypes, location = location, flags = allocFlags
});
same_offsets!(CopyAttributes = hipMemcpyAttributes { source_order = srcAccessOrder, flags = flags });
same_offsets!(CopyAttributes = CUmemcpyAttributes { source_order = srcAccessOrder, flags = flags });
same_offsets!(WordParameters = hipStreamBatchMemOpParams_union_hipStreamMemOpWaitValueParams_t {
    operation = operation, address = address, value = __bindgen_anon_1, flags = flags
});
same_offsets!(WordParameters = CUstreamBatchMemOpParams_union_CUstreamMemOpWaitValueParams_st {
    operation = operation, address = address, value = __bindgen_anon_1, flags = flags
});
