"""PyTorch's tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nccl._hip_compat.cuda_core_shim._device import default_backend
from nccl.bindings import Backend
from nccl.core.buffer import NcclBuffer
from nccl.core.memory import mem_alloc
from nccl.core.typing import NcclDataType, NcclInvalid

if TYPE_CHECKING:
    import torch


def empty(
    *size: Any,
    dtype: torch.dtype | None = None,
    device: torch.device | int | str | None = None,
    morder: str = "C",
) -> torch.Tensor:
    """A tensor that can be a window, on the default back end. It is freed with its last view."""
    import torch

    if morder not in ("C", "F"):
        raise NcclInvalid(f"morder is {morder!r}, but must be 'C' or 'F'")
    shape = tuple(size[0]) if len(size) == 1 and isinstance(size[0], Sequence) else size
    dtype = dtype or torch.get_default_dtype()
    kind = "cpu" if default_backend() == Backend.HOST else "cuda"
    place = torch.device(kind, device) if isinstance(device, int) else torch.device(device or kind)
    if place.type != kind:
        raise NcclInvalid(f"device is {place}, but the library's default back end is on {kind}")
    length = math.prod(shape) * dtype.itemsize
    flat = torch.from_dlpack(mem_alloc(max(length, 1), place.index))[:length].view(dtype)
    if morder == "C":
        return flat.view(shape)
    return flat.view(shape[::-1]).permute(tuple(reversed(range(len(shape)))))


def resolve_tensor(tensor: torch.Tensor) -> tuple[int, int, NcclDataType, int]:
    """Its address, count, type and device; the host is -1."""
    buffer = NcclBuffer(tensor)
    return buffer.ptr, buffer.count, buffer.dtype, buffer.device_id
