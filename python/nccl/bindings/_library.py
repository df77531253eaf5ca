"""Finds the library and its functions, each on first use. ctypes releases the GIL around them."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_double, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any

import rccl
from nccl.bindings._types import NCCLError, Result, Team, UniqueId

SONAME = "librccl.so.1"

_KINDS: dict[str, Any] = {
    "p": c_void_p,
    "z": c_size_t,
    "i": c_int,
    "u": c_uint,
    "d": c_double,
    "s": c_char_p,
    "I": UniqueId,
    "T": Team,
    "v": None,
}
_COLLECTIVES = {
    "ncclAllGather": "ppzipp",
    "ncclAllReduce": "ppziipp",
    "ncclAlltoAll": "ppzipp",
    "ncclBroadcast": "ppziipp",
    "ncclGather": "ppziipp",
    "ncclReduce": "ppziiipp",
    "ncclReduceScatter": "ppziipp",
    "ncclScatter": "ppziipp",
}
# A letter of _KINDS for each parameter; after a colon, one for a result that is not an int.
SIGNATURES = {
    **_COLLECTIVES,
    **{f"{name}Config": f"{kinds}p" for name, kinds in _COLLECTIVES.items()},
    "ncclAllReduceWithBias": "ppziippp",
    "ncclAllToAllv": "ppppppipp",
    "ncclBcast": "pziipp",
    "ncclCommAbort": "p",
    "ncclCommCount": "pp",
    "ncclCommCuDevice": "pp",
    "ncclCommDeregister": "pp",
    "ncclCommDestroy": "p",
    "ncclCommFinalize": "p",
    "ncclCommGetAsyncError": "pp",
    "ncclCommGetUniqueId": "pp",
    "ncclCommGrow": "pipipp",
    "ncclCommInitAll": "pip",
    "ncclCommInitRank": "piIi",
    "ncclCommInitRankConfig": "piIip",
    "ncclCommInitRankScalable": "piiipp",
    "ncclCommMemStats": "pip",
    "ncclCommQueryProperties": "pp",
    "ncclCommRegister": "ppzp",
    "ncclCommResume": "p",
    "ncclCommRevoke": "pi",
    "ncclCommShrink": "ppippi",
    "ncclCommSplit": "piipp",
    "ncclCommSuspend": "pi",
    "ncclCommUserRank": "pp",
    "ncclCommWindowDeregister": "pp",
    "ncclCommWindowRegister": "ppzpi",
    "ncclGetErrorString": "i:s",
    "ncclGetLastError": "p:s",
    "ncclGetLsaDevicePointer": "pzip",
    "ncclGetLsaMultimemDevicePointer": "pzp",
    "ncclGetPeerDevicePointer": "pzip",
    "ncclGetUniqueId": "p",
    "ncclGetVersion": "p",
    "ncclGroupEnd": "",
    "ncclGroupSimulateEnd": "p",
    "ncclGroupStart": "",
    "ncclMemAlloc": "pz",
    "ncclMemFree": "p",
    "ncclParamDumpAll": ":v",
    "ncclParamGetAllParameterKeys": "pp",
    "ncclParamGetParameter": "spp",
    "ncclPutSignal": "pziipziiupp",
    "ncclRecv": "pziipp",
    "ncclRedOpCreatePreMulSum": "ppiip",
    "ncclRedOpDestroy": "ip",
    "ncclSend": "pziipp",
    "ncclSetEncryption": "p",
    "ncclSignal": "iiiupp",
    "ncclTeamLsa": "p:T",
    "ncclTeamRail": "p:T",
    "ncclTeamRankToLsa": "pTi",
    "ncclTeamRankToWorld": "pTi",
    "ncclTeamWorld": "p:T",
    "ncclWaitSignal": "ippp",
    "ncclWinGetUserPtr": "ppp",
    "rcclCommBackend": "pp",
    "rcclCommInitRankBackend": "piIipi",
    "rcclPyCommInitHost": "piIipd",
    "rcclPyCommSetTimeout": "pd",
    "rcclPyCommUsesFnuz": "pp",
    "rcclPyDefaultBackend": "p",
    "rcclPyDeviceCount": "p",
    "rcclPyEventCreate": "up",
    "rcclPyEventQuery": "p",
    "rcclPyEventRecord": "upp",
    "rcclPyGetDevice": "p",
    "rcclPyRelease": "p",
    "rcclPySetDevice": "u",
    "rcclPyStreamCreate": "up",
    "rcclPyStreamSynchronize": "up",
    "rcclStreamCreate": "p",
    "rcclStreamDestroy": "p",
    "rcclStreamQuery": "p",
}


@cache
def load() -> ctypes.CDLL:
    """NCCL_LIBRARY; else this library, if the process has it already; else the wheel's copy."""
    chosen = os.environ.get("NCCL_LIBRARY")
    if not chosen:
        with suppress(OSError):
            loaded = ctypes.CDLL(SONAME, os.RTLD_NOLOAD)
            if hasattr(loaded, "rcclImplementation"):
                return loaded
    try:
        return ctypes.CDLL(chosen or str(rccl.PREFIX / "lib" / SONAME))
    except OSError as error:
        remedy = "correct or unset" if chosen else "reinstall the wheel, or set"
        raise RuntimeError(f"cannot load the library: {error}; {remedy} NCCL_LIBRARY") from None


class _Functions:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in SIGNATURES:
            raise AttributeError(name)
        parameters, _, result = SIGNATURES[name].partition(":")
        try:
            function = load()[name]
        except AttributeError:
            raise NotImplementedError(f"{load()._name} has no {name}") from None
        function.argtypes = [_KINDS[kind] for kind in parameters]
        function.restype = _KINDS[result or "i"]
        setattr(self, name, function)
        return function


lib = _Functions()


def check_status(status: int) -> None:
    """Raises NCCLError, unless the status is Success or InProgress."""
    if status and status != Result.InProgress:
        message = lib.ncclGetLastError(None) or lib.ncclGetErrorString(status)
        raise NCCLError(status, message.decode(errors="replace"))


def ask(kind: Any, function: Callable[..., int], *arguments: object) -> int:
    """Returns the number or address that a function stores through its last parameter."""
    answer = kind()
    check_status(function(*arguments, ctypes.byref(answer)))
    return answer.value or 0
