"""The programs that come with IREE's runtime."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import iree._runtime_libs as runtime_libraries

from iree.jax.errors import Error


def run(
    name: str, *arguments: str, folder: Path | None = None, descriptors: Sequence[int] = ()
) -> str:
    """What a tool prints. It inherits the open files in `descriptors`."""
    command = [str(Path(runtime_libraries.__file__).with_name(name)), *arguments]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            pass_fds=descriptors,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise Error(f"{name} cannot be started: {error.strerror}.") from None
    if done.returncode:
        cause = next(iter(done.stderr.splitlines()[-1:]), f"exit status {done.returncode}")
        raise Error(f"{name} failed: {cause}")
    return done.stdout
