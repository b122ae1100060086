"""Reductions and small matmuls inside a kernel."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from iree.compiler import ir

from iree.jax.compiler.cpu import elements, views
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.ir import contractions, ops, polynomials, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import dtypes, indices, shuffles, statements, summation, values
from iree.jax.compiler.kernels.indices import Index
from iree.jax.compiler.kernels.statements import Array, Variable
from iree.jax.compiler.kernels.values import Value

Stored = Mapping[ir.Value, Array]

REDUCE, DOT = "stablehlo.reduce", "stablehlo.dot_general"
_LONGEST_UNROLLED = 4
# The terms in a block of a sum, as in XLA's reductions and in its matmuls.
_BLOCK, _MATMUL_BLOCK = 32, 128
# A longer row gives a vector enough to do, wherever its elements lie.
_LONG_ROW = 1024
# The other associative operations can take their start twice.
_IDENTITIES = {"stablehlo.add": 0, "stablehlo.multiply": 1, "stablehlo.xor": 0}


class Reduction:
    """A `reduce` or a `dot_general`, whose larger operand then counts as what is reduced."""

    def __init__(self, op: ir.Operation, stored: Stored, lanes: int) -> None:
        self._op, self._stored, self._lanes = op, stored, lanes
        if op.name == DOT:
            self._sides = [contractions.axes(op, side) for side in (0, 1)]
            sizes = [polynomials.typical(ops.size(x)) for x in op.operands]
            larger = int(sizes[1] >= sizes[0])
            array, depth = op.operands[larger], self._sides[larger].depth
            self._combiner: str | None = "stablehlo.add"
        else:
            array, depth = op.operands[0], sorted(op.attributes["dimensions"])
            self._combiner = combiner(op)
        self._is_rounded_sum = _is_rounded_sum(op)
        self._depth, self.summed = depth, [ops.shape(array)[axis] for axis in depth]
        adjacent = views.Adjacency(stored).axis(array)
        is_long = adjacent in depth and polynomials.typical(ops.shape(array)[adjacent]) >= lanes / 2
        is_alone = ops.size(op.results[0]) == 1 and polynomials.typical(self.length) >= lanes
        # The summed axis that vectors lie along, or None if they lie across results.
        self.along: int | None = None
        if self._combiner and is_long and adjacent is not None:
            self.along = depth.index(adjacent)
        elif self._combiner and (is_alone or self._has_long_rows(ops.shape(array))):
            self.along = indices.last_long_axis(self.summed)

    @property
    def length(self) -> Any:
        return math.prod(self.summed)

    def _has_long_rows(self, shape: indices.Shape) -> bool:
        is_long = not isinstance(self.length, int) or self.length > _LONG_ROW
        return (
            is_long and self._op.name == REDUCE and self._depth == [indices.last_long_axis(shape)]
        )

    def write(self, results: Sequence[Array], row: Index = ()) -> None:
        """Writes the results whose indices begin with `row`."""
        lanes = self._lanes if self.along is None else 1
        for place in indices.everywhere(ops.shape(self._op.results[0]), lanes, row):
            for result, total in zip(results, self.at(place), strict=True):
                elements.store(result, place, total)

    def at(self, place: Index) -> list[Value]:
        with statements.scope():
            if self.along is not None and indices.lane_count(*place) == 1:
                return [self._along(place, self.along)]
            totals = [values.filled(x, x.dtype, indices.lane_count(*place)) for x in self._starts()]
            if isinstance(self.length, int) and self.length <= _LONGEST_UNROLLED:
                for step in itertools.product(*map(range, self.summed)):
                    totals = self._combine(*totals, *self._terms(place, step))
                return totals
            variables = list(map(Variable, totals))
            block = _MATMUL_BLOCK if self._op.name == DOT else _BLOCK
            with summation.loops(self.summed, self._in_blocks(variables), block) as steps:
                parts = *(x.value for x in variables), *self._terms(place, tuple(steps))
                for variable, value in zip(variables, self._combine(*parts), strict=True):
                    variable.value = value
            # The blocks' sums were added in the dtype that the kernel computes in.
            kinds = map(ops.dtype, self._op.results)
            return list(map(dtypes.converted, (x.value for x in variables), kinds))

    def _in_blocks(self, totals: Iterable[Variable]) -> list[Variable]:
        return list(totals) if self._is_rounded_sum else []

    def _along(self, place: Index, axis: int) -> Value:
        def combine(a: Value, b: Value) -> Value:
            return self._combine(a, b)[0]

        (start,), length = self._starts(), self.summed[axis]
        # Several vectors at once hide the latency of a step.
        doublings = math.log2(max(polynomials.typical(length) // (4 * self._lanes), 1))
        width = self._lanes * 2 ** min(int(doublings), 2 if isinstance(length, int) else 0)
        identity = values.constant(_IDENTITIES.get(str(self._combiner), start), start.dtype)
        rest = length % width if isinstance(length, int) else 1
        counts = [width] * (length != rest) + [rest] * (rest > 0)
        totals = {n: Variable(values.filled(identity, start.dtype, n)) for n in counts}
        shape = [*self.summed[:axis], *self.summed[axis + 1 :], length]
        with summation.runs(shape, self._in_blocks(totals.values()), _BLOCK, width) as (steps, run):
            for span in indices.cover(length, width, *run):
                (term,) = self._terms(place, (*steps[:axis], span, *steps[axis:]))
                total = totals[indices.lane_count(span)]
                total.value = combine(total.value, term)
        sums = (shuffles.across(total.value, combine) for total in totals.values())
        return functools.reduce(combine, sums, start)

    def _starts(self) -> list[Value]:
        if self._op.name == DOT:
            return [values.constant(0, ops.dtype(self._op.result))]
        starts = self._op.operands[len(self._op.results) :]
        return [Reader(self._stored).read(x, ()) for x in starts]

    def _terms(self, place: Index, step: Index) -> list[Value]:
        reader, op = Reader(self._stored), self._op
        if op.name == REDUCE:
            kept = [axis for axis in range(len(place) + len(step)) if axis not in self._depth]
            index = _merge((kept, self._depth), (place, step))
            return [reader.read(x, index) for x in op.operands[: len(op.results)]]
        batch = len(self._sides[0].batch)
        rows = batch + len(self._sides[0].free)
        a, b = (
            reader.read(x, _merge(axes, (place[:batch], free, step)))
            for x, axes, free in zip(
                op.operands, self._sides, (place[batch:rows], place[rows:]), strict=True
            )
        )
        return [a * b]

    def _combine(self, *parts: Value) -> list[Value]:
        if self._op.name == DOT:
            return [parts[0] + parts[1]]
        body = self._op.regions[0].blocks[0]
        reader = Reader(self._stored, dict(zip(body.arguments, parts, strict=True)))
        return [reader.read(x, ()) for x in body.operations[-1].operands]


class ReducingReader(Reader):
    """It also computes reductions, whose operands must hold no further ones."""

    def __init__(self, stored: Stored, reductions: Mapping[ir.Value, Reduction]) -> None:
        super().__init__(stored)
        self._reductions = reductions

    def _compute(self, op: ir.Operation, index: Index) -> Value:
        if op.result in self._reductions:
            return self._reductions[op.result].at(index)[0]
        return super()._compute(op, index)


def combiner(reduce: ir.Operation) -> str | None:
    """The name of its body's one operation, if that is associative."""
    body = reduce.regions[0].blocks[0]
    *steps, end = (step.operation for step in body.operations)
    if len(steps) != 1 or steps[0].name not in table.named(Trait.ASSOCIATIVE):
        return None
    is_plain = set(steps[0].operands) == set(body.arguments)
    return steps[0].name if is_plain and list(end.operands) == [steps[0].result] else None


def _is_rounded_sum(op: ir.Operation) -> bool:
    """Whether each result is a sum of floats, whose error depends on the order of its terms."""
    if any(dtypes.computed_as(ops.dtype(x)).kind != "f" for x in op.results):
        return False
    if op.name == DOT:
        return True
    body, count = op.regions[0].blocks[0], len(op.results)
    steps = map(ops.producer, body.operations[-1].operands)
    return all(
        step and step.name == "stablehlo.add" and set(step.operands) == {*body.arguments[i::count]}
        for i, step in enumerate(steps)
    )


def _merge(axes: Sequence[Sequence[int]], parts: Sequence[Index]) -> Index:
    """An index from parts of it, each with the axes that it is for."""
    found = {
        axis: step
        for numbers, part in zip(axes, parts, strict=True)
        for axis, step in zip(numbers, part, strict=True)
    }
    return tuple(found[axis] for axis in range(len(found)))
