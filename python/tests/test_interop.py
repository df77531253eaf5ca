"""Other libraries' arrays are used where they lie. Each rank of test_under_mpirun.py runs these."""

import gc

import nccl.core as nccl
import numpy as np
import pytest
from conftest import ON_HOST
from numpy.testing import assert_array_equal

needs_gpu = pytest.mark.skipif(ON_HOST, reason="needs a GPU")


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyInterface:
    def __init__(self, array):
        self.__cuda_array_interface__ = array.__cuda_array_interface__


def total(comm):
    return sum(range(1, comm.nranks + 1))


@pytest.mark.parametrize(
    "wrap", [lambda array: array, OnlyDlpack, pytest.param(OnlyInterface, marks=needs_gpu)]
)
def test_a_view_is_reduced_where_it_lies(comm, arrays, wrap):
    whole = arrays.make(np.full((4, 5), comm.rank + 1))
    rows = wrap(whole[1:3])
    comm.reduce(rows, rows, nccl.SUM)
    assert_array_equal(
        arrays.read(whole)[:, 0], [comm.rank + 1, total(comm), total(comm), comm.rank + 1]
    )


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDlpack])
def test_a_buffer_that_is_not_contiguous_is_refused_by_name(comm, arrays, wrap):
    square, flat = arrays.make(np.ones((4, 4))), arrays.make(np.ones(16))
    with pytest.raises(nccl.NcclInvalid, match="sendbuf is not contiguous"):
        comm.allreduce(wrap(square[:, :2]), flat, nccl.SUM)
    with pytest.raises(nccl.NcclInvalid, match="recvbuf is not contiguous"):
        comm.allreduce(flat, wrap(square.T), nccl.SUM)


def test_mem_alloc_gives_bytes_that_calls_take(comm):
    buffer = nccl.mem_alloc(1000)
    comm.allreduce(buffer, buffer, nccl.MAX)
    comm.device.default_stream.sync()
    assert (buffer.size, comm.get_async_error()) == (1000, 0)
    nccl.mem_free(buffer)


@pytest.mark.parametrize("order", "CF")
def test_torch_empty_outlives_its_buffer(comm, order):
    torch = pytest.importorskip("torch")
    tensor = nccl.torch.empty(3, 5, dtype=torch.bfloat16, morder=order)
    gc.collect()
    assert (tensor.shape, tensor.stride()) == ((3, 5), (5, 1) if order == "C" else (1, 3))
    dense = tensor.fill_(comm.rank + 1) if order == "C" else tensor.fill_(comm.rank + 1).T
    registration = comm.register_buffer(tensor)
    comm.allreduce(dense, dense, nccl.SUM)
    assert tensor.eq(total(comm)).all()
    assert registration.size == 30
    registration.close()
    assert nccl.torch.resolve_tensor(tensor) == (
        tensor.data_ptr(),
        15,
        nccl.BFLOAT16,
        tensor.get_device(),
    )


@needs_gpu
def test_cupy_arrays_over_mem_alloc_and_over_a_torch_tensor(comm):
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    tensor = torch.full((7,), comm.rank + 1.0, device="cuda")
    array = nccl.cupy.empty(7, "float32")
    comm.allreduce(cupy.from_dlpack(tensor), array, nccl.SUM)
    comm.allreduce(array, cupy.from_dlpack(tensor), nccl.MAX)
    assert array.tolist() == tensor.tolist() == [total(comm)] * 7
    assert nccl.cupy.resolve_array(array) == (array.data.ptr, 7, nccl.FLOAT32, array.device.id)


@needs_gpu
def test_a_host_array_is_refused_on_a_gpu(comm):
    with pytest.raises(nccl.NcclInvalid, match=r'sendbuf is on the host.*backend="host"'):
        comm.allreduce(np.ones(1), np.ones(1), nccl.SUM)


def bytes_of(comm, buffer):
    """An int32 array over memory from mem_alloc."""
    module = np if ON_HOST else pytest.importorskip("cupy")
    return module.from_dlpack(buffer).view("int32")


def test_windows_carry_collectives_and_puts(comm):
    data = bytes_of(comm, nccl.mem_alloc(8192))
    with nccl.group():
        window = comm.register_window(data, nccl.WindowFlag.COLL_SYMMETRIC)
    assert (window.size, window.user_ptr) == (8192, nccl.buffer.NcclBuffer(data).ptr)
    data[:] = comm.rank + 1
    comm.allreduce(data[1024:], data[1024:], nccl.SUM)
    assert data[1024:].tolist() == [total(comm)] * 1024

    before, after = (comm.rank - 1) % comm.nranks, (comm.rank + 1) % comm.nranks
    comm.put_signal(data[:4], after, window, peer_window_offset=8)
    comm.signal(after)
    comm.wait_signal(nccl.WaitSignalDesc(before, op_count=2))
    assert data[7:13].tolist() == [comm.rank + 1, *[before + 1] * 4, comm.rank + 1]
    window.close()
    assert not window.is_valid
