"""Finds an array's elements, and never copies them. Every call does this, so it is kept cheap."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from nccl._hip_compat.cuda_core_shim._memoryview import StridedMemoryView
from nccl.core.typing import NcclDataType, NcclInvalid, named

HOST = -1


class NcclBuffer:
    """`device_id` is HOST for the host's memory. `order` is "C" or "F" if the elements are dense."""

    __slots__ = ("count", "device_id", "dtype", "dtype_name", "order", "ptr", "writable")

    ptr: int
    count: int
    dtype: NcclDataType
    dtype_name: str
    device_id: int
    order: str | None
    writable: bool

    def __init__(self, array: object) -> None:
        kind: Any = type(array)
        _reader(kind)(self, array)

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize


def _read_torch(buffer: NcclBuffer, tensor: Any) -> None:
    if not (tensor.is_cuda or tensor.is_cpu):
        raise NcclInvalid(f"a tensor on the device {tensor.device} cannot be sent")
    if tensor.is_sparse:
        raise NcclInvalid("a sparse tensor cannot be sent")
    buffer.order = "C" if tensor.is_contiguous() else _order(tensor.shape, tensor.stride())
    buffer.ptr = tensor.data_ptr()
    buffer.count = tensor.numel()
    buffer.dtype, buffer.dtype_name = _element(tensor.dtype)
    buffer.device_id = tensor.get_device()
    buffer.writable = True


def _read_numpy(buffer: NcclBuffer, array: Any) -> None:
    flags = array.flags
    buffer.order = "C" if flags.c_contiguous else "F" if flags.f_contiguous else None
    buffer.ptr = array.ctypes.data
    buffer.count = array.size
    buffer.dtype, buffer.dtype_name = _element(array.dtype)
    buffer.device_id = HOST
    buffer.writable = flags.writeable


def _read_cupy(buffer: NcclBuffer, array: Any) -> None:
    flags, data = array.flags, array.data
    buffer.order = "C" if flags.c_contiguous else "F" if flags.f_contiguous else None
    buffer.ptr = data.ptr
    buffer.count = array.size
    buffer.dtype, buffer.dtype_name = _element(array.dtype)
    buffer.device_id = data.device_id
    buffer.writable = True


def _read_view(buffer: NcclBuffer, array: Any) -> None:
    try:
        view = StridedMemoryView(array)
    except (TypeError, BufferError) as error:
        raise NcclInvalid(f"cannot take the buffer: {error}") from error
    buffer.order = "C" if view.strides is None else _order(view.shape, view.strides)
    buffer.ptr = view.ptr
    buffer.count = math.prod(view.shape)
    buffer.dtype, buffer.dtype_name = _element(view.dtype_name)
    buffer.device_id = view.device_id
    buffer.writable = not view.readonly


_READERS = {
    ("torch", "Tensor"): _read_torch,
    ("numpy", "ndarray"): _read_numpy,
    ("cupy", "ndarray"): _read_cupy,
}


@cache
def _reader(kind: Any) -> Callable[[NcclBuffer, Any], None]:
    """By name, so that no framework is imported."""
    names = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_READERS[name] for name in names if name in _READERS), _read_view)


@cache
def _element(dtype: object) -> tuple[NcclDataType, str]:
    name = str(dtype).removeprefix("torch.")
    return named(name), name


def _order(shape: Sequence[int], strides: Sequence[int]) -> str | None:
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    for order, fastest_first in (("C", axes[::-1]), ("F", axes)):
        dense = [math.prod(size for size, _ in fastest_first[:axis]) for axis in range(len(axes))]
        if 0 in shape or dense == [stride for _, stride in fastest_first]:
            return order
    return None
