//! Puts and signals, which need no call of the peer's.

use std::ffi::{c_int, c_uint, c_void};

use rccl::Result;
use rccl::raw::memory::Put;

use crate::boundary::{invalid, ncclResult_t};
use crate::convert::{array, data_type, natural, ncclDataType_t};
use crate::group::{communicate, member};
use crate::handle::ncclComm_t;
use crate::streams::rcclStream_t;
use crate::windows::ncclWindow_t;

/// What ncclWaitSignal waits for from one peer.
#[repr(C)]
pub(crate) struct ncclWaitSignalDesc_t {
    /// How many signals, beyond those that earlier waits have taken.
    opCnt: c_int,
    peer: c_int,
    /// 0.
    sigIdx: c_int,
    /// 0.
    ctx: c_int,
}

fn expect_zeros(sigIdx: c_int, ctx: c_int, flags: c_uint) -> Result<()> {
    let fields = [("sigIdx", i64::from(sigIdx)), ("ctx", ctx.into()), ("flags", flags.into())];
    let set = fields.into_iter().find(|&(_, value)| value != 0);
    set.map_or(Ok(()), |(name, value)| Err(invalid!("{name} is {value}, but must be 0")))
}

/// Writes from a window of this rank to the byte `peerWinOffset` of a peer's, and then signals that
/// peer. `peerWin` is this rank's own handle. Once it is done on the stream, the source may be reused.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclPutSignal(
    localbuff: *const c_void,
    count: usize,
    datatype: ncclDataType_t,
    peer: c_int,
    peerWin: ncclWindow_t,
    peerWinOffset: usize,
    sigIdx: c_int,
    ctx: c_int,
    flags: c_uint,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    member("ncclPutSignal", || {
        comm.with(|comm| {
            expect_zeros(sigIdx, ctx, flags)?;
            let (datatype, peer, window) =
                (data_type(datatype)?, natural("peer", peer)?, peerWin.id("peerWin")?);
            let put = Put::new(localbuff.addr(), count, datatype, peer, window, peerWinOffset);
            // SAFETY: the header's contract.
            stream.on(&comm.inner, |queue| unsafe {
                communicate(|group| group.put(&comm.inner, &put, queue))
            })
        })
    })
}

/// Signals a peer. When that arrives, so have all earlier puts and signals to it.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclSignal(
    peer: c_int,
    sigIdx: c_int,
    ctx: c_int,
    flags: c_uint,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    member("ncclSignal", || {
        comm.with(|comm| {
            let peer = expect_zeros(sigIdx, ctx, flags).and_then(|()| natural("peer", peer))?;
            // SAFETY: the header's contract.
            stream.on(&comm.inner, |queue| unsafe {
                communicate(|group| group.signal(&comm.inner, peer, queue))
            })
        })
    })
}

/// Holds the stream until the listed signals have come, and with them their puts.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclWaitSignal(
    nDesc: c_int,
    signalDescs: *mut ncclWaitSignalDesc_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let positive = |name, value: c_int| match value {
        1.. => Ok(value as usize),
        _ => Err(invalid!("{name} is {value}, but must be positive")),
    };
    let read = |&ncclWaitSignalDesc_t { opCnt, peer, sigIdx, ctx }: &_| {
        expect_zeros(sigIdx, ctx, 0)?;
        Ok((natural("peer", peer)?, positive("opCnt", opCnt)? as u64))
    };
    member("ncclWaitSignal", || {
        // SAFETY: the header's contract.
        comm.with(|comm| unsafe {
            let waits = array("signalDescs", signalDescs, positive("nDesc", nDesc)?)?;
            let waits = waits.iter().map(read).collect::<Result<Vec<_>>>()?;
            stream.on(&comm.inner, |queue| {
                communicate(|group| group.wait_for_signals(&comm.inner, &waits, queue))
            })
        })
    })
}
