//! Modules and launches. A kernel of the real code object is run by its namesake in a build of the
//! same source for the host.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use libloading::os::unix::{Library, RTLD_NOW};

use crate::block::{Block, Enter};
use crate::call::{Error, Handle, Out, entry, list, require, undefined_if};
use crate::code_object::{self, Description};
use crate::device::{self, Device};
use crate::machine::MACHINE;
use crate::memory::memory;
use crate::stream::{enqueue, queues, working_device};
use crate::task::Work;

static HOST_BUILD: LazyLock<Library> = LazyLock::new(|| {
    let format = if MACHINE.chip.name == "gfx942" { "fnuz" } else { "ocp" };
    // SAFETY: the library has no initialisers.
    unsafe { Library::open(Some(format!("libkernels-{format}.so")), RTLD_NOW) }
        .expect("`cargo xtask stand-in` builds the kernels for the host")
});

/// It is never unloaded, so its handle is a reference.
struct Module(Vec<Function>);

struct Function {
    device: Device,
    description: Description,
}

/// Calls a kernel as if its structure had `BYTES` bytes. One of over 16 is passed in memory, where
/// a longer one starts at the same place.
///
/// # Safety
/// `kernel` takes a structure with which the `BYTES` at `arguments` start.
unsafe fn call_with<const BYTES: usize>(kernel: usize, arguments: *const u8) {
    #[repr(C, align(8))]
    struct Structure<const BYTES: usize>([u8; BYTES]);
    // SAFETY: the caller's contract.
    unsafe {
        let kernel = std::mem::transmute::<usize, unsafe extern "C" fn(Structure<BYTES>)>(kernel);
        kernel(arguments.cast::<Structure<BYTES>>().read_unaligned());
    }
}

impl Function {
    fn launch(&self, blocks: u32, threads: u32, arguments: &[u8]) -> Work {
        static LAUNCHES: AtomicUsize = AtomicUsize::new(0);
        // Every lane gets a copy, so it should be short.
        let (bytes, call): (_, unsafe fn(_, _)) = match arguments.len() {
            ..=256 => (256, call_with::<256>),
            257..=1280 => (1280, call_with::<1280>),
            _ => (4096, call_with::<4096>),
        };
        let mut arguments = arguments.to_vec();
        arguments.resize(bytes, 0);
        // SAFETY: the types are those of `emulator.cpp`.
        let (enter, kernel) = unsafe {
            let enter = *HOST_BUILD.get::<Enter>("emulator_enter").expect("emulator.cpp has it");
            let kernel = HOST_BUILD.get::<*const ()>(&self.description.name);
            (enter, *kernel.expect("both builds have the same kernels") as usize)
        };
        // A missing barrier shows in one of the two orders.
        let backwards = LAUNCHES.fetch_add(1, Ordering::Relaxed).count_ones() % 2 == 1;
        let run = move |index| {
            // SAFETY: `arguments` has `bytes`, and the launch's caller vouched for what they mean.
            let lane = || unsafe { call(kernel, arguments.as_ptr()) };
            Block { index: index as u32, threads, backwards }.run(enter, &lane);
        };
        Work { parts: blocks as usize, run: Arc::new(run) }
    }
}

entry! {
    fn hipModuleLoadData(module: Out<&'static Module>, image: *const u8) {
        queues().check_captures()?;
        // SAFETY: HIP's contract.
        let kernels = unsafe { code_object::kernels_of(image)? };
        let function = |description| Function { device: device::current(), description };
        module.set(Box::leak(Box::new(Module(kernels.into_iter().map(function).collect()))))
    }

    fn hipModuleGetFunction(out: Out<&'static Function>, module: &'static Module, name: *const c_char) {
        // SAFETY: HIP's contract.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let found = module.0.iter().find(|function| function.description.name == name);
        out.set(found.ok_or(Error::NotFound)?)
    }

    fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<c_int>, function: &Function, threads: c_int, _shared_bytes: usize,
    ) {
        blocks.set((threads as u32 <= function.description.most_threads).into())
    }

    fn hipModuleLaunchKernel(
        function: &Function,
        blocks: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        arguments: &*const u8,
        extra: usize,
    ) {
        let &Description { ref name, argument_bytes, most_threads } = &function.description;
        let (device, home) = (working_device(stream)?, function.device);
        undefined_if!(device != home, "runs {name} of device {home} on device {device}");
        let is_plain = [blocks_y, blocks_z, threads_y, threads_z] == [1; 4]
            && (shared_bytes, extra) == (0, 0)
            && (17..=4096).contains(&argument_bytes);
        undefined_if!(!is_plain, "plays only grids of one dimension, with one structure as argument");
        require(blocks > 0 && (1..=most_threads).contains(&threads), Error::InvalidValue)?;
        // SAFETY: HIP's contract.
        let arguments = unsafe { list(*arguments, argument_bytes) };
        memory().check_addresses_in(arguments, device);
        enqueue(stream, function.launch(blocks, threads, arguments))
    }
}
