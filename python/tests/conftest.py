"""The tests use the default back end: a GPU if there is one, else the host."""

import os
import subprocess
import sys
from pathlib import Path

import nccl.core as nccl
import numpy as np
import pytest
from nccl._hip_compat.cuda_core_shim import Device, system
from nccl.core.cuda import get_cuda_device

ROOT = Path(__file__).parents[2]

os.environ.setdefault("RCCL_TIMEOUT", "120")
os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
os.environ.setdefault("NCCL_MULTI_RANK_GPU_ENABLE", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

ON_HOST = Device().backend.name == "HOST"


def run(*command, timeout=300, **variables):
    """Returns the output of a command that has to succeed."""
    # Unlike subprocess's own timeout, this lets a launcher end its ranks.
    words = [str(word) for word in ("timeout", "--verbose", "--kill-after=40", timeout, *command)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    job = subprocess.run(words, env=os.environ | variables, check=False, **options)
    assert job.returncode == 0, job.stdout
    return job.stdout


def python(source, **variables):
    return run(sys.executable, "-c", source, **variables)


class NumPy:
    def make(self, values, dtype="float32"):
        if dtype == "bfloat16" or dtype.startswith("float8"):
            dtype = getattr(pytest.importorskip("ml_dtypes"), dtype)
        return np.array(values).astype(dtype)

    def read(self, array):
        return array.astype("float64")


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.device = "cpu" if ON_HOST else f"cuda:{Device().device_id}"

    def make(self, values, dtype="float32"):
        return self.torch.tensor(np.array(values)).to(getattr(self.torch, dtype)).to(self.device)

    def read(self, tensor):
        return tensor.cpu().double().numpy()


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")

    def make(self, values, dtype="float32"):
        if not hasattr(np, dtype):
            pytest.skip(f"CuPy has no {dtype}")
        return self.cupy.asarray(np.array(values).astype(dtype))

    def read(self, array):
        return array.get().astype("float64")


@pytest.fixture(params=[NumPy, Torch] if ON_HOST else [Torch, CuPy])
def arrays(request, comm):
    """Makes and reads one framework's arrays, where `comm` takes them."""
    return request.param()


@pytest.fixture(scope="session")
def comm():
    """Under mpirun, a communicator of all its ranks; else one of a single rank."""
    rank, nranks, unique_id = 0, 1, nccl.get_unique_id()
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        from mpi4py.MPI import COMM_WORLD

        rank, nranks, unique_id = COMM_WORLD.rank, COMM_WORLD.size, COMM_WORLD.bcast(unique_id)
    get_cuda_device(rank % system.get_num_devices()).set_current()
    comm = nccl.Communicator.init(nranks=nranks, rank=rank, unique_id=unique_id)
    yield comm
    comm.destroy()


@pytest.fixture
def pair():
    """Two ranks on the host, in this process."""
    comms = nccl.Communicator.init_all(2, backend="host")
    yield comms
    for comm in comms:
        comm.abort()
