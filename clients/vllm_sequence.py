"""The calls that vLLM makes through ctypes, in its order and beside PyTorch's own communicator."""

import ctypes
import os
import threading
from ctypes import byref, c_int, c_size_t, c_void_p

import torch
import torch.distributed as dist
from job import AFTER, BEFORE, RANK, SIZE, TOTAL, expect, use_torch_device

BOUND_AT_LOAD = """GetErrorString GetVersion GetUniqueId CommInitRank AllReduce Reduce AllGather
ReduceScatter Send Recv Broadcast CommDestroy GroupStart GroupEnd CommAbort CommSuspend CommResume
CommWindowRegister CommWindowDeregister MemAlloc MemFree GetLastError"""
# What its deterministic mode sets.
SETTINGS = {
    "NCCL_ALGO": "allreduce:tree",
    "NCCL_PROTO": "Simple",
    "NCCL_NTHREADS": "1",
    "NCCL_MAX_NCHANNELS": "1",
}
BFLOAT16, SUM = 9, 0

library = ctypes.CDLL(os.environ["VLLM_NCCL_SO_PATH"])
functions = {name: library[f"nccl{name}"] for name in BOUND_AT_LOAD.split()}
functions["GetLastError"].restype = ctypes.c_char_p


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


def call(name: str, *arguments: object) -> None:
    if functions[name](*arguments):
        raise SystemExit(functions["GetLastError"](None).decode())


def enqueue(name: str, tensors: list[torch.Tensor], count: int, *rest: object) -> None:
    addresses = [c_void_p(tensor.data_ptr()) for tensor in tensors]
    stream = c_void_p(torch.cuda.current_stream().cuda_stream)
    call(name, *addresses, c_size_t(count), BFLOAT16, *rest, stream)


def full(count: int, value: float) -> torch.Tensor:
    return torch.full((count,), value, dtype=torch.bfloat16, device="cuda")


def join(cpu_group: object) -> c_void_p:
    unique_id, comm = UniqueId(), c_void_p()
    if RANK == 0:
        call("GetUniqueId", byref(unique_id))
    dist.broadcast(torch.frombuffer(unique_id, dtype=torch.uint8), 0, cpu_group)
    call("CommInitRank", byref(comm), SIZE, unique_id, RANK)
    warm_up = full(1, 1)
    enqueue("AllReduce", [warm_up, warm_up], 1, SUM, comm)
    expect("the warm-up", warm_up, [SIZE])
    return comm


def graphs_replay(comm: c_void_p) -> object:
    """Every call but the all-reduce is first seen during capture."""
    own, total, shifted = full(4096, 0), full(4096, 0), full(4096, 0)
    whole, block = full(4096 * SIZE, 0), full(4096, 0)
    uneven = [full(100 * (root + 1), 0) for root in range(SIZE)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        enqueue("AllReduce", [own, total], 4096, SUM, comm)
        enqueue("AllGather", [own, whole], 4096, comm)
        enqueue("ReduceScatter", [whole, block], 4096, SUM, comm)
        call("GroupStart")
        for root, part in enumerate(uneven):
            enqueue("Broadcast", [own, part], len(part), root, comm)
        call("GroupEnd")
        call("GroupStart")
        enqueue("Send", [own], 4096, AFTER, comm)
        enqueue("Recv", [shifted], 4096, BEFORE, comm)
        call("GroupEnd")
    for step in (1, 2, 3):
        own.fill_((RANK + 1) * step)
        graph.replay()
        wanted = [TOTAL, (RANK + 1) * SIZE, BEFORE + 1, *range(1, SIZE + 1)]
        found = torch.cat([each.unique() for each in (total, block, shifted, *uneven)])
        expect("a replay", found, [step * value for value in wanted])
        dist.all_reduce(own)
        expect("PyTorch's all_reduce between replays", own.unique(), [step * TOTAL])
    return graph, own, total, shifted, whole, block, uneven


def results_ignore_the_batch_size(comm: c_void_p) -> None:
    torch.manual_seed(RANK)
    batch = torch.randn(1 << 20, device="cuda").bfloat16()
    alone = batch[:512].clone()
    for tensor in (batch, alone):
        enqueue("AllReduce", [tensor, tensor], len(tensor), SUM, comm)
    expect("a row alone", alone, batch[:512].tolist())


def sleeps_and_wakes(comm: c_void_p) -> None:
    torch.cuda.synchronize()
    call("CommSuspend", comm, 1)
    call("CommResume", comm)
    parts = [full(100 * (root + 1), RANK + 1) for root in range(SIZE)]
    call("GroupStart")
    for root, part in enumerate(parts):
        enqueue("Reduce", [part, part], len(part), SUM, root, comm)
    call("GroupEnd")
    expect("a group of reduces after resume", parts[RANK].unique(), [TOTAL])


def a_window_on_torch_s_communicator() -> None:
    comm = c_void_p(dist.group.WORLD._get_backend(device)._comm_ptr())
    memory, window, size = c_void_p(), c_void_p(), c_size_t(2 << 20)
    call("MemAlloc", byref(memory), size)
    call("CommWindowRegister", comm, memory, size, byref(window), 1)
    call("CommWindowDeregister", comm, window)
    call("MemFree", memory)


version = c_int()
call("GetVersion", byref(version))
device = use_torch_device()
dist.init_process_group("nccl", device_id=device)
cpu_group = dist.new_group(backend="gloo")
first = join(cpu_group)
os.environ |= SETTINGS
second = join(cpu_group)

live_graph = graphs_replay(first)
results_ignore_the_batch_size(second)
sleeps_and_wakes(second)
a_window_on_torch_s_communicator()

dist.barrier(cpu_group)
call("CommDestroy", second)
codes: list[int] = []
abort = threading.Thread(target=lambda: codes.append(functions["CommAbort"](first)), daemon=True)
abort.start()
abort.join(5)
if codes != [0]:
    raise SystemExit(f"within 5 s, abort with a live graph returned {codes}")
del live_graph
dist.destroy_process_group()
print(f"the sequence is right on version {version.value}")
