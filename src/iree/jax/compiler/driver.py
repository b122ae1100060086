"""Runs iree-compile, unless the cache has the answer."""

import hashlib
import io
import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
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
_DUMP = "--iree-hal-dump-executable-sources-to"
_KERNEL = re.compile(r'hal\.executable\.export public @"?([^ "]+)')


@dataclass(frozen=True)
class Compiled:
    """`kernel_lines` has the lines of Python that each kernel came from."""

    data: bytes
    kernel_lines: dict[str, list[str]]


class Job:
    """The runs of iree-compile for one module. `key` is a digest of all that they depend on."""

    def __init__(self, module: ir.Module, machine: Machine, flags: Sequence[str] = ()) -> None:
        self._flags = merge_flags(_COMMON_FLAGS, flags, machine.flags)
        self._target = machine.platform.name
        # With numbers for locations, moving a line or a file compiles nothing anew.
        self.numbering = Numbering(module)
        self.source = bytecode(module)
        digest = hashlib.sha256(self.source)
        digest.update(repr((IREE_VERSION, version.REVISIONS, self._flags)).encode())
        self.key = digest.hexdigest()

    def cached(self, work: Callable[[Path], bytes]) -> bytes:
        """What `work` makes in an empty folder, unless the cache has it."""
        if (entry := cache.get(self.key)) is None:
            name = self.numbering.module.operation.attributes["sym_name"].value
            with (
                progress.showing(f"Compiling {name} for {self._target}"),
                tempfile.TemporaryDirectory(prefix="iree-jax-") as folder,
            ):
                entry = work(Path(folder))
            cache.put(self.key, entry)
        return entry

    def run(self, source: bytes, *flags: str) -> bytes:
        # In a process of its own, because it can crash.
        command = [find_tool("iree-compile"), *merge_flags(self._flags, flags), "-"]
        run = subprocess.run(command, input=source, capture_output=True, check=False)
        if run.returncode:
            log = run.stderr.decode(errors="replace")
            raise diagnostics.failure(
                self.numbering, self._flags, self._target, self.key, run.returncode, log
            )
        return run.stdout

    def has_flag(self, name: str) -> bool:
        return any(flag.partition("=")[0] == name for flag in self._flags)


def compile_module(module: ir.Module, machine: Machine) -> Compiled:
    job = Job(module, machine)

    def work(folder: Path) -> bytes:
        dump = [] if job.has_flag(_DUMP) else [f"{_DUMP}={folder}", "--mlir-print-debuginfo"]
        data = job.run(job.source, *dump)
        if envelope.is_irees(data):
            branch_moves.check(data)
        texts = (path.read_text(errors="replace") for path in sorted(folder.iterdir()))
        kernels = {name: numbers_in(text) for text in texts for name in _KERNEL.findall(text)}
        return json.dumps(kernels).encode() + b"\n" + data

    listing, _, data = job.cached(work).partition(b"\n")
    lines = {name: job.numbering.user_lines(ids) for name, ids in json.loads(listing).items()}
    return Compiled(data, lines)


def bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()
