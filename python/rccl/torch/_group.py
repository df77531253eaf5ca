"""The methods that `torch.distributed` calls on a group."""

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from nccl import bindings
from torch import Tensor
from torch._C._distributed_c10d import Backend

from rccl.torch import _calls
from rccl.torch._mail import RECEIVER, SENDER, End, Inbox, Outbox
from rccl.torch._work import Job, Work, Worker, attempt

# How many seconds unfinished calls get when the program ends without destroying its group.
EXIT_PATIENCE = 5.0

Tensors = list[Tensor]


def _base() -> Any:
    """Newer releases let Python implement a Backend, which can share a group with "nccl". In older
    ones it has to be the whole ProcessGroup."""
    try:
        type("Probe", (Backend,), {})(0, 1)
    except TypeError:
        return dist.ProcessGroup
    return Backend


class Group(_base()):  # type: ignore[misc]
    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._store, self._timeout = store, timeout
        self._rank, self._size, self._pid = rank, size, os.getpid()
        self._name = self._description = ""
        attempt(self._connect)
        self._worker, self._callbacks = Worker("rccl-calls"), Worker("rccl-futures")
        self._calls_lock, self._ends_lock = threading.Lock(), threading.Lock()
        self._last: Future[None] | None = None
        self._ends: dict[tuple[int, int], End] = {}
        self._is_open = True
        atexit.register(self._at_exit)

    def _connect(self) -> None:
        if self._rank == 0:
            self._store.set("rccl", bytes(bindings.get_unique_id()))
        comm = _calls.join(self._store.get("rccl"), self._rank, self._size, self._timeout)
        self._calls = _calls.Calls(comm, self._rank, self._size)
        # A later group may have the same store and name.
        if self._rank == 0:
            self._store.delete_key("rccl")
        self._meet()

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None) -> Work:
        return self.allreduce_coalesced([_only(tensors)], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        op = _operator(opts, tensors)

        def job() -> None:
            for tensor in tensors:
                self._calls.reduce(tensor, op)

        return self._run(job, tensors, opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        tensor, op, root = _only(tensors), _operator(opts, tensors), opts.rootRank
        return self._run(lambda: self._calls.reduce(tensor, op, root), tensors, opts)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        tensor, root = _only(tensors), opts.rootRank
        return self._run(lambda: self._calls.broadcast(tensor, root), tensors, opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self._exchange(
            self._each([_only(inputs)] * self._size), self._each(_only(outputs)), opts
        )

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        """`outputs` has a list like `inputs` for each rank."""
        _calls.check(*inputs)
        columns = [self._each(column) for column in zip(*outputs, strict=True)]
        pairs = list(zip(inputs, columns, strict=True))

        def job() -> None:
            for own, received in pairs:
                self._calls.exchange(self._each([own] * self._size), received)

        return self._run(job, [tensor for row in outputs for tensor in row], opts)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [own], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = self._wholes_and_blocks(outputs, inputs)

        def job() -> None:
            for whole, own in pairs:
                self._calls.all_gather(whole, own)

        return self._run(job, outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        output, blocks = _only(outputs), list(self._each(_only(inputs)).values())
        op = _operator(opts, blocks)
        if any((block.numel(), block.dtype) != (output.numel(), output.dtype) for block in blocks):
            raise ValueError("each input of reduce_scatter must have the output's size and type")

        def job() -> None:
            whole = torch.cat([block.detach().reshape(-1) for block in blocks])
            self._calls.reduce_scatter(output, whole, op)

        return self._run(job, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs, op = self._wholes_and_blocks(inputs, outputs), _operator(opts, inputs)

        def job() -> None:
            for whole, output in pairs:
                self._calls.reduce_scatter(output, whole, op)

        return self._run(job, outputs, opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        received = self._each(_only(outputs)) if opts.rootRank == self._rank else {}
        return self._exchange({opts.rootRank: _only(inputs)}, received, opts)

    def gather_single(self, output: Tensor, own: Tensor, opts: Any) -> Work:
        blocks = self._split(output, []) if opts.rootRank == self._rank else []
        return self.gather([blocks], [own], opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        sent = self._each(_only(inputs)) if opts.rootRank == self._rank else {}
        return self._exchange(sent, {opts.rootRank: _only(outputs)}, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._exchange(self._each(inputs), self._each(outputs), opts)

    def all_to_all_single(
        self,
        output: Tensor,
        whole: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> Work:
        _calls.check(whole)
        sent = self._each(self._split(whole, input_rows))
        received = self._each(self._split(output, output_rows))
        return self._run(lambda: self._calls.exchange(sent, received), [output], opts)

    def barrier(self, opts: Any = None) -> Work:
        limit = getattr(opts, "timeout", timedelta())

        def job() -> None:
            _calls.set_timeout(self._calls.comm, limit)
            try:
                self._meet()
            finally:
                _calls.set_timeout(self._calls.comm, self._timeout)

        return self._run(job if limit > timedelta() else self._meet, [], opts)

    # The names that these have in older releases.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        outbox = self._end(Outbox, SENDER, peer, tensors)
        return Work(tensors, outbox.send(_only(tensors), tag), self._callbacks)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        inbox = self._end(Inbox, RECEIVER, peer, tensors)
        return Work(tensors, inbox.receive(_only(tensors), tag), self._callbacks)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> NoReturn:
        raise NotImplementedError('the back end "rccl" cannot receive from any source: pass src')

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        _calls.set_timeout(self._calls.comm, timeout)
        for end in list(self._ends.values()):
            end.timeout = timeout
            if end.comm:
                _calls.set_timeout(end.comm, timeout)

    def shutdown(self) -> None:
        """Lets the collectives and the sends finish, and ends the receives."""
        self._close(None)

    def abort(self) -> None:
        self._close(0)

    def getBackendName(self) -> str:
        return "rccl"

    # A ProcessGroup keeps these in its back ends, and this one has none.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _run(self, job: Job, outputs: Tensors, opts: Any) -> Work:
        """A blocking call with none before it runs on the caller's thread, which is much quicker."""
        _calls.check(*outputs)
        with self._calls_lock:
            self._check_open()
            if getattr(opts, "asyncOp", True) or (self._last and not self._last.done()):
                self._last = self._worker.submit(job)
                return Work(outputs, self._last, self._callbacks)
            attempt(job)
        return Work(outputs, None, self._callbacks)

    def _exchange(self, sent: dict[int, Tensor], received: dict[int, Tensor], opts: Any) -> Work:
        _calls.check(*sent.values())
        return self._run(
            lambda: self._calls.exchange(sent, received), list(received.values()), opts
        )

    def _meet(self) -> None:
        self._calls.reduce(torch.zeros(1, dtype=torch.uint8, device="cpu"), dist.ReduceOp.MAX)

    def _each(self, tensors: Sequence[Tensor]) -> dict[int, Tensor]:
        if len(tensors) != self._size:
            raise ValueError(f"the list has {len(tensors)} tensors for {self._size} ranks")
        return dict(enumerate(tensors))

    def _split(self, tensor: Tensor, rows: list[int]) -> Tensors:
        if not rows and len(tensor) % self._size:
            raise ValueError(f"{len(tensor)} rows do not divide among {self._size} ranks")
        return list(tensor.detach().split(rows or [len(tensor) // self._size] * self._size))

    def _wholes_and_blocks(self, wholes: Tensors, blocks: Tensors) -> list[tuple[Tensor, Tensor]]:
        _calls.check(*wholes, *blocks)
        pairs = list(zip(wholes, blocks, strict=True))
        for whole, block in pairs:
            if whole.dtype != block.dtype or whole.numel() != block.numel() * self._size:
                raise ValueError(
                    f"{whole.numel()} elements of {whole.dtype} are not {self._size} blocks of "
                    f"{block.numel()} elements of {block.dtype}"
                )
        return pairs

    def _end(self, kind: Callable[..., End], side: int, peer: int, tensors: Tensors) -> Any:
        _calls.check(*tensors)
        if not 0 <= peer < self._size:
            raise ValueError(f"the peer is {peer}, but the ranks are 0 to {self._size - 1}")
        with self._ends_lock:
            self._check_open()
            if (side, peer) not in self._ends:
                route = (self._rank, peer) if side == SENDER else (peer, self._rank)
                self._ends[side, peer] = kind(
                    self._calls.comm, self._store, route, side, self._timeout
                )
            return self._ends[side, peer]

    def _check_open(self) -> None:
        if not self._is_open:
            raise dist.DistBackendError("the group has been destroyed or aborted")

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self._close(EXIT_PATIENCE)

    def _close(self, patience: float | None) -> None:
        self._is_open = False
        atexit.unregister(self._at_exit)
        ends = list(self._ends.values())
        for worker in [self._worker, *(end.worker for end in ends if isinstance(end, Outbox))]:
            worker.finish(patience)
        for comm, worker in [(self._calls.comm, self._worker), *((e.comm, e.worker) for e in ends)]:
            is_done = patience != 0 and worker.is_finished()
            _calls.end(comm, bindings.comm_destroy if is_done else bindings.comm_abort)
        for worker in [self._worker, *(end.worker for end in ends), self._callbacks]:
            worker.finish(EXIT_PATIENCE)


def _only(items: Any) -> Any:
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f'the back end "rccl" takes one tensor for each rank, not {len(items)}')
    return items[0]


def _operator(opts: Any, operands: Tensors) -> object:
    op = getattr(opts, "reduceOp", opts)
    op = dist.ReduceOp.SUM if op is None else getattr(op, "op", op)
    for operand in operands:
        _calls.check_reduction(operand, op)
    return op
