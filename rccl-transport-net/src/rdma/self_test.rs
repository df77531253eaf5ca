//! Finds out whether a NIC really reaches a GPU's memory.
//!
//! Registration alone proves little: PCIe access control or an IOMMU can drop the traffic later.

use std::thread;
use std::time::{Duration, Instant};

use rccl_device::Device;
use rccl_device::link::{Error, Memory, Span};

use super::ring::Ring;
use super::{Fabric, PIECE};
use crate::error::{LinkResult, failed};
use crate::switchboard::Half;

const PATIENCE: Duration = Duration::from_secs(10);

/// Sends the start of `memory` to the range after it, out through `nic` and back in.
///
/// # Safety
/// `memory` is `device`'s, has at least two bytes, and is not otherwise in use.
pub(crate) unsafe fn self_test(
    fabric: &dyn Fabric,
    nic: usize,
    device: &dyn Device,
    memory: &Memory,
) -> LinkResult<()> {
    let (address, bytes) = (memory.span.address, PIECE.min(memory.span.bytes / 2));
    let spans = [Span { address, bytes }, Span { address: address + bytes, bytes }];
    let pattern = (0..bytes).map(|index| (index % 251) as u8 + 1);
    let mut image: Vec<_> = pattern.chain(vec![0; bytes]).collect();
    // SAFETY: the image is no longer than the memory.
    unsafe { device.copy(address, image.as_ptr() as usize, image.len()) }
        .map_err(failed("write the test's pattern"))?;

    let mut sending = fabric.open(nic, Half::Sending, 0)?;
    let mut receiving = fabric.open(nic, Half::Receiving, 0)?;
    sending.meet(&receiving.card())?;
    receiving.meet(&sending.card())?;
    let mut rings =
        [Ring::new(sending, Half::Sending, 0), Ring::new(receiving, Half::Receiving, 0)];
    repeat(&mut rings, Ring::connect)?;
    for (ring, span) in rings.iter_mut().zip(spans) {
        // SAFETY: the memory outlives the rings, and holds the span.
        unsafe {
            ring.register(memory.clone())?;
            ring.push_in_place(span);
        }
    }
    repeat(&mut rings, |ring| ring.drive() || ring.front().is_some())?;

    // SAFETY: as above.
    unsafe { device.copy(image.as_mut_ptr() as usize, address, image.len()) }
        .map_err(failed("read the test's result"))?;
    if image[..bytes] == image[bytes..] {
        return Ok(());
    }
    Err(Error::Failed("the NIC reported success, but the bytes did not arrive".to_owned()))
}

/// Calls `step` on both rings until it is true of both.
fn repeat(rings: &mut [Ring; 2], step: fn(&mut Ring) -> bool) -> LinkResult<()> {
    let began = Instant::now();
    while rings.each_mut().map(step) != [true; 2] {
        if let Some(error) = rings.iter().find_map(|ring| ring.failure.clone()) {
            return Err(error);
        } else if began.elapsed() > PATIENCE {
            return Err(Error::Failed(format!("the NIC did not reach itself in {PATIENCE:?}")));
        }
        thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}
