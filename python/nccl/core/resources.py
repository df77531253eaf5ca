"""What a communicator owns. Each keeps its buffer alive, and is closed with the communicator."""

from abc import ABC, abstractmethod

from nccl import bindings
from nccl.bindings import Comm, Window
from nccl.core.typing import NcclInvalid


class Resource(ABC):
    def __init__(self, comm: Comm, siblings: list["Resource"], buffer: object) -> None:
        self._comm = comm
        self._siblings = siblings
        self._buffer = buffer
        self._is_open = True
        siblings.append(self)

    @property
    def is_valid(self) -> bool:
        return self._is_open and bool(self._comm)

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        self._siblings.remove(self)
        if self._comm:
            self._release()
        self._buffer = None

    def _check(self) -> None:
        if not self.is_valid:
            raise NcclInvalid(f"the {type(self).__name__} is closed")

    @abstractmethod
    def _release(self) -> None: ...


class RegisteredBufferHandle(Resource):
    handle: int
    size: int

    def _release(self) -> None:
        bindings.comm_deregister(self._comm, self.handle)


class RegisteredWindowHandle(Resource):
    """In a group it is filled in at the group's end."""

    size: int
    _window: Window

    @property
    def handle(self) -> int:
        self._check()
        return self._window.ptr

    @property
    def user_ptr(self) -> int:
        return bindings.win_get_user_ptr(self._comm, self.handle)

    def get_peer_device_pointer(self, peer: int, offset: int = 0) -> int:
        return bindings.get_peer_device_pointer(self.handle, offset, peer)

    def get_lsa_device_pointer(self, lsa_rank: int, offset: int = 0) -> int:
        return bindings.get_lsa_device_pointer(self.handle, offset, lsa_rank)

    def get_lsa_multimem_device_pointer(self, offset: int = 0) -> int:
        return bindings.get_lsa_multimem_device_pointer(self.handle, offset)

    def _release(self) -> None:
        bindings.comm_window_deregister(self._comm, self._window)


class CustomRedOp(Resource):
    """An operator that can stand wherever SUM does."""

    _op: int

    @property
    def op(self) -> int:
        self._check()
        return self._op

    def __int__(self) -> int:
        return self.op

    def _release(self) -> None:
        bindings.red_op_destroy(self._op, self._comm)
