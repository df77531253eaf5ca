"""A communicator's life, and what it owns."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NoReturn

import numpy as np

from nccl import bindings
from nccl._hip_compat.cuda_core_shim import system
from nccl.bindings import Backend, Comm, NCCLError, ScalarResidence
from nccl.core._calls import Calls
from nccl.core.buffer import NcclBuffer
from nccl.core.config import NCCLConfig
from nccl.core.constants import CommShrinkFlag, CommSuspendFlag, WindowFlag
from nccl.core.group import group
from nccl.core.resources import CustomRedOp, RegisteredBufferHandle, RegisteredWindowHandle
from nccl.core.typing import NcclBufferSpec, NcclDataType, NcclInvalid, NcclScalarSpec
from nccl.core.utils import UniqueId, get_unique_id

BackendName = Literal["auto", "hip", "cuda", "host"]
Ids = UniqueId | Sequence[UniqueId]


class Communicator(Calls):
    """One rank's membership in a group of ranks, all of which make the same calls in one order.

    `Communicator()` is null, and `Communicator(ptr)` wraps an ncclComm_t. End it with `destroy`.

    On a GPU a call returns once it is on its stream. On the host it has finished by then, unless it
    was given a stream; Ctrl-C ends its wait by aborting the communicator.
    """

    @classmethod
    def init(
        cls,
        nranks: int,
        rank: int,
        unique_id: Ids,
        config: NCCLConfig | None = None,
        *,
        backend: BackendName | None = None,
    ) -> Communicator:
        """Joins on the current device, and waits for the other ranks. `backend="host"` gives a
        communicator for NumPy arrays and CPU tensors even where there is a GPU."""
        comm = cls()
        comm.initialize(nranks, rank, unique_id, config, backend=backend)
        return comm

    def initialize(
        self,
        nranks: int,
        rank: int,
        unique_id: Ids,
        config: NCCLConfig | None = None,
        *,
        backend: BackendName | None = None,
    ) -> None:
        """`init`, on a null communicator."""
        if self._comm:
            raise NcclInvalid("the communicator is initialized already")
        given = unique_id if isinstance(unique_id, list | tuple) else [unique_id]
        ids = [_raw_id(each) for each in given]
        options = _lower(config)
        if backend is None:
            array = (bindings.UniqueId * len(ids))(*ids)
            self._adopt(bindings.comm_init_rank_scalable(nranks, rank, len(ids), array, options))
        elif backend.upper() not in Backend.__members__:
            raise NcclInvalid(f"backend is {backend!r}, but must be auto, hip, cuda or host")
        elif len(ids) != 1:
            raise NcclInvalid(f"with a backend there must be one unique id, not {len(ids)}")
        else:
            self._adopt(
                bindings.comm_init_rank_backend(
                    nranks, ids[0], rank, options, Backend[backend.upper()]
                )
            )

    @classmethod
    def init_all(
        cls, devices: int | Sequence[int] | None = None, *, backend: Literal["host"] | None = None
    ) -> list[Communicator]:
        """All ranks in this process: one for every device, for the first so many, or for those
        listed. One thread that drives several ranks must group their calls."""
        if devices is None:
            devices = 1 if backend else system.get_num_devices()
        if not isinstance(devices, int | list | tuple | range):
            raise TypeError(f"devices is a {type(devices).__name__}, not a number or a list")
        listed = range(devices) if isinstance(devices, int) else devices
        if not listed:
            return []
        if backend is None:
            return [cls(comm) for comm in bindings.comm_init_all(len(listed), listed)]
        size, unique_id = len(listed), get_unique_id()
        with group():
            return [cls.init(size, rank, unique_id, backend=backend) for rank in range(size)]

    def split(
        self, color: int | None = None, key: int = 0, config: NCCLConfig | None = None
    ) -> Communicator:
        """One communicator for each colour, ordered by key. Every rank calls it, and one without a
        colour gets a null communicator."""
        for name, value in (("color", color or 0), ("key", key)):
            if not -(2**31) <= value < 2**31:
                raise NcclInvalid(f"{name} is {value}, which does not fit in 32 bits")
        options = _lower(config)
        return self._child(
            bindings.comm_split(self._live(), -1 if color is None else color, key, options)
        )

    def shrink(
        self,
        exclude_ranks: Sequence[int] | None = None,
        config: NCCLConfig | None = None,
        flag: CommShrinkFlag = CommShrinkFlag.DEFAULT,
    ) -> Communicator:
        """A communicator without some ranks, which may be dead. Only the others call it."""
        excluded, options = list(exclude_ranks or ()), _lower(config)
        return self._child(
            bindings.comm_shrink(self._live(), excluded, len(excluded), options, flag)
        )

    def get_unique_id(self) -> UniqueId:
        """An id for one `grow`."""
        return UniqueId(bindings.comm_get_unique_id(self._live()))

    def grow(
        self,
        nranks: int,
        unique_id: UniqueId | None = None,
        rank: int | None = None,
        config: NCCLConfig | None = None,
        *,
        backend: BackendName | None = None,
    ) -> Communicator:
        """A communicator of more ranks. Members give no rank, and at least one gives the id.
        Newcomers call `Communicator().grow(nranks, unique_id, rank)`, with `init`'s `backend`."""
        if self._comm and rank is not None:
            raise NcclInvalid("a member keeps its rank, so rank must be None")
        if not self._comm:
            if rank is None or unique_id is None:
                raise NcclInvalid("a newcomer needs unique_id and rank")
            return self.init(nranks, rank, unique_id, config, backend=backend)
        raw_id, options = _raw_id(unique_id) if unique_id else None, _lower(config)
        return self._child(bindings.comm_grow(self._comm, nranks, raw_id, -1, options))

    def finalize(self) -> None:
        """Waits for the communicator's work, and raises if that failed."""
        bindings.comm_finalize(self._comm)

    def destroy(self) -> None:
        """Lets the work finish, frees everything and makes the communicator null."""
        self.close_all_resources()
        bindings.comm_destroy(self._comm)
        self._comm.value = None

    def abort(self) -> None:
        """Ends the work and makes the communicator null: from any thread, with no peer's help."""
        handle, self._comm.value = self._comm.ptr, None
        bindings.comm_abort(handle)
        self.close_all_resources()

    def revoke(self, flags: int = 0) -> None:
        """Ends the work and clears the error. The communicator can still be split or shrunk."""
        bindings.comm_revoke(self._live(), flags)

    def suspend(self, flags: CommSuspendFlag = CommSuspendFlag.MEM) -> None:
        """Gives back the communicator's memory until `resume`. Every rank calls both."""
        bindings.comm_suspend(self._live(), flags)

    def resume(self) -> None:
        bindings.comm_resume(self._live())

    def register_buffer(self, buffer: NcclBufferSpec) -> RegisteredBufferHandle:
        """A local hint that lets calls on the buffer skip a copy."""
        memory = self._input(buffer, "buffer", ("C", "F"))
        handle = bindings.comm_register(self._live(), memory.ptr, memory.nbytes)
        registered = RegisteredBufferHandle(self._comm, self._resources, buffer)
        registered.handle, registered.size = handle, memory.nbytes
        return registered

    def register_window(
        self, buffer: NcclBufferSpec, flags: WindowFlag | None = None
    ) -> RegisteredWindowHandle:
        """Lets peers reach memory from `mem_alloc`. Every rank calls it."""
        memory = self._input(buffer, "buffer", ("C", "F"))
        window = bindings.comm_window_register(self._live(), memory.ptr, memory.nbytes, flags or 0)
        registered = RegisteredWindowHandle(self._comm, self._resources, buffer)
        registered._window, registered.size = window, memory.nbytes
        return registered

    def create_pre_mul_sum(
        self, scalar: NcclScalarSpec, datatype: NcclDataType | None = None
    ) -> CustomRedOp:
        """An operator that sums each rank's input times that rank's scalar. A number or a NumPy
        array is read now, and any other one-element buffer whenever a call runs."""
        held: object = scalar
        if isinstance(scalar, int | float | np.generic | np.ndarray):
            held = _as_element(scalar, datatype)
            element, residence = NcclBuffer(held), ScalarResidence.HostImmediate
        else:
            element, residence = self._input(scalar, "scalar"), ScalarResidence.Device
        if element.count != 1:
            raise NcclInvalid(f"scalar has {element.count} elements, not one")
        if datatype not in (None, element.dtype):
            raise NcclInvalid(f"scalar has {element.dtype_name}, but datatype is {datatype!r}")
        op = bindings.red_op_create_pre_mul_sum(element.ptr, element.dtype, residence, self._live())
        operator = CustomRedOp(self._comm, self._resources, held)
        operator._op = op
        return operator

    def create_dev_comm(self, requirements: object = None) -> NoReturn:
        raise NotImplementedError("this library has no device-kernel API (ncclDevCommCreate)")

    def close_all_resources(self) -> None:
        for resource in self._resources[::-1]:
            with suppress(NCCLError):
                resource.close()

    def _child(self, comm: Comm) -> Communicator:
        self._children = [child for child in (*self._children, comm) if not child]
        return type(self)(comm)


def _lower(config: NCCLConfig | None) -> bindings.Config | None:
    return config._lower() if config else None


def _raw_id(unique_id: object) -> bindings.UniqueId:
    if not isinstance(unique_id, UniqueId):
        raise NcclInvalid(f"unique_id is a {type(unique_id).__name__}, not a UniqueId")
    return unique_id._raw


def _as_element(scalar: object, datatype: NcclDataType | None) -> object:
    given = np.asarray(scalar)
    if datatype is None:
        return given
    converted = given.astype(NcclDataType(datatype).numpy_dtype)
    if converted.dtype.kind in "iu" and not np.array_equal(converted, given):
        raise NcclInvalid(f"scalar is {scalar}, which {converted.dtype} cannot hold")
    return converted
