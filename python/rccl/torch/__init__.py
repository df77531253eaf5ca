"""The back end "rccl" of `torch.distributed`, for CPU tensors, in place of Gloo.

    torch.distributed.init_process_group("rccl")

The installed wheel has `import torch` call `register`.
"""

from datetime import timedelta


def register() -> None:
    """Makes the name known to PyTorch. It loads nothing else of this package."""
    import torch.distributed as dist

    if dist.is_available() and "rccl" not in dist.Backend.backend_list:
        dist.Backend.register_backend("rccl", _create, devices=["cpu"])


def _create(store: object, rank: int, size: int, timeout: timedelta) -> object:
    from rccl.torch._group import Group

    return Group(store, rank, size, timeout)
