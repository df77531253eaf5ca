"""The compatibility page, against the library."""

import ctypes
import re
from fnmatch import fnmatch

import nccl.core as nccl
from conftest import ROOT
from nccl.bindings import Result, get_last_error
from nccl.bindings._library import load

FUNCTIONS, VARIABLES = (
    (ROOT / "docs/compatibility.md").read_text().split("## Functions")[1].split("## Variables")
)


def rows(section):
    """Each name in a table's first column, with the second."""
    cells = re.findall(r"^\| (`.*?) \| (.*) \|$", section, re.MULTILINE)
    return {name: rest for names, rest in cells for name in re.findall("`(.*?)`", names)}


def test_every_export_is_listed():
    exports = re.findall(
        r"^(?!rcclPy)[a-z]\w+", (ROOT / "rccl-capi/exports.txt").read_text(), re.MULTILINE
    )
    assert rows(FUNCTIONS).keys() == {*exports, "ncclCommDump"}


def test_the_functions_listed_as_refused_are():
    refused = [name for name, state in rows(FUNCTIONS).items() if state.startswith("refused:")]
    assert refused
    for name in refused:
        assert load()[name](*[ctypes.c_void_p()] * 6) == Result.InvalidUsage
        assert get_last_error().startswith(f"{name}: this library has no")


def test_no_variable_listed_as_ignored_has_an_effect():
    ignored = rows(VARIABLES)
    assert ignored
    assert [name for name in nccl.params for pattern in ignored if fnmatch(name, pattern)] == []
