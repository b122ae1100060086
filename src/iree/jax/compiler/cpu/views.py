"""Finds the memory behind an array that only rearranges another, so that it need not be copied."""

import dataclasses
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import elementwise
from iree.jax.compiler.ir import ops, polynomials, stablehlo, table
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import dtypes, indices
from iree.jax.compiler.kernels.indices import Shape
from iree.jax.compiler.link.globals import LOAD

_LASTING = LOAD, "stablehlo.dynamic_update_slice"


class Origin(NamedTuple):
    """An operand's axis is read at `start + step * index[axis]`, plus `moved` after clamping.

    `moved` is an array and an index into it. A sliding `window` adds a second axis and step.
    """

    axis: int | None
    step: Size = 1
    start: Size = 0
    moved: tuple[ir.Value, tuple[int, ...]] | None = None
    window: tuple[int, int] | None = None

    @property
    def steps(self) -> list[tuple[int, Size]]:
        own = [] if self.axis is None else [(self.axis, self.step)]
        return [*own, self.window] if self.window else own


class Axis(NamedTuple):
    size: Size
    stride: Size


class Choice(NamedTuple):
    """A place along an axis that only a call decides, as in a scan over stacked layers."""

    start: ir.Value
    axis: Axis


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements of `base`, which is row-major."""

    base: ir.Value
    axes: tuple[Axis, ...]
    offset: Size = 0
    choices: tuple[Choice, ...] = ()

    @property
    def placement(self) -> Hashable:
        """All that decides where it begins, apart from the starts of its choices."""
        return self.base.type, self.offset, *(choice.axis for choice in self.choices)


def origins(op: ir.Operation) -> list[Origin] | None:
    """For each axis of its first operand, if an operation reads that axis by axis."""
    if not op.operands:
        return None
    attributes, given = op.attributes, ops.shape(op.operands[0])
    match op.name.removeprefix("stablehlo."):
        case "broadcast_in_dim":
            axes = zip(attributes["broadcast_dimensions"], given, strict=True)
            return [Origin(None if size == 1 else axis) for axis, size in axes]
        case "transpose":
            return [Origin(int(axis)) for axis in np.argsort(list(attributes["permutation"]))]
        case "reverse":
            flipped, sizes = list(attributes["dimensions"]), enumerate(given)
            return [Origin(a, -1, size - 1) if a in flipped else Origin(a) for a, size in sizes]
        case "slice":
            steps = zip(attributes["strides"], attributes["start_indices"], strict=True)
            return [Origin(axis, *step) for axis, step in enumerate(steps)]
        case "dynamic_slice":
            starts = enumerate(zip(op.operands[1:], given, ops.shape(op.result), strict=True))
            return [Origin(a, moved=None if n == part else (x, ())) for a, (x, n, part) in starts]
        case "real_dynamic_slice":
            return _sliced(op)
        case "pad" if not any(map(any, stablehlo.padding(op))):
            return list(map(Origin, range(len(given))))
        case ops.WINDOWS:
            found = list(map(Origin, range(len(given))))
            moving = zip(*(attributes[x] for x in ("axes", "strides", "dilations")), strict=True)
            for inner, (axis, stride, dilation) in enumerate(moving, len(given)):
                found[axis] = Origin(axis, stride, window=(inner, dilation))
            return found
    return None


def _sliced(op: ir.Operation) -> list[Origin] | None:
    x, first, _, stride = op.operands
    starts, steps = (ops.listed_sizes(given) for given in (first, stride))
    if not steps:
        return None
    if starts:
        return list(map(Origin, range(len(steps)), steps, starts))
    sizes = enumerate(zip(steps, ops.shape(x), ops.shape(op.result), strict=True))
    return [Origin(a, s, moved=None if n == part else (first, (a,))) for a, (s, n, part) in sizes]


def whole(value: ir.Value) -> View:
    return View(value, row_major(ops.shape(value)))


def row_major(shape: Shape, unit: Size = 1) -> tuple[Axis, ...]:
    return tuple(map(Axis, shape, (stride * unit for stride in indices.row_major(shape))))


def of(value: ir.Value) -> View:
    op = ops.producer(value)
    if op and op.name == "stablehlo.convert" and not elementwise.unsupported(value, *op.operands):
        # A weight or a cache is widened as it is read. Other arrays are read too often for that.
        is_widened = dtypes.computed_as(ops.dtype(op.operands[0])) == ops.dtype(value)
        source = ops.producer((narrow := of(op.operands[0])).base)
        return narrow if is_widened and source and source.name in _LASTING else whole(value)
    if op is None or op.name not in (*table.named(Trait.VIEW), "stablehlo.pad"):
        return whole(value)
    if any(map(ops.is_unknown, (*op.operands, value))) or ops.size(value) == 0:
        return whole(value)
    if op.name == "stablehlo.reshape":
        return _reshaped(op, of(op.operands[0])) or whole(value)
    if (found := origins(op)) is None:
        return whole(value)
    # What a broadcast repeats is better computed once.
    if op.name == "stablehlo.broadcast_in_dim" and ops.size(value) != ops.size(op.operands[0]):
        return whole(value)
    return _rearranged(of(op.operands[0]), found, ops.shape(value)) or whole(value)


def merged(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """The fewest axes that visit the same elements in the same order."""
    return merged_alike(axes)[0]


def merged_alike(*sides: Sequence[Axis]) -> tuple[tuple[Axis, ...], ...]:
    """Merges lists of axes with equal sizes, where all of them allow it."""
    kept: list[list[Axis]] = []
    for axes in zip(*sides, strict=True):
        if kept and all(a.stride == b.size * b.stride for a, b in zip(kept[-1], axes, strict=True)):
            kept[-1] = [
                Axis(a.size * b.size, b.stride) for a, b in zip(kept[-1], axes, strict=True)
            ]
        elif axes[0].size != 1:
            kept.append(list(axes))
    return tuple(zip(*kept, strict=True)) or ((Axis(1, 1),),) * len(sides)


class Adjacency:
    """Tells along which axis an array's elements come from adjacent memory."""

    def __init__(self, stored: Container[ir.Value] = ()) -> None:
        self._stored = stored
        self._votes: dict[ir.Value, tuple[int, int]] = {}

    def axis(self, value: ir.Value) -> int | None:
        weight, axis = self._vote(value)
        return axis if weight else indices.last_long_axis(ops.shape(value))

    def _vote(self, value: ir.Value) -> tuple[int, int]:
        """The size of the largest array that it reads in order along some axis, and that axis."""
        if value not in self._votes:
            for x in ops.operands_first(value, self._voters, self._votes):
                self._votes[x] = self._count(x)
        return self._votes[value]

    def _voters(self, value: ir.Value) -> Sequence[ir.Value]:
        """The operands whose votes `_count` may ask for."""
        op = None if value in self._stored else ops.producer(value)
        if op and op.name in table.named(Trait.ELEMENTWISE):
            return list(op.operands)
        return list(op.operands[:1]) if op and op.name in _FOLLOWED else ()

    def _count(self, value: ir.Value) -> tuple[int, int]:
        op, shape = None if value in self._stored else ops.producer(value), ops.shape(value)
        if (last := indices.last_long_axis(shape)) is None or (op and not op.operands):
            return 0, 0
        if op and op.name in table.named(Trait.ELEMENTWISE):
            return max(map(self._vote, op.operands))
        found = origins(op) if op else None
        if not op or not (found is not None or op.name in _REORDERED):
            return polynomials.typical(ops.size(value)), last
        weight, axis = self._vote(op.operands[0])
        if not weight:
            return 0, 0
        given = ops.shape(op.operands[0])
        if found is not None:
            axes = [a for a, _ in found[axis].steps if shape[a] != 1]
        elif op.name == "stablehlo.reshape":
            axes = [new[-1] for old, new in indices.groups(given, shape) if old[-1] == axis]
        else:
            kept = [a for a in range(len(given)) if a not in op.attributes["dimensions"]]
            axes = [kept.index(axis)] if axis in kept else []
        return (weight, axes[0]) if axes else (0, 0)


_REORDERED = "stablehlo.reshape", "stablehlo.reduce"
_FOLLOWED = *table.named(Trait.VIEW), *_REORDERED, "stablehlo.pad"


def _rearranged(view: View, found: Sequence[Origin], shape: Shape) -> View | None:
    axes, offset, choices = [Axis(1, 1)] * len(shape), view.offset, list(view.choices)
    for origin, old in zip(found, view.axes, strict=True):
        offset += origin.start * old.stride
        if origin.moved is None:
            for axis, step in origin.steps:
                axes[axis] = Axis(shape[axis], step * old.stride)
            continue
        start, at = origin.moved
        if shape[origin.steps[0][0]] != 1 or at or elementwise.unsupported(start):
            return None
        choices.append(Choice(start, old))
    return View(view.base, tuple(axes), offset, tuple(choices))


def _reshaped(op: ir.Operation, view: View) -> View | None:
    shape = ops.shape(op.result)
    axes = list(row_major(shape))
    for ours, theirs in indices.groups(ops.shape(op.operands[0]), shape):
        run, *others = merged([view.axes[axis] for axis in ours])
        if others:
            return None
        for axis, new in zip(
            theirs, row_major([shape[a] for a in theirs], run.stride), strict=True
        ):
            axes[axis] = new
    return dataclasses.replace(view, axes=tuple(axes))
