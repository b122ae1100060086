"""Says where the elements of a view, such as a slice or a transpose, come from."""

from typing import NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, shapes, stablehlo
from iree.jax.compiler.ir.polynomials import Size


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


def of(op: ir.Operation) -> list[Origin] | None:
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


def keeps_order(op: ir.Operation) -> bool:
    """Whether its result has the elements of its first operand, once each and in their order."""
    if op.name == "stablehlo.reshape":
        return True
    if op.name not in ("stablehlo.broadcast_in_dim", "stablehlo.transpose", "stablehlo.pad"):
        return False
    if ops.size(op.result) != ops.size(op.operands[0]) or (found := of(op)) is None:
        return False
    axes = [found[axis].axis or 0 for axis in shapes.long_axes(ops.shape(op.operands[0]))]
    return axes == sorted(axes)
