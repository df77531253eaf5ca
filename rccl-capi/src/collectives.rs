//! The collectives.
//!
//! Each entry point passes its own contract on to [`Arguments::issue`].

use std::ffi::{c_int, c_void};
use std::ptr;

use rccl::raw::{self, Call, Collective};

use crate::boundary::{invalid, ncclResult_t};
use crate::config::{self, ncclCollConfig_t};
use crate::convert::{data_type, natural, ncclDataType_t};
use crate::group::{self, member};
use crate::handle::ncclComm_t;
use crate::operators::ncclRedOp_t;
use crate::streams::rcclStream_t;

/// What any of the collectives may be given.
struct Arguments {
    collective: Collective,
    buffers: (*const c_void, *mut c_void),
    count: usize,
    datatype: ncclDataType_t,
    op: ncclRedOp_t,
    root: c_int,
    bias: Option<*const c_void>,
    config: *const ncclCollConfig_t,
}

impl Arguments {
    #[inline]
    fn new(
        collective: Collective,
        sendbuff: *const c_void,
        recvbuff: *mut c_void,
        count: usize,
        datatype: ncclDataType_t,
    ) -> Self {
        let (buffers, config) = ((sendbuff, recvbuff), ptr::null());
        Self { collective, buffers, count, datatype, op: 0, root: 0, bias: None, config }
    }

    /// # Safety
    /// As for [`raw::issue`] and [`config::event_of`].
    unsafe fn issue(&self, name: &str, comm: ncclComm_t, stream: rcclStream_t) -> ncclResult_t {
        let Self { collective, buffers: (input, output), count, op, root, bias, .. } = *self;
        member(name, || {
            comm.with(|comm| {
                let datatype = data_type(self.datatype)?;
                let call = Call::new(collective, input as usize, output as usize, count, datatype);
                let call = comm.operators.apply(op, call.root(natural("root", root)?), datatype)?;
                let call = match bias {
                    Some(bias) if bias.is_null() => return Err(invalid!("acc is NULL")),
                    Some(bias) => call.bias(bias as usize),
                    None => call,
                };
                let comm = &comm.inner;
                // SAFETY: the caller's contract.
                stream.on(comm, |queue| unsafe {
                    match config::event_of(self.config)? {
                        None if !group::is_open() => raw::issue(comm, &call, queue),
                        event => group::communicate(|group| {
                            group.call(comm, &call, queue)?;
                            event.map_or(Ok(()), |event| group.record(comm, event, queue))
                        }),
                    }
                })
            })
        })
    }
}

/// Gives every rank the reduction of all inputs. In place: `sendbuff == recvbuff`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllReduce(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    op: ncclRedOp_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::AllReduce, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { op, ..call }.issue("ncclAllReduce", comm, stream) }
}

/// Gives the root the reduction of all inputs. In place: `sendbuff == recvbuff`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclReduce(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    op: ncclRedOp_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Reduce, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { op, root, ..call }.issue("ncclReduce", comm, stream) }
}

/// Gives rank i block i of the reduction. In place: `recvbuff == sendbuff + rank * recvcount`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclReduceScatter(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    recvcount: usize,
    datatype: ncclDataType_t,
    op: ncclRedOp_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::ReduceScatter, sendbuff, recvbuff, recvcount, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { op, ..call }.issue("ncclReduceScatter", comm, stream) }
}

/// Gives every rank the root's input. In place: `sendbuff == recvbuff`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclBroadcast(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Broadcast, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { root, ..call }.issue("ncclBroadcast", comm, stream) }
}

/// Gives every rank all inputs in rank order. In place: `sendbuff == recvbuff + rank * sendcount`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllGather(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    sendcount: usize,
    datatype: ncclDataType_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::AllGather, sendbuff, recvbuff, sendcount, datatype);
    // SAFETY: the header's contract.
    unsafe { call.issue("ncclAllGather", comm, stream) }
}

/// Gives the root all inputs in rank order. In place: `sendbuff == recvbuff + root * count`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclGather(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Gather, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { root, ..call }.issue("ncclGather", comm, stream) }
}

/// Gives rank i block i of the root's input. In place: `recvbuff == sendbuff + root * count`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclScatter(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Scatter, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { root, ..call }.issue("ncclScatter", comm, stream) }
}

/// Gives rank i block i of every input, in rank order. In place: `sendbuff == recvbuff`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAlltoAll(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::AlltoAll, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { call.issue("ncclAlltoAll", comm, stream) }
}

/// RCCL's older spelling of ncclAlltoAll.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllToAll(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::AlltoAll, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { call.issue("ncclAllToAll", comm, stream) }
}

/// ncclBroadcast in place.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclBcast(
    buff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Broadcast, buff, buff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { root, ..call }.issue("ncclBcast", comm, stream) }
}

/// As ncclAllReduce, and each rank then combines its own `acc` with the result.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllReduceWithBias(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    op: ncclRedOp_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
    acc: *const c_void,
) -> ncclResult_t {
    let call = Arguments::new(Collective::AllReduce, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe {
        Arguments { op, bias: Some(acc), ..call }.issue("ncclAllReduceWithBias", comm, stream)
    }
}

/// As ncclAllReduce, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllReduceConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    op: ncclRedOp_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
    config: *const ncclCollConfig_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::AllReduce, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { op, config, ..call }.issue("ncclAllReduceConfig", comm, stream) }
}

/// As ncclReduce, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclReduceConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    op: ncclRedOp_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
    config: *const ncclCollConfig_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Reduce, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { op, root, config, ..call }.issue("ncclReduceConfig", comm, stream) }
}

/// As ncclReduceScatter, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclReduceScatterConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    recvcount: usize,
    datatype: ncclDataType_t,
    op: ncclRedOp_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
    config: *const ncclCollConfig_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::ReduceScatter, sendbuff, recvbuff, recvcount, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { op, config, ..call }.issue("ncclReduceScatterConfig", comm, stream) }
}

/// As ncclBroadcast, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclBroadcastConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
    config: *const ncclCollConfig_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Broadcast, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { root, config, ..call }.issue("ncclBroadcastConfig", comm, stream) }
}

/// As ncclAllGather, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAllGatherConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    sendcount: usize,
    datatype: ncclDataType_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
    config: *const ncclCollConfig_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::AllGather, sendbuff, recvbuff, sendcount, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { config, ..call }.issue("ncclAllGatherConfig", comm, stream) }
}

/// As ncclGather, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclGatherConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
    config: *const ncclCollConfig_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Gather, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { root, config, ..call }.issue("ncclGatherConfig", comm, stream) }
}

/// As ncclScatter, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclScatterConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    root: c_int,
    comm: ncclComm_t,
    stream: rcclStream_t,
    config: *const ncclCollConfig_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::Scatter, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { root, config, ..call }.issue("ncclScatterConfig", comm, stream) }
}

/// As ncclAlltoAll, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclAlltoAllConfig(
    sendbuff: *const c_void,
    recvbuff: *mut c_void,
    count: usize,
    datatype: ncclDataType_t,
    comm: ncclComm_t,
    stream: rcclStream_t,
    config: *const ncclCollConfig_t,
) -> ncclResult_t {
    let call = Arguments::new(Collective::AlltoAll, sendbuff, recvbuff, count, datatype);
    // SAFETY: the header's contract.
    unsafe { Arguments { config, ..call }.issue("ncclAlltoAllConfig", comm, stream) }
}
