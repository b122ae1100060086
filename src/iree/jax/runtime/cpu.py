"""What this machine's processor can run."""

import functools
import platform
import subprocess
from pathlib import Path

import iree._runtime_libs as runtime_libraries

from iree.jax.errors import ArtifactError
from iree.jax.format.manifest import Platform

_ARCHITECTURE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


def architecture() -> str:
    machine = platform.machine().lower()
    return _ARCHITECTURE_ALIASES.get(machine, machine)


@functools.cache
def features() -> tuple[str, ...]:
    """The optional instruction sets that IREE detects here, under LLVM's names."""
    tool = Path(runtime_libraries.__file__).with_name("iree-cpuinfo")
    table = subprocess.run([tool], capture_output=True, text=True, check=True).stdout
    return tuple(row.split()[0] for row in table.splitlines() if row.endswith(" 1"))


def check_can_run(target: Platform, source: str) -> None:
    """Refuses code that would end the process with an illegal instruction."""
    if target.architecture not in (None, architecture()):
        raise ArtifactError(
            f"{source} was compiled for {target.architecture} (target {target.name}), "
            f"and this machine is {architecture()}."
        )
    if missing := [name for name in target.cpu_features if name not in features()]:
        raise ArtifactError(
            f"{source} needs CPU features that this machine lacks: {', '.join(missing)}. "
            "Export it on this machine, or for a portable target."
        )
