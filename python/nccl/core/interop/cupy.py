"""CuPy's arrays."""

import math
from collections.abc import Sequence
from typing import Any

from nccl.core.buffer import NcclBuffer
from nccl.core.memory import mem_alloc
from nccl.core.typing import NcclDataType, NcclInvalid


def empty(shape: int | Sequence[int], dtype: Any = float, order: str = "C") -> Any:
    """An array that can be a window, on the current device. It is freed with its last view."""
    import cupy

    if order not in ("C", "F"):
        raise NcclInvalid(f"order is {order!r}, but must be 'C' or 'F'")
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    length = math.prod(shape) * cupy.dtype(dtype).itemsize
    memory = cupy.from_dlpack(mem_alloc(max(length, 1))).data
    return cupy.ndarray(shape, dtype, memory, order=order)


def resolve_array(array: Any) -> tuple[int, int, NcclDataType, int]:
    """Its address, count, type and device."""
    buffer = NcclBuffer(array)
    return buffer.ptr, buffer.count, buffer.dtype, buffer.device_id
