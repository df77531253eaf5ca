"""NVIDIA's own nccl4py, whose bindings reach more of the library than any other client's."""

import nccl.core as nccl
import torch
from job import AFTER, BEFORE, RANK, SIZE, TOTAL, expect, from_rank_0, use_torch_device

if hasattr(nccl.Communicator, "all_to_all_v"):
    raise SystemExit("this is the project's own package: pass NVIDIA's wheel with --nccl4py")

device = use_torch_device()
ranks = [peer + 1 for peer in range(SIZE)]
config = nccl.NCCLConfig(comm_name="client", max_ctas=8)
comm = nccl.Communicator.init(SIZE, RANK, from_rank_0(nccl.get_unique_id), config)
own = torch.full((SIZE,), RANK + 1.0, device=device)
result = torch.zeros_like(own)

comm.reduce(own, result, nccl.SUM)
expect("reduce", result, [TOTAL] * SIZE)
comm.allreduce(own, result, nccl.MAX, config=nccl.NCCLCollConfig(max_ctas=2))
expect("allreduce with options", result, [SIZE] * SIZE)
comm.allgather(own[:1], result)
expect("allgather", result, ranks)
comm.reduce_scatter(own, result, nccl.SUM)
expect("reduce_scatter", result[:1], [TOTAL])
comm.alltoall(own, result)
expect("alltoall", result, ranks)
comm.broadcast(own, result, root=1)
expect("broadcast", result, [2] * SIZE)
whole = torch.zeros_like(own)
comm.gather(own[:1], whole, root=0)
comm.scatter(whole, result[:1], root=0)
expect("gather and scatter", result[:1], [RANK + 1])
with nccl.group():
    comm.send(own, AFTER)
    comm.recv(result, BEFORE)
expect("send and recv", result, [BEFORE + 1] * SIZE)
comm.allreduce(own, result, comm.create_pre_mul_sum(0.5, nccl.FLOAT32))
expect("a pre-multiplied sum", result, [TOTAL / 2] * SIZE)
print("the collectives are right")

child = comm.split(0, key=SIZE - RANK)
child.allgather(own[:1], result)
expect("allgather after split", result, ranks[::-1])
child.suspend()
child.resume()
child.allgather(own[:1], result)
expect("allgather after resume", result, ranks[::-1])
child.destroy()
print("split, suspend and resume are right")

shared = nccl.torch.empty(4096, dtype=torch.float32, device=device).fill_(RANK + 1)
comm.register_buffer(own)
window = comm.register_window(shared, nccl.WindowFlag.COLL_SYMMETRIC)
comm.allreduce(shared[2048:], shared[2048:], nccl.SUM)
expect("allreduce in a window", shared[2048:].unique(), [TOTAL])
comm.put_signal(shared[:4], AFTER, window, 8)
comm.wait_signal(nccl.WaitSignalDesc(BEFORE))
expect("put_signal", shared[8:12], [BEFORE + 1] * 4)
print("windows and signals are right")

comm.finalize()
comm.destroy()
