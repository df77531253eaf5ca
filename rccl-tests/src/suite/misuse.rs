//! A bad call gets its code and a message that names the argument, and does no harm.

use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};

use crate::case::{Call, Case, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Image, Type};
use crate::system::abi::*;
use crate::system::{RedOp, Stream, group, last_error};

pub(super) const ARGUMENT: Code = Code::INVALID_ARGUMENT;
pub(super) const USAGE: Code = Code::INVALID_USAGE;
const F32: c_int = Type::F32 as c_int;
const SUM: c_int = 0;

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(calls_without_a_communicator_answer).ranks([1]),
        test!(a_bad_init_is_refused).ranks([1]),
        test!(a_bad_handle_or_output_is_refused).ranks([2]),
        test!(a_bad_collective_leaves_the_communicator_usable).ranks([2]),
        test!(a_group_may_not_be_captured_in_part).ranks([2]).needs_gpu(),
    ]
}

/// Asserts that the call returns `code`, with a new message that has one of the words in `names`.
macro_rules! refused {
    ($code:expr, $names:literal, $call:expr) => {
        $crate::suite::misuse::expect_refusal(stringify!($call), $code, $names, || $call)
    };
}
pub(super) use refused;

#[track_caller]
pub(super) fn expect_refusal(text: &str, code: Code, names: &str, call: impl FnOnce() -> Code) {
    // SAFETY: NULL is refused, which replaces any earlier message.
    assert_eq!(unsafe { ncclGetVersion(null_mut()) }, ARGUMENT, "ncclGetVersion(NULL)");
    let stale = last_error();
    assert_eq!(call(), code, "{text}");
    let message = last_error();
    let mut words = message.split(|c: char| !c.is_alphanumeric());
    let is_named = words.any(|word| names.split(' ').any(|name| word.eq_ignore_ascii_case(name)));
    assert!(message != stale && is_named, "{text}: {message:?} has none of the words {names:?}");
}

fn calls_without_a_communicator_answer(_: &Rank) {
    // SAFETY: outputs are valid or NULL, and error strings are static.
    unsafe {
        let mut version = 0;
        ncclGetVersion(&mut version).expect("ncclGetVersion");
        assert_eq!(version, 22907);

        let text = |code| CStr::from_ptr(ncclGetErrorString(Code(code))).to_string_lossy();
        for (code, start) in [
            (0, "no error"),
            (2, "unhandled system error"),
            (4, "invalid argument"),
            (5, "invalid usage"),
            (6, "remote process exited"),
            (9, "unknown result code"),
            (-1, "unknown result code"),
        ] {
            assert!(text(code).starts_with(start), "code {code} reads {:?}", text(code));
        }

        ncclCommDestroy(null_mut()).expect("ncclCommDestroy(NULL)");
        ncclCommAbort(null_mut()).expect("ncclCommAbort(NULL)");
        ncclCommFinalize(null_mut()).expect("ncclCommFinalize(NULL)");
        refused!(ARGUMENT, "uniqueId id", ncclGetUniqueId(null_mut()));
        refused!(USAGE, "group ncclGroupStart", ncclGroupEnd());
    }
    assert_ne!(UniqueId::new(), UniqueId::new());
}

fn a_bad_init_is_refused(rank: &Rank) {
    let (id, mut handles) = (UniqueId::new(), [null_mut(); 2]);
    let out = handles.as_mut_ptr();
    rank.device().make_current();
    // SAFETY: pointers are valid or NULL; a list is shorter than its count only if that is refused.
    unsafe {
        refused!(ARGUMENT, "comm newcomm", ncclCommInitRank(null_mut(), 1, id, 0));
        refused!(ARGUMENT, "nranks size", ncclCommInitRank(out, 0, id, 0));
        refused!(ARGUMENT, "nranks size", ncclCommInitRank(out, -3, id, 0));
        refused!(ARGUMENT, "rank", ncclCommInitRank(out, 2, id, 2));
        refused!(ARGUMENT, "rank", ncclCommInitRank(out, 2, id, -1));
        refused!(ARGUMENT, "nId", ncclCommInitRankScalable(out, 2, 0, 0, &id, null()));
        refused!(ARGUMENT, "nId", ncclCommInitRankScalable(out, 2, 0, 3, [id; 3].as_ptr(), null()));
        refused!(ARGUMENT, "ndev", ncclCommInitAll(out, -1, null()));
        refused!(ARGUMENT, "comm comms", ncclCommInitAll(null_mut(), 1, null()));
        if rank.device().is_gpu() {
            refused!(ARGUMENT, "device devlist", ncclCommInitAll(out, 2, [0, 999].as_ptr()));
        }

        let init = |config| ncclCommInitRankConfig(out, 1, id, 0, &config);
        let unset = Config::UNSET;
        refused!(ARGUMENT, "magic initializer", init(Config { magic: 0, ..unset }));
        refused!(ARGUMENT, "blocking", init(Config { blocking: 2, ..unset }));
        refused!(ARGUMENT, "maxCTAs", init(Config { max_ctas: 0, ..unset }));
        refused!(ARGUMENT, "minCTAs", init(Config { min_ctas: 4, max_ctas: 2, ..unset }));
        refused!(ARGUMENT, "splitShare", init(Config { split_share: 7, ..unset }));
    }
    check(rank, &rank.world(), [Case::new(Call::AllReduce, Type::F32, 10)]);
}

fn a_bad_handle_or_output_is_refused(rank: &Rank) {
    let world = rank.world();
    let (comm, none) = (world.raw(), null_mut());
    let (mut foreign, mut number, mut one) = ([0x5a5a_u64; 512], 0, 1.0_f32);
    let (foreign, out, one) = (foreign.as_mut_ptr().cast(), &raw mut number, (&raw mut one).cast());
    // SAFETY: pointers are NULL, or valid for what the call may read or write.
    unsafe {
        refused!(ARGUMENT, "comm", ncclCommCount(none, out));
        refused!(ARGUMENT, "comm", ncclCommUserRank(foreign, out));
        refused!(ARGUMENT, "comm", ncclCommGetAsyncError(none, &mut Code(0)));
        refused!(ARGUMENT, "comm", ncclAllReduce(none, none, 0, F32, SUM, none, none));
        refused!(ARGUMENT, "comm", ncclSend(none, 0, F32, 0, foreign, none));
        refused!(ARGUMENT, "count", ncclCommCount(comm, null_mut()));
        refused!(ARGUMENT, "rank", ncclCommUserRank(comm, null_mut()));
        refused!(ARGUMENT, "device", ncclCommCuDevice(comm, null_mut()));
        refused!(ARGUMENT, "asyncError", ncclCommGetAsyncError(comm, null_mut()));

        refused!(ARGUMENT, "op", ncclRedOpCreatePreMulSum(null_mut(), one, F32, 1, comm));
        refused!(ARGUMENT, "scalar", ncclRedOpCreatePreMulSum(out, none, F32, 1, comm));
        refused!(ARGUMENT, "datatype", ncclRedOpCreatePreMulSum(out, one, 12, 1, comm));
        refused!(ARGUMENT, "residence", ncclRedOpCreatePreMulSum(out, one, F32, 2, comm));
        refused!(ARGUMENT, "op operator", ncclRedOpDestroy(SUM, comm));
        refused!(ARGUMENT, "op operator", ncclRedOpDestroy(123_456, comm));
    }
    check(rank, &world, [Case::new(Call::AllReduce, Type::F32, 1000)]);
    world.finalize().expect("ncclCommFinalize");
    refused!(ARGUMENT, "finalized finalised", world.finalize());
}

/// Only rank 0 misbehaves, so a refused call that still counted would put the ranks out of step.
fn a_bad_collective_leaves_the_communicator_usable(rank: &Rank) {
    let world = rank.world();
    let untouched = Image::poison(Type::F32, 64);
    let buffer = rank.heap.filled(&untouched);
    if rank.index == 0 {
        let (a, b, none) = (buffer.at(0), buffer.at(32), null_mut());
        let (comm, on) = (world.raw(), rank.stream().raw());
        let for_f64 = RedOp::with_host_scalar(&world, Type::F64, 0);
        let destroyed = RedOp::with_host_scalar(&world, Type::F32, 0).code;
        let (huge, sizes, huge_sizes) = (usize::MAX / 4 + 2, [1, 1], [1, usize::MAX / 2]);
        let (sizes, huge_sizes) = (sizes.as_ptr(), huge_sizes.as_ptr());
        // SAFETY: the handles are live, and each call is refused before it reads a buffer.
        unsafe {
            refused!(ARGUMENT, "datatype", ncclAllReduce(a, b, 8, 12, SUM, comm, on));
            refused!(ARGUMENT, "datatype", ncclAllGather(a, b, 8, -1, comm, on));
            refused!(ARGUMENT, "datatype", ncclRecv(b, 8, 99, 1, comm, on));
            refused!(ARGUMENT, "datatype", ncclAllReduce(a, b, 0, 12, SUM, comm, on));
            refused!(ARGUMENT, "op operator", ncclAllReduce(a, b, 8, F32, -1, comm, on));
            refused!(ARGUMENT, "op operator", ncclReduceScatter(a, b, 8, F32, 123_456, comm, on));
            refused!(ARGUMENT, "op operator", ncclAllReduce(a, b, 8, F32, for_f64.code, comm, on));
            refused!(ARGUMENT, "op operator", ncclReduce(a, b, 8, F32, destroyed, 0, comm, on));

            refused!(ARGUMENT, "root", ncclBroadcast(a, b, 8, F32, 2, comm, on));
            refused!(ARGUMENT, "root", ncclBcast(a, 0, F32, 2, comm, on));
            refused!(ARGUMENT, "root", ncclReduce(a, b, 8, F32, SUM, -1, comm, on));
            refused!(ARGUMENT, "root", ncclGather(a, b, 8, F32, 2, comm, on));
            refused!(ARGUMENT, "root", ncclScatter(a, b, 8, F32, -1, comm, on));
            refused!(ARGUMENT, "peer", ncclSend(a, 8, F32, 2, comm, on));
            refused!(ARGUMENT, "peer", ncclRecv(b, 8, F32, -1, comm, on));

            refused!(ARGUMENT, "sendbuff send", ncclAllReduce(none, b, 8, F32, SUM, comm, on));
            refused!(ARGUMENT, "recvbuff receive", ncclAllGather(a, none, 8, F32, comm, on));
            refused!(ARGUMENT, "acc", ncclAllReduceWithBias(a, b, 8, F32, SUM, comm, on, none));
            let uneven = |counts| ncclAlltoAllv(a, counts, sizes, b, sizes, sizes, F32, comm, on);
            refused!(ARGUMENT, "sendcounts", uneven(null()));

            refused!(ARGUMENT, "count", ncclAllReduce(a, b, huge, F32, SUM, comm, on));
            refused!(ARGUMENT, "count sendcount", ncclAllGather(a, b, huge / 2 + 1, F32, comm, on));
            refused!(ARGUMENT, "count", ncclSend(a, huge, F32, 1, comm, on));
            refused!(ARGUMENT, "count counts sendcounts", uneven(huge_sizes));

            let send_alone = || ncclSend(a, 8, F32, 0, comm, on).expect("ncclSend in a group");
            let recv_alone = || ncclRecv(b, 8, F32, 0, comm, on).expect("ncclRecv in a group");
            refused!(USAGE, "itself self", group(send_alone));
            refused!(USAGE, "itself self", group(recv_alone));
            refused!(USAGE, "itself self", ncclSend(a, 8, F32, 0, comm, on));
        }
    }
    check(rank, &world, Call::all().map(|call| Case::new(call, Type::F32, 1000)));
    buffer.expect(&untouched, "the buffer of the refused calls");
}

fn a_group_may_not_be_captured_in_part(rank: &Rank) {
    let world = rank.world();
    let buffer = rank.heap.filled(&Image::poison(Type::F32, 8));
    let (uncaptured, peer) = (Stream::new(rank.device()), 1 - rank.index);
    rank.stream().capture(|| {
        let mixed = || {
            // The refusal may come from the second call already; the group's end repeats it.
            let _ = world.send(&buffer, peer, rank.stream());
            let _ = world.recv(&buffer, peer, &uncaptured);
        };
        refused!(USAGE, "captured capture capturing graph", group(mixed));
    });
    check(rank, &world, [Case::new(Call::SendRecv, Type::F32, 1000)]);
}
