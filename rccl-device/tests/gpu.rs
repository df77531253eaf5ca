//! The GPU layer on whatever runtime finds a device: a real one, or the stand-in for HIP.

use std::thread;
use std::time::Duration;

use rccl_device::gpu::WordOperation::{WaitAtLeast, WaitEqual, Write};
use rccl_device::gpu::{Allocation, BatchedCopy, OwnedStream, Runtime, WordOperation};
use rccl_device::{Device, Gpu, Host, Region, retire};

const MIB: usize = 1 << 20;

/// The first device and the last, which may be the same.
fn gpus() -> Option<(&'static Runtime, [&'static Gpu; 2])> {
    let Some(runtime) = Runtime::find().unwrap() else {
        eprintln!("not run: needs a GPU, or `cargo xtask stand-in`");
        return None;
    };
    Some((runtime, [0, runtime.device_count() - 1].map(|index| runtime.device(index).unwrap())))
}

fn write(gpu: &'static Gpu, address: usize, words: &[u64]) {
    // SAFETY: the tests stay within their regions.
    unsafe { gpu.copy(address, words.as_ptr() as usize, size_of_val(words)) }.unwrap();
}

fn read<const WORDS: usize>(gpu: &'static Gpu, address: usize) -> [u64; WORDS] {
    let mut words = [0; WORDS];
    // SAFETY: the tests stay within their regions.
    unsafe { gpu.copy(words.as_mut_ptr() as usize, address, 8 * WORDS) }.unwrap();
    words
}

fn stream(gpu: &'static Gpu) -> OwnedStream {
    gpu.enter().unwrap().create_stream().unwrap()
}

fn enqueue(gpu: &'static Gpu, stream: &OwnedStream, operations: &[WordOperation]) {
    // SAFETY: each test waits for its streams before it drops its regions.
    unsafe { gpu.enter().unwrap().word_batch(operations, stream.handle()) }.unwrap();
}

#[test]
fn a_batch_makes_all_its_copies_and_skips_empty_ones() {
    let Some((runtime, [gpu, _])) = gpus() else { return };
    if !runtime.has_batched_copies() {
        return eprintln!(
            "not run: driver {} has no batched copies",
            runtime.driver_version().unwrap()
        );
    }
    let (region, stream) = (gpu.allocate(64).unwrap(), stream(gpu));
    let at = |word: usize| region.address() + 8 * word;
    write(gpu, at(0), &[1, 2, 3]);
    let copies = [(7, 0, 8), (3, 0, 0), (4, 1, 16)];
    let copies = copies.map(|(to, from, bytes)| BatchedCopy { to: at(to), from: at(from), bytes });
    // SAFETY: the ranges are disjoint parts of the region.
    unsafe { gpu.enter().unwrap().copy_batch(&copies, stream.handle()) }.unwrap();
    stream.synchronize().unwrap();
    assert_eq!(read(gpu, at(0)), [1, 2, 3, 0, 2, 3, 0, 1]);
}

#[test]
fn a_stream_waits_for_a_word_also_in_a_replay() {
    let Some((_, [gpu, _])) = gpus() else { return };
    let (region, _) = gpu.allocate_shared(16).unwrap();
    let (gate, done, stream) = (region.address(), region.address() + 8, stream(gpu));
    let value = 1 << 40;
    let waits = [
        (WaitAtLeast { address: gate, value }, value + 1),
        (WaitEqual { address: gate, value }, value),
    ];
    for (wait, opening) in waits {
        let operations = [wait, Write { address: done, value: 7 }];
        let (graph, ()) = stream.capture(|| enqueue(gpu, &stream, &operations)).unwrap();
        for is_replay in [false, true] {
            write(gpu, gate, &[value - 1, 0]);
            match is_replay {
                // SAFETY: the region outlives the wait below.
                true => unsafe { graph.replay(&stream) }.unwrap(),
                false => enqueue(gpu, &stream, &operations),
            }
            thread::sleep(Duration::from_millis(10));
            let before = read(gpu, done);
            write(gpu, gate, &[opening]);
            stream.synchronize().unwrap();
            assert_eq!((before, read(gpu, done)), ([0], [7]), "{wait:?}");
        }
    }
}

#[test]
fn a_batch_of_words_may_be_longer_than_the_runtime_takes() {
    let Some((_, [gpu, _])) = gpus() else { return };
    let (region, stream) = (gpu.allocate(8 * 600).unwrap(), stream(gpu));
    let store = |index: usize| Write { address: region.address() + 8 * index, value: index as u64 };
    enqueue(gpu, &stream, &Vec::from_iter((0..600).map(store)));
    stream.synchronize().unwrap();
    assert_eq!(read::<600>(gpu, region.address()), std::array::from_fn(|index| index as u64));
}

fn allocation(gpu: &'static Gpu, region: &Region) -> Allocation {
    gpu.allocation(region.address() + region.bytes() - 1).unwrap().expect("device memory")
}

#[test]
fn an_allocation_is_found_by_any_address_and_never_taken_for_an_earlier_one() {
    let Some((_, [gpu, _])) = gpus() else { return };
    let ids = [0, 1].map(|_| {
        let region = gpu.allocate(4 * MIB).unwrap();
        let Allocation { start, bytes, id } = allocation(gpu, &region);
        assert_eq!((start, bytes), (region.address(), 4 * MIB));
        drop(region);
        retire::flush(Duration::from_secs(10));
        id
    });
    assert_ne!(ids[0], ids[1]);
    let pinned = gpu.map_host(Host.allocate_shared(4096).unwrap().0).unwrap();
    for address in [pinned.address(), ids.as_ptr() as usize] {
        assert_eq!(gpu.allocation(address).unwrap(), None);
    }
}

#[test]
fn exported_memory_is_shared_until_it_is_recalled() {
    let Some((_, [owner, peer])) = gpus() else { return };
    for region in [owner.allocate(2 * MIB).unwrap(), owner.allocate_buffer(2 * MIB).unwrap().0] {
        // SAFETY: the region outlives the recall.
        let export = unsafe { owner.export(&allocation(owner, &region)) }.unwrap();
        let opened = peer.open(&export.handle).unwrap();
        write(peer, opened.address() + MIB, &[42]);
        assert_eq!(read(owner, region.address() + MIB), [42]);
        assert_eq!(export.try_recall(), export.outlives_its_owner());
        drop(opened);
        assert!(export.try_recall());
        assert_eq!(peer.open(&export.handle).is_ok(), export.outlives_its_owner());
    }
}
