//! Devices, streams and graphs. The host has one device, and takes its streams from the library.

use std::ffi::c_int;
use std::ptr;

use super::abi::{self, Code, Ptr};
use super::gpu;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Backend {
    Host,
    Cuda,
    Hip,
}

impl Backend {
    /// Its value for `RCCL_BACKEND`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
        }
    }

    pub(crate) fn is_gpu(self) -> bool {
        self != Self::Host
    }

    /// Whether it is HIP from before the release whose driver reports `version`.
    pub(crate) fn is_hip_before(self, version: c_int) -> bool {
        let mut found = version;
        if self == Self::Hip {
            // SAFETY: the output is valid for the write.
            unsafe { gpu::cuDriverGetVersion(&mut found) }
                .expect("asking for the driver's version");
        }
        found < version
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Device {
    backend: Backend,
    pub(crate) ordinal: c_int,
    /// CUDA's primary context, which is kept until the process ends.
    context: Ptr,
}

impl Device {
    pub(crate) const HOST: Self =
        Self { backend: Backend::Host, ordinal: 0, context: ptr::null_mut() };

    /// Deals the GPUs to the ranks in turn.
    pub(crate) fn for_rank(backend: Backend, rank: usize) -> Self {
        if !backend.is_gpu() {
            return Self::HOST;
        }
        let (mut count, mut context) = (0, ptr::null_mut());
        // SAFETY: each output is valid for its write.
        unsafe {
            gpu::cuInit(0).expect("initialising");
            gpu::cuDeviceGetCount(&mut count).expect("counting devices");
            let ordinal = rank as c_int % count;
            if backend == Backend::Cuda {
                gpu::cuDevicePrimaryCtxRetain(&mut context, ordinal).expect("creating a context");
            }
            Self { backend, ordinal, context }
        }
    }

    pub(crate) fn is_gpu(self) -> bool {
        self.backend.is_gpu()
    }

    pub(crate) fn make_current(self) {
        // SAFETY: the context is retained, and the ordinal exists.
        unsafe {
            match self.backend {
                Backend::Host => {}
                Backend::Cuda => gpu::cuCtxSetCurrent(self.context).expect("choosing a context"),
                Backend::Hip => gpu::hipSetDevice(self.ordinal).expect("choosing a device"),
            }
        }
    }

    /// The bytes that all processes hold on this GPU. The host's are 0.
    pub(crate) fn used_memory(self) -> usize {
        let (mut free, mut total) = (0, 0);
        if self.is_gpu() && gpu::reports_free_memory() {
            self.make_current();
            // SAFETY: each output is valid for its write.
            unsafe { gpu::cuMemGetInfo_v2(&mut free, &mut total) }.expect("asking for free memory");
        }
        total - free
    }

    pub(crate) fn is_current(self) -> bool {
        let mut current = self.ordinal;
        if self.is_gpu() {
            // SAFETY: `current` is valid for the write.
            unsafe { gpu::cuCtxGetDevice(&mut current) }.expect("asking for the current device");
        }
        current == self.ordinal
    }
}

pub(crate) struct Stream {
    device: Device,
    raw: Ptr,
}

impl Stream {
    /// A stream that doesn't wait for the null stream.
    pub(crate) fn new(device: Device) -> Self {
        const NON_BLOCKING: u32 = 1;
        let mut stream = Self::null(device);
        device.make_current();
        // SAFETY: the output is valid for the write.
        unsafe {
            match device.is_gpu() {
                true => gpu::cuStreamCreate(&mut stream.raw, NON_BLOCKING).expect("a new stream"),
                false => abi::rcclStreamCreate(&mut stream.raw).expect("rcclStreamCreate"),
            }
        }
        stream
    }

    pub(crate) fn null(device: Device) -> Self {
        Self { device, raw: ptr::null_mut() }
    }

    pub(crate) fn device(&self) -> Device {
        self.device
    }

    pub(crate) fn raw(&self) -> Ptr {
        self.raw
    }

    #[track_caller]
    pub(crate) fn wait(&self) {
        self.try_wait().expect("rcclStreamSynchronize");
    }

    /// Only a stream of the host can tell that its work has failed.
    #[track_caller]
    pub(crate) fn try_wait(&self) -> Code {
        self.device.make_current();
        // SAFETY: the stream is live.
        unsafe {
            if self.device.is_gpu() {
                gpu::cuStreamSynchronize(self.raw).expect("waiting for a stream");
            } else if !self.raw.is_null() {
                return abi::rcclStreamSynchronize(self.raw);
            }
        }
        Code::SUCCESS
    }

    /// Records what `calls` puts on this stream, in the mode that forbids most.
    pub(crate) fn capture(&self, calls: impl FnOnce()) -> Graph {
        const GLOBAL_MODE: c_int = 0;
        let (mut graph, mut executable) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is live.
        unsafe { gpu::cuStreamBeginCapture_v2(self.raw, GLOBAL_MODE) }.expect("starting capture");
        calls();
        // SAFETY: the outputs are valid for their writes; an executable may outlive its graph.
        unsafe {
            gpu::cuStreamEndCapture(self.raw, &mut graph).expect("ending capture");
            gpu::cuGraphInstantiateWithFlags(&mut executable, graph, 0).expect("instantiating");
            gpu::cuGraphDestroy(graph).expect("destroying a graph");
        }
        Graph(executable)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            self.device.make_current();
            // SAFETY: the stream is live, and this is its last use.
            unsafe {
                match self.device.is_gpu() {
                    true => gpu::cuStreamDestroy_v2(self.raw).expect("destroying a stream"),
                    false => abi::rcclStreamDestroy(self.raw).expect("rcclStreamDestroy"),
                }
            }
        }
    }
}

pub(crate) struct Graph(Ptr);

impl Graph {
    pub(crate) fn replay(&self, stream: &Stream) {
        // SAFETY: both handles are live.
        unsafe { gpu::cuGraphLaunch(self.0, stream.raw) }.expect("launching a graph");
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is live, and this is its last use.
        unsafe { gpu::cuGraphExecDestroy(self.0) }.expect("destroying a graph");
    }
}
