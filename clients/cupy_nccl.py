"""CuPy's NCCL module."""

import cupy
from cupy.cuda import nccl
from job import AFTER, BEFORE, RANK, SIZE, TOTAL, expect, from_rank_0

COUNT, FLOAT = 1000, nccl.NCCL_FLOAT32

cupy.cuda.Device(RANK % cupy.cuda.runtime.getDeviceCount()).use()
comm = nccl.NcclCommunicator(SIZE, from_rank_0(nccl.get_unique_id), RANK)
stream = cupy.cuda.Stream(non_blocking=True)

with stream:
    own, result = cupy.full(COUNT, RANK + 1, "float32"), cupy.zeros(COUNT, "float32")
    whole = cupy.zeros(COUNT * SIZE, "float32")
    mine, block, blocks = own.data.ptr, result.data.ptr, whole.data.ptr

    comm.allReduce(mine, block, COUNT, FLOAT, nccl.NCCL_SUM, stream.ptr)
    expect("allReduce", result, [TOTAL] * COUNT)
    comm.allGather(mine, blocks, COUNT, FLOAT, stream.ptr)
    expect("allGather", whole, [peer + 1 for peer in range(SIZE) for _ in range(COUNT)])
    comm.reduceScatter(blocks, block, COUNT, FLOAT, nccl.NCCL_SUM, stream.ptr)
    expect("reduceScatter", result, [(RANK + 1) * SIZE] * COUNT)
    comm.reduce(mine, block, COUNT, FLOAT, nccl.NCCL_MAX, 0, stream.ptr)
    comm.broadcast(block, block, COUNT, FLOAT, 0, stream.ptr)
    expect("reduce and broadcast", result, [SIZE] * COUNT)

    nccl.groupStart()
    comm.send(mine, COUNT, FLOAT, AFTER, stream.ptr)
    comm.recv(block, COUNT, FLOAT, BEFORE, stream.ptr)
    nccl.groupEnd()
    expect("send and recv", result, [BEFORE + 1] * COUNT)

comm.check_async_error()
comm.destroy()
print(f"CuPy {cupy.__version__} is right on version {nccl.get_version()}")
