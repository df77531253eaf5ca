"""The stand-in for `cuda.core`."""

import gc

import numpy as np
import pytest
from conftest import ON_HOST, python
from nccl._hip_compat.cuda_core_shim import Buffer, Device, Event, MemoryResource, Stream, system
from nccl._hip_compat.cuda_core_shim._dlpack import parse_capsule
from nccl._hip_compat.cuda_core_shim._memory import _HipMallocResource
from nccl._hip_compat.cuda_core_shim.utils import StridedMemoryView, args_viewable_as_strided_memory
from nccl.core.cuda import get_event_ptr, get_stream_ptr


class Recorder(MemoryResource):
    def __init__(self):
        self.freed = []

    def allocate(self, size, stream=None):
        return Buffer.from_handle(ptr=0x1000, size=size, mr=self)

    def deallocate(self, ptr, size, stream=None):
        self.freed.append((ptr, size))


@pytest.mark.parametrize(("core", "is_ours"), [("__init__.py", True), ("core.py", False)])
def test_it_stands_in_only_where_cuda_core_is_absent(tmp_path, core, is_ours):
    (tmp_path / "cuda").mkdir()
    for name in ("__init__.py", core):
        (tmp_path / "cuda" / name).touch()
    source = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
sys.modules.pop("cuda", None)
import nccl, cuda.core
if {is_ours}:
    from cuda.core.utils import StridedMemoryView
    from cuda.core._memory import _HipMallocResource
print(cuda.core is nccl._hip_compat.cuda_core_shim)
"""
    assert python(source) == f"{is_ours}\n"


def test_devices():
    last = system.get_num_devices() - 1
    for index in (last, 0):
        Device(index).set_current()
        assert Device().device_id == index
    with pytest.raises(ValueError, match=f"device {last + 1}"):
        Device(last + 1)


def test_streams():
    assert Device().default_stream.handle == 0
    foreign = Stream.from_handle(0x1234)
    assert (foreign.__cuda_stream__(), get_stream_ptr(foreign)) == ((0, 0x1234), 0x1234)
    own = Device().create_stream()
    assert own.handle
    own.record().sync()
    own.sync()
    own.close()
    assert own.handle == 0


def test_only_an_owned_event_loses_its_handle():
    own = Device().create_event()
    handle, foreign = own.handle, Event.from_handle(own.handle)
    assert get_event_ptr(own) == handle != 0
    foreign.close()
    own.close()
    assert (own.handle, foreign.handle) == (0, handle)


def test_a_buffer_is_freed_once():
    resource = Recorder()
    buffer = resource.allocate(16)
    buffer.close()
    buffer.close()
    assert (buffer.handle, resource.freed) == (0, [(0x1000, 16)])
    with pytest.raises(BufferError, match="closed"):
        buffer.__dlpack__()


def test_a_capsule_keeps_its_buffer():
    resource = Recorder()
    capsule = resource.allocate(16).__dlpack__()
    gc.collect()
    assert resource.freed == []
    del capsule
    gc.collect()
    assert resource.freed == [(0x1000, 16)]


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_buffer_exports_its_device_and_bytes(version):
    buffer = Buffer.allocate(100)
    kind = {"HOST": 1, "CUDA": 2, "HIP": 10}[Device().backend.name]
    capsule = buffer.__dlpack__(max_version=version)
    tensor, is_versioned, is_read_only = parse_capsule(capsule)
    assert (
        (tensor.device.device_type, tensor.device.device_id)
        == buffer.__dlpack_device__()
        == (kind, 0)
    )
    assert (tensor.data, is_versioned, is_read_only) == (buffer.handle, bool(version), False)
    view = StridedMemoryView(buffer, stream_ptr=-1)
    assert (view.ptr, view.shape, view.dtype) == (buffer.handle, (100,), np.uint8)


def test_the_default_resource():
    resource = _HipMallocResource(0)
    assert (resource.is_host_accessible, resource.is_device_accessible) == (ON_HOST, not ON_HOST)
    assert resource.allocate(8).device_id == resource.device_id == 0
    resource.deallocate(0, 0)


def test_a_view_of_a_numpy_array():
    array = np.zeros((4, 6), "int32")[1:, ::2]
    array.flags.writeable = False
    view = StridedMemoryView(array)
    assert (view.ptr, view.shape, view.strides, view.dtype) == (
        array.ctypes.data,
        (3, 3),
        (6, 2),
        "int32",
    )
    assert (view.device_id, view.is_device_accessible, view.readonly) == (-1, False, True)
    assert view.exporting_obj is array


def test_arguments_become_viewable():
    @args_viewable_as_strided_memory((0,))
    def describe(array, plain, *, keyword):
        return array.view(-1).shape, plain, keyword

    assert describe(np.zeros(3), 1, keyword=2) == ((3,), 1, 2)
