"""Reductions and small products inside a kernel."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.cpu import arithmetic, elements, indices, operands
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.indices import Index
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Array, Lanes, Variable
from iree.jax.compiler.kernels.values import Value

Stored = Mapping[ir.Value, Array]
# The order of their terms is free.
_ASSOCIATIVE = tuple(
    f"stablehlo.{name}" for name in ("add", "and", "maximum", "minimum", "multiply", "or", "xor")
)


def write_dot(dot: ir.Operation, stored: Stored, result: Array, lanes: int) -> None:
    sides = [operands.dot_axes(dot, side) for side in (0, 1)]
    batch, rows = len(sides[0][0]), len(sides[0][1])
    zero = values.constant(0, ops.dtype(dot.result))

    def terms(place: Index, step: Index) -> list[Value]:
        reader, frees = Reader(stored), (place[batch : batch + rows], place[batch + rows :])
        a, b = (
            reader.read(x, _merge(axes, (place[:batch], free, step)))
            for x, axes, free in zip(dot.operands, sides, frees, strict=True)
        )
        return [a * b]

    larger = int(ops.size(dot.operands[1]) >= ops.size(dot.operands[0]))
    shape, depth = dot.operands[larger].type.shape, sides[larger][2]
    is_along = indices.last_long_axis(shape) in depth
    summed = [shape[axis] for axis in depth]
    _write([result], summed, [zero], terms, operator.add, None, lanes, is_along)


def write_reduce(op: ir.Operation, stored: Stored, results: Sequence[Array], lanes: int) -> None:
    arrays, body = op.operands[: len(results)], op.regions[0].blocks[0]
    shape, depth = arrays[0].type.shape, sorted(op.attributes["dimensions"])
    kept = [axis for axis in range(len(shape)) if axis not in depth]
    *steps, end = (step.operation for step in body.operations)

    def terms(place: Index, step: Index) -> list[Value]:
        reader = Reader(stored)
        return [reader.read(x, _merge((kept, depth), (place, step))) for x in arrays]

    def combine(*parts: Value) -> list[Value]:
        reader = Reader(stored, dict(zip(body.arguments, parts, strict=True)))
        return [reader.read(x, ()) for x in end.operands]

    starts = [Reader(stored).read(x, ()) for x in op.operands[len(results) :]]
    is_simple = len(steps) == 1 and steps[0].name in _ASSOCIATIVE
    is_simple = is_simple and set(steps[0].operands) == set(body.arguments)
    simple = arithmetic.function_of(steps[0]) if is_simple else None
    is_along = indices.last_long_axis(shape) in depth
    summed = [shape[axis] for axis in depth]
    _write(results, summed, starts, terms, simple, combine, lanes, is_along)


def _write(
    results: Sequence[Array],
    summed: Sequence[int],
    starts: Sequence[Value],
    terms: Callable[[Index, Index], list[Value]],
    simple: Callable[..., Any] | None,
    combine: Callable[..., list[Value]] | None,
    lanes: int,
    is_along: bool,
) -> None:
    """`simple` combines two terms in any order. If `is_along`, vectors lie along a summed axis."""
    is_along = is_along and simple is not None and math.prod(summed) >= lanes
    for place in indices.everywhere(results[0].shape, 1 if is_along else lanes):
        wide = indices.lane_count(place)
        totals = [Variable(values.like(Value("", x.dtype, wide), x)) for x in starts]
        if is_along and simple:
            _along(totals[0], summed, functools.partial(terms, place), simple, lanes)
        else:
            with statements.loops(summed) as step:
                parts = [*(total.value for total in totals), *terms(place, tuple(step))]
                combined = [simple(*parts)] if simple else combine(*parts)  # type: ignore[misc]
                for total, value in zip(totals, combined, strict=True):
                    total.value = value
        for result, total in zip(results, totals, strict=True):
            elements.store(result, place, total.value)


def _along(
    total: Variable,
    summed: Sequence[int],
    terms: Callable[[Index], list[Value]],
    combine: Callable[..., Any],
    lanes: int,
) -> None:
    last = indices.last_long_axis(summed) or 0
    length, width = summed[last], min(lanes, summed[last])
    whole = length - length % width
    with statements.loops(summed[:last]) as outer:

        def term(start: Any, count: int) -> Any:
            span = Lanes(start, count, width) if count > 1 else start
            (found,) = terms((*outer, span, *[0] * len(summed[last + 1 :])))
            return values.like(Value("", found.dtype, count), found)

        vector = Variable(term(0, width))
        with statements.loop(width, whole, width) as start:
            vector.value = combine(vector.value, term(start, width))
        total.value = combine(total.value, _across(vector.value, combine))
        if length > whole:
            total.value = combine(total.value, _across(term(whole, length - whole), combine))


def _across(vector: Value, combine: Callable[..., Any]) -> Any:
    if vector.lanes == 1:
        return vector
    half = vector.lanes // 2
    folded = _across(
        combine(values.part(vector, 0, half), values.part(vector, half, half)), combine
    )
    return combine(folded, values.part(vector, 2 * half, 1)) if vector.lanes % 2 else folded


def _merge(axes: Sequence[Sequence[int]], parts: Sequence[Index]) -> Index:
    """An index from parts of it, each with the axes that it is for."""
    found = {
        axis: step
        for numbers, part in zip(axes, parts, strict=True)
        for axis, step in zip(numbers, part, strict=True)
    }
    return tuple(found[axis] for axis in range(len(found)))
