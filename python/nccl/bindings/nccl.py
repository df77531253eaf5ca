"""The calls that RCCL and NCCL share. rccl.h says what each does."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

from nccl.bindings import _waits
from nccl.bindings._arguments import CommLike, Pointer, WindowLike, as_comms, as_ints, as_pointer
from nccl.bindings._communication import (
    all_gather,
    all_gather_config,
    all_reduce,
    all_reduce_config,
    allto_all,
    allto_all_config,
    bcast,
    broadcast,
    broadcast_config,
    gather,
    gather_config,
    put_signal,
    recv,
    reduce,
    reduce_config,
    reduce_scatter,
    reduce_scatter_config,
    scatter,
    scatter_config,
    send,
    signal,
    wait_signal,
)
from nccl.bindings._library import ask, check_status, lib
from nccl.bindings._types import (
    Backend,
    Comm,
    CommProperties,
    NCCLError,
    Result,
    SimInfo,
    Team,
    UniqueId,
    Window,
)
from nccl.bindings._waits import wait

__all__ = [
    "NCCLError",
    "Result",
    "all_gather",
    "all_gather_config",
    "all_reduce",
    "all_reduce_config",
    "allto_all",
    "allto_all_config",
    "bcast",
    "broadcast",
    "broadcast_config",
    "check_status",
    "comm_abort",
    "comm_backend",
    "comm_count",
    "comm_cu_device",
    "comm_deregister",
    "comm_destroy",
    "comm_finalize",
    "comm_get_async_error",
    "comm_get_unique_id",
    "comm_grow",
    "comm_init_all",
    "comm_init_rank",
    "comm_init_rank_backend",
    "comm_init_rank_config",
    "comm_init_rank_scalable",
    "comm_mem_stats",
    "comm_query_properties",
    "comm_register",
    "comm_resume",
    "comm_revoke",
    "comm_shrink",
    "comm_split",
    "comm_suspend",
    "comm_user_rank",
    "comm_window_deregister",
    "comm_window_register",
    "gather",
    "gather_config",
    "get_error_string",
    "get_last_error",
    "get_lsa_device_pointer",
    "get_lsa_multimem_device_pointer",
    "get_peer_device_pointer",
    "get_unique_id",
    "get_version",
    "group_end",
    "group_simulate_end",
    "group_start",
    "mem_alloc",
    "mem_free",
    "param_dump_all",
    "param_get_all_keys",
    "param_get_parameter",
    "put_signal",
    "recv",
    "red_op_create_pre_mul_sum",
    "red_op_destroy",
    "reduce",
    "reduce_config",
    "reduce_scatter",
    "reduce_scatter_config",
    "scatter",
    "scatter_config",
    "send",
    "set_encryption",
    "signal",
    "team_lsa",
    "team_rail",
    "team_rank_to_lsa",
    "team_rank_to_world",
    "team_world",
    "wait_signal",
    "win_get_user_ptr",
]


def _new_comm() -> Comm:
    _waits.watch_for_interrupts()
    return Comm()


def get_version() -> int:
    return ask(c_int, lib.ncclGetVersion)


def get_error_string(result: int) -> str:
    return str(lib.ncclGetErrorString(result), errors="replace")


def get_last_error(comm: CommLike = 0) -> str:
    return str(lib.ncclGetLastError(comm), errors="replace")


def get_unique_id() -> UniqueId:
    unique_id = UniqueId()
    check_status(lib.ncclGetUniqueId(byref(unique_id)))
    return unique_id


def comm_init_rank(nranks: int, comm_id: UniqueId, rank: int) -> Comm:
    new = _new_comm()
    wait((new,), lib.ncclCommInitRank, byref(new), nranks, comm_id, rank)
    return new


def comm_init_rank_config(nranks: int, comm_id: UniqueId, rank: int, config: Pointer) -> Comm:
    new = _new_comm()
    wait((new,), lib.ncclCommInitRankConfig, byref(new), nranks, comm_id, rank, as_pointer(config))
    return new


def comm_init_rank_scalable(
    nranks: int, myrank: int, n_id: int, comm_ids: Pointer, config: Pointer
) -> Comm:
    new, ids = _new_comm(), as_pointer(comm_ids)
    wait(
        (new,),
        lib.ncclCommInitRankScalable,
        byref(new),
        nranks,
        myrank,
        n_id,
        ids,
        as_pointer(config),
    )
    return new


def comm_init_rank_backend(
    nranks: int, comm_id: UniqueId, rank: int, config: Pointer, backend: Backend
) -> Comm:
    """rcclCommInitRankBackend, this library's own."""
    new, options = _new_comm(), as_pointer(config)
    wait((new,), lib.rcclCommInitRankBackend, byref(new), nranks, comm_id, rank, options, backend)
    return new


def comm_init_all(ndev: int, devlist: Sequence[int] | int | None) -> list[Comm]:
    _waits.watch_for_interrupts()
    handles = (c_void_p * max(ndev, 0))()
    check_status(lib.ncclCommInitAll(handles, ndev, as_ints(devlist)))
    return [Comm(handle) for handle in handles]


def comm_split(comm: CommLike, color: int, key: int, config: Pointer) -> Comm:
    new = _new_comm()
    wait(
        (*as_comms(comm), new), lib.ncclCommSplit, comm, color, key, byref(new), as_pointer(config)
    )
    return new


def comm_shrink(
    comm: CommLike,
    exclude_ranks_list: Sequence[int] | int,
    exclude_ranks_count: int,
    config: Pointer,
    shrink_flags: int,
) -> Comm:
    new, excluded = _new_comm(), (as_ints(exclude_ranks_list), exclude_ranks_count)
    wait(
        (*as_comms(comm), new),
        lib.ncclCommShrink,
        comm,
        *excluded,
        byref(new),
        as_pointer(config),
        shrink_flags,
    )
    return new


def comm_get_unique_id(comm: CommLike) -> UniqueId:
    unique_id = UniqueId()
    check_status(lib.ncclCommGetUniqueId(comm, byref(unique_id)))
    return unique_id


def comm_grow(comm: CommLike, n_ranks: int, unique_id: Pointer, rank: int, config: Pointer) -> Comm:
    new, id_address = _new_comm(), as_pointer(unique_id)
    wait(
        (*as_comms(comm), new),
        lib.ncclCommGrow,
        comm,
        n_ranks,
        id_address,
        rank,
        byref(new),
        as_pointer(config),
    )
    return new


def comm_finalize(comm: CommLike) -> None:
    wait(as_comms(comm), lib.ncclCommFinalize, comm)


def comm_destroy(comm: CommLike) -> None:
    wait(as_comms(comm), lib.ncclCommDestroy, comm)


def comm_abort(comm: CommLike) -> None:
    check_status(lib.ncclCommAbort(comm))


def comm_revoke(comm: CommLike, revoke_flags: int) -> None:
    check_status(lib.ncclCommRevoke(comm, revoke_flags))


def comm_suspend(comm: CommLike, flags: int) -> None:
    wait(as_comms(comm), lib.ncclCommSuspend, comm, flags)


def comm_resume(comm: CommLike) -> None:
    wait(as_comms(comm), lib.ncclCommResume, comm)


def comm_count(comm: CommLike) -> int:
    return ask(c_int, lib.ncclCommCount, comm)


def comm_user_rank(comm: CommLike) -> int:
    return ask(c_int, lib.ncclCommUserRank, comm)


def comm_cu_device(comm: CommLike) -> int:
    return ask(c_int, lib.ncclCommCuDevice, comm)


def comm_backend(comm: CommLike) -> Backend:
    """rcclCommBackend, this library's own."""
    return Backend(ask(c_int, lib.rcclCommBackend, comm))


def comm_get_async_error(comm: CommLike) -> Result:
    return Result(ask(c_int, lib.ncclCommGetAsyncError, comm))


def comm_mem_stats(comm: CommLike, stat: int) -> int:
    return ask(c_uint64, lib.ncclCommMemStats, comm, stat)


def comm_query_properties(comm: CommLike) -> CommProperties:
    properties = CommProperties()
    check_status(lib.ncclCommQueryProperties(comm, byref(properties)))
    return properties


def group_start() -> None:
    _waits.start_group()


def group_end() -> None:
    _waits.end_group(lib.ncclGroupEnd)


def group_simulate_end() -> SimInfo:
    info = SimInfo(estimated_time=-1)
    _waits.end_group(lib.ncclGroupSimulateEnd, byref(info))
    return info


def red_op_create_pre_mul_sum(scalar: int, datatype: int, residence: int, comm: CommLike) -> int:
    op = c_int()
    check_status(lib.ncclRedOpCreatePreMulSum(byref(op), scalar, datatype, residence, comm))
    return op.value


def red_op_destroy(op: int, comm: CommLike) -> None:
    check_status(lib.ncclRedOpDestroy(op, comm))


def mem_alloc(size: int) -> int:
    address = c_void_p()
    check_status(lib.ncclMemAlloc(byref(address), size))
    return address.value or 0


def mem_free(ptr: int) -> None:
    check_status(lib.ncclMemFree(ptr))


def comm_register(comm: CommLike, buff: int, size: int) -> int:
    return ask(c_void_p, lib.ncclCommRegister, comm, buff, size)


def comm_deregister(comm: CommLike, handle: int) -> None:
    check_status(lib.ncclCommDeregister(comm, handle))


def comm_window_register(comm: CommLike, buff: int, size: int, win_flags: int) -> Window:
    window = Window()
    if _waits.group.depth:
        _waits.group.held.append(window)
    wait(as_comms(comm), lib.ncclCommWindowRegister, comm, buff, size, byref(window), win_flags)
    return window


def comm_window_deregister(comm: CommLike, win: WindowLike) -> None:
    check_status(lib.ncclCommWindowDeregister(comm, win))


def win_get_user_ptr(comm: CommLike, win: WindowLike) -> int:
    return ask(c_void_p, lib.ncclWinGetUserPtr, comm, win)


def get_peer_device_pointer(window: WindowLike, offset: int, peer: int) -> int:
    return ask(c_void_p, lib.ncclGetPeerDevicePointer, window, offset, peer)


def get_lsa_device_pointer(window: WindowLike, offset: int, lsa_rank: int) -> int:
    return ask(c_void_p, lib.ncclGetLsaDevicePointer, window, offset, lsa_rank)


def get_lsa_multimem_device_pointer(window: WindowLike, offset: int) -> int:
    return ask(c_void_p, lib.ncclGetLsaMultimemDevicePointer, window, offset)


def team_world(comm: CommLike) -> Team:
    return Team.from_buffer(lib.ncclTeamWorld(comm))


def team_lsa(comm: CommLike) -> Team:
    return Team.from_buffer(lib.ncclTeamLsa(comm))


def team_rail(comm: CommLike) -> Team:
    return Team.from_buffer(lib.ncclTeamRail(comm))


def team_rank_to_world(comm: CommLike, team: Team, rank: int) -> int:
    return int(lib.ncclTeamRankToWorld(comm, team, rank))


def team_rank_to_lsa(comm: CommLike, team: Team, rank: int) -> int:
    return int(lib.ncclTeamRankToLsa(comm, team, rank))


def set_encryption(config: Pointer) -> None:
    check_status(lib.ncclSetEncryption(as_pointer(config)))


def param_get_all_keys() -> list[str]:
    table = ctypes.POINTER(c_char_p)()
    count = ask(c_int, lib.ncclParamGetAllParameterKeys, byref(table))
    return [key.decode() for key in table[:count]]


def param_get_parameter(key: str) -> str:
    value = c_char_p()
    ask(c_int, lib.ncclParamGetParameter, key.encode(), byref(value))
    return (value.value or b"").decode(errors="replace")


def param_dump_all() -> None:
    lib.ncclParamDumpAll()
