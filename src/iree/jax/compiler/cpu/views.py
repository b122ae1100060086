"""Finds the memory behind an array that only rearranges another, so that it need not be copied."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.cpu import arithmetic, indices


class Axis(NamedTuple):
    size: int
    stride: int


class Choice(NamedTuple):
    """A place along an axis that only a call decides, as in a scan over stacked layers."""

    start: ir.Value
    axis: Axis


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements of `base`, which is row-major."""

    base: ir.Value
    axes: tuple[Axis, ...]
    offset: int = 0
    choices: tuple[Choice, ...] = ()


def whole(value: ir.Value) -> View:
    return View(value, row_major(value.type.shape))


def row_major(shape: Sequence[int], unit: int = 1) -> tuple[Axis, ...]:
    return tuple(map(Axis, shape, (stride * unit for stride in indices.row_major(shape))))


def of(value: ir.Value) -> View:
    op = ops.producer(value)
    if op is None or not op.operands or ops.is_dynamic(*op.operands):
        return whole(value)
    return _rearranged(op) or whole(value)


def merged(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """The fewest axes that visit the same elements in the same order."""
    return merged_alike(axes)[0]


def merged_alike(*sides: Sequence[Axis]) -> list[tuple[Axis, ...]]:
    """Merges lists of axes with equal sizes, where all of them allow it."""
    kept: list[list[Axis]] = []
    for axes in zip(*sides, strict=True):
        if kept and all(a.stride == b.size * b.stride for a, b in zip(kept[-1], axes, strict=True)):
            kept[-1] = [
                Axis(a.size * b.size, b.stride) for a, b in zip(kept[-1], axes, strict=True)
            ]
        elif axes[0].size > 1:
            kept.append(list(axes))
    return list(zip(*kept, strict=True)) or [(Axis(1, 1),)] * len(sides)


def _rearranged(op: ir.Operation) -> View | None:
    rearrange = _REARRANGEMENTS.get(op.name.removeprefix("stablehlo."))
    return rearrange(op, of(op.operands[0])) if rearrange else None


def _transpose(op: ir.Operation, view: View) -> View:
    return dataclasses.replace(view, axes=tuple(view.axes[a] for a in op.attributes["permutation"]))


def _reshape(op: ir.Operation, view: View) -> View | None:
    shape = op.result.type.shape
    axes = list(row_major(shape))
    for ours, theirs in indices.groups(op.operands[0].type.shape, shape):
        run, *others = merged([view.axes[axis] for axis in ours])
        if others:
            return None
        for axis, new in zip(
            theirs, row_major([shape[a] for a in theirs], run.stride), strict=True
        ):
            axes[axis] = new
    return dataclasses.replace(view, axes=tuple(axes))


def _broadcast(op: ir.Operation, view: View) -> View | None:
    if ops.size(op.result) != ops.size(op.operands[0]):
        return None
    moved = dict(zip(op.attributes["broadcast_dimensions"], view.axes, strict=True))
    axes = tuple(moved.get(axis, Axis(1, 1)) for axis in range(op.result.type.rank))
    return dataclasses.replace(view, axes=axes)


def _slice(op: ir.Operation, view: View) -> View:
    steps = zip(op.result.type.shape, view.axes, op.attributes["strides"], strict=True)
    starts = zip(view.axes, op.attributes["start_indices"], strict=True)
    return dataclasses.replace(
        view,
        axes=tuple(Axis(size, axis.stride * step) for size, axis, step in steps),
        offset=view.offset + sum(axis.stride * start for axis, start in starts),
    )


def _reverse(op: ir.Operation, view: View) -> View:
    axes, offset = list(view.axes), view.offset
    for axis in op.attributes["dimensions"]:
        size, stride = axes[axis]
        axes[axis], offset = Axis(size, -stride), offset + (size - 1) * stride
    return dataclasses.replace(view, axes=tuple(axes), offset=offset)


def _dynamic_slice(op: ir.Operation, view: View) -> View | None:
    axes, choices = list(view.axes), list(view.choices)
    for axis, (size, start) in enumerate(zip(op.result.type.shape, op.operands[1:], strict=True)):
        if size < axes[axis].size:
            if size > 1 or not arithmetic.is_supported(start):
                return None
            choices.append(Choice(start, axes[axis]))
            axes[axis] = Axis(1, 1)
    return dataclasses.replace(view, axes=tuple(axes), choices=tuple(choices))


def _pad(op: ir.Operation, view: View) -> View | None:
    amounts = ("edge_padding_low", "edge_padding_high", "interior_padding")
    return None if any(any(op.attributes[name]) for name in amounts) else view


_REARRANGEMENTS = {
    "broadcast_in_dim": _broadcast,
    "dynamic_slice": _dynamic_slice,
    "pad": _pad,
    "reshape": _reshape,
    "reverse": _reverse,
    "slice": _slice,
    "transpose": _transpose,
}
NAMES = tuple(f"stablehlo.{name}" for name in _REARRANGEMENTS)
