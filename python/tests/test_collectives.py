"""Every call of a communicator. Each rank of test_under_mpirun.py runs these."""

import nccl.core as nccl
import numpy as np
import pytest
from numpy.testing import assert_array_equal

COUNT = 4096
FOLDS = {
    nccl.SUM: np.sum,
    nccl.PROD: np.prod,
    nccl.MAX: np.max,
    nccl.MIN: np.min,
    nccl.AVG: np.mean,
}


def inputs(comm, count=COUNT):
    """Every rank's input, a row each."""
    return np.random.default_rng(count).integers(-99, 99, (comm.nranks, count)).astype("float64")


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]
)
def test_floats_are_summed_in_rank_order_and_rounded_once(comm, arrays, dtype):
    values = np.random.default_rng(1).uniform(-1, 1, (comm.nranks, COUNT))
    rounded = arrays.read(arrays.make(values, dtype)).astype(
        "float64" if dtype == "float64" else "float32"
    )
    send, recv = arrays.make(values[comm.rank], dtype), arrays.make(np.zeros(COUNT), dtype)
    comm.reduce(send, recv, nccl.SUM)
    assert_array_equal(arrays.read(recv), arrays.read(arrays.make(sum(rounded), dtype)))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integers_are_summed_in_place(comm, arrays, dtype):
    values = inputs(comm) % 15
    data = arrays.make(values[comm.rank], dtype)
    comm.allreduce(data, data, nccl.SUM)
    assert_array_equal(arrays.read(data), values.sum(axis=0))


@pytest.mark.parametrize("op", FOLDS)
def test_each_operator(comm, arrays, op):
    values = inputs(comm)
    data = arrays.make(values[comm.rank], "float64")
    comm.allreduce(data, data, op, config=nccl.NCCLCollConfig(max_ctas=4))
    assert_array_equal(arrays.read(data), FOLDS[op](values, axis=0))


def test_rooted_calls_need_no_buffer_off_the_root(comm, arrays):
    values, root = inputs(comm), comm.nranks - 1
    own, is_root = arrays.make(values[comm.rank]), comm.rank == root
    total, whole = arrays.make(np.zeros(COUNT)), arrays.make(np.zeros_like(values))
    comm.reduce(own, total if is_root else None, nccl.SUM, root=root)
    comm.broadcast(total if is_root else None, total, root=root)
    assert_array_equal(arrays.read(total), values.sum(axis=0))

    comm.gather(own, whole if is_root else None, root=root)
    assert_array_equal(arrays.read(whole), values * is_root)
    comm.scatter(whole if is_root else None, total, root=root)
    assert_array_equal(arrays.read(total), values[comm.rank])


def test_allgather(comm, arrays):
    values = inputs(comm)
    whole = arrays.make(np.zeros_like(values))
    comm.allgather(arrays.make(values[comm.rank]), whole)
    assert_array_equal(arrays.read(whole), values)


def test_reduce_scatter_and_alltoall(comm, arrays):
    values = inputs(comm, comm.nranks * 33).reshape(comm.nranks, comm.nranks, 33)
    own, block, blocks = (arrays.make(x) for x in (values[comm.rank], np.zeros(33), 0 * values[0]))
    comm.reduce_scatter(own, block, nccl.SUM)
    comm.alltoall(own, blocks)
    assert_array_equal(arrays.read(block), values[:, comm.rank].sum(axis=0))
    assert_array_equal(arrays.read(blocks), values[:, comm.rank])


def test_a_group_exchanges_with_a_neighbour(comm, arrays):
    values, peer = inputs(comm), (comm.rank ^ 1) % comm.nranks
    send, recv = arrays.make(values[comm.rank]), arrays.make(np.zeros(COUNT))
    with nccl.group():
        comm.send(send, peer=peer)
        comm.recv(recv, peer=peer)
    assert_array_equal(arrays.read(recv), values[peer])


def test_all_to_all_v(comm, arrays):
    """Each rank sends rank r its own number r times."""
    ranks = np.arange(comm.nranks)
    send = arrays.make(np.full(ranks.sum(), comm.rank))
    recv = arrays.make(np.full(comm.rank * comm.nranks, -1))
    comm.all_to_all_v(send, list(ranks), recv, [comm.rank] * comm.nranks)
    assert_array_equal(arrays.read(recv), ranks.repeat(comm.rank))


def test_all_reduce_with_bias(comm, arrays):
    values = inputs(comm)
    data, bias = arrays.make(values[comm.rank]), arrays.make(np.arange(COUNT) * comm.rank)
    comm.all_reduce_with_bias(data, data, nccl.SUM, bias)
    assert_array_equal(arrays.read(data), values.sum(axis=0) + np.arange(COUNT) * comm.rank)


@pytest.mark.parametrize("is_buffer", [False, True])
def test_pre_mul_sum(comm, arrays, is_buffer):
    values, factor = inputs(comm), comm.rank + 0.5
    op = comm.create_pre_mul_sum(arrays.make([factor]) if is_buffer else factor, nccl.FLOAT32)
    data = arrays.make(values[comm.rank])
    comm.allreduce(data, data, op)
    assert_array_equal(arrays.read(data), (np.arange(comm.nranks) + 0.5) @ values)
    op.close()
    with pytest.raises(nccl.NcclInvalid, match="CustomRedOp is closed"):
        comm.allreduce(data, data, op)


def test_split(comm, arrays):
    half = comm.split(comm.rank % 2, key=-comm.rank)
    members = np.arange(comm.rank % 2, comm.nranks, 2)[::-1]
    order = arrays.make(0 * members)
    half.allgather(arrays.make([comm.rank]), order)
    assert_array_equal(arrays.read(order), members)
    half.destroy()
    assert not comm.split(None).is_valid


def test_a_stream_of_the_device(comm, arrays):
    values, stream = inputs(comm), comm.device.create_stream()
    data = arrays.make(values[comm.rank])
    comm.device.default_stream.sync()
    comm.allreduce(data, data, nccl.MAX, stream=stream)
    stream.sync()
    assert_array_equal(arrays.read(data), values.max(axis=0))
    stream.close()
