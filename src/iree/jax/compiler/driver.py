"""Runs iree-compile, unless the cache has the answer."""

import hashlib
import io
import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from iree.compiler import ir, version
from iree.compiler.tools.binaries import find_tool

from iree.jax.compiler import branch_moves, cache, diagnostics, progress
from iree.jax.compiler.machines import Machine, merge_flags
from iree.jax.compiler.origins import Numbering, numbers_in
from iree.jax.format import envelope

IREE_VERSION: str = version.VERSION

_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    # Constant expressions run once at load instead: no second compile, and no larger file.
    "--iree-opt-const-eval=false",
    # To run kernels side by side, IREE moves an update in place ahead of reads of the old value.
    "--iree-stream-partitioning-favor=debug",
    # Neither the exporting machine's paths, nor a zip directory whose checksums sealing breaks.
    "--iree-vm-bytecode-module-strip-source-map=true",
    "--iree-hal-executable-debug-level=1",
    "--iree-vm-emit-polyglot-zip=false",
)
_KERNEL = re.compile(r'hal\.executable\.export public @"?([^ "]+)')


@dataclass(frozen=True)
class Compiled:
    """`kernel_lines` has the lines of Python that each kernel came from."""

    data: bytes
    kernel_lines: dict[str, list[str]]


def compile_module(module: ir.Module, machine: Machine) -> Compiled:
    flags = merge_flags(_COMMON_FLAGS, machine.flags)
    # With numbers for locations, moving a line or a file compiles nothing anew.
    numbering = Numbering(module)
    source = _bytecode(module)
    digest = hashlib.sha256(source)
    digest.update(repr((IREE_VERSION, version.REVISIONS, flags)).encode())
    key = digest.hexdigest()
    if (entry := cache.get(key)) is None:
        name = machine.platform.name
        activity = f"Compiling {module.operation.attributes['sym_name'].value} for {name}"
        with progress.showing(activity):
            run, kernels = _run(source, flags)
        if run.returncode:
            log = run.stderr.decode(errors="replace")
            raise diagnostics.failure(numbering, flags, name, key, run.returncode, log)
        if envelope.is_irees(run.stdout):
            branch_moves.check(run.stdout)
        entry = json.dumps(kernels).encode() + b"\n" + run.stdout
        cache.put(key, entry)
    listing, _, data = entry.partition(b"\n")
    lines = {name: numbering.user_lines(numbers) for name, numbers in json.loads(listing).items()}
    return Compiled(data, lines)


def _run(
    source: bytes, flags: Sequence[str]
) -> tuple[subprocess.CompletedProcess[bytes], dict[str, list[int]]]:
    """The run, and the numbers of the operations in each kernel."""
    with tempfile.TemporaryDirectory(prefix="iree-jax-") as folder:
        dump = [f"--iree-hal-dump-executable-sources-to={folder}", "--mlir-print-debuginfo"]
        # In a process of its own, because it can crash.
        command = [find_tool("iree-compile"), *merge_flags(dump, flags), "-"]
        run = subprocess.run(command, input=source, capture_output=True, check=False)
        texts = (path.read_text(errors="replace") for path in sorted(Path(folder).iterdir()))
        return run, {name: numbers_in(text) for text in texts for name in _KERNEL.findall(text)}


def _bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()
