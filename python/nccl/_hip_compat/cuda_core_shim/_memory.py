"""Buffers, and where they come from."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod

from nccl import bindings
from nccl.bindings import Backend

from . import _dlpack
from ._device import Device, current

_DEVICE_TYPES = {Backend.HOST: _dlpack.CPU, Backend.CUDA: _dlpack.CUDA, Backend.HIP: _dlpack.ROCM}


class MemoryResource(ABC):
    @abstractmethod
    def allocate(self, size: int, stream: object = None) -> Buffer: ...

    @abstractmethod
    def deallocate(self, ptr: int, size: int, stream: object = None) -> None: ...


class _HipMallocResource(MemoryResource):
    """ncclMemAlloc on one device, whichever the back end is."""

    def __init__(self, device_id: int | None = None) -> None:
        self._device = Device(device_id)
        self.device_id = self._device.device_id
        self.is_host_accessible = self._device.backend == Backend.HOST
        self.is_device_accessible = not self.is_host_accessible

    def allocate(self, size: int, stream: object = None) -> Buffer:
        if size < 0:
            raise ValueError(f"cannot allocate {size} bytes")
        with current(self._device):
            return Buffer(bindings.mem_alloc(size), size, self)

    def deallocate(self, ptr: int, size: int, stream: object = None) -> None:
        bindings.mem_free(ptr)


class Buffer:
    """Bytes on a device. Its resource frees them when it is closed, or when it and the arrays that
    were made from it are all gone."""

    def __init__(self, ptr: int, size: int, mr: MemoryResource | None = None) -> None:
        self.handle = int(ptr)
        self.size = size
        self.memory_resource = mr
        self._release = None if mr is None else weakref.finalize(self, mr.deallocate, ptr, size)
        if self._release:
            # A kernel may still be using it at exit.
            self._release.atexit = False

    @staticmethod
    def from_handle(ptr: int, size: int, mr: MemoryResource | None = None) -> Buffer:
        return Buffer(ptr, size, mr)

    @staticmethod
    def allocate(size: int) -> Buffer:
        return _HipMallocResource().allocate(size)

    def close(self, stream: object = None) -> None:
        if self._release:
            self._release()
        self.handle = self.size = 0

    @property
    def device_id(self) -> int:
        return self._device.device_id

    @property
    def _device(self) -> Device:
        if isinstance(self.memory_resource, _HipMallocResource):
            return self.memory_resource._device
        return Device(getattr(self.memory_resource, "device_id", None))

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DEVICE_TYPES[self._device.backend], self.device_id)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if not self.handle:
            raise BufferError("the buffer is closed")
        if copy or dl_device not in (None, device):
            raise BufferError("a buffer is exported only where it is, without a copy")
        return _dlpack.make_capsule(self, self.handle, self.size, device, max_version)
