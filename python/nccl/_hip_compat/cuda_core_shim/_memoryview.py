"""Where an array's elements are, whichever library made it."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from . import _dlpack
from ._device import Device

T = TypeVar("T")


def numpy_dtype(name: str) -> np.dtype[Any]:
    """bfloat16 and the 8-bit floats need the ml_dtypes package."""
    with suppress(TypeError):
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


class StridedMemoryView:
    """A view through DLPack or `__cuda_array_interface__`. Strides count elements, and are None
    for C order. `device_id` is -1 on the host. A `stream_ptr` of -1 orders no stream."""

    def __init__(self, obj: Any, stream_ptr: int = -1) -> None:
        self.exporting_obj = obj
        self.strides: tuple[int, ...] | None
        if hasattr(obj, "__dlpack__"):
            self._read_dlpack(obj, stream_ptr)
        elif hasattr(obj, "__cuda_array_interface__"):
            self._read_interface(obj.__cuda_array_interface__)
        else:
            raise TypeError(f"{type(obj).__name__} has neither DLPack nor the CUDA array interface")
        self.is_device_accessible = self.device_id >= 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.dtype_name)

    def _read_dlpack(self, obj: Any, stream_ptr: int) -> None:
        is_on_host = obj.__dlpack_device__()[0] in _dlpack.HOST_TYPES
        stream = None if is_on_host else stream_ptr
        try:
            self._capsule = obj.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            self._capsule = obj.__dlpack__(stream=stream)
        tensor, _, self.readonly = _dlpack.parse_capsule(self._capsule)
        self.ptr: int = (tensor.data or 0) + tensor.byte_offset
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.ndim])
        self.strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
        self.dtype_name: str = tensor.dtype.name
        self.device_id: int = -1 if is_on_host else tensor.device.device_id

    def _read_interface(self, interface: dict[str, Any]) -> None:
        dtype, strides = np.dtype(interface["typestr"]), interface.get("strides")
        if strides and any(stride % dtype.itemsize for stride in strides):
            raise BufferError(f"the strides {strides} are not whole elements")
        self.ptr, self.readonly = interface["data"]
        self.shape = tuple(interface["shape"])
        self.strides = tuple(stride // dtype.itemsize for stride in strides) if strides else None
        self.dtype_name = str(dtype)
        # The interface does not say which device.
        self.device_id = Device().device_id


class _StridedMemoryViewProxy:
    def __init__(self, obj: object) -> None:
        self.obj = obj

    def view(self, stream_ptr: int = -1) -> StridedMemoryView:
        return StridedMemoryView(self.obj, stream_ptr)


def args_viewable_as_strided_memory(
    arg_indices: Sequence[int],
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Gives a function these positional arguments as objects with a `view` method."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def wrapper(*args: object, **kwargs: object) -> T:
            given = (
                _StridedMemoryViewProxy(arg) if index in arg_indices else arg
                for index, arg in enumerate(args)
            )
            return function(*given, **kwargs)

        return wrapper

    return decorate
