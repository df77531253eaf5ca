"""The files of RCCL in Rust: its library, headers and command.

The Python interface is `nccl.core`, and the back end for `torch.distributed` is `rccl.torch`.
"""

from pathlib import Path

PREFIX = Path(__file__).parent / "dist"
"""Holds `bin`, `lib` and `include`: a value for CMAKE_PREFIX_PATH."""
