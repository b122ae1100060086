"""Runs iree-compile."""

import io
from collections.abc import Sequence
from pathlib import Path

from iree.compiler import ir, version
from iree.compiler.tools.binaries import find_tool

from iree.jax.compiler.toolchain import diagnostics, supervision

IREE_VERSION: str = version.VERSION

# Neither the exporting machine's paths, nor a zip directory whose checksums sealing breaks.
MODULE_FLAGS = (
    "--iree-vm-bytecode-module-strip-source-map=true",
    "--iree-hal-executable-debug-level=1",
    "--iree-vm-emit-polyglot-zip=false",
)


def run(source: bytes, flags: Sequence[str], target: str, folder: Path | None = None) -> bytes:
    """Runs iree-compile in a process of its own, because it can crash. It writes to `folder`."""
    outcome = supervision.run([find_tool("iree-compile"), *flags, "-"], source, folder)
    if outcome.status:
        raise diagnostics.failure(source, flags, target, outcome)
    return outcome.output


def bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()
