//! The calls that the tests make to CUDA's driver or to HIP, which agree in all but their names.

use std::ffi::{c_int, c_uint};
use std::sync::LazyLock;

use libloading::Library;

use super::Backend;
use super::abi::Ptr;
use crate::OPTIONS;

/// `CUresult` or `hipError_t`.
#[repr(transparent)]
#[must_use]
pub(crate) struct Status(c_int);

impl Status {
    #[track_caller]
    pub(crate) fn expect(self, doing: &str) {
        assert!(self.0 == 0, "{doing}: the GPU runtime returned error {}", self.0);
    }
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Location {
    kind: c_int,
    id: c_int,
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub(crate) struct AllocationProperties {
    kind: c_int,
    handle_types: c_int,
    location: Location,
    unused: [usize; 2],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(crate) struct Access {
    location: Location,
    flags: c_int,
}

/// Describes memory on a device, which that device may read and write.
pub(crate) fn device_memory(ordinal: c_int, can_be_shared: bool) -> (AllocationProperties, Access) {
    let location = Location { kind: 1, id: ordinal };
    let properties = AllocationProperties {
        kind: 1,
        handle_types: can_be_shared.into(),
        location,
        unused: [0; 2],
    };
    (properties, Access { location, flags: 3 })
}

fn find(cuda: &'static str, hip: &'static str) -> (&'static Library, &'static str) {
    static RUNTIME: LazyLock<Library> = LazyLock::new(|| {
        let file = if OPTIONS.backend == Backend::Hip { "libamdhip64.so" } else { "libcuda.so.1" };
        // SAFETY: the vendors' runtimes are made to be loaded so.
        unsafe { Library::new(file) }.expect("loading the GPU runtime")
    });
    (&RUNTIME, if OPTIONS.backend == Backend::Hip { hip } else { cuda })
}

/// The stand-in for HIP does not. Its device memory is among the process's mappings.
pub(crate) fn reports_free_memory() -> bool {
    let (runtime, name) = find("cuMemGetInfo_v2", "hipMemGetInfo");
    // SAFETY: the symbol is not used.
    unsafe { runtime.get::<Ptr>(name) }.is_ok()
}

super::dynamic! {
    find;
    fn cuInit(flags: c_uint) -> Status = "hipInit";
    fn cuDriverGetVersion(version: *mut c_int) -> Status = "hipDriverGetVersion";
    fn cuDeviceGetCount(count: *mut c_int) -> Status = "hipGetDeviceCount";
    fn cuDevicePrimaryCtxRetain(context: *mut Ptr, device: c_int) -> Status
        = "hipDevicePrimaryCtxRetain";
    fn cuCtxSetCurrent(context: Ptr) -> Status = "hipCtxSetCurrent";
    fn cuCtxGetDevice(device: *mut c_int) -> Status = "hipGetDevice";
    fn hipSetDevice(device: c_int) -> Status = "hipSetDevice";

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) -> Status = "hipMemGetInfo";
    fn cuMemAlloc_v2(at: *mut Ptr, bytes: usize) -> Status = "hipMalloc";
    fn cuMemAllocManaged(at: *mut Ptr, bytes: usize, flags: c_uint) -> Status = "hipMallocManaged";
    fn cuMemFree_v2(at: Ptr) -> Status = "hipFree";
    fn cuMemHostAlloc(at: *mut Ptr, bytes: usize, flags: c_uint) -> Status = "hipHostMalloc";
    fn cuMemFreeHost(at: Ptr) -> Status = "hipHostFree";
    fn cuMemcpyHtoDAsync_v2(to: Ptr, from: *const u8, bytes: usize, stream: Ptr) -> Status
        = "hipMemcpyHtoDAsync";
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: Ptr, bytes: usize, stream: Ptr) -> Status
        = "hipMemcpyDtoHAsync";
    fn cuMemcpyDtoDAsync_v2(to: Ptr, from: Ptr, bytes: usize, stream: Ptr) -> Status
        = "hipMemcpyDtoDAsync";

    fn cuMemAddressReserve(at: *mut Ptr, bytes: usize, alignment: usize, hint: Ptr, flags: u64)
        -> Status = "hipMemAddressReserve";
    fn cuMemAddressFree(at: Ptr, bytes: usize) -> Status = "hipMemAddressFree";
    fn cuMemCreate(handle: *mut Ptr, bytes: usize, properties: &AllocationProperties, flags: u64)
        -> Status = "hipMemCreate";
    fn cuMemRelease(handle: Ptr) -> Status = "hipMemRelease";
    fn cuMemMap(at: Ptr, bytes: usize, offset: usize, handle: Ptr, flags: u64) -> Status
        = "hipMemMap";
    fn cuMemUnmap(at: Ptr, bytes: usize) -> Status = "hipMemUnmap";
    fn cuMemSetAccess(at: Ptr, bytes: usize, access: &Access, count: usize) -> Status
        = "hipMemSetAccess";

    fn cuStreamCreate(stream: *mut Ptr, flags: c_uint) -> Status = "hipStreamCreateWithFlags";
    fn cuStreamSynchronize(stream: Ptr) -> Status = "hipStreamSynchronize";
    fn cuStreamDestroy_v2(stream: Ptr) -> Status = "hipStreamDestroy";
    fn cuStreamBeginCapture_v2(stream: Ptr, mode: c_int) -> Status = "hipStreamBeginCapture";
    fn cuStreamEndCapture(stream: Ptr, graph: *mut Ptr) -> Status = "hipStreamEndCapture";
    fn cuGraphInstantiateWithFlags(executable: *mut Ptr, graph: Ptr, flags: u64) -> Status
        = "hipGraphInstantiateWithFlags";
    fn cuGraphLaunch(executable: Ptr, stream: Ptr) -> Status = "hipGraphLaunch";
    fn cuGraphExecDestroy(executable: Ptr) -> Status = "hipGraphExecDestroy";
    fn cuGraphDestroy(graph: Ptr) -> Status = "hipGraphDestroy";
}
