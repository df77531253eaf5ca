"""Versions, in the shapes that rccl4py and nccl4py have given them."""

from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from nccl import bindings
from nccl.bindings._library import load

# The release of nccl4py whose interface this is.
__version__ = "0.7.0"


@dataclass(frozen=True)
class LibraryInfo:
    version: Version
    cuda_variant: str | None
    path: Path


@dataclass(frozen=True)
class VersionInfo:
    nccl4py: Version
    nccl: LibraryInfo
    nccl_ep: None = None

    @property
    def libnccl(self) -> LibraryInfo:
        return self.nccl

    @property
    def nccl_bindings(self) -> Version:
        return self.nccl.version

    @property
    def nccl_version(self) -> Version:
        return self.nccl.version

    @property
    def nccl4py_version(self) -> Version:
        return self.nccl4py


def get_lib_version() -> Version:
    """The version of NCCL whose behaviour the library provides."""
    code = bindings.get_version()
    return Version(f"{code // 10000}.{code // 100 % 100}.{code % 100}")


def get_lib_path() -> Path:
    return Path(load()._name)


def get_version() -> VersionInfo:
    return VersionInfo(Version(__version__), LibraryInfo(get_lib_version(), None, get_lib_path()))


def show_versions() -> None:
    print(f"the interface of nccl4py {__version__}\nNCCL {get_lib_version()} from {get_lib_path()}")
