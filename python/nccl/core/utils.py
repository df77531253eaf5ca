"""The unique id, and the calls that need no communicator."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nccl import bindings
from nccl.core.config import NCCLEncryptionConfig
from nccl.core.typing import NcclInvalid

_ID_BYTES = ctypes.sizeof(bindings.UniqueId)


class UniqueId:
    """The name under which ranks meet. One rank makes it and sends it, pickled or as bytes, to the
    others. It holds a secret: whoever has it can join."""

    def __init__(self, raw: bindings.UniqueId | None = None) -> None:
        self._raw = raw or bindings.UniqueId()

    @staticmethod
    def from_bytes(b: bytes | bytearray | memoryview) -> UniqueId:
        if (length := memoryview(b).nbytes) != _ID_BYTES:
            raise NcclInvalid(f"a unique id has {_ID_BYTES} bytes, not {length}")
        return UniqueId(bindings.UniqueId.from_buffer_copy(b))

    def __bytes__(self) -> bytes:
        return bytes(self._raw)

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return (UniqueId.from_bytes, (bytes(self),))

    @property
    def as_bytes(self) -> bytes:
        return bytes(self)

    @property
    def as_ndarray(self) -> np.ndarray[Any, Any]:
        """One record in the id's own memory, for MPI's `Bcast`."""
        return np.frombuffer(memoryview(self._raw), [("internal", np.int8, _ID_BYTES)])

    @property
    def ptr(self) -> int:
        return self._raw.ptr


def get_unique_id(empty: bool = False) -> UniqueId:
    """An id for one communicator. This process has to live until its ranks have met."""
    return UniqueId(None if empty else bindings.get_unique_id())


def get_error_string(nccl_result: int) -> str:
    return bindings.get_error_string(nccl_result)


def set_encryption(config: NCCLEncryptionConfig | None = None) -> None:
    """The library has no encryption, and refuses any mode but NONE."""
    bindings.set_encryption(bindings.EncryptionConfig(**vars(config)) if config else None)


class _Params(Mapping[str, str]):
    """The settings, each with its value or else its default."""

    def __getitem__(self, key: str) -> str:
        if key not in bindings.param_get_all_keys():
            raise KeyError(key)
        return bindings.param_get_parameter(key)

    def __iter__(self) -> Iterator[str]:
        return iter(bindings.param_get_all_keys())

    def __len__(self) -> int:
        return len(bindings.param_get_all_keys())


params = _Params()


def dump_params() -> None:
    """Logs the settings, if NCCL_DEBUG is INFO."""
    bindings.param_dump_all()
