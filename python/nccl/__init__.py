"""The Python interface of rccl4py and nccl4py, on RCCL in Rust.

`nccl.core` has the objects, and `nccl.bindings` one function for each C call. The library is loaded
by the first call, not by the import.
"""

from nccl import _hip_compat
from nccl.core.version import __version__, get_version, show_versions

__all__ = ["__version__", "get_version", "show_versions"]

_hip_compat.install()
