"""Runs iree-compile, unless the cache has the answer."""

import hashlib
import io
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from iree.compiler import ir, version
from iree.compiler.tools.binaries import find_tool

from iree.jax.compiler import arenas, branch_moves, cache, diagnostics, progress, supervision
from iree.jax.compiler.machines import Machine, merge_flags
from iree.jax.compiler.origins import Numbering, numbers_in
from iree.jax.errors import CompileError
from iree.jax.format import envelope

IREE_VERSION: str = version.VERSION

_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    # `hoisting` has them run once at load instead: no second compile, and no larger file.
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    # To run kernels side by side, IREE moves an update in place ahead of reads of the old value.
    "--iree-stream-partitioning-favor=debug",
    # Neither the exporting machine's paths, nor a zip directory whose checksums sealing breaks.
    "--iree-vm-bytecode-module-strip-source-map=true",
    "--iree-hal-executable-debug-level=1",
    "--iree-vm-emit-polyglot-zip=false",
)
_DUMP = "--iree-hal-dump-executable-sources-to"
_KERNEL = re.compile(r'hal\.executable\.export public @"?([^ "]+)')

# Compiles a source with some more flags.
Finish = Callable[..., bytes]


@dataclass(frozen=True)
class Compiled:
    """`kernel_lines` has the lines of Python that each kernel came from."""

    data: bytes
    kernel_lines: dict[str, list[str]]


class Job:
    """The runs of iree-compile for one module. `key` is a digest of all that they depend on."""

    def __init__(self, module: ir.Module, machine: Machine, flags: Sequence[str] = ()) -> None:
        self._flags = merge_flags(_COMMON_FLAGS, flags, machine.flags)
        self._target, self._limits = (
            machine.platform.name,
            arenas.Limits.of(machine.platform.driver),
        )
        # With numbers for locations, moving a line or a file compiles nothing anew.
        self.numbering = Numbering(module)
        self.source = bytecode(module)
        # Not of the bytecode, which has the order of each value's uses. That varies between runs.
        digest = hashlib.sha256()
        text = SimpleNamespace(write=digest.update)
        module.operation.print(
            file=text, binary=True, print_generic_op_form=True, assume_verified=True
        )
        digest.update(repr((IREE_VERSION, version.REVISIONS, self._flags, self._limits)).encode())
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
        outcome = supervision.run(command, source)
        if outcome.status:
            raise diagnostics.failure(self.numbering, self._flags, self._target, self.key, outcome)
        return outcome.output

    def run_within_limits(
        self, folder: Path, finish: Finish, *common: str
    ) -> tuple[bytes, list[str]]:
        """What `finish` makes, and the source of each executable, none of which binds too much."""

        def attempt(source: bytes, *flags: str) -> tuple[bytes, list[str]]:
            dump = Path(tempfile.mkdtemp(dir=folder))
            data = finish(source, *common, *flags, f"{_DUMP}={dump}", "--mlir-print-debuginfo")
            for flag in (flag for flag in self._flags if flag.startswith(f"{_DUMP}=")):
                shutil.copytree(dump, flag.partition("=")[2], dirs_exist_ok=True)
            return data, [path.read_text(errors="replace") for path in sorted(dump.iterdir())]

        data, executables = attempt(self.source)
        if not all(map(self._limits.admit, executables)):
            flow = ir.Module.parse(
                self.run(self.source, *common, "--compile-to=flow", "--emit-mlir-bytecode")
            )
            arenas.pack(flow, self._limits)
            data, executables = attempt(bytecode(flow), "--compile-from=flow")
        if not all(map(self._limits.admit, executables)):
            raise CompileError(
                f"A kernel of the program takes more symbolic sizes or dtypes than {self._target} "
                "allows. Use fewer, or split the work with jax.lax.optimization_barrier."
            )
        return data, executables


def compile_module(module: ir.Module, machine: Machine) -> Compiled:
    job = Job(module, machine)

    def work(folder: Path) -> bytes:
        data, texts = job.run_within_limits(folder, job.run)
        if envelope.is_irees(data):
            branch_moves.check(data)
        kernels = {name: numbers_in(text) for text in texts for name in _KERNEL.findall(text)}
        return json.dumps(kernels).encode() + b"\n" + data

    listing, _, data = job.cached(work).partition(b"\n")
    lines = {name: job.numbering.user_lines(ids) for name, ids in json.loads(listing).items()}
    return Compiled(data, lines)


def bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()
