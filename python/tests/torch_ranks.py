"""What each of three ranks under torchrun tests. Gloo gives the expected values where it can."""

import os
import time
from datetime import timedelta
from inspect import signature

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from rccl.torch._group import Group
from torch import nn
from torch.distributed import ReduceOp

RANK, SIZE = int(os.environ["RANK"]), 3
BEFORE, AFTER = (RANK - 1) % SIZE, (RANK + 1) % SIZE


@pytest.fixture(scope="module", autouse=True)
def world():
    assert dist.Backend.default_device_backend_map["cpu"] == "gloo"
    dist.init_process_group("rccl", timeout=timedelta(seconds=100))
    yield
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def gloo():
    return dist.new_group(backend="gloo")


def values(rank=RANK, dtype=torch.float32, shape=(6, 5)):
    return torch.randint(0, 5, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def transposed(tensor):
    """The same values, not contiguous."""
    return tensor.T.contiguous().T


def finish(work, is_async):
    if is_async:
        assert work.wait() and work.wait() and work.is_completed()


def everywhere(test):
    test = pytest.mark.parametrize("is_async", [False, True])(test)
    return pytest.mark.parametrize("lay", [torch.clone, transposed])(test)


ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float16,
        torch.bfloat16,
        torch.float32,
        torch.float64,
        torch.int8,
        torch.int32,
        torch.int64,
        torch.bool,
    ],
)
def test_reductions_equal_gloo_s(gloo, dtype):
    for op in ARITHMETIC + ([] if dtype.is_floating_point else BITWISE):
        ours, theirs = values(dtype=dtype), values(dtype=dtype)
        dist.all_reduce(ours, op)
        dist.all_reduce(theirs, op, gloo)
        assert torch.equal(ours, theirs.ne(0) if dtype == torch.bool else theirs), op


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
def test_reducing_calls(lay, is_async, dtype):
    total = sum(values(rank, dtype) for rank in range(SIZE))
    tensor = lay(values(dtype=dtype))
    finish(dist.all_reduce(tensor, async_op=is_async), is_async)
    assert torch.equal(tensor, total)

    tensor = lay(values(dtype=dtype))
    finish(dist.reduce(tensor, 1, async_op=is_async), is_async)
    assert torch.equal(tensor, total if RANK == 1 else values(dtype=dtype))

    for call, whole in [
        (dist.reduce_scatter_tensor, lay(values(dtype=dtype))),
        (dist.reduce_scatter, list(values(dtype=dtype).chunk(SIZE))),
    ]:
        block = lay(torch.zeros(2, 5, dtype=dtype))
        finish(call(block, whole, async_op=is_async), is_async)
        assert torch.equal(block, total.chunk(SIZE)[RANK])


@everywhere
def test_copying_calls(lay, is_async):
    everyone = [values(rank) for rank in range(SIZE)]

    def result(call, *inputs, shape=(6, 5), **options):
        output = lay(torch.zeros(shape))
        finish(call(output, *inputs, async_op=is_async, **options), is_async)
        return output

    def results(call, *inputs):
        outputs = [lay(torch.zeros(6, 5)) for _ in range(SIZE)]
        finish(call(outputs, *inputs, async_op=is_async), is_async)
        return torch.cat(outputs)

    tensor = lay(values())
    finish(dist.broadcast(tensor, 2, async_op=is_async), is_async)
    assert torch.equal(tensor, everyone[2])
    assert torch.equal(results(dist.all_gather, lay(values())), torch.cat(everyone))
    assert torch.equal(
        result(dist.all_gather_into_tensor, lay(values()), shape=(18, 5)), torch.cat(everyone)
    )
    assert torch.equal(result(dist.scatter, everyone if RANK == 1 else None, src=1), values())
    gathered = results(
        lambda outputs, **o: dist.gather(values(), outputs if RANK == 1 else None, 1, **o)
    )
    assert torch.equal(gathered, torch.cat(everyone) * (RANK == 1))
    sent = [lay(values() + peer) for peer in range(SIZE)]
    assert torch.equal(results(dist.all_to_all, sent), torch.cat(everyone) + RANK)
    wanted = torch.cat([each.chunk(SIZE)[RANK] for each in everyone])
    assert torch.equal(result(dist.all_to_all_single, lay(values())), wanted)
    rows = [4, 0, 2]
    uneven = result(
        dist.all_to_all_single,
        lay(values()),
        [rows[RANK]] * SIZE,
        rows,
        shape=(rows[RANK] * SIZE, 5),
    )
    assert torch.equal(uneven, torch.cat([each.split(rows)[RANK] for each in everyone]))
    finish(dist.barrier(async_op=is_async), is_async)


def test_averages_complex_numbers_scalars_and_objects():
    scalar, number = torch.tensor(RANK * 2.0), torch.tensor([RANK + 1j])
    dist.all_reduce(scalar, ReduceOp.AVG)
    dist.all_reduce(number)
    dist.all_reduce(torch.empty(0))
    objects = [None] * SIZE
    dist.all_gather_object(objects, "x" * RANK)
    assert (scalar.item(), number.item(), objects) == (2, 3 + 3j, ["", "x", "xx"])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_coalesced_and_functional_calls():
    first, second = torch.tensor([RANK]), torch.tensor([RANK, 10])
    gathered = [[torch.zeros_like(first), torch.zeros_like(second)] for _ in range(SIZE)]
    dist.all_gather_coalesced(gathered, [first, second])
    assert [torch.cat(row).tolist() for row in gathered] == [[r, r, 10] for r in range(SIZE)]
    dist.all_reduce_coalesced([first, second])
    assert (first.tolist(), second.tolist()) == ([3], [3, 30])
    whole = functional.all_gather_tensor(torch.tensor([RANK + 1.0]), 0, dist.group.WORLD)
    block = functional.reduce_scatter_tensor(whole + 0, "sum", 0, dist.group.WORLD)
    assert functional.all_reduce(block + 0, "max", dist.group.WORLD).tolist() == [9]


def test_it_shares_a_group_with_a_back_end_for_gpus():
    group, tensor = dist.new_group(backend="cpu:rccl,cuda:gloo"), torch.ones(1, dtype=torch.int16)
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == SIZE
    if type(group) is not dist.ProcessGroup:
        pytest.skip("needs a PyTorch whose Backend can be written in Python")
    assert group._get_backend(torch.device("cuda")).name() == "gloo"


def test_work_is_asynchronous_and_keeps_its_order(gloo):
    """Rank 0 joins only after the others' calls have returned."""
    tensor = torch.ones(3)
    if RANK == 0:
        dist.barrier(gloo)
    work = dist.all_reduce(tensor, async_op=True)
    doubled = work.get_future().then(lambda future: future.value()[0].numel() * 2)
    if RANK != 0:
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match="not finished"):
            work.wait(timedelta(milliseconds=10))
        dist.barrier(gloo)
    dist.all_reduce(tensor)
    assert (tensor.tolist(), doubled.wait()) == ([9, 9, 9], 6)


def test_a_future_s_callback_can_make_a_call():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait().item() == 9


def test_sends_and_receives_are_independent_and_tagged():
    large = (1024, 1024)
    sent = {tag: values(RANK + tag, shape=large) for tag in (1, 2, 3)}
    works = [dist.isend(transposed(tensor), AFTER, tag=tag) for tag, tensor in sent.items()]
    for tag in (2, 1, 3):
        received = transposed(torch.zeros(large))
        assert dist.recv(received, BEFORE, tag=tag) == BEFORE
        assert torch.equal(received, values(BEFORE + tag, shape=large))
    assert all(work.wait() for work in works)


def test_a_batch_of_sends_and_receives():
    received = torch.zeros(6, 5)
    batch = [dist.P2POp(dist.irecv, received, AFTER), dist.P2POp(dist.isend, values(), BEFORE)]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    assert torch.equal(received, values(AFTER))


def test_a_receive_of_the_wrong_size_fails_alone():
    works = [dist.isend(torch.ones(count), AFTER) for count in (2, 3)]
    received = torch.zeros(3)
    with pytest.raises(
        dist.DistBackendError, match=f"rank {BEFORE} sent 8 bytes to a receive of 12"
    ):
        dist.recv(received, BEFORE)
    dist.recv(received, BEFORE)
    assert received.tolist() == [1, 1, 1] and all(work.wait() for work in works)


def test_sub_groups():
    group, tensor = dist.new_group([0, 2]), torch.tensor([RANK + 1])
    if RANK != 1:
        dist.all_reduce(tensor, group=group)
        dist.broadcast(tensor, 2, group)
        dist.destroy_process_group(group)
    assert tensor.item() == (2 if RANK == 1 else 4)


def test_what_is_left_out_is_refused_by_name():
    for call, reason in [
        (
            lambda: dist.all_reduce(torch.ones(2), ReduceOp.BOR),
            "cannot reduce torch.float32 by .*BOR",
        ),
        (lambda: dist.all_reduce(torch.ones(2).to_sparse()), "dense tensors"),
        (lambda: dist.recv(torch.ones(2)), "any source"),
        (lambda: dist.all_gather_into_tensor(torch.ones(5), torch.ones(2)), "not 3 blocks"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=reason):
            call()


def test_a_timeout_names_the_missing_rank_also_through_a_future(gloo):
    group = dist.new_group(timeout=timedelta(seconds=1))
    if RANK != 2:
        with pytest.raises(RuntimeError, match=r"timed out .* rank 2 "):
            dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future().wait()
    dist.barrier(gloo)
    dist.destroy_process_group(group)


@pytest.mark.skipif(
    "timeout" not in signature(dist.barrier).parameters, reason="needs PyTorch 2.13"
)
def test_a_barrier_has_a_timeout_of_its_own(gloo):
    group = dist.new_group()
    if RANK != 2:
        with pytest.raises(RuntimeError, match=r"timed out .* rank 2 "):
            dist.barrier(group, timeout=timedelta(seconds=0.3))
    dist.barrier(gloo)
    dist.destroy_process_group(group)


def test_a_group_s_timeout_bounds_its_init():
    store = dist.HashStore()
    with pytest.raises(
        dist.DistBackendError, match="rank 1 of 2 did not come to init within 300ms"
    ):
        Group(store, 0, 2, timedelta(seconds=0.3))


def test_a_future_ends_after_its_group_has():
    group = dist.new_group()
    work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    dist.destroy_process_group(group)
    assert work.get_future().wait()[0].item() == 3


def test_destroying_a_group_ends_a_receive_that_nothing_meets():
    group = dist.new_group()
    work = dist.irecv(torch.ones(1), BEFORE, group)
    time.sleep(0.05)
    dist.destroy_process_group(group)
    with pytest.raises(dist.DistBackendError, match=f"a receive from rank {BEFORE} failed"):
        work.wait()


def train(group, **options):
    torch.manual_seed(RANK)
    model = nn.Sequential(
        nn.Linear(20, 300), nn.BatchNorm1d(300), nn.Tanh(), nn.Linear(300, 300), nn.Linear(300, 1)
    )
    wrapped = nn.parallel.DistributedDataParallel(
        model, process_group=group, bucket_cap_mb=0.1, **options
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(10):
        inputs = torch.randn(8, 20)
        optimizer.zero_grad()
        nn.functional.mse_loss(wrapped(inputs), inputs[:, :1]).backward()
        optimizer.step()
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"static_graph": True}])
def test_ddp_trains_as_with_gloo(gloo, options):
    torch.testing.assert_close(train(None, **options), train(gloo, **options), rtol=0, atol=1e-6)


def test_ddp_of_two_ranks_reaches_gloo_s_very_bits():
    groups = [dist.new_group([0, 1], backend=backend) for backend in ("rccl", "gloo")]
    if RANK < 2:
        assert torch.equal(*map(train, groups))
