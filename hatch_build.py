"""Builds the backend's one C file. Without a C compiler, the package is built without it."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FOLDER = "iree/jax/backend/pjrt"
_LIBRARY = "_native.pyd" if sys.platform == "win32" else "_native.abi3.so"


class NativeBuild(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sources = Path(self.root, "src", _FOLDER)
        self._scratch = tempfile.TemporaryDirectory()
        # A linker for Windows leaves further files beside it.
        library = Path(self._scratch.name, _LIBRARY)
        try:
            _compile(sources / "native.c", library)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Building without the JAX backend: {error}")
            return
        if version == "editable":
            # A process may have the old one mapped.
            (sources / _LIBRARY).unlink(missing_ok=True)
            shutil.copy(library, sources)
        else:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
            build_data["force_include"][str(library)] = f"{_FOLDER}/{_LIBRARY}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def _compile(source: Path, library: Path) -> None:
    flags = ["-std=c11", "-O2", "-Wall", "-shared", f"-I{sysconfig.get_path('include')}"]
    subprocess.run([*_compiler(), *flags, source, *_system_flags(), "-o", library], check=True)


def _compiler() -> list[str]:
    """One that takes GCC's flags."""
    chosen = os.environ.get("CC")
    if sys.platform != "win32":
        return shlex.split(chosen or "cc")
    if chosen:
        return shlex.split(chosen.replace("\\", "/"))
    return [sys.executable, "-m", "ziglang", "cc"]


def _system_flags() -> list[str]:
    if sys.platform == "win32":
        # Python 3.11's headers define MS_WIN64 only for Microsoft's compiler.
        return ["-DMS_WIN64=", str(Path(sys.base_prefix, "libs", "python3.lib"))]
    return ["-fPIC", *("-undefined", "dynamic_lookup") * (sys.platform == "darwin")]
