"""A module on its way through the pipeline, with all that the passes have found out about it."""

import collections
import contextlib
import re
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import settings
from iree.jax.compiler.ir import locations
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.loops import listing as loops
from iree.jax.compiler.loops.statements import Function
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.plan import listing
from iree.jax.compiler.plan.steps import Plan
from iree.jax.format import files

DUMP_DIR = "IREE_JAX_DUMP_DIR"
# In a dump, a constant with more elements is left out.
_LARGEST_DUMPED = 64


class Remark(NamedTuple):
    """Why something is slower than it might be.

    `text` continues a sentence about the operation at `location`, or about the whole module.
    """

    text: str
    location: ir.Location | None = None
    primitive: str = ""


class RegionKey(NamedTuple):
    """Tells a fused region from others, also when its program is compiled again in one context."""

    pattern: type
    location: ir.Attribute | None
    types: tuple[ir.Type, ...]


# The key of all the kernels that come from the loop IR.
FUSED = RegionKey(Function, None, ())


class Executable(NamedTuple):
    """One of our kernels. It has no regions if lowering made it, rather than fusion."""

    regions: list[RegionKey]
    time: Size


@dataclass
class Unit:
    """Use it inside its MLIR context. Without a machine, its module stays portable."""

    module: ir.Module
    globals: dict[str, Global]
    machine: Machine | None
    # Whether weights of so many bytes go into a file of their own.
    is_external: Callable[[int], bool] = lambda _: False
    weight_dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float32))
    activation_dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float32))
    # The arrays of each `layouts.Packing`. The units of one program's levels share them.
    packed: dict[Any, Any] = field(default_factory=dict)
    # Arguments that may be overwritten, each with the result that is to take its memory.
    donated: dict[ir.Value, int] = field(default_factory=dict)
    # The regions whose kernels IREE has refused.
    refused: Container[RegionKey] = ()

    kernels: KernelTable = field(default_factory=KernelTable)
    # The regions that each kernel was fused from, by the attribute `kernel` of its calls.
    regions: dict[ir.Attribute, list[RegionKey]] = field(default_factory=dict)
    executables: dict[str, Executable] = field(default_factory=dict)
    # The symbols of the globals that each of `layouts.Packing` has made.
    packings: dict[Any, list[str]] = field(default_factory=dict)
    # Each function while it is in the loop IR.
    loops: list[Function] = field(default_factory=list)
    # What the passes end with, unless the module is portable.
    plan: Plan | None = None
    remarks: list[Remark] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))

    @property
    def is_for_cpu(self) -> bool:
        return bool(self.machine and self.machine.tiles)

    @property
    def mutable(self) -> set[str]:
        return {symbol for symbol, global_ in self.globals.items() if global_.mutable}

    @property
    def weights(self) -> dict[str, Global]:
        """The globals that have data, by symbol."""
        return {symbol: global_ for symbol, global_ in self.globals.items() if global_.has_data}

    @property
    def weight_bytes(self) -> int:
        return sum(global_.spec.nbytes for global_ in self.weights.values())

    def remark(self, op: ir.Operation, text: str) -> None:
        self.remarks.append(Remark(text, op.location, locations.primitive(op)))

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def dump(self, name: str, module: ir.Module) -> None:
        """Writes the next numbered file of the folder that IREE_JAX_DUMP_DIR names, if any."""
        if (folder := settings.folder(DUMP_DIR)) is None:
            return
        with files.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            number = 1 + max(map(_number, folder.glob("*.mlir")), default=0)
            if self.plan and module is self.module:
                text = listing.text(self.plan).encode()
            elif self.loops:
                parts = (loops.text(x.block, [*x.sources], with_reasons=True) for x in self.loops)
                text = "\n\n".join(parts).encode()
            else:
                text = module.operation.get_asm(
                    binary=True, assume_verified=True, large_elements_limit=_LARGEST_DUMPED
                )
            files.write_atomically(folder / f"{number:04}-{name}.mlir", text)


def _number(path: Path) -> int:
    found = re.match(r"[0-9]+(?=-)", path.name)
    return int(found[0]) if found else 0
