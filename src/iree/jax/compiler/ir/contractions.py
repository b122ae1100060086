"""Reads and builds `dot_general`, and reads the convolutions that lowering leaves.

Those have channels last, and neither padding nor a dilated input.
"""

from collections.abc import Sequence
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.ops import Size


class Axes(NamedTuple):
    """The axes of one operand of a `dot_general`. Those of `depth` are summed."""

    batch: list[int]
    free: list[int]
    depth: list[int]


def axes(dot: ir.Operation, side: int) -> Axes:
    numbers, name = ops.fields(dot.attributes["dot_dimension_numbers"]), ("lhs", "rhs")[side]
    batch, depth = (numbers.get(f"{name}_{k}_dimensions", []) for k in ("batching", "contracting"))
    free = [axis for axis in range(dot.operands[side].type.rank) if axis not in batch + depth]
    return Axes(batch, free, depth)


def dot(operands: Sequence[ir.Value], sides: Sequence[Axes]) -> ir.Value:
    fields = (
        f"{name}_batching_dimensions = {side.batch}, {name}_contracting_dimensions = {side.depth}"
        for name, side in zip(("lhs", "rhs"), sides, strict=True)
    )
    numbers = ir.Attribute.parse(f"#stablehlo.dot<{', '.join(fields)}>")
    result = ops.reshaped_type(operands[0], _dot_shape(operands, sides))
    return ops.build("stablehlo.dot_general", result, *operands, dot_dimension_numbers=numbers)


def steps(convolution: ir.Operation) -> list[list[int]]:
    """Its strides, and its kernel's dilations."""
    ones, given = [1] * (convolution.result.type.rank - 2), convolution.attributes
    return [list(given[x]) if x in given else ones for x in ("window_strides", "rhs_dilation")]


def result_shape(op: ir.Operation) -> list[Size]:
    if op.name == "stablehlo.dot_general":
        return _dot_shape(op.operands, [axes(op, side) for side in (0, 1)])
    (batch, *space, _), (*window, _, outputs) = map(ops.shape_of, op.operands)
    found = [batch, *map(_places, space, window, *steps(op)), outputs]
    return [size if n < 0 else n for n, size in zip(op.result.type.shape, found, strict=True)]


def _dot_shape(operands: Sequence[ir.Value], sides: Sequence[Axes]) -> list[Size]:
    left, right = map(ops.shape_of, operands)
    return [left[a] for a in sides[0].batch + sides[0].free] + [right[a] for a in sides[1].free]


def _places(size: Size, window: Size, stride: int, dilation: int) -> Size:
    apply = size_math.apply
    room = apply("subtract", size, apply("mul", apply("add", window, -1), dilation))
    return apply("max", size_math.ceil_divide(room, stride), 0)
