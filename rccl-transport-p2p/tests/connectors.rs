//! The P2P transport on its own, on the host.

#[path = "../../rccl-transport-shm/tests/connectors/contract.rs"]
mod contract;

use rccl_device::{Device, Handle, Region};
use rccl_transport_p2p::{Beacon, PeerMemory, RecvConnector, SendConnector};

/// A user's buffer in the memory of `device`.
fn registered(device: &dyn Device, bytes: usize) -> (Region, Handle) {
    device.allocate_buffer(bytes).unwrap()
}

#[test]
fn a_probed_peers_buffer_is_read_and_a_bad_address_is_an_error() {
    let beacon = Beacon::new().unwrap();
    let Some(peer) = PeerMemory::probe(&beacon.card()) else {
        return eprintln!("not run: process_vm_readv is forbidden here");
    };
    let (theirs, mut ours) = (Vec::from_iter((0..135_168).map(|i| (i % 251) as u8)), [0; 135_168]);
    // SAFETY: `ours` has room for each read.
    unsafe {
        peer.read(ours.as_mut_ptr(), theirs.as_ptr() as usize, ours.len()).unwrap();
        assert!(peer.read(ours.as_mut_ptr(), 8, 1).is_err());
    }
    assert!(ours[..] == theirs);
}

#[test]
fn a_process_that_lacks_the_token_is_not_taken_for_the_peer() {
    let beacon = Beacon::new().unwrap();
    let mut card = beacon.card();
    card[31] ^= 1;
    assert_eq!(PeerMemory::probe(&card), None);
}
