"""Runs iree-compile, with stops for our repairs, unless the cache has the answer."""

import collections
import hashlib
import io
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from iree.compiler import ir, version
from iree.compiler.tools.binaries import find_tool

from iree.jax.compiler.ir import ops, origins
from iree.jax.compiler.ir.locations import Numbering, numbers_in
from iree.jax.compiler.machines import merge_flags
from iree.jax.compiler.toolchain import (
    branch_moves,
    cache,
    diagnostics,
    progress,
    sources,
    supervision,
)
from iree.jax.compiler.unit import Unit
from iree.jax.format import envelope

IREE_VERSION: str = version.VERSION

# Neither the exporting machine's paths, nor a zip directory whose checksums sealing breaks.
MODULE_FLAGS = (
    "--iree-vm-bytecode-module-strip-source-map=true",
    "--iree-hal-executable-debug-level=1",
    "--iree-vm-emit-polyglot-zip=false",
)
_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    # `hoisting` has them run once at load instead: no second compile, and no larger file.
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    # To run kernels side by side, IREE moves an update in place ahead of reads of the old value.
    "--iree-stream-partitioning-favor=debug",
    *MODULE_FLAGS,
)


class Repair(NamedTuple):
    """A rewrite of what iree-compile has made by the end of one of its phases."""

    phase: str
    name: str
    run: Callable[[ir.Module, "Job"], None]

    @classmethod
    def of(cls, phase: str, name: str, rewrite: Callable[[ir.Module], None]) -> Self:
        return cls(phase, name, lambda module, _: rewrite(module))


class KernelInfo(NamedTuple):
    """What a kernel was made from, and how many places launch it."""

    operations: list[ir.Operation]
    lines: list[str]
    places: int


@dataclass(frozen=True)
class Compiled:
    data: bytes
    kernels: dict[str, KernelInfo]


class Job:
    """The runs of iree-compile for one module. `key` is a digest of all that they depend on."""

    def __init__(self, unit: Unit, repairs: Sequence[Repair]) -> None:
        assert unit.machine
        self.machine, self._unit = unit.machine, unit
        self._flags = merge_flags(_COMMON_FLAGS, self.machine.flags)
        # One who stops the compiler early gets no module.
        stops_early = any(flag.startswith("--compile-to") for flag in self.machine.flags)
        self._repairs = () if stops_early else repairs
        # For each kernel, the numbers of its operations, and how many places launch it.
        self.kernels: dict[str, tuple[list[int], int]] = {}
        # With numbers for locations, moving a line or a file compiles nothing anew.
        self.numbering = Numbering(unit.module)
        digest = hashlib.sha256(sources.digest() + ops.digest(unit.module))
        steps = [repair.name for repair in self._repairs]
        digest.update(repr((self._flags, steps)).encode())
        self.key = digest.hexdigest()

    def compile(self) -> bytes:
        module = self._unit.module
        start: list[str] = []
        for phase, repairs in itertools.groupby(self._repairs, lambda repair: repair.phase):
            with self._unit.timing(name := f"iree-to-{phase}"):
                lowered = self.run(module, *start, f"--compile-to={phase}", "--emit-mlir-bytecode")
                module = ir.Module.parse(lowered)
                start = [f"--compile-from={phase}"]
            self._unit.dump(name, module)
            for repair in repairs:
                with self._unit.timing(repair.name):
                    repair.run(module, self)
                self._unit.dump(repair.name, module)
            if phase == "flow":
                self.kernels = _list_kernels(module)
        with self._unit.timing("iree-to-end"):
            return self.run(module, *start)

    def run(self, module: ir.Module, *flags: str) -> bytes:
        merged = merge_flags(self._flags, flags)
        return run(bytecode(module), merged, self.machine.platform.name, self.numbering)


def run(
    source: bytes,
    flags: Sequence[str],
    target: str,
    numbering: Numbering | None = None,
    folder: Path | None = None,
) -> bytes:
    """Runs iree-compile in a process of its own, because it can crash. It writes to `folder`."""
    outcome = supervision.run([find_tool("iree-compile"), *flags, "-"], source, folder)
    if outcome.status:
        raise diagnostics.failure(source, flags, target, outcome, numbering)
    return outcome.output


def compile_module(unit: Unit, repairs: Sequence[Repair]) -> Compiled:
    with unit.timing("cache-key"):
        job = Job(unit, repairs)

    def work() -> bytes:
        name = unit.module.operation.attributes["sym_name"].value
        with progress.showing(f"Compiling {name} for {job.machine.platform.name}"):
            if envelope.is_irees(data := job.compile()):
                branch_moves.check(data)
        return json.dumps(job.kernels).encode() + b"\n" + data

    listing, _, data = cache.get_or_make(job.key, work).partition(b"\n")
    numbering = job.numbering
    kernels = {
        name: KernelInfo(
            [numbering.operations[n] for n in ids],
            origins.lines(numbering.heaviest_first(ids)),
            places,
        )
        for name, (ids, places) in json.loads(listing).items()
    }
    return Compiled(data, kernels)


def _list_kernels(flow: ir.Module) -> dict[str, tuple[list[int], int]]:
    symbols, launches = ir.SymbolTable(flow.operation), collections.defaultdict(list)
    for dispatch in ops.find(flow.operation, "flow.dispatch"):
        launches[tuple(dispatch.attributes["entry_points"][0].value)].append(dispatch)
    kernels = {}
    for (symbol, name), dispatches in launches.items():
        executable = symbols[symbol].operation
        if executable.name == "stream.executable":
            text = "".join(str(dispatch.location) for dispatch in dispatches)
        else:
            text = executable.get_asm(enable_debug_info=True, use_local_scope=True)
        kernels[name] = numbers_in(text), len(dispatches)
    return kernels


def bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()
