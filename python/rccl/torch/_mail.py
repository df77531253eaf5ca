"""Tagged messages, of which each send and receive makes progress by itself.

The library's messages have no tags, and those of one communicator block each other. So each
direction between two ranks gets, on first use, a communicator and a thread of its own, and each
message a header.
"""

import threading
import time
from collections import defaultdict, deque
from concurrent.futures import Future
from ctypes import addressof, c_int64, sizeof
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from nccl import bindings
from nccl.bindings import Comm
from nccl.core.typing import UINT8
from torch import Tensor

from rccl.torch import _calls
from rccl.torch._work import Worker, settle

SENDER, RECEIVER = 0, 1
# A message's tag and its length in bytes.
Header = c_int64 * 2
T = TypeVar("T")


class Receive(NamedTuple):
    tensor: Tensor
    outcome: Future[None]


class End:
    """One end of one direction."""

    def __init__(
        self, parent: Comm, store: Any, route: tuple[int, int], side: int, timeout: timedelta
    ) -> None:
        """`route` has the sender's rank and the receiver's."""
        peer, key = (
            route[1 - side],
            f"rccl/{bindings.comm_query_properties(parent).comm_hash}/{route}",
        )
        self.comm = Comm()
        self.timeout = timeout
        self.worker = Worker(f"rccl-rank-{peer}")
        self._parent, self._store, self._key = parent, store, key
        self._side, self._peer = side, peer
        # The library's messages number the two ends, not the group's ranks.
        self._name = "0 is rank {}, sending to 1, which is rank {}".format(*route)
        self._has_connected = False

    def _move(self, address: int, length: int) -> None:
        call = bindings.send if self._side == SENDER else bindings.recv
        try:
            if not self._has_connected:
                self._connect()
            call(address, length, UINT8, 1 - self._side, self.comm, 0)
        except bindings.NCCLError as error:
            verb = "a send to" if self._side == SENDER else "a receive from"
            raise dist.DistBackendError(f"{verb} rank {self._peer} failed: {error}") from None

    def _connect(self) -> None:
        mine, theirs = (f"{self._key}/{side}" for side in (self._side, 1 - self._side))
        self._store.set(mine, bytes(bindings.get_unique_id()) if self._side == SENDER else b"ready")
        # A store's own wait would hold up this process's other users of it.
        deadline, pause = time.monotonic() + self.timeout.total_seconds(), 1e-4
        while not self._store.check([theirs]):
            bindings.check_status(bindings.comm_get_async_error(self._parent))
            if time.monotonic() > deadline:
                wanted = "receive" if self._side == SENDER else "send"
                raise dist.DistBackendError(
                    f"rank {self._peer} has made no {wanted} in {self.timeout}"
                )
            time.sleep(pause)
            pause = min(2 * pause, 0.05)
        unique_id = self._store.get(f"{self._key}/{SENDER}")
        self.comm = _calls.join(unique_id, self._side, 2, self.timeout, self._name)
        self._has_connected = True


class Outbox(End):
    def send(self, tensor: Tensor, tag: int) -> Future[None]:
        def job() -> None:
            dense, header = tensor.contiguous(), Header(tag, tensor.nbytes)
            self._move(addressof(header), sizeof(header))
            self._move(dense.data_ptr(), dense.nbytes)

        return self.worker.submit(job)


class Inbox(End):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lock = threading.Lock()
        # By tag: the receives that await a message, and the messages that came before theirs.
        self._posted: dict[int, deque[Receive]] = defaultdict(deque)
        self._early: dict[int, deque[Tensor]] = defaultdict(deque)

    def receive(self, tensor: Tensor, tag: int) -> Future[None]:
        receive = Receive(tensor, Future())
        with self._lock:
            self._posted[tag].append(receive)
            self._match(tag)
        self.worker.post(lambda: self._serve(tag, receive.outcome))
        return receive.outcome

    def _serve(self, tag: int, outcome: Future[None]) -> None:
        """Takes messages, for whichever receives they are, until this one has its own."""
        try:
            while not outcome.done():
                self._take_next()
        except Exception as error:  # noqa: BLE001 - whoever waits gets it
            with self._lock:
                _take(self._posted, tag)
            outcome.set_exception(error)

    def _take_next(self) -> None:
        header = Header()
        self._move(addressof(header), sizeof(header))
        tag, length = header
        with self._lock:
            first = self._posted[tag][0].tensor if tag in self._posted else None
        if first is not None and first.nbytes == length:
            with _calls.Dense(first) as dense:
                self._move(dense.data_ptr(), length)
            with self._lock:
                _take(self._posted, tag).outcome.set_result(None)
            return
        message = torch.empty(length, dtype=torch.uint8, device="cpu")
        self._move(message.data_ptr(), length)
        with self._lock:
            self._early[tag].append(message)
            self._match(tag)

    def _match(self, tag: int) -> None:
        if tag not in self._posted or tag not in self._early:
            return
        (tensor, outcome), message = _take(self._posted, tag), _take(self._early, tag)

        def job() -> None:
            if message.nbytes != tensor.nbytes:
                raise dist.DistBackendError(
                    f"rank {self._peer} sent {message.nbytes} bytes to a receive of {tensor.nbytes}"
                )
            _calls.store(tensor, message.view(tensor.dtype))

        settle(outcome, job)


def _take(queues: dict[int, deque[T]], tag: int) -> T:
    """Leaves no empty queue behind."""
    entry = queues[tag].popleft()
    if not queues[tag]:
        del queues[tag]
    return entry
