"""A communicator's communication."""

from collections.abc import Sequence
from ctypes import byref, c_size_t
from itertools import accumulate

from nccl import bindings
from nccl.bindings._arguments import Pointer
from nccl.bindings._library import lib
from nccl.bindings._waits import wait
from nccl.core._rank import Rank
from nccl.core.buffer import NcclBuffer
from nccl.core.config import NCCLCollConfig, WaitSignalDesc
from nccl.core.cuda import get_stream_ptr
from nccl.core.resources import CustomRedOp, RegisteredWindowHandle
from nccl.core.typing import FLOAT8E4M3, NcclBufferSpec, NcclInvalid, NcclRedOp, NcclStreamSpec

Buffer = NcclBufferSpec
Op = NcclRedOp | CustomRedOp
Stream = NcclStreamSpec | None
Config = NCCLCollConfig | None


class Calls(Rank):
    def allreduce(
        self,
        sendbuf: Buffer,
        recvbuf: Buffer,
        op: Op,
        *,
        stream: Stream = None,
        config: Config = None,
    ) -> None:
        """Gives every rank the reduction of all inputs. The buffers may be the same."""
        send = self._input(sendbuf)
        recv = (
            send
            if recvbuf is sendbuf and send.writable
            else self._output(recvbuf, send, send.count)
        )
        self._issue(
            "ncclAllReduce",
            stream,
            config,
            send.ptr,
            recv.ptr,
            send.count,
            send.dtype,
            self._op(op, send),
        )

    def reduce(
        self,
        sendbuf: Buffer,
        recvbuf: Buffer | None,
        op: Op,
        root: int | None = None,
        *,
        stream: Stream = None,
        config: Config = None,
    ) -> None:
        """Gives the root, or with no root every rank, the reduction of all inputs."""
        send = self._input(sendbuf)
        recv = self._output(recvbuf, send, send.count).ptr if root in (None, self._rank) else 0
        arguments = (send.ptr, recv, send.count, send.dtype, self._op(op, send))
        if root is None:
            self._issue("ncclAllReduce", stream, config, *arguments)
        else:
            self._issue("ncclReduce", stream, config, *arguments, self._peer("root", root))

    def reduce_scatter(
        self,
        sendbuf: Buffer,
        recvbuf: Buffer,
        op: Op,
        *,
        stream: Stream = None,
        config: Config = None,
    ) -> None:
        """Gives rank i block i of the reduction. Elements after the last whole block are left out."""
        send = self._input(sendbuf)
        count = self._block(send)
        recv = self._output(recvbuf, send, count)
        self._issue(
            "ncclReduceScatter",
            stream,
            config,
            send.ptr,
            recv.ptr,
            count,
            send.dtype,
            self._op(op, send),
        )

    def broadcast(
        self,
        sendbuf: Buffer | None,
        recvbuf: Buffer,
        root: int,
        *,
        stream: Stream = None,
        config: Config = None,
    ) -> None:
        """Gives every rank the root's input."""
        send = self._input(sendbuf) if root == self._rank else None
        self._from_root(
            "ncclBroadcast", send, send.count if send else 0, recvbuf, root, stream, config
        )

    def scatter(
        self,
        sendbuf: Buffer | None,
        recvbuf: Buffer,
        root: int,
        *,
        stream: Stream = None,
        config: Config = None,
    ) -> None:
        """Gives rank i block i of the root's input."""
        send = self._input(sendbuf) if root == self._rank else None
        count = self._block(send) if send else 0
        self._from_root("ncclScatter", send, count, recvbuf, root, stream, config)

    def allgather(
        self, sendbuf: Buffer, recvbuf: Buffer, *, stream: Stream = None, config: Config = None
    ) -> None:
        """Gives every rank all inputs, in rank order."""
        self.gather(sendbuf, recvbuf, stream=stream, config=config)

    def gather(
        self,
        sendbuf: Buffer,
        recvbuf: Buffer | None,
        root: int | None = None,
        *,
        stream: Stream = None,
        config: Config = None,
    ) -> None:
        """Gives the root, or with no root every rank, all inputs in rank order."""
        send = self._input(sendbuf)
        total = send.count * self._nranks
        recv = self._output(recvbuf, send, total).ptr if root in (None, self._rank) else 0
        arguments = (send.ptr, recv, send.count, send.dtype)
        if root is None:
            self._issue("ncclAllGather", stream, config, *arguments)
        else:
            self._issue("ncclGather", stream, config, *arguments, self._peer("root", root))

    def alltoall(
        self, sendbuf: Buffer, recvbuf: Buffer, *, stream: Stream = None, config: Config = None
    ) -> None:
        """Gives rank i block i of every input, in rank order."""
        send = self._input(sendbuf)
        recv = self._output(recvbuf, send, send.count)
        self._issue(
            "ncclAlltoAll", stream, config, send.ptr, recv.ptr, self._block(send), send.dtype
        )

    def all_reduce_with_bias(
        self, sendbuf: Buffer, recvbuf: Buffer, op: Op, bias: Buffer, *, stream: Stream = None
    ) -> None:
        """As `allreduce`, and each rank then combines its own `bias` with the result."""
        send, own = self._input(sendbuf), self._input(bias, "bias")
        recv = self._output(recvbuf, send, send.count)
        if own.dtype != send.dtype or own.count < send.count:
            raise NcclInvalid(f"bias needs {send.count} elements of {send.dtype_name}")
        bindings.all_reduce_with_bias(
            send.ptr,
            recv.ptr,
            send.count,
            send.dtype,
            self._op(op, send),
            self._live(),
            get_stream_ptr(stream),
            own.ptr,
        )

    def all_to_all_v(
        self,
        sendbuf: Buffer,
        sendcounts: Sequence[int],
        recvbuf: Buffer,
        recvcounts: Sequence[int],
        *,
        sdispls: Sequence[int] | None = None,
        rdispls: Sequence[int] | None = None,
        stream: Stream = None,
    ) -> None:
        """Exchanges a block of its own length with every rank. Counts and displacements are in
        elements; without displacements the blocks follow one another."""
        send = self._input(sendbuf)
        recv = self._output(recvbuf, send)
        sent = self._blocks("sendbuf", send, sendcounts, sdispls)
        received = self._blocks("recvbuf", recv, recvcounts, rdispls)
        bindings.all_to_all_v(
            send.ptr, *sent, recv.ptr, *received, send.dtype, self._live(), get_stream_ptr(stream)
        )

    def send(self, sendbuf: Buffer, peer: int, *, stream: Stream = None) -> None:
        """The k-th send to a peer meets that peer's k-th receive, and may wait for it."""
        send = self._input(sendbuf)
        self._issue(
            "ncclSend", stream, None, send.ptr, send.count, send.dtype, self._peer("peer", peer)
        )

    def recv(self, recvbuf: Buffer, peer: int, *, stream: Stream = None) -> None:
        recv = self._output(recvbuf)
        self._issue(
            "ncclRecv", stream, None, recv.ptr, recv.count, recv.dtype, self._peer("peer", peer)
        )

    def put_signal(
        self,
        local_buffer: Buffer,
        peer: int,
        peer_window: RegisteredWindowHandle,
        peer_window_offset: int = 0,
        signal_index: int = 0,
        context: int = 0,
        flags: int = 0,
        *,
        stream: Stream = None,
    ) -> None:
        """Writes into the peer's window, at an offset in elements, and then signals the peer."""
        send = self._input(local_buffer, "local_buffer")
        target = (
            self._peer("peer", peer),
            peer_window.handle,
            peer_window_offset * send.dtype.itemsize,
        )
        self._issue(
            "ncclPutSignal",
            stream,
            None,
            send.ptr,
            send.count,
            send.dtype,
            *target,
            signal_index,
            context,
            flags,
        )

    def signal(
        self,
        peer: int,
        signal_index: int = 0,
        context: int = 0,
        flags: int = 0,
        *,
        stream: Stream = None,
    ) -> None:
        self._issue(
            "ncclSignal", stream, None, self._peer("peer", peer), signal_index, context, flags
        )

    def wait_signal(
        self, descs: WaitSignalDesc | Sequence[WaitSignalDesc], *, stream: Stream = None
    ) -> None:
        """Holds the stream until the signals have come, and with them the data."""
        listed = [descs] if isinstance(descs, WaitSignalDesc) else descs
        rows = [
            bindings.WaitSignalDesc(d.op_count, d.peer, d.signal_index, d.context) for d in listed
        ]
        self._issue(
            "ncclWaitSignal", stream, None, len(rows), (bindings.WaitSignalDesc * len(rows))(*rows)
        )

    def _issue(self, name: str, stream: Stream, config: Config, *arguments: object) -> None:
        comm, handle = self._live(), get_stream_ptr(stream)
        if config is None:
            wait((comm,), getattr(lib, name), *arguments, comm, handle)
        else:
            wait(
                (comm,),
                getattr(lib, f"{name}Config"),
                *arguments,
                comm,
                handle,
                byref(config._lower()),
            )

    def _from_root(
        self,
        name: str,
        send: NcclBuffer | None,
        count: int,
        recvbuf: Buffer,
        root: int,
        stream: Stream,
        config: Config,
    ) -> None:
        recv = self._output(recvbuf, send)
        if send and recv.count != count:
            raise NcclInvalid(f"recvbuf has {recv.count} elements, but the root sends each {count}")
        self._issue(
            name,
            stream,
            config,
            send.ptr if send else 0,
            recv.ptr,
            recv.count,
            recv.dtype,
            self._peer("root", root),
        )

    def _op(self, op: Op, operand: NcclBuffer) -> int:
        if operand.dtype >= FLOAT8E4M3 and operand.dtype_name.endswith("fnuz") != self._uses_fnuz:
            wanted = "FNUZ" if self._uses_fnuz else "OCP"
            raise NcclInvalid(
                f"this device reduces 8-bit floats in the {wanted} formats, not {operand.dtype_name}"
            )
        if isinstance(op, NcclRedOp):
            return op
        if not isinstance(op, CustomRedOp | int):
            raise NcclInvalid(f"op is {op!r}, which is no NcclRedOp or CustomRedOp")
        return int(op)

    def _peer(self, name: str, rank: int) -> int:
        if not 0 <= rank < self._nranks:
            raise NcclInvalid(f"{name} is {rank}, but the ranks are 0 to {self._nranks - 1}")
        return int(rank)

    def _block(self, send: NcclBuffer) -> int:
        if send.count < self._nranks:
            raise NcclInvalid(f"sendbuf has {send.count} elements for {self._nranks} ranks")
        return send.count // self._nranks

    def _blocks(
        self, name: str, buffer: NcclBuffer, counts: Sequence[int], starts: Sequence[int] | None
    ) -> tuple[Pointer, Pointer]:
        starts = [0, *accumulate(counts)][:-1] if starts is None else starts
        if not len(counts) == len(starts) == self._nranks:
            raise NcclInvalid(
                f"{name} needs a count and a displacement for each of {self._nranks} ranks"
            )
        for rank, (count, start) in enumerate(zip(counts, starts, strict=True)):
            if count and not 0 <= start < start + count <= buffer.count:
                raise NcclInvalid(
                    f"the block for rank {rank} lies outside the {buffer.count} elements of {name}"
                )
        array = c_size_t * self._nranks
        return array(*counts), array(*starts)
