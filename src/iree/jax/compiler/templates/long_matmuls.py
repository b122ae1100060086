"""Cuts the long sum of a matmul with a small result into parts, as a batch that is added up.

Covariances and the gradients of weights are such matmuls. Whole, each tile would stream both
operands from memory, and there would be few tiles for the threads to share.
"""

import math
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import contractions, ops, stablehlo
from iree.jax.compiler.ir.contractions import Axes
from iree.jax.compiler.loops import support
from iree.jax.compiler.templates import matmul_operands
from iree.jax.compiler.templates.matmul_operands import Operand
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.unit import Unit


def split(unit: Unit) -> None:
    weights, pending = Weights(unit), ops.find(unit.module.operation, "stablehlo.dot_general")
    while pending:
        dot = pending.pop()
        if support.unsupported(*dot.operands, dot.result):
            continue
        sides = (matmul_operands.of_dot(dot, side) for side in (0, 1))
        left, right = matmul_operands.in_memory_order(*sides)
        if terms := _terms_of_a_part(left, right, weights):
            with ir.InsertionPoint(dot), dot.location:
                total, parts = _in_parts(left, right, terms)
                ops.replace(dot, total)
            # One step along the outermost axis may still be too long.
            pending.append(parts)


def _terms_of_a_part(left: Operand, right: Operand, weights: Weights) -> int:
    """About how many terms a part should have, or zero if the sum is best left whole."""
    if not isinstance(depth := left.size(left.depth), int):
        return 0
    rows, columns = left.typical(left.free), right.typical(right.free)
    has_weight = any(weights.find(side.view.base) for side in (left, right))
    fills_tiles = min(rows, columns) >= choices.FEWEST_MATMUL_COLUMNS
    if fills_tiles and not has_weight and rows * columns <= choices.LARGEST_MATMUL_IN_PARTS:
        return choices.TERMS_OF_A_PART if depth > choices.LONGEST_CACHED_SUM else 0
    is_shared = depth > choices.LONGEST_UNSHARED_SUM and not left.is_windows
    return choices.TERMS_OF_A_SHARE if is_shared else 0


def _in_parts(left: Operand, right: Operand, terms: int) -> tuple[ir.Value, ir.Operation]:
    """The matmul's result, and the matmul of its parts. They cut the outermost summed axis."""
    number, length = next((i, n) for i, n in enumerate(left.shape(left.depth)) if n != 1)
    most = math.ceil(terms * length / left.size(left.depth))
    each = next((n for n in range(most, most // 2, -1) if not length % n), most)
    count, rest = divmod(length, each)
    cut = [_cut(side, side.depth[number], count, each) for side in (left, right)]
    parts = contractions.dot(*zip(*cut, strict=True))
    # The barrier keeps the two sums from being fused into one again.
    total = stablehlo.summed(stablehlo.barrier(parts), [0])
    if rest:
        ends = [_part(x.value, x.depth[number], length - rest, rest) for x in (left, right)]
        axes = [Axes(list(x.batch), list(x.free), list(x.depth)) for x in (left, right)]
        total = ops.build("stablehlo.add", total.type, total, contractions.dot(ends, axes))
    return total, parts.owner.operation


def _cut(operand: Operand, axis: int, count: int, each: int) -> tuple[ir.Value, Axes]:
    """Splits the start of an axis in two, of which the outer one leads the batch."""
    shape = list(ops.shape(operand.value))
    shape[axis : axis + 1] = count, each
    value = stablehlo.reshape(_part(operand.value, axis, 0, count * each), shape)

    def moved(numbers: Sequence[int]) -> list[int]:
        return [number + (number >= axis) for number in numbers]

    return value, Axes([axis, *moved(operand.batch)], moved(operand.free), moved(operand.depth))


def _part(x: ir.Value, axis: int, start: int, length: int) -> ir.Value:
    starts, shape = [0] * x.type.rank, list(ops.shape(x))
    starts[axis], shape[axis] = start, length
    return x if tuple(shape) == ops.shape(x) else stablehlo.window(x, starts, shape)
