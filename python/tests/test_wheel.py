"""What the installed wheel carries beside its Python code, and the examples."""

import shutil
import sys

import pytest
from conftest import ROOT, run

import rccl

RCCL = [sys.executable, "-m", "rccl"]


def test_the_command_runs_a_checked_all_reduce():
    assert ": 0 OK\n" in run(*RCCL, "bench", "--backend", "host", "-e", "1K")


def test_under_rccl_run_every_name_opens_the_one_library():
    source = """
import ctypes, os, nccl.bindings._library as library
names = ["libnccl.so.2", "libnccl.so", "librccl.so.1", "librccl.so", os.environ["VLLM_NCCL_SO_PATH"]]
libraries = [library.load(), *map(ctypes.CDLL, names)]
print(len({ctypes.cast(each.ncclAllReduce, ctypes.c_void_p).value for each in libraries}))
"""
    assert run(*RCCL, "run", "--", sys.executable, "-c", source) == "1\n"


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_a_c_program_builds_against_it(tmp_path):
    include, lib, program = rccl.PREFIX / "include", rccl.PREFIX / "lib", tmp_path / "example"
    run("cc", ROOT / "examples/c/all_reduce.c", "-I", include, "-L", lib, "-lrccl", "-o", program)
    assert "every sum is right" in run(*RCCL, "run", program, RCCL_BACKEND="host")


def test_the_numpy_example():
    assert (
        run(sys.executable, ROOT / "examples/python/all_reduce.py").count("every sum is right") == 4
    )
