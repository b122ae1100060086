"""Grows a region from each seed of a pattern, and replaces it by a kernel or says why not."""

import abc
from contextlib import AbstractContextManager
from typing import ClassVar

from iree.compiler import ir

from iree.jax.compiler import bugs
from iree.jax.compiler.fusion.regions import Region
from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import locations, ops, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.unit import RegionKey, Unit
from iree.jax.errors import Error

# What a kernel reads through, or has taken over, is left without users.
_LEFTOVERS = (
    *table.named(Trait.VIEW | Trait.ELEMENTWISE),
    *(
        f"stablehlo.{name}"
        for name in ("concatenate", "dot_general", "dynamic_pad", "pad", "reduce")
    ),
    *("tensor.from_elements", globals_.LOAD),
)


class Declined(Error):
    """Raised when a pattern cannot take a seed, which is left to later passes. It says why."""


class Pattern(abc.ABC):
    """A kind of kernel: where its regions begin, how far they reach, and its code."""

    # What is said of a seed that is declined.
    declined: ClassVar[str]

    def __init__(self, unit: Unit) -> None:
        assert unit.machine and unit.machine.tiles
        self.unit, self.tiles = unit, unit.machine.tiles

    @abc.abstractmethod
    def seeds(self) -> list[ir.Operation]:
        """The operations that regions may grow from. One that a region has taken in is skipped."""

    @abc.abstractmethod
    def grow(self, seed: ir.Operation) -> Region | None:
        """The region of a seed, or None if nothing is lost without a kernel.

        Raises `Declined` if no kernel can be made.
        """

    @abc.abstractmethod
    def emit(self, region: Region) -> list[ir.Operation]:
        """Replaces the region, and returns the calls of kernels that it has inserted."""

    def finish(self) -> None:  # noqa: B027 (most have nothing left to do)
        """Runs after the last region."""


def fuse(kind: type[Pattern], unit: Unit) -> None:
    pattern = kind(unit)
    seeds = {ops.identity(op): op for op in pattern.seeds()}
    for name in list(seeds):
        if (seed := seeds.pop(name, None)) is None:
            continue
        key = RegionKey(kind, seed.location.attr, tuple(seed.results.types))
        try:
            region = _grow(pattern, seed, key)
        except Declined as reason:
            unit.remark(seed, f"{kind.declined}: {reason}")
            continue
        if region is None:
            continue
        for op in region.operations:
            seeds.pop(ops.identity(op), None)
        if key in unit.refused:
            unit.remark(seed, f"{kind.declined}: our kernel failed to compile")
            continue
        if region.cut and region.cut.op.results:
            before = locations.primitive(region.cut.op)
            unit.remark(seed, f"is not fused with `{before}` after it: {region.cut.reason}")
        with seed.location, _reporting_bugs(key):
            emitted = pattern.emit(region)
        for call in emitted:
            unit.regions.setdefault(call.attributes["kernel"], []).append(key)
    pattern.finish()
    ops.erase_unused(unit.module.operation, *_LEFTOVERS)


def _grow(pattern: Pattern, seed: ir.Operation, key: RegionKey) -> Region | None:
    """Grows a seed's region, and reports an exception as a bug.

    If the seed has met that bug before, it is a region by itself, which `fuse` then refuses.
    """
    try:
        with ir.InsertionPoint(seed), seed.location, _reporting_bugs(key):
            return pattern.grow(seed)
    except bugs.Bug:
        if key not in pattern.unit.refused:
            raise
        return Region([seed])


def _reporting_bugs(key: RegionKey) -> AbstractContextManager[None]:
    def frames() -> list[locations.Frame]:
        return locations.origin(ir.Location.from_attr(key.location))[1]

    return bugs.reporting(f"a kernel of the kind {key.pattern.__name__}", frames, [key])
