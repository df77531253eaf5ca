"""Stock PyTorch trains a small model with DDP and with both generations of FSDP.

Each must reach the weights of one process that sees whole batches.
"""

import sys
from collections.abc import Callable

import torch
import torch.distributed as dist
from job import use_torch_device
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel

STEPS = 20
ROWS_PER_RANK = 16
# Uneven widths make FSDP pad its shards; the middle layer takes a few megabytes.
WIDTHS = (64, 1021, 1031, 10)
TOLERANCE = 1e-5

Weights = dict[str, torch.Tensor]


def new_model(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    layers = [nn.Linear(WIDTHS[i], WIDTHS[i + 1]) for i in range(3)]
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2]).cuda()


def train(model: nn.Module, rows: slice) -> None:
    """Takes some rows of each batch. The batches are the same in every process."""
    generator = torch.Generator().manual_seed(1)
    teacher = torch.randn(WIDTHS[0], WIDTHS[-1], generator=generator) / 8
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for _ in range(STEPS):
        batch = torch.randn(ROWS_PER_RANK * dist.get_world_size(), WIDTHS[0], generator=generator)
        inputs, targets = batch[rows].cuda(), (batch @ teacher)[rows].cuda()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()


def alone(rows: slice) -> Weights:
    model = new_model(seed=0)
    train(model, rows)
    return dict(model.state_dict())


def with_ddp(rows: slice) -> Weights:
    # Only rank 0 starts from the right weights: DDP must broadcast them.
    model = new_model(seed=dist.get_rank())
    wrapped = DistributedDataParallel(model, [torch.cuda.current_device()], bucket_cap_mb=1)
    train(wrapped, rows)
    return dict(model.state_dict())


def with_fsdp1(rows: slice) -> Weights:
    model = FullyShardedDataParallel(
        new_model(seed=0),
        auto_wrap_policy=ModuleWrapPolicy({nn.Linear}),
        device_id=torch.cuda.current_device(),
    )
    train(model, rows)
    return dict(model.state_dict())


def with_fsdp2(rows: slice) -> Weights:
    model = new_model(seed=0)
    for layer in model.children():
        if isinstance(layer, nn.Linear):
            fully_shard(layer)
    fully_shard(model)
    train(model, rows)
    return {name: shard.full_tensor() for name, shard in model.state_dict().items()}


METHODS: dict[str, Callable[[slice], Weights]] = {
    "DDP": with_ddp,
    "FSDP1": with_fsdp1,
    "FSDP2": with_fsdp2,
}


def distance(got: Weights, wanted: Weights) -> float:
    """The largest difference in any weight; NaN if one is NaN."""
    differences = [(got[name] - wanted[name]).abs().max() for name in wanted]
    return float(torch.stack(differences).max())


def run_rank() -> None:
    dist.init_process_group("nccl", device_id=use_torch_device())
    rank = dist.get_rank()
    rows = slice(rank * ROWS_PER_RANK, (rank + 1) * ROWS_PER_RANK)

    wanted = alone(slice(None))
    unaided = distance(alone(rows), wanted)
    if not unaided > 100 * TOLERANCE:
        sys.exit(f"rank {rank} comes within {unaided:.1e} unaided, so the test proves nothing")
    for name, method in METHODS.items():
        error = distance(method(rows), wanted)
        if not error <= TOLERANCE:
            sys.exit(f"rank {rank}: with {name} a weight is off by {error:.1e}")
        if rank == 0:
            print(f"{name}: within {error:.1e} of one process ({unaided:.1e} with no exchange)")
    dist.barrier()
    dist.destroy_process_group()


run_rank()
