"""Runs IREE's linker on object files that are in memory."""

import subprocess
from collections.abc import Mapping, Sequence

from iree.compiler.tools.binaries import find_tool

from iree.jax.errors import CompileError
from iree.jax.format import files

# The file that the flags must have it write.
OUTPUT = "linked"


def run(
    tool: Sequence[str],
    flags: Sequence[str],
    objects: Sequence[bytes],
    scripts: Mapping[str, bytes] | None = None,
) -> bytes:
    """`tool` begins with the linker's flavor. `scripts` are further files that the flags name."""
    inputs = {f"{number}.o": data for number, data in enumerate(objects)}
    # In a file, since a command line may be too short for hundreds of kernels.
    arguments = {"arguments": "\n".join([*flags, *inputs]).encode()}
    with files.temporary_folder() as folder:
        for name, data in {**inputs, **arguments, **(scripts or {})}.items():
            (folder / name).write_bytes(data)
        command = [find_tool("iree-lld"), "-flavor", *tool, "@arguments"]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, errors="replace", check=False
        )
        if done.returncode:
            files.require_room(folder)
            raise CompileError(f"iree-lld cannot link the kernels: {done.stderr.strip()[:300]}")
        return (folder / OUTPUT).read_bytes()
