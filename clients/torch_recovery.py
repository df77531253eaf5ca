"""Stock PyTorch: the last rank is killed, and the others abort their group and make a new one."""

import os
import signal
import time

import torch
import torch.distributed as dist
from job import FOLDER, RANK, SIZE, TOTAL, expect, use_torch_device

device = use_torch_device()


def join(size: int) -> None:
    store = dist.FileStore(str(FOLDER / f"store{size}"), size)
    dist.init_process_group("nccl", store=store, rank=RANK, world_size=size, device_id=device)


def sum_of_ranks() -> torch.Tensor:
    tensor = torch.full((1 << 20,), RANK + 1.0, device=device)
    dist.all_reduce(tensor, async_op=True).wait()
    return tensor.unique()


join(SIZE)
expect("the first all_reduce", sum_of_ranks(), [TOTAL])
if RANK == SIZE - 1:
    time.sleep(1)  # The others are now waiting in their kernels.
    os.kill(os.getpid(), signal.SIGKILL)

try:
    sum_of_ranks()
except RuntimeError as error:
    named = [line for line in str(error).splitlines() if f"rank {SIZE - 1} " in line]
    if not named:
        raise
    print(named[0])
else:
    raise SystemExit("an all_reduce without the killed rank succeeded")

dist.distributed_c10d._abort_process_group()
join(SIZE - 1)
expect("the survivors' all_reduce", sum_of_ranks(), [TOTAL - SIZE])
print("the survivors' new group is right")
dist.destroy_process_group()
