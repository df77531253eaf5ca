//! Loading and launching kernels.

use std::ffi::{CStr, c_int};

use super::api::{Opaque, call};
use super::{Current, Stream};
use crate::Result;

/// A loaded image. It is never unloaded, since a captured graph may hold its kernels.
#[derive(Clone, Copy, Debug)]
pub struct Module(Opaque);

/// A kernel that is resident on its GPU.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub(super) function: Opaque,
    pub(super) starts_early: bool,
    /// How many of its largest blocks one compute unit can run at once.
    pub blocks_per_unit: usize,
}

/// One launch of a kernel whose only parameter is a structure.
///
/// From sm_90 on it may start before the previous kernel has ended, and has to wait for that itself.
#[derive(Debug)]
pub struct Launch<'a> {
    /// What to run.
    pub kernel: Kernel,
    /// The size of the grid.
    pub blocks: u32,
    /// The size of a block.
    pub threads: u32,
    /// The structure's bytes.
    pub arguments: &'a [u8],
}

impl Current {
    /// Loads a code object, a cubin or NUL-terminated PTX.
    ///
    /// # Safety
    /// `image` is well formed: runtimes take no length.
    pub unsafe fn load(&self, image: &'static [u8]) -> Result<Module> {
        let mut module = 0;
        // SAFETY: the caller's contract; the output is a local.
        unsafe {
            call!(self.gpu.vendor, self.gpu.api().module_load, &mut module, image.as_ptr().cast())?
        };
        Ok(Module(module))
    }

    /// Finds a kernel for blocks of up to `threads`. Asking for its occupancy also loads it now: a
    /// lazy load at the first launch could wait for a kernel that waits for that launch.
    pub fn kernel(&self, module: Module, name: &CStr, threads: u32) -> Result<Kernel> {
        let (vendor, api) = (self.gpu.vendor, self.gpu.api());
        let (mut function, mut blocks) = (0, 0);
        // SAFETY: modules are never unloaded; the outputs are locals.
        unsafe {
            call!(vendor, api.module_function, &mut function, module.0, name.as_ptr())?;
            call!(vendor, api.occupancy, &mut blocks, function, threads as c_int, 0)?;
        }
        let starts_early = vendor.starts_early(function)?;
        Ok(Kernel { function, starts_early, blocks_per_unit: blocks as usize })
    }

    /// Enqueues a kernel.
    ///
    /// # Safety
    /// The arguments have the kernel's layout, and what they point to stays valid until it has
    /// run. `stream` is live, and it and the kernel belong to this GPU.
    pub unsafe fn launch(&self, launch: &Launch<'_>, stream: Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.gpu.vendor.launch(launch, stream) }
    }
}
