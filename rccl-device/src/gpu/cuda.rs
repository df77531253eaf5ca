//! NVIDIA's driver API, 12.0 and later. Work runs in each device's primary context, which is the
//! one that the CUDA runtime and the frameworks above it use.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use libloading::os::unix::Library;

use super::api::{self, Api, Batches, Opaque, Symbol, call, table};
use super::vendor::{Description, Sharing, Vendor};
use super::{Gpu, Launch, Stream, vmm};
use crate::{Backend, Handle, Region, Result};

pub(super) const LIBRARIES: &[&str] = &["libcuda.so.1"];

const ATTRIBUTE_MULTIPROCESSORS: c_int = 16;
const ATTRIBUTE_CAPABILITY_MAJOR: c_int = 75;
const ATTRIBUTE_CAPABILITY_MINOR: c_int = 76;
const FUNCTION_PTX_TARGET: c_int = 5;
const LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION: c_int = 6;

/// `CUlaunchAttribute`.
#[repr(C)]
pub(super) struct LaunchAttribute {
    id: c_int,
    value: [u64; 8],
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Opaque,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
}

table!(Own {
    error_text(c_int, *mut *const c_char) = cuGetErrorString;
    primary_context(*mut Opaque, c_int) = cuDevicePrimaryCtxRetain;
    get_context(*mut Opaque) = cuCtxGetCurrent;
    set_context(Opaque) = cuCtxSetCurrent;
    context_device(*mut c_int) = cuCtxGetDevice;
    enable_peer_access(Opaque, c_uint) = cuCtxEnablePeerAccess;
    stream_id(Opaque, *mut u64) = cuStreamGetId;
    function_attribute(*mut c_int, c_int, Opaque) = cuFuncGetAttribute;
    launch(*const LaunchConfig, Opaque, *const *const c_void, *const *const c_void) = cuLaunchKernelEx;
    copy(usize, usize, usize, Opaque) = cuMemcpyAsync;
});

pub(super) struct Cuda {
    api: Api,
    batches: Batches,
    own: Own,
}

impl Cuda {
    pub(super) fn new(library: &'static Library) -> Result<Self> {
        let backend = Backend::Cuda;
        let batches = Batches::find(library, backend);
        Ok(Self { api: Api::find(library, backend)?, batches, own: Own::find(library, backend)? })
    }

    fn current_context(&self) -> Result<Opaque> {
        let mut context = 0;
        // SAFETY: the output is a local.
        unsafe { call!(self, self.own.get_context, &mut context)? };
        Ok(context)
    }
}

impl Vendor for Cuda {
    fn api(&self) -> &Api {
        &self.api
    }

    fn batches(&self) -> &Batches {
        &self.batches
    }

    fn version(&self) -> Result<String> {
        let mut version = 0;
        // SAFETY: the output is a local.
        unsafe { call!(self, self.api.version, &mut version)? };
        Ok(format!("CUDA {}.{}", version / 1000, version / 10 % 100))
    }

    fn explain(&self, code: c_int) -> String {
        let mut text = ptr::null();
        // SAFETY: on success the driver points the local at a static C string.
        unsafe {
            match (self.own.error_text.function)(code, &mut text) {
                0 => CStr::from_ptr(text).to_string_lossy().into_owned(),
                _ => "unknown".to_owned(),
            }
        }
    }

    fn describe(&self, index: c_int) -> Result<Description> {
        let major = self.attribute(ATTRIBUTE_CAPABILITY_MAJOR, index)?;
        let minor = self.attribute(ATTRIBUTE_CAPABILITY_MINOR, index)?;
        Ok(Description {
            architecture: format!("sm_{major}{minor}"),
            compute_units: self.attribute(ATTRIBUTE_MULTIPROCESSORS, index)? as usize,
        })
    }

    fn current_device(&self) -> Result<c_int> {
        let mut index = 0;
        if self.current_context()? != 0 {
            // SAFETY: the output is a local.
            unsafe { call!(self, self.own.context_device, &mut index)? };
        }
        Ok(index)
    }

    fn context(&self, index: c_int) -> Result<Opaque> {
        let mut context = 0;
        // SAFETY: the output is a local. The reference is held for the life of the process.
        unsafe { call!(self, self.own.primary_context, &mut context, index)? };
        Ok(context)
    }

    fn switch(&self, context: Opaque) -> Result<Opaque> {
        let previous = self.current_context()?;
        if previous != context {
            // SAFETY: a retained primary context, or what was current on this thread before.
            unsafe { call!(self, self.own.set_context, context)? };
        }
        Ok(previous)
    }

    unsafe fn stream_id(&self, stream: Stream) -> Result<Option<u64>> {
        let mut id = 0;
        // SAFETY: the caller vouches for the stream; the output is a local.
        unsafe { call!(self, self.own.stream_id, stream.0, &mut id)? };
        Ok(Some(id))
    }

    fn starts_early(&self, function: Opaque) -> Result<bool> {
        let mut target = 0;
        // SAFETY: modules are never unloaded; the output is a local.
        unsafe {
            call!(self, self.own.function_attribute, &mut target, FUNCTION_PTX_TARGET, function)?
        };
        Ok(target >= 90)
    }

    unsafe fn launch(&self, launch: &Launch<'_>, stream: Stream) -> Result<()> {
        let early = LaunchAttribute {
            id: LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION,
            value: [1, 0, 0, 0, 0, 0, 0, 0],
        };
        let config = LaunchConfig {
            grid: [launch.blocks, 1, 1],
            block: [launch.threads, 1, 1],
            shared_bytes: 0,
            stream: stream.0,
            attributes: &early,
            attribute_count: launch.kernel.starts_early.into(),
        };
        let arguments = [launch.arguments.as_ptr().cast()];
        let kernel = launch.kernel.function;
        // SAFETY: the caller's contract; the driver copies the arguments before it returns.
        unsafe { call!(self, self.own.launch, &config, kernel, arguments.as_ptr(), ptr::null()) }
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's contract. Unified addressing tells host from device.
        unsafe { call!(self, self.own.copy, to, from, bytes, stream.0) }
    }

    fn allocate_shared(
        &self,
        gpu: &'static Gpu,
        bytes: usize,
        _: Sharing,
    ) -> Result<(Region, Handle)> {
        vmm::allocate(gpu, bytes, api::ALLOCATION_PINNED)
    }

    fn enable_peer_access(&self, peer: c_int) -> Result<()> {
        // SAFETY: a retained primary context.
        unsafe { call!(self, self.own.enable_peer_access, self.context(peer)?, 0) }
    }
}

#[cfg(feature = "check-bindings")]
mod bindings {
    use cudarc::driver::sys::CUdevice_attribute::*;
    use cudarc::driver::sys::*;

    use super::*;
    use crate::gpu::bindings::{same, same_offsets};

    same! {
        ATTRIBUTE_MULTIPROCESSORS = CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        ATTRIBUTE_CAPABILITY_MAJOR = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        ATTRIBUTE_CAPABILITY_MINOR = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
        FUNCTION_PTX_TARGET = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION;
        LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION
            = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    }
    same_offsets!(LaunchAttribute = CUlaunchAttribute { id = id, value = value });
    same_offsets!(LaunchConfig = CUlaunchConfig {
        grid = gridDimX, block = blockDimX, shared_bytes = sharedMemBytes, stream = hStream,
        attributes = attrs, attribute_count = numAttrs
    });
}
