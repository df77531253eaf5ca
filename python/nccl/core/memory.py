"""Memory that peers can map, as windows need it."""

from functools import cache
from typing import Any

from nccl import bindings
from nccl._hip_compat import cuda_core_shim
from nccl._hip_compat.cuda_core_shim._memory import _HipMallocResource
from nccl.core.cuda import cuda_core, get_device_id, on_device
from nccl.core.typing import NcclDeviceSpec, NcclInvalid


def mem_alloc(size: int, device: NcclDeviceSpec | None = None) -> Any:
    """A `cuda.core.Buffer` over ncclMemAlloc, on the process's default back end."""
    if size < 0:
        raise NcclInvalid(f"size is {size}, but must not be negative")
    core, index = cuda_core(), get_device_id(device)
    resource = _HipMallocResource(index) if core is cuda_core_shim else _nvidia_resource(index)
    return resource.allocate(size)


def mem_free(buf: Any) -> None:
    buf.close()


@cache
def _nvidia_resource(index: int) -> Any:
    core = cuda_core()

    class Resource(core.MemoryResource):  # type: ignore[name-defined, misc]
        device_id = index
        is_device_accessible = True
        is_host_accessible = False

        def allocate(self, size: int, stream: object = None) -> Any:
            with on_device(index):
                return core.Buffer.from_handle(ptr=bindings.mem_alloc(size), size=size, mr=self)

        def deallocate(self, ptr: Any, size: int, stream: object = None) -> None:
            bindings.mem_free(int(ptr))

    return Resource()
