"""Devices, streams and events, from NVIDIA's `cuda.core` where that can serve and else from ours."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from nccl._hip_compat import cuda_core_shim
from nccl._hip_compat.cuda_core_shim._device import default_backend
from nccl.bindings import Backend
from nccl.core.typing import NcclDeviceSpec, NcclEventSpec, NcclInvalid, NcclStreamSpec


def cuda_core() -> Any:
    if default_backend() == Backend.CUDA:
        with suppress(ImportError):
            return import_module("cuda.core")
    return cuda_core_shim


def get_device_id(device: NcclDeviceSpec | None = None) -> int:
    if device is None:
        return cuda_core_shim.Device().device_id
    return device if isinstance(device, int) else device.device_id


def get_cuda_device(device: NcclDeviceSpec | None = None) -> Any:
    return cuda_core().Device(get_device_id(device))


@contextmanager
def on_device(device: NcclDeviceSpec | None) -> Iterator[None]:
    previous = get_cuda_device()
    get_cuda_device(device).set_current()
    try:
        yield
    finally:
        previous.set_current()


def get_stream_ptr(stream: NcclStreamSpec | None = None) -> int:
    """None is the null stream, and not a framework's current one."""
    if stream is None:
        return 0
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    # Streams of older PyTorch and CuPy.
    for name in ("cuda_stream", "ptr"):
        if isinstance(handle := getattr(stream, name, None), int):
            return handle
    raise NcclInvalid(f"stream is a {type(stream).__name__}, which is no stream or handle")


def get_event_ptr(event: NcclEventSpec | None = None) -> int:
    if event is None:
        return 0
    return event if isinstance(event, int) else int(event.handle)
