"""Lets Ctrl-C end a call that waits for other ranks.

Python raises KeyboardInterrupt only once the main thread is back from C. But it also writes each
signal to a descriptor at once, so a thread can see it and abort what the main thread waits on.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence

from nccl.bindings._library import check_status, lib
from nccl.bindings._types import Comm

# A call that ends by itself within so many seconds keeps its communicator.
GRACE = 0.2

_calls: dict[int, Sequence[Comm]] = {}
_pipe: tuple[int, int] | None = None


class _Group(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        # What the open group's calls use, which must live until its end.
        self.held: list[object] = []


group = _Group()


def wait(comms: Sequence[Comm], function: Callable[..., int], *arguments: object) -> None:
    """Makes a call that may wait on these communicators, now or at the group's end."""
    if group.depth:
        group.held += comms
    thread = threading.get_ident()
    try:
        _calls[thread] = comms
        status = function(*arguments)
    finally:
        _calls.pop(thread, None)
    if status:
        check_status(status)


def start_group() -> None:
    check_status(lib.ncclGroupStart())
    group.depth += 1


def end_group(function: Callable[..., int], *arguments: object) -> None:
    group.depth = max(group.depth - 1, 0)
    held: list[object] = []
    if not group.depth:
        held, group.held = group.held, held
    wait([item for item in held if isinstance(item, Comm)], function, *arguments)


def watch_for_interrupts() -> None:
    global _pipe
    if _pipe or threading.current_thread() is not threading.main_thread():
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    _pipe = (reader, writer)
    if previous == -1:
        threading.Thread(target=_watch, args=(reader,), name="rccl-ctrl-c", daemon=True).start()
    else:
        # An event loop takes the signals.
        signal.set_wakeup_fd(previous)
        _stop_watching()


def _watch(reader: int) -> None:
    main = threading.main_thread().ident or 0
    while signals := os.read(reader, 64):
        comms = _calls.get(main)
        raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if comms and raises and signal.SIGINT in signals:
            time.sleep(GRACE)
            if _calls.get(main) is comms:
                _abort(comms)


def _abort(comms: Sequence[Comm]) -> None:
    lib.ncclGroupStart()
    for comm in comms:
        handle, comm.value = comm.value, None
        lib.ncclCommAbort(handle)
    lib.ncclGroupEnd()


def _stop_watching() -> None:
    global _pipe
    if _pipe:
        current = signal.set_wakeup_fd(-1)
        if current != _pipe[1]:
            signal.set_wakeup_fd(current)
        for descriptor in _pipe:
            os.close(descriptor)
        _pipe = None


# A child's signals are not its parent's.
os.register_at_fork(after_in_child=_stop_watching)
