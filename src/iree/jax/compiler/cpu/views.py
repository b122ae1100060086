"""Finds the memory behind an array that only rearranges another, so that it need not be copied."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import elementwise, indices
from iree.jax.compiler.ir import ops


class Origin(NamedTuple):
    """An operand's axis is read at `start + step * index[axis]`, plus `moved` after clamping."""

    axis: int | None
    step: int = 1
    start: int = 0
    moved: ir.Value | None = None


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


def origins(op: ir.Operation) -> list[Origin] | None:
    """For each axis of its first operand, if an operation reads that axis by axis."""
    attributes = op.attributes
    match op.name.removeprefix("stablehlo."):
        case "broadcast_in_dim":
            axes = zip(attributes["broadcast_dimensions"], op.operands[0].type.shape, strict=True)
            return [Origin(axis if size > 1 else None) for axis, size in axes]
        case "transpose":
            return [Origin(int(axis)) for axis in np.argsort(list(attributes["permutation"]))]
        case "reverse":
            flipped, sizes = list(attributes["dimensions"]), enumerate(op.result.type.shape)
            return [Origin(a, -1, size - 1) if a in flipped else Origin(a) for a, size in sizes]
        case "slice":
            steps = zip(attributes["strides"], attributes["start_indices"], strict=True)
            return [Origin(axis, *step) for axis, step in enumerate(steps)]
        case "dynamic_slice":
            room = np.subtract(op.operands[0].type.shape, op.result.type.shape)
            starts = enumerate(op.operands[1:])
            return [Origin(axis, moved=start if room[axis] else None) for axis, start in starts]
        case "pad":
            amounts = ("edge_padding_low", "edge_padding_high", "interior_padding")
            if not any(any(attributes[name]) for name in amounts):
                return [Origin(axis) for axis in range(op.result.type.rank)]
    return None


def whole(value: ir.Value) -> View:
    return View(value, row_major(value.type.shape))


def row_major(shape: Sequence[int], unit: int = 1) -> tuple[Axis, ...]:
    return tuple(map(Axis, shape, (stride * unit for stride in indices.row_major(shape))))


def of(value: ir.Value) -> View:
    op = ops.producer(value)
    if op is None or not op.operands or ops.is_dynamic(*op.operands) or not ops.size(value):
        return whole(value)
    if op.name == "stablehlo.reshape":
        return _reshaped(op, of(op.operands[0])) or whole(value)
    # What a broadcast repeats is better computed once.
    if (found := origins(op)) is None or ops.size(value) > ops.size(op.operands[0]):
        return whole(value)
    return _rearranged(of(op.operands[0]), found, value.type.shape) or whole(value)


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


def _rearranged(view: View, found: Sequence[Origin], shape: Sequence[int]) -> View | None:
    axes, offset, choices = [Axis(1, 1)] * len(shape), view.offset, list(view.choices)
    for (axis, step, start, moved), old in zip(found, view.axes, strict=True):
        offset += start * old.stride
        if axis is not None and moved is not None:
            if shape[axis] > 1 or elementwise.unsupported(moved):
                return None
            choices.append(Choice(moved, old))
        elif axis is not None:
            axes[axis] = Axis(shape[axis], step * old.stride)
    return View(view.base, tuple(axes), offset, tuple(choices))


def _reshaped(op: ir.Operation, view: View) -> View | None:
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
