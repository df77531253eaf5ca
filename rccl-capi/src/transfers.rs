//! Messages between two ranks, and the uneven all-to-all that is made of them.

use std::ffi::{c_int, c_void};

use rccl::Result;
use rccl::raw::{Blocks, Direction, Transfer};

use crate::boundary::ncclResult_t;
use crate::convert::{array, data_type, natural, ncclDataType_t};
use crate::group::{communicate, member};
use crate::handle::ncclComm_t;
use crate::streams::rcclStream_t;

/// # Safety
/// As for [`communicate`].
unsafe fn transfer(
    direction: Direction,
    address: usize,
    count: usize,
    datatype: ncclDataType_t,
    peer: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> Result<()> {
    comm.with(|comm| {
        let (comm, datatype, peer) = (&comm.inner, data_type(datatype)?, natural("peer", peer)?);
        let transfer = Transfer { direction, peer, address, count, datatype };
        // SAFETY: the caller's contract.
        stream.on(comm, |queue| unsafe {
            communicate(|group| group.transfer(comm, &transfer, queue))
        })
    })
}

/// Sends a message. The k-th send to a peer meets that peer's k-th receive, of the same length.
/// It may wait until then, so an exchange belongs in a group.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclSend(
    sendbuff: *const c_void,
    count: usize,
    datatype: ncclDataType_t,
    peer: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    // SAFETY: the header's contract.
    member("ncclSend", || unsafe {
        transfer(Direction::Send, sendbuff as usize, count, datatype, peer, comm, stream)
    })
}

/// Receives a message: see ncclSend.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclRecv(
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    peer: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    // SAFETY: the header's contract.
    member("ncclRecv", || unsafe {
        transfer(Direction::Receive, recvbuff as usize, count, datatype, peer, comm, stream)
    })
}

/// Exchanges a block of its own length with every rank. The four arrays have an entry for each
/// rank, count elements, and are read before the call returns. It is a group of sends and
/// receives, and takes its turn among the others to the same peers.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAlltoAllv(
    sendbuff: *const c_void,
    sendcounts: *const usize,
    sdispls: *const usize,
    recvbuff: *mut c_void,
    recvcounts: *const usize,
    rdispls: *const usize,
    datatype: ncclDataType_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    member("ncclAlltoAllv", || {
        // SAFETY: the header's contract.
        comm.with(|comm| unsafe {
            let (comm, datatype) = (&comm.inner, data_type(datatype)?);
            let sent = Blocks {
                address: sendbuff as usize,
                counts: array("sendcounts", sendcounts, comm.size())?,
                offsets: array("sdispls", sdispls, comm.size())?,
            };
            let received = Blocks {
                address: recvbuff as usize,
                counts: array("recvcounts", recvcounts, comm.size())?,
                offsets: array("rdispls", rdispls, comm.size())?,
            };
            stream.on(comm, |queue| {
                communicate(|group| group.all_to_all_v(comm, sent, received, datatype, queue))
            })
        })
    })
}

/// RCCL's older spelling of ncclAlltoAllv.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllToAllv(
    sendbuff: *const c_void,
    sendcounts: *const usize,
    sdispls: *const usize,
    recvbuff: *mut c_void,
    recvcounts: *const usize,
    rdispls: *const usize,
    datatype: ncclDataType_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    // SAFETY: the same contract.
    unsafe {
        ncclAlltoAllv(
            sendbuff, sendcounts, sdispls, recvbuff, recvcounts, rdispls, datatype, comm, stream,
        )
    }
}
