//! Sharing by `hipIpcMemHandle_t`. Such a handle cannot be opened in the process that made it, and
//! its memory must not be freed while another process has it open.

use std::ffi::{c_int, c_uint};
use std::hash::{BuildHasher, RandomState};
use std::process;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};

use super::Hip;
use super::api::{self, IpcHandle};
use super::lease::{Lease, Lender};
use crate::gpu::Gpu;
use crate::gpu::api::call;
use crate::gpu::vendor::Vendor;
use crate::{Error, Handle, Region, Result};

/// The runtime cuts smaller allocations from a common block, all of which a handle would expose.
const BLOCK_BYTES: usize = 2 << 20;

/// A handle's message. Its descriptor is for a [`Lease`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Message {
    ipc: [u8; 64],
    bytes: usize,
    /// The owner, and its number for the device and address for the memory.
    process: u64,
    device: usize,
    address: usize,
}

/// Unlike a process id, it differs between containers.
fn this_process() -> u64 {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEYS.hash_one(process::id())
}

impl Hip {
    /// Allocates with `hipExtMallocWithFlags` on `gpu`, which is current.
    pub(super) fn export(
        &'static self,
        gpu: &'static Gpu,
        bytes: usize,
        flags: c_uint,
    ) -> Result<(Region, Handle)> {
        // A size that overflows is left for the runtime to refuse.
        let rounded = bytes.max(1).checked_next_multiple_of(BLOCK_BYTES).unwrap_or(bytes);
        let (mut address, mut ipc) = (0, IpcHandle([0; 64]));
        // SAFETY: the outputs are locals, and the memory is freed once, after the last lease.
        let memory = unsafe {
            call!(self, self.own.allocate, &mut address, rounded, flags)?;
            let memory = gpu.on_drop(move || call!(self, self.api.free, address));
            call!(self, self.own.ipc_export, &mut ipc, address)?;
            memory
        };
        let (lender, descriptor) = Lender::new(memory)?;
        let (process, device) = (this_process(), gpu.info.index as usize);
        let message = Message { ipc: ipc.0, bytes, process, device, address };
        let message = bytemuck::bytes_of(&message).to_vec();
        Ok((Region::new(address, bytes, lender), Handle { message, descriptor: Some(descriptor) }))
    }

    /// Maps what [`Self::export`] made for `gpu`, which is current.
    pub(super) fn import(&'static self, gpu: &'static Gpu, handle: &Handle) -> Result<Region> {
        let message = bytemuck::try_pod_read_unaligned::<Message>(&handle.message);
        let (Ok(message), Some(descriptor)) = (message, &handle.descriptor) else {
            return Err(Error::BadHandle("it is not one of HIP's"));
        };
        let lease = Lease::take(descriptor)?;
        if message.process == this_process() {
            if message.device != gpu.info.index as usize {
                self.enable_peer_access(message.device as c_int)?;
            }
            return Ok(Region::new(message.address, message.bytes, lease));
        }
        let (mut address, ipc) = (0, IpcHandle(message.ipc));
        // SAFETY: the lease keeps the owner from freeing until the mapping is closed, once.
        let mapping = unsafe {
            call!(self, self.own.ipc_open, &mut address, ipc, api::IPC_LAZY_PEER_ACCESS)?;
            gpu.on_drop(move || {
                let _until_closed = lease;
                call!(self, self.own.ipc_close, address)
            })
        };
        Ok(Region::new(address, message.bytes, mapping))
    }

    /// It is never disabled, since the user may rely on it too.
    fn enable_peer_access(&self, peer: c_int) -> Result<()> {
        // SAFETY: it takes plain numbers.
        match unsafe { call!(self, self.own.enable_peer_access, peer, 0) } {
            Err(Error::Runtime { code: api::ERROR_PEER_ACCESS_ALREADY_ENABLED, .. }) => Ok(()),
            enabled => enabled,
        }
    }
}
