"""Element types, operators, and what the API takes for a buffer, device, stream or event."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, Protocol, TypeAlias

import numpy as np

from nccl._hip_compat.cuda_core_shim._memoryview import numpy_dtype


class NcclInvalid(Exception):
    """An argument was refused before the library was called."""


class NcclDataType(IntEnum):
    """The constructor also takes a NumPy dtype."""

    INT8 = CHAR = 0
    UINT8 = 1
    INT32 = INT = 2
    UINT32 = 3
    INT64 = 4
    UINT64 = 5
    FLOAT16 = HALF = 6
    FLOAT32 = FLOAT = 7
    FLOAT64 = DOUBLE = 8
    BFLOAT16 = 9
    FLOAT8E4M3 = 10
    FLOAT8E5M2 = 11

    @classmethod
    def _missing_(cls, value: object) -> NcclDataType | None:
        return cls.from_numpy_dtype(value) if isinstance(value, np.dtype | type) else None

    @classmethod
    def from_numpy_dtype(cls, dtype: Any) -> NcclDataType:
        return named(str(np.dtype(dtype)))

    @property
    def itemsize(self) -> int:
        return _ELEMENTS[self][1]

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return numpy_dtype(_ELEMENTS[self][0])


class NcclRedOp(IntEnum):
    SUM = 0
    PROD = 1
    MAX = 2
    MIN = 3
    AVG = 4


INT8 = CHAR = NcclDataType.INT8
UINT8 = NcclDataType.UINT8
INT32 = INT = NcclDataType.INT32
UINT32 = NcclDataType.UINT32
INT64 = NcclDataType.INT64
UINT64 = NcclDataType.UINT64
FLOAT16 = HALF = NcclDataType.FLOAT16
FLOAT32 = FLOAT = NcclDataType.FLOAT32
FLOAT64 = DOUBLE = NcclDataType.FLOAT64
BFLOAT16 = NcclDataType.BFLOAT16
FLOAT8E4M3 = NcclDataType.FLOAT8E4M3
FLOAT8E5M2 = NcclDataType.FLOAT8E5M2
SUM, PROD, MAX, MIN, AVG = NcclRedOp

# Each type's name in NumPy, PyTorch and CuPy, and its bytes.
_ELEMENTS = {
    INT8: ("int8", 1),
    UINT8: ("uint8", 1),
    INT32: ("int32", 4),
    UINT32: ("uint32", 4),
    INT64: ("int64", 8),
    UINT64: ("uint64", 8),
    FLOAT16: ("float16", 2),
    FLOAT32: ("float32", 4),
    FLOAT64: ("float64", 8),
    BFLOAT16: ("bfloat16", 2),
    FLOAT8E4M3: ("float8_e4m3fn", 1),
    FLOAT8E5M2: ("float8_e5m2", 1),
}
BY_NAME = {name: datatype for datatype, (name, _) in _ELEMENTS.items()} | {
    "bool": UINT8,
    "float8_e4m3fnuz": FLOAT8E4M3,
    "float8_e5m2fnuz": FLOAT8E5M2,
}


def named(name: str) -> NcclDataType:
    if name not in BY_NAME:
        raise NcclInvalid(f"the dtype {name} is not one of {', '.join(BY_NAME)}")
    return BY_NAME[name]


class _HasDlpack(Protocol):
    def __dlpack_device__(self) -> object: ...


class _HasArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


class _IsStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _IsDevice(Protocol):
    @property
    def device_id(self) -> int: ...


class _IsEvent(Protocol):
    @property
    def handle(self) -> Any: ...


NcclBufferSpec: TypeAlias = _HasDlpack | _HasArrayInterface
NcclScalarSpec: TypeAlias = int | float | np.generic | NcclBufferSpec
NcclDeviceSpec: TypeAlias = int | _IsDevice
NcclStreamSpec: TypeAlias = int | _IsStream
NcclEventSpec: TypeAlias = int | _IsEvent
