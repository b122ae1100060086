"""Reductions and small matmuls inside a kernel."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from iree.jax.compiler.cpu import elements, indices, matmul_operands
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.indices import Index
from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Array, Lanes, Variable
from iree.jax.compiler.kernels.values import Value

Stored = Mapping[ir.Value, Array]


@dataclass(frozen=True)
class _Reduction:
    """`depth` numbers the axes of `shape` that are reduced. `terms` takes a place and a step."""

    shape: Sequence[int]
    depth: Sequence[int]
    starts: Sequence[Value]
    terms: Callable[[Index, Index], list[Value]]
    combine: Callable[..., list[Value]]
    is_associative: bool


def write_dot(dot: ir.Operation, stored: Stored, result: Array, lanes: int) -> None:
    sides = [matmul_operands.dot_axes(dot, side) for side in (0, 1)]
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
    _write(_Reduction(shape, depth, [zero], terms, lambda a, b: [a + b], True), [result], lanes)


def write_reduce(
    op: ir.Operation, stored: Stored, results: Sequence[Array], lanes: int, row: Index = ()
) -> None:
    """Writes the results whose indices begin with `row`."""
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
    is_associative = (
        len(steps) == 1
        and steps[0].name in table.named(Trait.ASSOCIATIVE)
        and set(steps[0].operands) == set(body.arguments)
        and list(end.operands) == [steps[0].result]
    )
    _write(_Reduction(shape, depth, starts, terms, combine, is_associative), results, lanes, row)


def _write(reduction: _Reduction, results: Sequence[Array], lanes: int, row: Index = ()) -> None:
    """Vectors lie where the elements are adjacent: along a summed axis, or across results."""
    summed = [reduction.shape[axis] for axis in reduction.depth]
    is_along = (
        reduction.is_associative
        and indices.last_long_axis(reduction.shape) in reduction.depth
        and math.prod(summed) >= lanes
    )
    for place in indices.everywhere(results[0].shape, 1 if is_along else lanes, row):
        wide, terms = indices.lane_count(place), functools.partial(reduction.terms, place)
        totals = [Variable(values.filled(x, x.dtype, wide)) for x in reduction.starts]
        if is_along:
            _along(totals[0], summed, terms, lambda a, b: reduction.combine(a, b)[0], lanes)
        else:
            with statements.loops(summed) as step:
                parts = *(total.value for total in totals), *terms(tuple(step))
                for total, value in zip(totals, reduction.combine(*parts), strict=True):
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
            return values.filled(found, found.dtype, count)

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
