"""The enumerations, handles and structures of rccl.h."""

import ctypes
from ctypes import c_bool, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from enum import IntEnum
from typing import Any, ClassVar

__all__ = [
    "Backend",
    "CollConfig",
    "Comm",
    "CommProperties",
    "Config",
    "EncryptionConfig",
    "NCCLError",
    "Result",
    "ScalarResidence",
    "SimInfo",
    "Team",
    "UniqueId",
    "WaitSignalDesc",
    "Window",
]

UNSET = -(2**31)


class Result(IntEnum):
    Success = 0
    UnhandledCudaError = 1
    SystemError = 2
    InternalError = 3
    InvalidArgument = 4
    InvalidUsage = 5
    RemoteError = 6
    InProgress = 7
    Timeout = 8
    NumResults = 9


class ScalarResidence(IntEnum):
    Device = 0
    HostImmediate = 1


class Backend(IntEnum):
    AUTO = 0
    HIP = 1
    CUDA = 2
    HOST = 3


class NCCLError(Exception):
    """A call failed. The text has the library's message, with the rank, cause and remedy."""

    def __init__(self, status: int, message: str = "") -> None:
        super().__init__(status, message)
        self.status = Result(status)
        self.message = message

    def __str__(self) -> str:
        return f"{self.status.name} ({self.status.value}): {self.message}"


class _Handle(c_void_p):
    """The library may fill one in after the call that made it, so it must stay alive till then."""

    @property
    def ptr(self) -> int:
        return self.value or 0

    def __int__(self) -> int:
        return self.ptr


class Comm(_Handle):
    """An ncclComm_t."""


class Window(_Handle):
    """An ncclWindow_t."""


class _Structure(ctypes.Structure):
    @property
    def ptr(self) -> int:
        return ctypes.addressof(self)


class UniqueId(_Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class Team(_Structure):
    _fields_ = (("n_ranks", c_int), ("rank", c_int), ("stride", c_int))


def _ints(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int) for name in names.split()]


class WaitSignalDesc(_Structure):
    _fields_ = _ints("op_cnt peer sig_idx ctx")


class _Versioned(_Structure):
    """Starts as its initialiser macro would leave it."""

    _fields_: ClassVar[Any] = (("size", c_size_t), ("magic", c_uint), ("version", c_uint))
    _magic: ClassVar[int] = 0xCAFEBEEF
    _unset: ClassVar[int] = UNSET

    def __init__(self, **values: object) -> None:
        super().__init__(ctypes.sizeof(self), self._magic, 23200)
        kinds = {field[0]: field[1] for field in self._fields_}
        unset = {name: self._unset for name, kind in kinds.items() if kind is c_int}
        for name, value in (unset | values).items():
            if name not in kinds:
                raise TypeError(f"{type(self).__name__} has no field {name!r}")
            setattr(self, name, value.encode() if isinstance(value, str) else value)


class Config(_Versioned):
    _fields_ = (
        *_ints("blocking cga_cluster_size min_ctas max_ctas"),
        ("net_name", c_char_p),
        *_ints("split_share traffic_class"),
        ("comm_name", c_char_p),
        *_ints("collnet_enable cta_policy shrink_share nvls_ctas n_channels_per_net_peer"),
        *_ints("nvlink_centric_sched graph_usage_mode num_rma_ctx max_p2p_peers"),
        *_ints("graph_stream_ordering launch_order_implicit num_rma_sig rma_eager_init"),
        *_ints("host_cft_mode nvls_host_mode"),
    )


class CollConfig(_Versioned):
    _fields_ = (
        ("ext", c_void_p),
        *_ints("min_ctas max_ctas nvls_ctas cga_cluster_size"),
        ("alg_selection", c_char_p),
        *_ints("force_alg_selection cta_policy"),
        ("user_profiler_tag", c_uint64),
        ("launch_completion_event", c_void_p),
    )


class EncryptionConfig(_Versioned):
    _fields_ = (("mode", c_int), ("psk", c_char_p))


class SimInfo(_Versioned):
    _fields_ = (("estimated_time", c_float),)
    _magic = 0x74685283


class CommProperties(_Versioned):
    _fields_ = (
        *_ints("rank n_ranks cuda_dev nvml_dev"),
        ("device_api_support", c_bool),
        ("multimem_support", c_bool),
        *_ints("gin_type n_lsa_teams"),
        ("host_rma_support", c_bool),
        ("railed_gin_type", c_int),
        ("comm_hash", c_uint64),
    )
    _unset = 0
