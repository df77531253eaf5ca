"""What a communicator knows about itself, and the checks that all its calls share."""

from ctypes import c_bool
from dataclasses import fields
from functools import cached_property
from typing import Any

from nccl import bindings
from nccl._hip_compat import cuda_core_shim
from nccl.bindings import Backend, Comm, _waits
from nccl.bindings._library import ask, lib
from nccl.core.buffer import HOST, NcclBuffer
from nccl.core.config import NCCLCommProperties, NCCLTeam
from nccl.core.constants import NcclCommMemStat, NcclGinType
from nccl.core.cuda import get_cuda_device
from nccl.core.resources import Resource
from nccl.core.typing import NcclInvalid


class Rank:
    def __init__(self, ptr: int | Comm | None = None) -> None:
        self._comm = ptr if isinstance(ptr, Comm) else Comm(ptr)
        self._resources: list[Resource] = []
        # The library writes to a non-blocking call's new handle later, so that must stay alive.
        self._children: list[Comm] = []

    def __repr__(self) -> str:
        state = f"rank {self.rank} of {self.nranks}" if self._comm else "null"
        return f"<Communicator: {state}>"

    @property
    def ptr(self) -> int:
        return self._comm.ptr

    @property
    def is_valid(self) -> bool:
        return bool(self._comm)

    @property
    def rank(self) -> int:
        self._live()
        return self._rank

    @property
    def nranks(self) -> int:
        self._live()
        return self._nranks

    @property
    def backend(self) -> str:
        """One of "hip", "cuda" and "host"."""
        return bindings.comm_backend(self._live()).name.lower()

    @property
    def device(self) -> Any:
        """A `cuda.core.Device`."""
        self._live()
        if self._device_id == HOST:
            return cuda_core_shim.Device(_backend=Backend.HOST)
        return get_cuda_device(self._device_id)

    @property
    def properties(self) -> NCCLCommProperties:
        raw = bindings.comm_query_properties(self._live())
        values = {field.name: getattr(raw, field.name) for field in fields(NCCLCommProperties)}
        for name in ("gin_type", "railed_gin_type"):
            values[name] = NcclGinType(values[name])
        return NCCLCommProperties(**values)

    @property
    def cuda_dev(self) -> int:
        return self.properties.cuda_dev

    @property
    def nvml_dev(self) -> int:
        return self.properties.nvml_dev

    @property
    def device_api_support(self) -> bool:
        return self.properties.device_api_support

    @property
    def multimem_support(self) -> bool:
        return self.properties.multimem_support

    @property
    def gin_type(self) -> NcclGinType:
        return self.properties.gin_type

    @property
    def n_lsa_teams(self) -> int:
        return self.properties.n_lsa_teams

    @property
    def host_rma_support(self) -> bool:
        return self.properties.host_rma_support

    @property
    def railed_gin_type(self) -> NcclGinType:
        return self.properties.railed_gin_type

    @property
    def team_world(self) -> NCCLTeam:
        return _team(bindings.team_world(self._live()))

    @property
    def team_lsa(self) -> NCCLTeam:
        return _team(bindings.team_lsa(self._live()))

    @property
    def team_rail(self) -> NCCLTeam:
        return _team(bindings.team_rail(self._live()))

    def team_rank_to_world(self, team: NCCLTeam, rank: int) -> int:
        return bindings.team_rank_to_world(self._live(), bindings.Team(**vars(team)), rank)

    def team_rank_to_lsa(self, team: NCCLTeam, rank: int) -> int:
        return bindings.team_rank_to_lsa(self._live(), bindings.Team(**vars(team)), rank)

    def get_async_error(self) -> bindings.Result:
        """Success, InProgress, or the communicator's failure, which `get_last_error` explains."""
        return bindings.comm_get_async_error(self._live())

    def get_last_error(self) -> str:
        return bindings.get_last_error(self._live())

    def get_mem_stat(self, stat: NcclCommMemStat) -> int:
        return bindings.comm_mem_stats(self._live(), stat)

    def _live(self) -> Comm:
        if not self._comm:
            raise NcclInvalid("the communicator is null: it was never made, or has been ended")
        return self._comm

    def _adopt(self, comm: Comm) -> None:
        self._comm = comm
        for cached in ("_rank", "_nranks", "_device_id", "_uses_fnuz"):
            vars(self).pop(cached, None)

    @cached_property
    def _rank(self) -> int:
        return bindings.comm_user_rank(self._live())

    @cached_property
    def _nranks(self) -> int:
        return bindings.comm_count(self._live())

    @cached_property
    def _device_id(self) -> int:
        return HOST if self.backend == "host" else bindings.comm_cu_device(self._comm)

    @cached_property
    def _uses_fnuz(self) -> bool:
        return bool(ask(c_bool, lib.rcclPyCommUsesFnuz, self._live()))

    def _input(
        self, array: object, name: str = "sendbuf", orders: tuple[str, ...] = ("C",)
    ) -> NcclBuffer:
        try:
            buffer = NcclBuffer(array)
        except NcclInvalid as error:
            raise NcclInvalid(f"{name}: {error}") from None
        if buffer.order not in orders:
            raise NcclInvalid(f"{name} is not contiguous in C order; pass a contiguous copy")
        # An empty array need not be anywhere.
        if buffer.device_id != self._device_id and buffer.count:
            hint = '; make it with backend="host"' if buffer.device_id == HOST else ""
            theirs, ours = _place(buffer.device_id), _place(self._device_id)
            raise NcclInvalid(f"{name} is on {theirs}, but the communicator is on {ours}{hint}")
        if _waits.group.depth:
            _waits.group.held.append(array)
        return buffer

    def _output(self, array: object, like: NcclBuffer | None = None, count: int = 0) -> NcclBuffer:
        """A buffer with room for `count` elements of another's type."""
        buffer = self._input(array, "recvbuf")
        if not buffer.writable:
            raise NcclInvalid("recvbuf is read-only")
        if like and buffer.dtype != like.dtype:
            raise NcclInvalid(f"sendbuf has {like.dtype_name}, but recvbuf has {buffer.dtype_name}")
        if buffer.count < count:
            raise NcclInvalid(f"recvbuf has {buffer.count} elements, but needs {count}")
        return buffer


def _place(device_id: int) -> str:
    return "the host" if device_id == HOST else f"GPU {device_id}"


def _team(raw: bindings.Team) -> NCCLTeam:
    return NCCLTeam(raw.n_ranks, raw.rank, raw.stride)
