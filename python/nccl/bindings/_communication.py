"""Collectives, messages and signals."""

from nccl.bindings._arguments import CommLike, Pointer, WindowLike, as_comms, as_pointer
from nccl.bindings._library import lib
from nccl.bindings._waits import wait


def all_reduce(
    sendbuff: int, recvbuff: int, count: int, datatype: int, op: int, comm: CommLike, stream: int
) -> None:
    wait(as_comms(comm), lib.ncclAllReduce, sendbuff, recvbuff, count, datatype, op, comm, stream)


def reduce(
    sendbuff: int,
    recvbuff: int,
    count: int,
    datatype: int,
    op: int,
    root: int,
    comm: CommLike,
    stream: int,
) -> None:
    wait(
        as_comms(comm), lib.ncclReduce, sendbuff, recvbuff, count, datatype, op, root, comm, stream
    )


def reduce_scatter(
    sendbuff: int,
    recvbuff: int,
    recvcount: int,
    datatype: int,
    op: int,
    comm: CommLike,
    stream: int,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclReduceScatter,
        sendbuff,
        recvbuff,
        recvcount,
        datatype,
        op,
        comm,
        stream,
    )


def broadcast(
    sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: CommLike, stream: int
) -> None:
    wait(as_comms(comm), lib.ncclBroadcast, sendbuff, recvbuff, count, datatype, root, comm, stream)


def all_gather(
    sendbuff: int, recvbuff: int, sendcount: int, datatype: int, comm: CommLike, stream: int
) -> None:
    wait(as_comms(comm), lib.ncclAllGather, sendbuff, recvbuff, sendcount, datatype, comm, stream)


def gather(
    sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: CommLike, stream: int
) -> None:
    wait(as_comms(comm), lib.ncclGather, sendbuff, recvbuff, count, datatype, root, comm, stream)


def scatter(
    sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: CommLike, stream: int
) -> None:
    wait(as_comms(comm), lib.ncclScatter, sendbuff, recvbuff, count, datatype, root, comm, stream)


def allto_all(
    sendbuff: int, recvbuff: int, count: int, datatype: int, comm: CommLike, stream: int
) -> None:
    wait(as_comms(comm), lib.ncclAlltoAll, sendbuff, recvbuff, count, datatype, comm, stream)


def all_reduce_config(
    sendbuff: int,
    recvbuff: int,
    count: int,
    datatype: int,
    op: int,
    comm: CommLike,
    stream: int,
    config: Pointer,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclAllReduceConfig,
        sendbuff,
        recvbuff,
        count,
        datatype,
        op,
        comm,
        stream,
        as_pointer(config),
    )


def reduce_config(
    sendbuff: int,
    recvbuff: int,
    count: int,
    datatype: int,
    op: int,
    root: int,
    comm: CommLike,
    stream: int,
    config: Pointer,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclReduceConfig,
        sendbuff,
        recvbuff,
        count,
        datatype,
        op,
        root,
        comm,
        stream,
        as_pointer(config),
    )


def reduce_scatter_config(
    sendbuff: int,
    recvbuff: int,
    recvcount: int,
    datatype: int,
    op: int,
    comm: CommLike,
    stream: int,
    config: Pointer,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclReduceScatterConfig,
        sendbuff,
        recvbuff,
        recvcount,
        datatype,
        op,
        comm,
        stream,
        as_pointer(config),
    )


def broadcast_config(
    sendbuff: int,
    recvbuff: int,
    count: int,
    datatype: int,
    root: int,
    comm: CommLike,
    stream: int,
    config: Pointer,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclBroadcastConfig,
        sendbuff,
        recvbuff,
        count,
        datatype,
        root,
        comm,
        stream,
        as_pointer(config),
    )


def all_gather_config(
    sendbuff: int,
    recvbuff: int,
    sendcount: int,
    datatype: int,
    comm: CommLike,
    stream: int,
    config: Pointer,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclAllGatherConfig,
        sendbuff,
        recvbuff,
        sendcount,
        datatype,
        comm,
        stream,
        as_pointer(config),
    )


def gather_config(
    sendbuff: int,
    recvbuff: int,
    count: int,
    datatype: int,
    root: int,
    comm: CommLike,
    stream: int,
    config: Pointer,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclGatherConfig,
        sendbuff,
        recvbuff,
        count,
        datatype,
        root,
        comm,
        stream,
        as_pointer(config),
    )


def scatter_config(
    sendbuff: int,
    recvbuff: int,
    count: int,
    datatype: int,
    root: int,
    comm: CommLike,
    stream: int,
    config: Pointer,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclScatterConfig,
        sendbuff,
        recvbuff,
        count,
        datatype,
        root,
        comm,
        stream,
        as_pointer(config),
    )


def allto_all_config(
    sendbuff: int,
    recvbuff: int,
    count: int,
    datatype: int,
    comm: CommLike,
    stream: int,
    config: Pointer,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclAlltoAllConfig,
        sendbuff,
        recvbuff,
        count,
        datatype,
        comm,
        stream,
        as_pointer(config),
    )


def bcast(buff: int, count: int, datatype: int, root: int, comm: CommLike, stream: int) -> None:
    wait(as_comms(comm), lib.ncclBcast, buff, count, datatype, root, comm, stream)


def send(sendbuff: int, count: int, datatype: int, peer: int, comm: CommLike, stream: int) -> None:
    wait(as_comms(comm), lib.ncclSend, sendbuff, count, datatype, peer, comm, stream)


def recv(recvbuff: int, count: int, datatype: int, peer: int, comm: CommLike, stream: int) -> None:
    wait(as_comms(comm), lib.ncclRecv, recvbuff, count, datatype, peer, comm, stream)


def put_signal(
    localbuff: int,
    count: int,
    datatype: int,
    peer: int,
    peer_win: WindowLike,
    peer_win_offset: int,
    sig_idx: int,
    ctx: int,
    flags: int,
    comm: CommLike,
    stream: int,
) -> None:
    wait(
        as_comms(comm),
        lib.ncclPutSignal,
        localbuff,
        count,
        datatype,
        peer,
        peer_win,
        peer_win_offset,
        sig_idx,
        ctx,
        flags,
        comm,
        stream,
    )


def signal(peer: int, sig_idx: int, ctx: int, flags: int, comm: CommLike, stream: int) -> None:
    wait(as_comms(comm), lib.ncclSignal, peer, sig_idx, ctx, flags, comm, stream)


def wait_signal(n_desc: int, signal_descs: Pointer, comm: CommLike, stream: int) -> None:
    wait(as_comms(comm), lib.ncclWaitSignal, n_desc, as_pointer(signal_descs), comm, stream)
