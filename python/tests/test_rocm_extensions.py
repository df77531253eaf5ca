"""RCCL's own calls, through the bindings."""

import nccl.core as nccl
import numpy as np
import pytest
from nccl.bindings import NCCLError, Result, all_reduce_with_bias, all_to_all_v


@pytest.mark.parametrize(("call", "arguments"), [(all_reduce_with_bias, 8), (all_to_all_v, 9)])
def test_zeros_are_invalid(call, arguments):
    with pytest.raises(NCCLError) as caught:
        call(*[0] * arguments)
    assert caught.value.status == Result.InvalidArgument


def test_each_rank_adds_its_own_bias(pair):
    data, biases = np.array([[1.0, 2], [10, 20]]), np.array([[100.0, 100], [200, 200]])
    with nccl.group():
        for comm, own, bias in zip(pair, data, biases, strict=True):
            address = own.ctypes.data
            all_reduce_with_bias(
                address, address, 2, nccl.FLOAT64, nccl.SUM, comm.ptr, 0, bias.ctypes.data
            )
    assert data.tolist() == [[111, 122], [211, 222]]


def test_displacements_count_elements(pair):
    send, recv = np.array([[1, 2, 3], [4, 5, 6]]), np.zeros((2, 3), int)
    counts, forwards, backwards = (np.array(x, np.uintp) for x in ([1, 1], [0, 2], [2, 0]))
    with nccl.group():
        for comm, own, result in zip(pair, send, recv, strict=True):
            arrays = (own, counts, forwards, result, counts, backwards)
            all_to_all_v(*(array.ctypes.data for array in arrays), nccl.INT64, comm.ptr, 0)
    assert recv.tolist() == [[4, 0, 1], [6, 0, 3]]
