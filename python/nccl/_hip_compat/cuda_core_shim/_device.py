"""Devices, streams and events."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_int, c_uint, c_void_p

from nccl.bindings import Backend, Result
from nccl.bindings._library import ask, check_status, lib

from . import system


def default_backend() -> Backend:
    return Backend(ask(c_int, lib.rcclPyDefaultBackend))


class Device:
    """A device by its index, or the calling thread's current one."""

    def __init__(self, device_id: int | None = None, *, _backend: Backend | None = None) -> None:
        self.backend = _backend or default_backend()
        count = 1 if self.backend == Backend.HOST else system.get_num_devices()
        if device_id is None:
            device_id = ask(c_uint, lib.rcclPyGetDevice) if count > 1 else 0
        if not 0 <= device_id < count:
            raise ValueError(f"there is no {self.backend.name} device {device_id}: {count} found")
        self.device_id = device_id

    def __repr__(self) -> str:
        return f"<Device {self.device_id} ({self.backend.name})>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return self.device_id

    def set_current(self) -> None:
        if self.backend != Backend.HOST:
            check_status(lib.rcclPySetDevice(self.device_id))

    @property
    def default_stream(self) -> Stream:
        return Stream(0, self)

    def create_stream(self) -> Stream:
        """On the host it is a thread, on which calls run while the caller goes on."""
        if self.backend == Backend.HOST:
            return Stream(ask(c_void_p, lib.rcclStreamCreate), self, lib.rcclStreamDestroy)
        handle = ask(c_void_p, lib.rcclPyStreamCreate, self.device_id)
        return Stream(handle, self, lib.rcclPyRelease)

    def create_event(self) -> Event:
        if self.backend == Backend.HOST:
            return _HostEvent()
        return Event(ask(c_void_p, lib.rcclPyEventCreate, self.device_id), lib.rcclPyRelease)


@contextmanager
def current(device: Device) -> Iterator[None]:
    previous = Device()
    device.set_current()
    try:
        yield
    finally:
        previous.set_current()


class _Resource:
    """A handle that is ours if it comes with a way to release it."""

    def __init__(self, handle: int, release: Callable[[int], object] | None = None) -> None:
        self.handle = handle
        self._release = None if release is None else weakref.finalize(self, release, handle)

    def close(self) -> None:
        if self._release:
            self._release()
            self.handle = 0


class Stream(_Resource):
    def __init__(
        self,
        handle: int,
        device: Device | None = None,
        release: Callable[[int], object] | None = None,
    ) -> None:
        super().__init__(handle, release)
        self._device = device

    @staticmethod
    def from_handle(handle: int) -> Stream:
        return Stream(int(handle))

    def __cuda_stream__(self) -> tuple[int, int]:
        return (0, self.handle)

    @property
    def device(self) -> Device:
        return self._device or Device()

    def sync(self) -> None:
        """Waits for the stream's work. On the host it raises that work's first error."""
        device = self.device
        if device.backend != Backend.HOST:
            check_status(lib.rcclPyStreamSynchronize(device.device_id, self.handle))
        elif self.handle:
            _poll(lambda: lib.rcclStreamQuery(self.handle))

    def record(self, event: Event | None = None) -> Event:
        event = event or self.device.create_event()
        event._record(self)
        return event


class Event(_Resource):
    @staticmethod
    def from_handle(handle: int) -> Event:
        return Event(int(handle))

    def sync(self) -> None:
        """Waits for the work before its last record."""
        _poll(lambda: lib.rcclPyEventQuery(self.handle))

    def _record(self, stream: Stream) -> None:
        check_status(lib.rcclPyEventRecord(stream.device.device_id, self.handle, stream.handle))


class _HostEvent(Event):
    """The host has no events, so this waits for all the work of the stream that recorded it."""

    def __init__(self) -> None:
        super().__init__(id(self), lambda _: None)
        self._stream: Stream | None = None

    def sync(self) -> None:
        if self._stream:
            self._stream.sync()

    def _record(self, stream: Stream) -> None:
        self._stream = stream


def _poll(query: Callable[[], int]) -> None:
    """Waits in Python, where Ctrl-C works."""
    pause = 1e-6
    while (status := query()) == Result.InProgress:
        time.sleep(pause)
        pause = min(2 * pause, 1e-3)
    check_status(status)
