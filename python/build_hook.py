"""Puts what `cargo xtask dist` builds into the wheel."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        dist = os.environ.get("RCCL_DIST") or self._build_dist()
        self._scratch = tempfile.TemporaryDirectory()
        staged = Path(shutil.copytree(dist, Path(self._scratch.name, "dist")))
        # A wheel has no links, and a second copy of the library would have a state of its own. The
        # thin library forwards to the first.
        shutil.copy(staged / "lib/libnccl.so.2", staged / "lib/librccl.so")

        platform = sysconfig.get_platform().replace("-", "_")
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}
        build_data["force_include"][str(staged)] = "rccl/dist"

    def _build_dist(self) -> Path:
        if not shutil.which("cargo"):
            raise RuntimeError("building this package needs Rust's cargo on the PATH")
        # pip hides its own module from a build, and xtask may need it to fetch a compiler.
        environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")
        }
        host_only = ["--host-only"] if environment.get("RCCL_GPU_TARGETS") == "none" else []
        subprocess.run(
            ["cargo", "xtask", "dist", *host_only], cwd=self.root, env=environment, check=True
        )
        return Path(self.root, environment.get("CARGO_TARGET_DIR", "target"), "dist")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
