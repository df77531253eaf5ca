//! Buffers that one rank registers by itself, and plain buffers within one process.

use std::ptr::null_mut;
use std::thread;
use std::time::Duration;

use super::windows::{ARENA, LARGE, LENT, READ, UNMAPS, has_virtual_memory, shareable};
use super::{MIB, expect_failure, tour};
use crate::case::{Call, Case, Staged, attempt, check};
use crate::harness::{Rank, Test, test};
use crate::reference::Type;
use crate::system::abi::{self, Code};
use crate::system::process::set;
use crate::system::{Comm, Log, Memory, Registration, Window, group, last_error};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(every_call_works_in_registered_memory).ranks([3]),
        test!(windows_and_registered_buffers_mix).ranks([3]),
        test!(a_rank_may_register_while_its_peer_waits_for_it).ranks([2]),
        test!(what_peers_cannot_map_is_staged).ranks([2]),
        test!(a_users_allocation_is_unmapped_before_it_may_be_freed).ranks([2]).needs_gpu(),
        test!(a_buffer_may_span_several_mappings)
            .ranks([2])
            .needs_gpu()
            .needs("ROCm 7.0", has_virtual_memory()),
        test!(a_reused_address_is_not_taken_for_the_old_buffer)
            .ranks([2])
            .needs_gpu()
            .needs("ROCm 7.0", has_virtual_memory()),
        test!(a_handle_is_null_or_works_once).ranks([2]),
        test!(OneThread, the_gpus_of_one_process_read_plain_buffers).ranks([3]).needs_gpu(),
        test!(OneThread, a_late_peer_does_not_read_what_an_aborted_rank_has_freed)
            .ranks([2])
            .needs_gpu(),
    ]
}

const MAPS: &str = "maps a buffer of rank";

fn large(call: Call, memory: Memory, rank: &Rank) -> Case {
    Case { memory: [memory; 2], ..Case::of_bytes(call, Type::F32, LENT, rank.size) }
}

fn every_call_works_in_registered_memory(rank: &Rank) {
    let log = Log::start(&rank.folder, "REG");
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let registration = Registration::new(&comm, &arena);
    log.await_news(MAPS, rank.size - 1);
    rank.barrier();
    check(rank, &comm, tour(rank.size, &[LARGE, LARGE + 4]).into_iter().map(shareable));
    let news = log.news();
    assert!(news.contains(READ) && !news.contains("and write"), "{news}");
    rank.barrier();
    drop(registration);
    log.await_news(UNMAPS, rank.size - 1);
    check(rank, &comm, [large(Call::AllReduce, Memory::Shareable, rank)]);
    log.expect(READ, 0);
}

/// Peers must not write to a buffer that is only registered, so all ranks take another plan.
fn windows_and_registered_buffers_mix(rank: &Rank) {
    let comm = rank.world();
    let arena = rank.heap.share(ARENA);
    let window = Window::new(&comm, &arena);
    let _registration = Registration::new(&comm, &arena);
    let _window = (rank.index != 1).then_some(window);
    check(rank, &comm, tour(rank.size, &[LARGE]).into_iter().map(shareable));
}

fn a_rank_may_register_while_its_peer_waits_for_it(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let mut staged = Staged::new(rank, &comm, large(Call::SendRecv, Memory::Shareable, rank));
    for _ in 0..3 {
        let _registration = (rank.index == 0).then(|| Registration::new(&comm, &arena));
        staged.run();
        staged.reload();
    }
}

fn what_peers_cannot_map_is_staged(rank: &Rank) {
    let log = Log::start(&rank.folder, "REG");
    let comm = rank.world();
    for memory in [Memory::Pinned, Memory::Managed, Memory::BeforeFence] {
        let mut staged = Staged::new(rank, &comm, large(Call::AllGather, memory, rank));
        let _registration = Registration::new(&comm, staged.buffer("output"));
        log.expect("is not lent", 1);
        staged.run();
    }
}

/// The stand-in for HIP ends a process that frees memory which another has open.
fn a_users_allocation_is_unmapped_before_it_may_be_freed(rank: &Rank) {
    let log = Log::start(&rank.folder, "REG");
    let comm = rank.world();
    for _ in 0..3 {
        let arena = rank.heap.share_own(Memory::Plain, 16 * MIB);
        let _registration = Registration::new(&comm, &arena);
        rank.barrier();
        check(
            rank,
            &comm,
            [Call::AllReduce, Call::SendRecv].map(|call| large(call, Memory::Shareable, rank)),
        );
        log.expect(READ, 3);
    }
}

fn a_buffer_may_span_several_mappings(rank: &Rank) {
    let log = Log::start(&rank.folder, "REG");
    let (comm, arena) = (rank.world(), rank.heap.share_own(Memory::Segmented, 12 * MIB));
    let case = shareable(Case::of_bytes(Call::AllReduce, Type::F32, 5 * MIB, rank.size));
    let registration = Registration::new(&comm, &arena);
    rank.barrier();
    check(rank, &comm, [case]);
    log.expect(READ, 2);
    drop(registration);
    let _window = Window::new(&comm, &arena);
    check(rank, &comm, [case]);
    log.expect("and write", 2);
}

/// An allocator puts other memory behind a buffer, and does not tell the library.
fn a_reused_address_is_not_taken_for_the_old_buffer(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share_own(Memory::Segmented, 16 * MIB));
    let _registration = Registration::new(&comm, &arena);
    let cases = [Call::AllReduce, Call::SendRecv].map(|call| large(call, Memory::Shareable, rank));
    check(rank, &comm, cases);
    if rank.index == 0 {
        arena.replace_memory();
    }
    check(rank, &comm, cases);
}

fn a_handle_is_null_or_works_once(rank: &Rank) {
    let (comm, arena) = (rank.world(), rank.heap.share(ARENA));
    let [first, second] = [(); 2].map(|()| Registration::new(&comm, &arena));
    let stale = first.raw;
    drop(first);
    assert_eq!(Registration::end(&comm, stale), Code::INVALID_USAGE);
    assert!(last_error().contains("not from ncclCommRegister"), "{}", last_error());
    check(rank, &comm, [large(Call::AllGather, Memory::Shareable, rank)]);
    drop(second);

    let _disabled = set("NCCL_LOCAL_REGISTER", "0");
    let comm = rank.world();
    assert_eq!(Registration::begin(&comm, &arena), null_mut());
    Registration::end(&comm, null_mut()).expect("deregistering NULL");
}

fn the_gpus_of_one_process_read_plain_buffers(ranks: &[Rank]) {
    let log = Log::start(&ranks[0].folder, "REG");
    for (disabled, memory, lent) in
        [("0", Memory::Plain, 2), ("0", Memory::Pinned, 0), ("1", Memory::Plain, 0)]
    {
        let _setting = set("NCCL_P2P_DIRECT_DISABLE", disabled);
        let comms = init_all(ranks);
        let stage = |(rank, comm)| Staged::new(rank, comm, large(Call::AllReduce, memory, rank));
        let mut staged = Vec::from_iter(ranks.iter().zip(&comms).map(stage));
        group(|| {
            staged.iter_mut().zip(ranks).for_each(|(staged, rank)| staged.issue(rank.stream()))
        })
        .expect("ncclGroupEnd");
        ranks.iter().for_each(|rank| rank.stream().wait());
        staged.iter().for_each(Staged::verify);
        log.expect(READ, lent * ranks.len());
    }
}

/// The stand-in for HIP crashes on a read of freed memory, as a GPU would fault.
fn a_late_peer_does_not_read_what_an_aborted_rank_has_freed(ranks: &[Rank]) {
    let [early, late] = ranks else { unreachable!() };
    for call in [Call::AllReduce, Call::SendRecv] {
        let [aborted, comm] = init_all(ranks).try_into().ok().expect("two communicators");
        early.heap.share_own(Memory::Plain, 8 * MIB);
        let mut staged = Staged::new(early, &aborted, large(call, Memory::Shareable, early));
        staged.issue(early.stream());
        let buffers = staged.into_outcome();
        // Time for its kernel to offer them.
        thread::sleep(Duration::from_millis(300));
        aborted.abort();
        early.stream().wait();
        drop(buffers);
        early.heap.unshare();
        expect_failure(attempt(late, &comm, large(call, Memory::Plain, late)), &["rank 0"]);
    }
}

fn init_all(ranks: &[Rank]) -> Vec<Comm> {
    let devices = Vec::from_iter(ranks.iter().map(|rank| rank.device().ordinal));
    let mut handles = vec![null_mut(); ranks.len()];
    // SAFETY: both arrays have an entry for each rank, and a success fills the handles.
    unsafe {
        abi::ncclCommInitAll(handles.as_mut_ptr(), ranks.len() as _, devices.as_ptr())
            .expect("ncclCommInitAll");
        ranks.iter().map(|rank| Comm::adopt(handles[rank.index], rank.index, rank.size)).collect()
    }
}
