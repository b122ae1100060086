"""Builds the backend's one C file. Without a C compiler, the package is built without it."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FOLDER = "iree/jax/backend/pjrt"
_LIBRARY = "_native.abi3.so"


class NativeBuild(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sources = Path(self.root, "src", _FOLDER)
        self._scratch = tempfile.TemporaryDirectory()
        library = (sources if version == "editable" else Path(self._scratch.name)) / _LIBRARY
        try:
            _compile(sources / "native.c", library)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Building without the JAX backend: {error}")
            return
        if version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
            build_data["force_include"][str(library)] = f"{_FOLDER}/{_LIBRARY}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def _compile(source: Path, library: Path) -> None:
    command = shlex.split(os.environ.get("CC") or "cc")
    command += [
        "-std=c11",
        "-O2",
        "-Wall",
        "-shared",
        "-fPIC",
        f"-I{sysconfig.get_path('include')}",
    ]
    if sys.platform == "darwin":
        command += ["-undefined", "dynamic_lookup"]
    subprocess.run([*command, source, "-o", library], check=True)
