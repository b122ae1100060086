"""Recognizes a softmax among StableHLO's operations."""

import math
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, shapes, view_axes
from iree.jax.compiler.ir.reductions import combines_with
from iree.jax.compiler.templates.packing import FLOATS

_REDUCE, _TRANSPOSE = "stablehlo.reduce", "stablehlo.transpose"


class Softmax(NamedTuple):
    """A softmax of `scores` along `axis`, whose result is rounded to `weight_dtype`.

    The maximum is taken of `reduced`, which is `scores` or what they are transposed from.
    """

    scores: ir.Value
    axis: int
    reduced: ir.Value
    weight_dtype: np.dtype[Any]


def find_softmax(weights: ir.Value) -> Softmax | None:
    """The softmax that gives `weights`, if there is one.

    It must be written as `jax.nn.softmax` writes it, and nothing else may use any of its steps.
    """
    if given := _operands(weights, "convert", 1):
        found, dtype = find_softmax(given[0]), ops.dtype(weights)
        if not found or dtype.name not in FLOATS:
            return None
        if dtype == np.float32:
            return found
        return found._replace(weight_dtype=dtype) if found.weight_dtype == np.float32 else None
    quotient = _operands(weights, "divide", 1)
    powers = quotient and _operands(quotient[0], "exponential", 2)
    shifted = powers and _operands(powers[0], "subtract", 1)
    if not quotient or not shifted:
        return None
    # Powers of 16 bits are summed in float32.
    widened = (x.result for x in ops.users(quotient[0]) if x.name == "stablehlo.convert")
    summed = next((x for x in widened if _is_only_widened(x)), quotient[0])
    total = _spread_reduction(quotient[1], summed, "add", 0)
    top = _spread_reduction(shifted[1], shifted[0], "maximum", -math.inf)
    return (
        top if total and top and total.axis == top.axis and total.reduced == total.scores else None
    )


def _operands(value: ir.Value, name: str, users: int) -> list[ir.Value] | None:
    op = ops.producer(value)
    is_match = op and op.name == f"stablehlo.{name}" and len(ops.users(value)) == users
    return list(op.operands) if op and is_match else None


def _is_only_widened(value: ir.Value) -> bool:
    return ops.dtype(value) == np.float32 and len(ops.users(value)) == 1


def _spread_reduction(spread: ir.Value, array: ir.Value, name: str, start: float) -> Softmax | None:
    """Matches `spread` as the reduction of `array` along one axis, broadcast along it again."""
    axes: list[int | None] = list(range(spread.type.rank))
    while (op := ops.producer(spread)) and op.name != _REDUCE and len(ops.users(spread)) == 1:
        others = [x for x in op.operands if ops.splat_value(x) != start]
        if op.name in ("stablehlo.broadcast_in_dim", _TRANSPOSE):
            axes = [None if x.axis is None else axes[x.axis] for x in view_axes.of(op) or ()]
        elif op.name == "stablehlo.convert":
            if ops.dtype(op.operands[0]) != np.float32:
                return None
        elif op.name != f"stablehlo.{name}" or len(others) != 1:
            return None
        spread = others[0] if others else op.operands[0]
    if not op or op.name != _REDUCE or len(op.results) != 1 or len(ops.users(spread)) != 1:
        return None
    (reduced, first), (along, *more) = op.operands, list(op.attributes["dimensions"]) or [0, 0]
    if more or ops.splat_value(first) != start or not combines_with(op, name):
        return None
    # For each axis of what is reduced, that of `array`.
    places, maker = list(range(array.type.rank)), ops.producer(array)
    if maker and maker.name == _TRANSPOSE and maker.operands[0] == reduced:
        places = np.argsort(list(maker.attributes["permutation"])).tolist()
    elif reduced != array:
        return None
    long, axis = shapes.long_axes(ops.shape(array)), places.pop(along)
    is_alike = all(a == b for a, b in zip(axes, places, strict=True) if b in long)
    return Softmax(array, axis, reduced, ops.dtype(array)) if is_alike and axis in long else None
