#!/usr/bin/env python3
"""Train a small model in stock PyTorch with this library in place of NCCL.

It starts four processes under torchrun, with the library in LD_PRELOAD. They train with DDP and
with both generations of FSDP, and must reach the weights of one process that sees whole batches.
Where they share a GPU, run it under MPS:

    bench/with-mps clients/torch_training.py
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel

BANNER = "RCCL in Rust"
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
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    torch.cuda.init()  # Otherwise FSDP chooses a device by rank.
    dist.init_process_group("nccl", device_id=device)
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


def launch(library: Path, ranks: int) -> None:
    if not library.is_file():
        sys.exit(f"there is no library at {library}: run `cargo xtask dist`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "LD_PRELOAD": str(library.absolute()),
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_FILE": f"{folder}/%p.log",
            "NCCL_MULTI_RANK_GPU_ENABLE": "1",
            "OMP_NUM_THREADS": "1",
        }
        job = subprocess.run(
            [*torchrun, *address, __file__], env=os.environ | settings, check=False
        )
        logs = [path.read_text().splitlines() for path in Path(folder).iterdir()]
    if job.returncode != 0:
        sys.exit("\n".join(line for log in logs for line in log[-8:]) + "\nthe job failed")
    banners = [line for log in logs for line in [line for line in log if BANNER in line][:1]]
    if len(banners) < ranks:
        sys.exit(f"only {len(banners)} of {ranks} ranks logged {BANNER!r}: another library ran")
    print(f"PyTorch {torch.__version__}, {ranks} ranks, each with a log like this:\n{banners[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--library", type=Path, default=Path("target/dist/lib/libnccl.so.2"))
    parser.add_argument("--ranks", type=int, default=4)
    args = parser.parse_args()
    if dist.is_torchelastic_launched():
        run_rank()
    else:
        launch(args.library, args.ranks)


if __name__ == "__main__":
    main()
