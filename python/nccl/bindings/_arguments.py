"""What the bindings take for a handle or a pointer."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int

from nccl.bindings._types import Comm, Window

CommLike = Comm | int
WindowLike = Window | int
Pointer = ctypes.Structure | ctypes.Array | int | None  # type: ignore[type-arg]


def as_pointer(target: Pointer) -> object:
    return byref(target) if isinstance(target, ctypes.Structure) else target


def as_ints(values: Sequence[int] | int | None) -> Pointer:
    return (c_int * len(values))(*values) if isinstance(values, Sequence) else values


def as_comms(comm: CommLike) -> tuple[Comm]:
    return (comm if isinstance(comm, Comm) else Comm(comm),)
