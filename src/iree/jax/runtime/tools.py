"""The programs that come with IREE's runtime."""

import subprocess
from pathlib import Path

import iree._runtime_libs as runtime_libraries

from iree.jax.errors import Error


def run(name: str, *arguments: str, folder: Path | None = None) -> str:
    """What a tool prints."""
    command = [str(Path(runtime_libraries.__file__).with_name(name)), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = next(iter(done.stderr.splitlines()[-1:]), f"exit status {done.returncode}")
        raise Error(f"{name} failed: {cause}")
    return done.stdout
