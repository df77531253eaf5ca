//! What RDMA networks must do with a GPU's memory. The host's stands in for it.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rccl_device::Host;
use rccl_device::link::{Memory, Message, Place};
use rccl_transport_net::Result;

use crate::pair::{Pair, finish, pattern, span};

fn place(in_gpu: bool) -> Place {
    if in_gpu { Place::Gpu { dma_buf: None } } else { Place::Host }
}

pub(crate) fn self_test(pair: &Pair, rail: u32, dma_buf: Option<OwnedFd>) -> Result<()> {
    let mut bytes = vec![0; 8192];
    let memory =
        Memory { span: span(&mut bytes), place: Place::Gpu { dma_buf: dma_buf.map(Arc::new) } };
    // SAFETY: the memory is the host's, and ours.
    unsafe { pair.0[0].test_gpu_access(rail, &Host, &memory) }
}

pub(crate) fn either_end_may_be_a_gpu(pair: &Pair) {
    let sizes = [1, 0, 100, 8192, 600_000, 7];
    for (ends, channel) in [[true, true], [true, false], [false, true]].into_iter().zip(0..) {
        let total = sizes.iter().sum();
        let (mut sent, mut received) = (pattern(total, 2), vec![0; total]);
        let (mut sender, mut receiver) = pair.link(0, channel);
        let mut start = 0;
        // SAFETY: the buffers outlive the connectors.
        unsafe {
            sender.register(Memory { span: span(&mut sent), place: place(ends[0]) });
            if ends[1] {
                receiver.register(Memory { span: span(&mut received), place: place(true) });
            }
            for bytes in sizes {
                sender.send([9; 4], &[span(&mut sent[start..][..bytes])]);
                receiver.receive(&[span(&mut received[start..][..bytes])]);
                start += bytes;
            }
        }
        let finished =
            finish([(&mut *sender, sizes.len()), (&mut *receiver, sizes.len())]).unwrap();
        assert_eq!(finished[1], sizes.map(|bytes| Message { tag: [9; 4], bytes }));
        assert!(sent == received, "{ends:?}");
    }
}

pub(crate) fn the_cpu_never_copies_for_a_gpu(pair: &Pair) {
    let mut sent = pattern(200, 0);
    let (mut sender, mut receiver) = pair.link(1, 0);
    let (first, second) = sent.split_at_mut(100);
    // SAFETY: the buffer outlives the connectors.
    unsafe {
        sender.register(Memory { span: span(first), place: place(true) });
        sender.send([0; 4], &[span(first), span(second)]);
    }
    let refusal = finish([(&mut *sender, 1), (&mut *receiver, 0)]).unwrap_err();
    assert!(refusal.to_string().contains("one part of registered memory"), "{refusal}");
}
