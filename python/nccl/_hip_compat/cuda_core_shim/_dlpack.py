"""Reads and makes DLPack capsules."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np

CPU, CUDA, ROCM = 1, 2, 10
# Also pinned memory, of CUDA and of ROCm.
HOST_TYPES = (CPU, 3, 11)

_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_SINGLES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
}
_READ_ONLY = 1

_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLDevice(ctypes.Structure):
    _fields_ = (("device_type", c_int32), ("device_id", c_int32))


class DLDataType(ctypes.Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))

    @property
    def name(self) -> str:
        """As NumPy and PyTorch would call it."""
        family = _FAMILIES.get(self.code, f"DLPack type {self.code} of size ")
        name = _SINGLES.get(self.code, f"{family}{self.bits}")
        return name if self.lanes == 1 else f"{name}x{self.lanes}"


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_int32),
        ("minor", c_int32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


def parse_capsule(capsule: object) -> tuple[DLTensor, bool, bool]:
    """The tensor, valid while the capsule lives; whether it is versioned; whether read-only."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return DLTensor.from_address(_capsule_pointer(capsule, name)), False, False
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_capsule_pointer(capsule, name))
        if managed.major == 1:
            return managed.tensor, True, bool(managed.flags & _READ_ONLY)
    raise BufferError(f"{capsule} is no unused capsule of DLPack 0 or 1")


def make_capsule(
    owner: object,
    address: int,
    size: int,
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
) -> object:
    """NumPy makes it, without touching the memory, because its deleter is in C: one in Python
    could not run while an exception is pending or the interpreter shuts down."""
    interface = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
    array: Any = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    capsule = array.__dlpack__(max_version=max_version) if max_version else array.__dlpack__()
    parse_capsule(capsule)[0].device = DLDevice(*device)
    return capsule
