"""Work objects, and the threads that carry them out."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import timedelta
from queue import SimpleQueue

import torch
import torch.distributed as dist
from nccl.bindings import NCCLError

Job = Callable[[], None]


def attempt(job: Job) -> None:
    """Raises the library's errors as PyTorch's."""
    try:
        job()
    except NCCLError as error:
        raise dist.DistBackendError(str(error)) from None


def settle(outcome: Future[None], job: Job) -> None:
    try:
        attempt(job)
    except Exception as error:  # noqa: BLE001 - whoever waits gets it
        outcome.set_exception(error)
    else:
        outcome.set_result(None)


class Worker:
    """A thread that runs jobs in order. Unlike a pool's, it cannot keep the process from ending."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def post(self, job: Job) -> None:
        self._jobs.put(job)

    def submit(self, job: Job) -> Future[None]:
        outcome: Future[None] = Future()
        self.post(lambda: settle(outcome, job))
        return outcome

    def finish(self, seconds: float | None = None) -> None:
        """Waits so long for the jobs that it has, and takes no more."""
        self._jobs.put(None)
        if not self.is_current():
            self._thread.join(seconds)

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def is_finished(self) -> bool:
        return not self._thread.is_alive()

    def _run(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # It holds tensors.


class Work(dist.Work):  # type: ignore[misc]
    """Holds a call's outputs. Without an `outcome`, the call has finished already."""

    def __init__(
        self, outputs: list[torch.Tensor], outcome: Future[None] | None, callbacks: Worker
    ) -> None:
        super().__init__()
        self._outputs = outputs
        self._outcome = outcome
        self._callbacks = callbacks

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A timeout ends only this wait: the call goes on."""
        if self._outcome:
            if timeout and wait([self._outcome], timeout.total_seconds()).not_done:
                raise dist.DistBackendError(f"the call has not finished after {timeout}")
            self._outcome.result()
        return True

    def is_completed(self) -> bool:
        return not self._outcome or self._outcome.done()

    def is_success(self) -> bool:
        return self.is_completed() and not self.exception()

    def exception(self) -> BaseException | None:
        return self._outcome.exception() if self._outcome and self._outcome.done() else None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        ended: torch.futures.Future[None] = torch.futures.Future()
        # Only an error that a callback raises is also an error to PyTorch's C++.
        future = ended.then(lambda _: self.result())
        if not self._outcome or self._outcome.done():
            ended.set_result(None)
            return future
        # A callback may make a call and wait for its future. So the calls' thread runs no callback,
        # and the callbacks' thread is not needed for a future that one of them asked for.
        start = _in_new_thread if self._callbacks.is_current() else self._callbacks.post
        self._outcome.add_done_callback(lambda _: start(lambda: ended.set_result(None)))
        return future


def _in_new_thread(job: Job) -> None:
    threading.Thread(target=job, daemon=True).start()
