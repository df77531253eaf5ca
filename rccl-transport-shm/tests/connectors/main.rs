//! The SHM transport on its own, on the host.

mod contract;

use rccl_device::{Device, Handle, Host, Region};
use rccl_transport_shm::{RecvConnector, SendConnector};

/// A user's buffer in host memory, which `device` can address.
fn registered(device: &dyn Device, bytes: usize) -> (Region, Handle) {
    let (buffer, handle) = Host.allocate_buffer(bytes).unwrap();
    (device.map_host(buffer).unwrap(), handle)
}
