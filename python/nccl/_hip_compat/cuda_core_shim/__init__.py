"""The part of `cuda.core` that this API uses, over the library's own device layer.

It serves the process's default back end: HIP, CUDA or the host, which is one device.
"""

from . import system, utils
from ._device import Device, Event, Stream
from ._memory import Buffer, MemoryResource

__all__ = ["Buffer", "Device", "Event", "MemoryResource", "Stream", "system", "utils"]
