"""A communicator's life, its refusals and its waits, on the host."""

import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import nccl.core as nccl
import numpy as np
import pytest
from conftest import python
from nccl.bindings import NCCLError, Result


def together(*calls):
    """Each call waits for the others, so this ends only if they release the GIL."""
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def sum_of_ranks(comms):
    data = np.array([[comm.rank] for comm in comms])
    with nccl.group():
        for comm, own in zip(comms, data, strict=True):
            comm.allreduce(own, own, nccl.SUM)
    return data.ravel().tolist()


def test_an_id_travels_pickled_as_bytes_or_as_an_array():
    unique_id, blank = nccl.get_unique_id(), nccl.get_unique_id(empty=True)
    assert bytes(blank) == bytes(128) != bytes(unique_id)
    blank.as_ndarray[:] = unique_id.as_ndarray
    for copy in (
        pickle.loads(pickle.dumps(unique_id)),
        nccl.UniqueId.from_bytes(unique_id.as_bytes),
        blank,
    ):
        assert bytes(copy) == bytes(unique_id)
    with pytest.raises(nccl.NcclInvalid, match="128 bytes, not 3"):
        nccl.UniqueId.from_bytes(b"abc")


def test_another_library_s_id_is_named():
    with pytest.raises(NCCLError, match="NCCL"):
        nccl.Communicator.init(2, 1, nccl.UniqueId.from_bytes(bytes(range(128))), backend="host")


def test_types():
    assert nccl.NcclDataType(np.dtype("float16")) is nccl.NcclDataType(np.float16) is nccl.HALF
    assert (nccl.BFLOAT16.itemsize, nccl.UINT64.numpy_dtype) == (2, np.uint64)


def test_a_null_communicator_can_only_be_made_or_ended():
    comm = nccl.Communicator()
    comm.finalize()
    comm.destroy()
    comm.abort()
    for _ in range(2):
        with pytest.raises(nccl.NcclInvalid, match="null"):
            comm.allreduce(np.ones(1), np.ones(1), nccl.SUM)
        comm.initialize(1, 0, nccl.get_unique_id(), backend="host")
        with pytest.raises(nccl.NcclInvalid, match="already"):
            comm.initialize(1, 0, nccl.get_unique_id())
        op = comm.create_pre_mul_sum(2)
        comm.destroy()
        assert (comm.is_valid, op.is_valid, comm.ptr) == (False, False, 0)


def test_properties(pair):
    first, second = (nccl.Communicator(comm.ptr) for comm in pair)
    assert (second.rank, second.nranks, second.backend, second.cuda_dev) == (1, 2, "host", 0)
    assert first.properties.comm_hash == second.properties.comm_hash
    assert second.team_world == nccl.NCCLTeam(n_ranks=2, rank=1, stride=1)
    assert second.team_rank_to_world(second.team_world, 0) == 0


READ_ONLY = np.frombuffer(bytes(32))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (
            lambda c: c.allreduce(np.ones(4), np.ones(3), nccl.SUM),
            "recvbuf has 3 elements, but needs 4",
        ),
        (lambda c: c.allgather(np.ones(4), np.ones(7)), "recvbuf has 7 elements, but needs 8"),
        (lambda c: c.allreduce(np.ones(4), np.ones(4, "f4"), nccl.SUM), "but recvbuf has float32"),
        (lambda c: c.allreduce(READ_ONLY, READ_ONLY, nccl.SUM), "recvbuf is read-only"),
        (lambda c: c.allreduce(np.ones(4), np.ones(4), "sum"), "op is 'sum'"),
        (lambda c: c.send(np.ones(4, "int16"), 1), "sendbuf: the dtype int16"),
        (lambda c: c.send(np.ones(4, ">f4"), 1), "sendbuf: the dtype >f4"),
        (lambda c: c.send([1.0], 1), "sendbuf: .* list has neither DLPack"),
        (lambda c: c.send(np.ones(4), 2**32 + 1), "peer is 4294967297, but the ranks are 0 to 1"),
        (lambda c: c.send(np.ones(4), 1, stream="default"), "stream is a str"),
        (lambda c: c.broadcast(np.ones(3), np.ones(4), 0), "the root sends each 3"),
        (lambda c: c.reduce_scatter(np.ones(1), np.ones(1), nccl.SUM), "1 elements for 2 ranks"),
        (
            lambda c: c.all_to_all_v(np.ones(4), [2, 3], np.ones(4), [2, 2]),
            "rank 1 lies outside .* sendbuf",
        ),
        (
            lambda c: c.all_reduce_with_bias(np.ones(4), np.ones(4), nccl.SUM, np.ones(3)),
            "bias needs 4",
        ),
        (lambda c: c.create_pre_mul_sum(0.5, nccl.INT32), "int32 cannot hold"),
        (lambda c: c.grow(3, rank=0), "rank must be None"),
    ],
)
def test_a_bad_argument_is_named_and_does_no_harm(pair, call, reason):
    with pytest.raises(nccl.NcclInvalid, match=reason):
        call(pair[0])
    assert sum_of_ranks(pair) == [1, 1]


def test_fp8_of_the_other_format_is_moved_but_not_reduced(pair):
    data = np.ones(4, pytest.importorskip("ml_dtypes").float8_e4m3fnuz)
    with pytest.raises(nccl.NcclInvalid, match="OCP formats, not float8_e4m3fnuz"):
        pair[0].allreduce(data, data, nccl.SUM)
    copy = np.zeros_like(data)
    together(lambda: pair[0].send(data, 1), lambda: pair[1].recv(copy, 0))
    assert copy.tobytes() == data.tobytes()


def test_a_group_keeps_its_temporary_arrays(pair):
    received = np.zeros(1 << 20)
    with nccl.group():
        pair[0].send(np.full(1 << 20, 7.0), 1)
        pair[1].recv(received, 0)
        np.full(1 << 20, 9.0)
    assert (received == 7).all()


def test_a_simulated_group_runs_nothing(pair):
    data = np.ones(1 << 16)
    nccl.group_start()
    pair[0].allreduce(data, data, nccl.SUM)
    assert nccl.group_end(simulate=True).estimated_time > 0
    assert sum_of_ranks(pair) == [1, 1]


def test_ranks_that_disagree_see_both_calls(pair):
    def call(rank, count):
        with pytest.raises(NCCLError) as caught:
            pair[rank].allreduce(np.ones(count), np.ones(count), nccl.SUM)
        return str(caught.value)

    for message in together(lambda: call(0, 5), lambda: call(1, 6)):
        assert "count 5" in message and "count 6" in message
    assert pair[0].get_async_error() != Result.Success


def test_a_colour_is_not_cut_short(pair):
    with pytest.raises(nccl.NcclInvalid, match="color is 4294967296"):
        pair[0].split(2**32)


def test_grow_and_shrink(pair):
    unique_id = pair[0].get_unique_id()
    three = together(
        lambda: pair[0].grow(3, unique_id),
        lambda: pair[1].grow(3),
        lambda: nccl.Communicator().grow(3, unique_id, 2, backend="host"),
    )
    assert sum_of_ranks(three) == [3, 3, 3]
    three[0].abort()
    abort = nccl.CommShrinkFlag.ABORT
    two = together(
        lambda: three[1].shrink([0], flag=abort), lambda: three[2].shrink([0], flag=abort)
    )
    assert sum_of_ranks(two) == [1, 1]
    for comm in two + three:
        comm.destroy()


def test_suspend_resume_and_revoke(pair):
    together(*(comm.suspend for comm in pair))
    assert pair[0].get_mem_stat(nccl.NcclCommMemStat.GPU_MEM_SUSPENDED) == 1
    together(*(comm.resume for comm in pair))
    assert sum_of_ranks(pair) == [1, 1]
    pair[0].revoke()
    with pytest.raises(NCCLError, match="revoked"):
        pair[0].send(np.ones(1), 1)


def test_a_non_blocking_communicator_is_polled():
    def settle(comms):
        while any(comm.get_async_error() == Result.InProgress for comm in comms):
            time.sleep(0.001)

    unique_id, config = nccl.get_unique_id(), nccl.NCCLConfig(blocking=False, comm_name="polled")
    comms = [nccl.Communicator.init(2, rank, unique_id, config, backend="host") for rank in (0, 1)]
    settle(comms)
    children = [comm.split(0, -comm.rank) for comm in comms]
    settle(comms)
    assert [child.rank for child in children] == [1, 0]
    for comm in children + comms:
        comm.destroy()


PRELUDE = """
import os, signal, threading, time, numpy as np, nccl.core as nccl
signal.signal(signal.SIGINT, signal.default_int_handler)
first, second = nccl.Communicator.init_all(2, backend="host")
data = np.ones(4)
"""


@pytest.mark.parametrize(
    ("wait", "survives"),
    [
        ("first.allreduce(data, data, nccl.SUM)", False),
        ("with nccl.group(): first.recv(data, 1)", False),
        ("first.split(0)", False),
        ("nccl.Communicator.init(2, 0, nccl.get_unique_id(), backend='host')", True),
        ("s = first.device.create_stream(); first.recv(data, 1, stream=s); s.sync()", True),
        ("time.sleep(60)", True),
    ],
)
def test_ctrl_c_ends_a_wait_and_aborts_only_what_was_waited_on(wait, survives):
    source = f"""{PRELUDE}
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {wait}
except KeyboardInterrupt:
    time.sleep(0.3)
    print("interrupted", first.is_valid, second.is_valid)
"""
    assert f"interrupted {survives} True" in python(source, timeout=60)


def test_a_forked_child_s_signal_is_not_its_parent_s():
    source = f"""{PRELUDE}
if not os.fork():
    time.sleep(0.2)
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    signal.raise_signal(signal.SIGINT)
threading.Timer(1, second.send, (data, 0)).start()
first.recv(data, 1)
print("received")
"""
    assert "received" in python(source)


def test_the_trace_names_a_late_rank(tmp_path):
    source = f"""{PRELUDE}
threading.Timer(0.7, second.allreduce, (data, np.ones(4), nccl.SUM)).start()
first.allreduce(data, np.ones(4), nccl.SUM)
"""
    python(source, RCCL_TRACE=str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())
    tracks = {
        event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"
    }
    slices = {
        (tracks[event["tid"]].split(" (")[0], event["name"]): event
        for event in events
        if event["ph"] == "X"
    }
    call = "#0 AllReduce(count 4, float64, sum)"
    assert slices["rank 0", call]["ts"] < slices["rank 1", call]["ts"]
    assert ("rank 0 waits", f"waits for rank 1 in {call}") in slices
