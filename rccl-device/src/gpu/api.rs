//! The calls that HIP and CUDA's driver share under different names, opened at run time.
//!
//! Enumerations are plain integers here, so a value from a newer runtime is harmless.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::os::unix::{Library, RTLD_NOW};

use crate::{Backend, Error, Result};

/// A stream, event, module, function, graph, node, context or allocation handle.
pub(super) type Opaque = usize;

/// One entry point of a runtime.
pub(super) struct Symbol<F> {
    pub(super) name: &'static str,
    pub(super) function: F,
}

impl<F: Copy> Symbol<F> {
    /// # Safety
    /// `F` is the symbol's true type, and `library` is never closed.
    pub(super) unsafe fn find(
        library: &Library,
        backend: Backend,
        name: &'static str,
    ) -> Result<Self> {
        // SAFETY: the caller's contract.
        let found = unsafe { library.get::<F>(name) };
        let function = *found.map_err(|_| Error::OldRuntime { backend, symbol: name })?;
        Ok(Self { name, function })
    }
}

/// Declares a table of entry points that return a status. With two names, the first is HIP's and
/// the second CUDA's.
macro_rules! table {
    ($table:ident { $($field:ident $arguments:tt = $($name:ident)|+;)* }) => {
        pub(super) struct $table {
            $(pub(super) $field: Symbol<unsafe extern "C" fn $arguments -> c_int>,)*
        }

        impl $table {
            pub(super) fn find(library: &'static Library, backend: Backend) -> Result<Self> {
                let pick = |names: &[&'static str]| match backend {
                    Backend::Hip => names[0],
                    _ => names[names.len() - 1],
                };
                Ok(Self {
                    // SAFETY: the table states each symbol's type, and the library lives for ever.
                    $($field: unsafe {
                        Symbol::find(library, backend, pick(&[$(stringify!($name)),+]))?
                    },)*
                })
            }
        }

        $($(
            #[cfg(feature = "check-bindings")]
            $crate::gpu::bindings::same_call!($name $arguments);
        )+)*
    };
}
pub(super) use table;

/// Calls an entry point, and turns its status into an error that names it.
macro_rules! call {
    ($vendor:expr, $symbol:expr, $($argument:expr),* $(,)?) => {
        $vendor.check($symbol.name, ($symbol.function)($($argument),*))
    };
}
pub(super) use call;

/// Opens the first of `names` that the process has loaded, or else, if `load`, that exists.
pub(super) fn open(backend: Backend, names: &[&str], load: bool) -> Result<&'static Library> {
    const RTLD_NOLOAD: c_int = 4;
    let modes = [RTLD_NOW | RTLD_NOLOAD, RTLD_NOW];
    let mut reason = format!("{} was not found", names[0]);
    for mode in &modes[..1 + usize::from(load)] {
        for name in names {
            // SAFETY: a GPU runtime's initialisers are safe to run at any time.
            let error = match unsafe { Library::open(Some(*name), *mode) } {
                Ok(library) => return Ok(Box::leak(Box::new(library))),
                Err(error) => error,
            };
            // The loader names another file first if it has found this one, which is then broken.
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            let is_about_another =
                |cause: &String| !cause.starts_with(&format!("{name}: cannot open"));
            reason = cause.filter(is_about_another).unwrap_or(reason);
        }
    }
    Err(Error::NoRuntime { backend, reason })
}

/// `hipMemLocation`, `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Location {
    pub(super) kind: c_int,
    pub(super) id: c_int,
}

/// `hipMemAllocationProp`, `CUmemAllocationProp`.
#[repr(C)]
pub(super) struct AllocationProperties {
    pub(super) kind: c_int,
    pub(super) handle_kinds: c_int,
    pub(super) location: Location,
    pub(super) windows_metadata: usize,
    pub(super) flags: [u8; 8],
}

/// `hipMemAccessDesc`, `CUmemAccessDesc`.
#[repr(C)]
pub(super) struct Access {
    pub(super) location: Location,
    pub(super) flags: c_int,
}

/// `hipIpcMemHandle_t`, `CUipcMemHandle`.
#[repr(C)]
pub(super) struct IpcHandle(pub(super) [u8; 64]);

/// `hipMemcpyAttributes`, `CUmemcpyAttributes`.
#[repr(C)]
pub(super) struct CopyAttributes {
    pub(super) source_order: c_int,
    pub(super) hints: [c_int; 4],
    pub(super) flags: c_uint,
}

/// A wait or a write in `hipStreamBatchMemOpParams`, `CUstreamBatchMemOpParams`.
#[repr(C)]
pub(super) struct WordParameters {
    pub(super) operation: c_int,
    pub(super) address: usize,
    pub(super) value: u64,
    pub(super) flags: c_uint,
    pub(super) unused: [usize; 2],
}

pub(super) const ERROR_INVALID_VALUE: c_int = 1;
pub(super) const ERROR_DEINITIALIZED: c_int = 4;
pub(super) const ERROR_NO_DEVICE: c_int = 100;
pub(super) const ERROR_NOT_READY: c_int = 600;
pub(super) const ERROR_PEER_ACCESS_ALREADY_ENABLED: c_int = 704;
pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const CAPTURE_NONE: c_int = 0;
pub(super) const CAPTURE_MODE_RELAXED: c_int = 2;
pub(super) const CAPTURE_ADD_DEPENDENCIES: c_uint = 0;
pub(super) const CAPTURE_SET_DEPENDENCIES: c_uint = 1;
pub(super) const USER_OBJECT_NO_DESTRUCTOR_SYNC: c_uint = 1;
pub(super) const GRAPH_USER_OBJECT_MOVE: c_uint = 1;
pub(super) const HOST_REGISTER_PORTABLE_MAPPED: c_uint = 3;
pub(super) const ALLOCATION_PINNED: c_int = 1;
pub(super) const HANDLE_POSIX_DESCRIPTOR: c_int = 1;
pub(super) const LOCATION_DEVICE: c_int = 1;
pub(super) const ACCESS_READ_WRITE: c_int = 3;
pub(super) const GRANULARITY_MINIMUM: c_int = 0;
pub(super) const IPC_LAZY_PEER_ACCESS: c_uint = 1;
pub(super) const POINTER_MEMORY_TYPE: c_int = 2;
pub(super) const POINTER_BUFFER_ID: c_int = 7;
pub(super) const POINTER_IS_MANAGED: c_int = 8;
pub(super) const POINTER_DEVICE: c_int = 9;
pub(super) const POINTER_IS_IPC_CAPABLE: c_int = 10;
pub(super) const MEMORY_TYPE_DEVICE: u64 = 2;
pub(super) const COPY_IN_STREAM_ORDER: c_int = 1;
pub(super) const COPY_BESIDE_COMPUTE: c_uint = 1;
pub(super) const RANGE_DMA_BUF: c_int = 1;
pub(super) const WORD_WRITE_LOW: c_int = 2;
pub(super) const WORD_WAIT: c_int = 4;
pub(super) const WORD_WRITE: c_int = 5;
pub(super) const WAIT_AT_LEAST: c_uint = 0;
pub(super) const WAIT_EQUAL: c_uint = 1;

table!(Api {
    init(c_uint) = hipInit | cuInit;
    version(*mut c_int) = hipRuntimeGetVersion | cuDriverGetVersion;
    driver_version(*mut c_int) = hipDriverGetVersion | cuDriverGetVersion;
    device_count(*mut c_int) = hipGetDeviceCount | cuDeviceGetCount;
    device_name(*mut c_char, c_int, c_int) = hipDeviceGetName | cuDeviceGetName;
    device_bus_id(*mut c_char, c_int, c_int) = hipDeviceGetPCIBusId | cuDeviceGetPCIBusId;
    device_attribute(*mut c_int, c_int, c_int) = hipDeviceGetAttribute | cuDeviceGetAttribute;
    can_access_peer(*mut c_int, c_int, c_int) = hipDeviceCanAccessPeer | cuDeviceCanAccessPeer;

    module_load(*mut Opaque, *const c_void) = hipModuleLoadData | cuModuleLoadData;
    module_function(*mut Opaque, Opaque, *const c_char)
        = hipModuleGetFunction | cuModuleGetFunction;
    occupancy(*mut c_int, Opaque, c_int, usize)
        = hipModuleOccupancyMaxActiveBlocksPerMultiprocessor
        | cuOccupancyMaxActiveBlocksPerMultiprocessor;

    allocate(*mut usize, usize) = hipMalloc | cuMemAlloc_v2;
    free(usize) = hipFree | cuMemFree_v2;
    fill(usize, u8, usize, Opaque) = hipMemsetD8Async | cuMemsetD8Async;
    host_register(usize, usize, c_uint) = hipHostRegister | cuMemHostRegister_v2;
    host_unregister(usize) = hipHostUnregister | cuMemHostUnregister;
    host_device_address(*mut usize, usize, c_uint)
        = hipHostGetDevicePointer | cuMemHostGetDevicePointer_v2;
    pointer_attribute(*mut c_void, c_int, usize) = hipPointerGetAttribute | cuPointerGetAttribute;
    address_range(*mut usize, *mut usize, usize) = hipMemGetAddressRange | cuMemGetAddressRange_v2;
    ipc_export(*mut IpcHandle, usize) = hipIpcGetMemHandle | cuIpcGetMemHandle;
    ipc_open(*mut usize, IpcHandle, c_uint) = hipIpcOpenMemHandle | cuIpcOpenMemHandle_v2;
    ipc_close(usize) = hipIpcCloseMemHandle | cuIpcCloseMemHandle;

    granularity(*mut usize, *const AllocationProperties, c_int)
        = hipMemGetAllocationGranularity | cuMemGetAllocationGranularity;
    physical_create(*mut Opaque, usize, *const AllocationProperties, u64)
        = hipMemCreate | cuMemCreate;
    physical_retain(*mut Opaque, usize) = hipMemRetainAllocationHandle | cuMemRetainAllocationHandle;
    physical_release(Opaque) = hipMemRelease | cuMemRelease;
    physical_export(*mut c_void, Opaque, c_int, u64)
        = hipMemExportToShareableHandle | cuMemExportToShareableHandle;
    physical_import(*mut Opaque, usize, c_int)
        = hipMemImportFromShareableHandle | cuMemImportFromShareableHandle;
    address_reserve(*mut usize, usize, usize, usize, u64)
        = hipMemAddressReserve | cuMemAddressReserve;
    address_free(usize, usize) = hipMemAddressFree | cuMemAddressFree;
    map(usize, usize, usize, Opaque, u64) = hipMemMap | cuMemMap;
    unmap(usize, usize) = hipMemUnmap | cuMemUnmap;
    set_access(usize, usize, *const Access, usize) = hipMemSetAccess | cuMemSetAccess;

    stream_create(*mut Opaque, c_uint) = hipStreamCreateWithFlags | cuStreamCreate;
    stream_destroy(Opaque) = hipStreamDestroy | cuStreamDestroy_v2;
    stream_synchronize(Opaque) = hipStreamSynchronize | cuStreamSynchronize;
    stream_wait(Opaque, Opaque, c_uint) = hipStreamWaitEvent | cuStreamWaitEvent;
    event_create(*mut Opaque, c_uint) = hipEventCreateWithFlags | cuEventCreate;
    event_destroy(Opaque) = hipEventDestroy | cuEventDestroy_v2;
    event_record(Opaque, Opaque) = hipEventRecord | cuEventRecord;
    stream_query(Opaque) = hipStreamQuery | cuStreamQuery;
    event_query(Opaque) = hipEventQuery | cuEventQuery;

    capture_begin(Opaque, c_int) = hipStreamBeginCapture | cuStreamBeginCapture_v2;
    capture_end(Opaque, *mut Opaque) = hipStreamEndCapture | cuStreamEndCapture;
    capture_mode(*mut c_int)
        = hipThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode;
    capture_info(Opaque, *mut c_int, *mut u64, *mut Opaque, *mut *const Opaque, *mut usize)
        = hipStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v2;
    capture_update(Opaque, *const Opaque, usize, c_uint)
        = hipStreamUpdateCaptureDependencies | cuStreamUpdateCaptureDependencies;
    graph_add_wait(*mut Opaque, Opaque, *const Opaque, usize, Opaque)
        = hipGraphAddEventWaitNode | cuGraphAddEventWaitNode;
    graph_add_record(*mut Opaque, Opaque, *const Opaque, usize, Opaque)
        = hipGraphAddEventRecordNode | cuGraphAddEventRecordNode;
    graph_add_edges(Opaque, *const Opaque, *const Opaque, usize)
        = hipGraphAddDependencies | cuGraphAddDependencies;
    graph_remove_edges(Opaque, *const Opaque, *const Opaque, usize)
        = hipGraphRemoveDependencies | cuGraphRemoveDependencies;
    graph_instantiate(*mut Opaque, Opaque, u64)
        = hipGraphInstantiateWithFlags | cuGraphInstantiateWithFlags;
    graph_launch(Opaque, Opaque) = hipGraphLaunch | cuGraphLaunch;
    graph_destroy(Opaque) = hipGraphDestroy | cuGraphDestroy;
    executable_destroy(Opaque) = hipGraphExecDestroy | cuGraphExecDestroy;
    object_create(*mut Opaque, *mut c_void, unsafe extern "C" fn(*mut c_void), c_uint, c_uint)
        = hipUserObjectCreate | cuUserObjectCreate;
    object_release(Opaque, c_uint) = hipUserObjectRelease | cuUserObjectRelease;
    graph_retain_object(Opaque, Opaque, c_uint, c_uint)
        = hipGraphRetainUserObject | cuGraphRetainUserObject;
});

// From ROCm 6.4.
table!(BatchedWords {
    submit(Opaque, c_uint, *const WordParameters, c_uint)
        = hipStreamBatchMemOp | cuStreamBatchMemOp_v2;
});

// From ROCm 7.1 and CUDA 12.8. CUDA 13's headers give the name to a new form; its driver has both.
table!(BatchedCopies {
    submit(
        *const usize, *const usize, *const usize, usize,
        *const CopyAttributes, *const usize, usize, *mut usize, Opaque
    ) = hipMemcpyBatchAsync | cuMemcpyBatchAsync;
});

// From ROCm 7.0 and CUDA 11.7.
table!(Ranges {
    export(*mut c_void, usize, usize, c_int, u64)
        = hipMemGetHandleForAddressRange | cuMemGetHandleForAddressRange;
});

/// The calls for the copy engines and for NICs, which older releases lack.
pub(super) struct Batches {
    pub(super) words: Option<BatchedWords>,
    pub(super) copies: Option<BatchedCopies>,
    pub(super) ranges: Option<Ranges>,
}

impl Batches {
    pub(super) fn find(library: &'static Library, backend: Backend) -> Self {
        Self {
            words: BatchedWords::find(library, backend).ok(),
            copies: BatchedCopies::find(library, backend).ok(),
            ranges: Ranges::find(library, backend).ok(),
        }
    }
}
