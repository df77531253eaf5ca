//! Sharing by IPC handle, for memory that did not come from the virtual-memory calls. Such a handle
//! cannot be opened in the process that made it, and its memory must not be freed while another
//! process has it open.

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::process;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};

use super::Gpu;
use super::api::{self, IpcHandle, call};
use super::lease::{Lease, Leases};
use crate::{Error, Handle, Region, Result};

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

/// A handle to the allocation at `address` on `gpu`, which is current, and who is using it.
///
/// # Safety
/// The allocation lives until the leases have ended.
pub(super) unsafe fn export(gpu: &Gpu, address: usize, bytes: usize) -> Result<(Leases, Handle)> {
    let mut ipc = IpcHandle([0; 64]);
    // SAFETY: the caller's contract; the output is a local.
    unsafe { call!(gpu.vendor, gpu.api().ipc_export, &mut ipc, address)? };
    let (leases, descriptor) = Leases::new()?;
    let (process, device) = (this_process(), gpu.info.index as usize);
    let message =
        bytemuck::bytes_of(&Message { ipc: ipc.0, bytes, process, device, address }).to_vec();
    Ok((leases, Handle { message, descriptor: Some(descriptor) }))
}

/// Maps what [`export`] made for `gpu`, which is current.
pub(super) fn import(gpu: &'static Gpu, handle: &Handle) -> Result<Region> {
    let (vendor, api) = (gpu.vendor, gpu.api());
    let message = bytemuck::try_pod_read_unaligned::<Message>(&handle.message);
    let (Ok(message), Some(descriptor)) = (message, &handle.descriptor) else {
        return Err(Error::BadHandle("it is not a GPU's"));
    };
    let lease = Lease::take(descriptor)?;
    if message.process == this_process() {
        gpu.reach(message.device as c_int)?;
        return Ok(Region::new(message.address, message.bytes, lease));
    }
    let (mut address, ipc) = (0, IpcHandle(message.ipc));
    // SAFETY: the lease keeps the owner from freeing until the mapping is closed, once.
    let mapping = unsafe {
        call!(vendor, api.ipc_open, &mut address, ipc, api::IPC_LAZY_PEER_ACCESS)?;
        gpu.on_drop(move || {
            let _until_closed = lease;
            call!(vendor, api.ipc_close, address)
        })
    };
    Ok(Region::new(address, message.bytes, mapping))
}
