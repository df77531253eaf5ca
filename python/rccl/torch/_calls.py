"""Blocking calls on CPU tensors of any layout and type."""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from ctypes import byref
from datetime import timedelta
from types import TracebackType

import torch
from nccl import bindings
from nccl.bindings import Comm
from nccl.bindings._library import lib
from nccl.bindings._waits import wait
from nccl.bindings.nccl import _new_comm
from nccl.core.typing import BY_NAME, UINT8, NcclRedOp
from torch import Tensor
from torch.distributed import ReduceOp

_TYPES = {
    getattr(torch, name): int(datatype)
    for name, datatype in BY_NAME.items()
    if name != "bool" and not name.endswith("fnuz")
}
_OPERATORS = {
    ReduceOp.SUM: NcclRedOp.SUM,
    ReduceOp.PRODUCT: NcclRedOp.PROD,
    ReduceOp.MAX: NcclRedOp.MAX,
    ReduceOp.MIN: NcclRedOp.MIN,
    ReduceOp.AVG: NcclRedOp.AVG,
}
# For what the library cannot reduce: bool, int16 and the bitwise operators.
_FOLDS: dict[object, Callable[[Tensor, Tensor], Tensor]] = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def join(
    unique_id: bytes, rank: int, size: int, timeout: timedelta, name: str | None = None
) -> Comm:
    raw, comm = bindings.UniqueId.from_buffer_copy(unique_id), _new_comm()
    config = bindings.Config(comm_name=name.encode()) if name else bindings.Config()
    seconds = timeout.total_seconds()
    wait((comm,), lib.rcclPyCommInitHost, byref(comm), size, raw, rank, byref(config), seconds)
    return comm


def set_timeout(comm: Comm, timeout: timedelta) -> None:
    bindings.check_status(lib.rcclPyCommSetTimeout(comm, timeout.total_seconds()))


def end(comm: Comm, how: Callable[[int], None]) -> None:
    handle, comm.value = comm.ptr, None
    how(handle)


def check(*tensors: Tensor) -> None:
    for tensor in tensors:
        if not tensor.is_cpu:
            raise ValueError(
                f'the back end "rccl" takes CPU tensors; use a group of "nccl" for {tensor.device}'
            )
        if tensor.layout != torch.strided:
            raise ValueError(f'the back end "rccl" takes dense tensors, not {tensor.layout}')


def check_reduction(tensor: Tensor, op: object) -> None:
    is_native = tensor.dtype in _TYPES and op in _OPERATORS
    if not is_native and (op not in _FOLDS or tensor.is_floating_point()):
        raise ValueError(f'the back end "rccl" cannot reduce {tensor.dtype} by {op}')


class Dense:
    """Lends a contiguous stand-in for a tensor that is to be written."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __enter__(self) -> Tensor:
        self._dense = self._tensor.contiguous()
        return self._dense

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if self._dense is not self._tensor and error is None:
            store(self._tensor, self._dense)


def store(tensor: Tensor, values: Tensor) -> None:
    """Writes as the library does: unseen by autograd, and whichever mode made the tensor."""
    with torch.inference_mode():
        tensor.data.copy_(values.view(tensor.shape))


class Calls:
    def __init__(self, comm: Comm, rank: int, size: int) -> None:
        self.comm, self.rank, self.size = comm, rank, size

    def reduce(self, tensor: Tensor, op: object, root: int | None = None) -> None:
        """In place. Without a root it is an all-reduce."""
        datatype, native_op = _TYPES.get(tensor.dtype), _OPERATORS.get(op)
        if datatype is None or native_op is None:
            folded = self._fold(tensor, op)
            if root in (None, self.rank):
                store(tensor, folded)
            return
        with Dense(tensor) as dense:
            address, count = dense.data_ptr(), dense.numel()
            if root is None:
                bindings.all_reduce(address, address, count, datatype, native_op, self.comm, 0)
            else:
                bindings.reduce(address, address, count, datatype, native_op, root, self.comm, 0)

    def reduce_scatter(self, output: Tensor, whole: Tensor, op: object) -> None:
        datatype, native_op = _TYPES.get(whole.dtype), _OPERATORS.get(op)
        if datatype is None or native_op is None:
            store(output, self._fold(whole, op).view(self.size, output.numel())[self.rank])
            return
        whole = whole.contiguous()
        with Dense(output) as dense:
            bindings.reduce_scatter(
                whole.data_ptr(), dense.data_ptr(), dense.numel(), datatype, native_op, self.comm, 0
            )

    def broadcast(self, tensor: Tensor, root: int) -> None:
        with Dense(tensor) as dense:
            bindings.bcast(dense.data_ptr(), dense.nbytes, UINT8, root, self.comm, 0)

    def all_gather(self, whole: Tensor, own: Tensor) -> None:
        own = own.contiguous()
        with Dense(whole) as dense:
            bindings.all_gather(own.data_ptr(), dense.data_ptr(), own.nbytes, UINT8, self.comm, 0)

    def exchange(self, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]) -> None:
        """Sends and receives together, each by its peer."""
        with ExitStack() as stack:
            inputs = {peer: tensor.contiguous() for peer, tensor in sent.items()}
            outputs = {
                peer: stack.enter_context(Dense(tensor)) for peer, tensor in received.items()
            }
            bindings.group_start()
            stack.callback(bindings.group_end)
            for call, tensors in ((bindings.send, inputs), (bindings.recv, outputs)):
                for peer, tensor in tensors.items():
                    call(tensor.data_ptr(), tensor.nbytes, UINT8, peer, self.comm, 0)

    def _fold(self, tensor: Tensor, op: object) -> Tensor:
        everyone = tensor.new_empty((self.size, tensor.numel()))
        self.all_gather(everyone, tensor)
        return functools.reduce(_FOLDS[op], everyone)
