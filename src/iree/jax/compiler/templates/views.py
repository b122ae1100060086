"""Finds the memory behind an array that only rearranges another, so that it need not be copied."""

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, shapes, table, view_axes
from iree.jax.compiler.ir.globals import LOAD
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.ir.shapes import Shape
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.ir.view_axes import Origin
from iree.jax.compiler.kernels import dtypes, indices, statements
from iree.jax.compiler.loops import support
from iree.jax.compiler.schedule import formulas

_FLOAT32 = np.dtype(np.float32)
_LASTING = LOAD, "stablehlo.dynamic_update_slice"


class Axis(NamedTuple):
    size: Size
    stride: Size


class Choice(NamedTuple):
    """A place along an axis that only a call decides, as in a scan over stacked layers."""

    start: ir.Value
    axis: Axis


@dataclass(frozen=True)
class View:
    """An array as strided elements of `base`, which is row-major.

    Strides and the offset count elements.
    """

    base: ir.Value
    axes: tuple[Axis, ...]
    offset: Size = 0
    choices: tuple[Choice, ...] = ()

    @property
    def placement(self) -> Hashable:
        """All that decides where it begins, apart from the starts of its choices."""
        return self.base.type, self.offset, *(choice.axis for choice in self.choices)


def whole(value: ir.Value) -> View:
    return View(value, row_major(ops.shape(value)))


def row_major(shape: Shape, unit: Size = 1) -> tuple[Axis, ...]:
    return tuple(map(Axis, shape, (stride * unit for stride in shapes.row_major(shape))))


def of(value: ir.Value) -> View:
    op = ops.producer(value)
    if op and op.name == "stablehlo.convert" and not support.unsupported(value, *op.operands):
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
    if (found := view_axes.of(op)) is None:
        return whole(value)
    # What a broadcast repeats is better computed once.
    if op.name == "stablehlo.broadcast_in_dim" and ops.size(value) != ops.size(op.operands[0]):
        return whole(value)
    return rearranged(of(op.operands[0]), found, ops.shape(value)) or whole(value)


def bind_flat(value: ir.Value, dtype: np.dtype[Any] = _FLOAT32) -> statements.Array:
    """The kernel's next operand or result. Its elements are read as `dtype`, whatever is stored."""
    return dataclasses.replace(formulas.bind(value), dtype=dtype, shape=(-1,))


def at_start(flat: statements.Array, view: View, given: formulas.Formulas) -> statements.Array:
    """The base of a view, from the view's first element on."""
    chosen = (
        indices.clamped(given.read(start, ()), axis.size - 1) * axis.stride
        for start, axis in view.choices
    )
    return dataclasses.replace(flat, offset=view.offset + sum(chosen))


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


def rearranged(view: View, found: Sequence[Origin], shape: Shape) -> View | None:
    """The view of an operation that reads `view` from these origins, if strides can express it."""
    axes, offset, choices = [Axis(1, 1)] * len(shape), view.offset, list(view.choices)
    for origin, old in zip(found, view.axes, strict=True):
        offset += origin.start * old.stride
        if origin.moved is None:
            for axis, step in origin.steps:
                axes[axis] = Axis(shape[axis], step * old.stride)
            continue
        start, at = origin.moved
        if shape[origin.steps[0][0]] != 1 or at or support.unsupported(start):
            return None
        choices.append(Choice(start, old))
    return View(view.base, tuple(axes), offset, tuple(choices))


def _reshaped(op: ir.Operation, view: View) -> View | None:
    shape = ops.shape(op.result)
    axes = list(row_major(shape))
    for ours, theirs in shapes.groups(ops.shape(op.operands[0]), shape):
        run, *others = merged([view.axes[axis] for axis in ours])
        if others:
            return None
        for axis, new in zip(
            theirs, row_major([shape[a] for a in theirs], run.stride), strict=True
        ):
            axes[axis] = new
    return dataclasses.replace(view, axes=tuple(axes))
