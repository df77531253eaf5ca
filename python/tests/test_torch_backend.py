"""The back end of torch.distributed. Most of its tests are in torch_ranks.py."""

import socket
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import ROOT, run

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")


def torchrun(ranks, *command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    return run(*launcher, *address, *command, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")


def test_three_ranks():
    output = torchrun(3, "-m", "pytest", "-xq", Path(__file__).with_name("torch_ranks.py"))
    assert output.count(" passed") == 3, output


def test_the_example():
    assert "the ranks agree" in torchrun(2, ROOT / "examples/python/train_ddp.py")
