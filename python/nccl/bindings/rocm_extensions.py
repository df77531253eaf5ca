"""The calls that only RCCL has."""

from nccl.bindings._library import lib
from nccl.bindings._waits import wait
from nccl.bindings.nccl import CommLike, Pointer, _own

__all__ = ["all_reduce_with_bias", "all_to_all_v"]


def all_reduce_with_bias(
    sendbuff: int,
    recvbuff: int,
    count: int,
    datatype: int,
    op: int,
    comm: CommLike,
    stream: int,
    acc: int,
) -> None:
    wait(
        _own(comm),
        lib.ncclAllReduceWithBias,
        sendbuff,
        recvbuff,
        count,
        datatype,
        op,
        comm,
        stream,
        acc,
    )


def all_to_all_v(
    sendbuff: int,
    sendcounts: Pointer,
    sdispls: Pointer,
    recvbuff: int,
    recvcounts: Pointer,
    rdispls: Pointer,
    datatype: int,
    comm: CommLike,
    stream: int,
) -> None:
    """The four arrays have a size_t for each rank, and all count elements."""
    sent, received = (sendbuff, sendcounts, sdispls), (recvbuff, recvcounts, rdispls)
    wait(_own(comm), lib.ncclAllToAllv, *sent, *received, datatype, comm, stream)
