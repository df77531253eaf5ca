"""Runs the tests of collectives and of interop as the ranks of one job."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import ON_HOST, ROOT, run

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and find_spec("mpi4py")), reason="needs Open MPI and mpi4py"
)

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# MPI only carries the id, so it needs no network.
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "^tcp,openib,ofi,uct"]


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_collectives_and_interop(ranks):
    files = [Path(__file__).with_name(f"test_{part}.py") for part in ("collectives", "interop")]
    # Importing torch in many ranks is most of the time that a small machine would take.
    chosen = ["-k", "not torch"] if ON_HOST and ranks > 2 else []
    output = run(*MPIRUN, "-n", ranks, sys.executable, "-m", "pytest", "-xq", *chosen, *files)
    assert output.count(" passed") == ranks, output


def test_the_example():
    example = ROOT / "examples/python/all_reduce_mpi.py"
    assert run(*MPIRUN, "-n", 3, sys.executable, example).count("every sum is right") == 3
