"""Calls that start together. Sends and receives that depend on each other need a group."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nccl import bindings


@dataclass(frozen=True)
class GroupSimInfo:
    estimated_time: float
    """In microseconds."""


def group_start() -> None:
    bindings.group_start()


def group_end(*, simulate: bool = False) -> GroupSimInfo | None:
    """Starts the calls, if this closes the outermost group. `simulate` only estimates their time."""
    if simulate:
        return GroupSimInfo(bindings.group_simulate_end().estimated_time)
    bindings.group_end()
    return None


@contextmanager
def group() -> Iterator[None]:
    """Ends the group even if the body raises."""
    group_start()
    try:
        yield
    finally:
        group_end()
