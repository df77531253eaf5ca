"""The calls that only RCCL has."""

from nccl.bindings._arguments import CommLike, Pointer, as_comms
from nccl.bindings._library import lib
from nccl.bindings._waits import wait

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
        as_comms(comm),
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
    wait(as_comms(comm), lib.ncclAllToAllv, *sent, *received, datatype, comm, stream)
