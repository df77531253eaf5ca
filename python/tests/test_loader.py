"""Finding the library, and the bindings' errors."""

import pickle
import re
import shutil

import nccl
import pytest
from conftest import ROOT, python, run
from nccl import bindings
from nccl.bindings import Comm, NCCLError, Result, Window
from nccl.bindings._library import SIGNATURES, lib

REPORT = """
import nccl.bindings
try:
    nccl.bindings.comm_revoke(0, 0)
except Exception as error:
    print(type(error).__name__, error)
"""


def test_the_import_loads_no_library_and_no_framework():
    source = """
import sys, nccl.core, nccl.bindings, rccl.torch
print("librccl" in open("/proc/self/maps").read(), {"torch", "cupy", "mpi4py"} & set(sys.modules))
"""
    assert python(source) == "False set()\n"


def test_a_missing_library_is_named(tmp_path):
    output = python(REPORT, NCCL_LIBRARY=str(tmp_path / "absent.so"))
    assert re.match("RuntimeError cannot load the library: .*absent.so.*NCCL_LIBRARY", output)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_a_missing_symbol_is_named(tmp_path):
    run("cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "empty.so")
    output = python(REPORT, NCCL_LIBRARY=str(tmp_path / "empty.so"))
    assert re.match("NotImplementedError .*empty.so has no ncclCommRevoke", output)


def test_every_signature_resolves_and_agrees_with_the_header():
    header = (ROOT / "rccl-capi/include/rccl.h").read_text()
    declared = dict(re.findall(r"\b([nr]ccl\w+)\(([^()]*)\);", header))

    def kind(parameter):
        if "*" in parameter or re.search("Comm_t|Stream_t|Window_t", parameter):
            return "p"
        return {"size_t": "z", "unsigned": "u", "ncclUniqueId": "I"}.get(parameter.split()[0], "i")

    assert all(callable(getattr(lib, name)) for name in SIGNATURES)
    common = SIGNATURES.keys() & declared.keys()
    assert len(common) > 60
    for name in common:
        kinds = "".join(kind(each) for each in declared[name].split(",") if each != "void")
        assert SIGNATURES[name].partition(":")[0].replace("s", "p") == kinds, name


@pytest.mark.parametrize(
    "call",
    [
        lambda: bindings.comm_grow(Comm(0), 0, 0, 0, 0),
        lambda: bindings.comm_revoke(Comm(0), 0),
        lambda: bindings.put_signal(0, 0, 0, 0, Window(0), 0, 0, 0, 0, Comm(0), 0),
        lambda: bindings.wait_signal(0, 0, Comm(0), 0),
    ],
    ids=["grow", "revoke", "put_signal", "wait_signal"],
)
def test_null_arguments_are_invalid(call):
    with pytest.raises(NCCLError, match=r"^InvalidArgument \(4\): nccl") as caught:
        call()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.status, str(copy)) == (Result.InvalidArgument, str(caught.value))


def test_versions():
    versions = nccl.get_version()
    major, minor, patch = versions.nccl.version.release
    assert major * 10000 + minor * 100 + patch == bindings.get_version()
    assert versions.libnccl.path.name == "librccl.so.1"
    assert versions.nccl_ep is None


def test_settings_can_be_read(monkeypatch):
    monkeypatch.setenv("NCCL_MAX_CTAS", "12")
    assert dict(nccl.core.params)["NCCL_MAX_CTAS"] == "12"
    assert "NCCL_NONESUCH" not in nccl.core.params


def test_encryption_is_refused():
    nccl.core.set_encryption(nccl.core.NCCLEncryptionConfig())
    with pytest.raises(NCCLError, match="no encryption"):
        nccl.core.set_encryption(
            nccl.core.NCCLEncryptionConfig(nccl.core.NcclEncryptionMode.PSK, "key")
        )
