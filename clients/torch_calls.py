"""Stock PyTorch: uneven all-to-all, batched sends and receives, split groups and graph capture."""

import torch
import torch.distributed as dist
from job import AFTER, BEFORE, RANK, SIZE, TOTAL, expect, use_torch_device


def full(count: int, value: float) -> torch.Tensor:
    return torch.full((count,), float(value), device="cuda")


def uneven_all_to_all() -> None:
    """Rank r gets 1000 r elements from everyone, so rank 0 gets none."""
    sent, received = [1000 * peer for peer in range(SIZE)], [1000 * RANK] * SIZE
    output = full(sum(received), -1)
    dist.all_to_all_single(output, full(sum(sent), RANK), received, sent)
    expect("all_to_all_single", output, [peer for peer in range(SIZE) for _ in range(1000 * RANK)])


def sends_and_receives() -> None:
    small, large = full(3, -1), full(1 << 20, -1)
    batch = [
        dist.P2POp(dist.isend, full(3, RANK), AFTER),
        dist.P2POp(dist.isend, full(1 << 20, RANK), BEFORE),
        dist.P2POp(dist.irecv, small, BEFORE),
        dist.P2POp(dist.irecv, large, AFTER),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    expect("batch_isend_irecv", torch.cat([small, large.unique()]), [BEFORE] * 3 + [AFTER])
    if RANK == 0:
        dist.send(full(3, 7), 1)
    elif RANK == 1:
        dist.recv(small, 0)
        expect("recv", small, [7] * 3)


def split_groups() -> None:
    halves = [list(range(first, SIZE, 2)) for first in (0, 1)]
    group = dist.split_group(split_ranks=halves)
    tensor = full(5, RANK)
    dist.all_reduce(tensor, group=group)
    expect("a split group's all_reduce", tensor, [sum(halves[RANK % 2])] * 5)


def graph_capture() -> None:
    source, graph = full(4096, 0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        doubled, gathered = source * 2, torch.empty(4096 * SIZE, device="cuda")
        dist.all_reduce(doubled)
        dist.all_gather_into_tensor(gathered, source)
    for step in range(1, 4):
        source.fill_((RANK + 1) * step)
        graph.replay()
        expect("a replayed all_reduce", doubled.unique(), [2 * step * TOTAL])
        expect(
            "a replayed all_gather", gathered[::4096], [(peer + 1) * step for peer in range(SIZE)]
        )
        dist.all_reduce(source)
        expect("an all_reduce between replays", source.unique(), [step * TOTAL])


def reused_addresses() -> None:
    """With expandable segments a buffer spans several allocations, and an address comes back with
    other memory behind it."""
    for step in range(1, 4):
        tensor = full(step * 7_000_001, (RANK + 1) * step)[1:]
        dist.all_reduce(tensor)
        expect("an all_reduce on reused memory", tensor.unique(), [step * TOTAL])
        del tensor
        torch.cuda.empty_cache()


dist.init_process_group("nccl", device_id=use_torch_device())
for check in (uneven_all_to_all, sends_and_receives, split_groups, graph_capture, reused_addresses):
    check()
    print(check.__name__, "is right")
dist.destroy_process_group()
