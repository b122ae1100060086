"""Traces reductions and scans."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import dtypes, elementwise, shuffles, statements, summation, values
from iree.jax.compiler.kernels.indices import lane_count, unravel
from iree.jax.compiler.kernels.statements import Variable
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.loops import expressions, nodes, rewriting
from iree.jax.compiler.loops.elements import SUM_BLOCK
from iree.jax.compiler.loops.nodes import COMBINING, Axis, DType, Node, Parameter, Reduce, Scan
from iree.jax.compiler.loops.statements import Nest
from iree.jax.compiler.schedule import order, spans
from iree.jax.compiler.schedule.evaluation import Memory, Scope
from iree.jax.compiler.schedule.order import Dimension, Order
from iree.jax.compiler.schedule.spans import Tail
from iree.jax.compiler.schedule.target import Target

# The lengths of the loops that end early, by their axes.
Extents = Mapping[Axis, Value]


class NestScope(Scope):
    """It also computes reductions. Those of a nest that have the same axes share their loops."""

    def __init__(self, memory: Memory, nest: Nest, extents: Extents | None = None) -> None:
        super().__init__(memory, nest.roots)
        self._reductions, self._extents = nest.reductions, extents or {}

    def length(self, dimension: Dimension) -> Number:
        first, *others = dimension.axes
        if first not in self._extents:
            return dimension.size
        return self._extents[first] * Dimension(tuple(others)).size

    def at(self, steps: Mapping[Dimension, Number], count: Value | None = None) -> Self:
        bound = {axis: 0 for dimension in steps for axis in dimension.axes}
        return self.nested(bound | {x.axis: step for x, step in steps.items()}, count)

    def at_position(self, dimensions: Sequence[Dimension], position: Number) -> Self:
        """At a row-major position among all the steps of some dimensions."""
        steps = unravel(position, [x.size for x in dimensions])
        return self.at(dict(zip(dimensions, steps, strict=True)))

    def _compute(self, node: Node) -> Any:
        if not isinstance(node, Reduce):
            return super()._compute(node)
        group = [x for x in self._reductions if x is node or self._can_join(x, node)]
        self.hoist(x for reduce in group for x in reduce.operands)
        with statements.scope():
            totals = iter(self._reduce(group))
        self.known |= {x: [next(totals) for _ in x.terms] for x in group}
        return self.known[node]

    def _can_join(self, other: Reduce, node: Reduce) -> bool:
        if other.over != node.over or other.axes != node.axes or other in self.known:
            return False
        inner = rewriting.walk([*other.operands, *node.operands], done=self.known)
        return not any(isinstance(x, Reduce) for x in inner)

    def _reduce(self, group: Sequence[Reduce]) -> list[Value]:
        """Takes one term after another."""
        lanes = self.lanes(group[0])
        found = order.dimensions(group[0].over, rewriting.walk(group), self._extents)
        starts = [self.known[x] for reduce in group for x in reduce.starts]
        totals = [Variable(values.filled(x, x.dtype, lanes)) for x in starts]
        lengths, block = list(map(self.length, found)), min(x.block for x in group)
        # A strip of one item leaves no axis.
        with summation.loops(lengths or [1], sums(group, totals), block) as steps:
            inner, rest = self.at(dict(zip(found, steps, strict=False))), iter(totals)
            for reduce in group:
                inner.combine(reduce, [next(rest) for _ in reduce.terms])
        # The blocks' sums were added in the dtype that the kernel computes in.
        kinds = (x.dtype for reduce in group for x in reduce.starts)
        return list(map(dtypes.converted, (x.value for x in totals), kinds))

    def combine(self, reduce: Reduce, totals: Sequence[Variable]) -> None:
        """Takes one step of a reduction."""
        terms = list(map(self.value, reduce.terms))
        found = self.combined(reduce, [x.value for x in totals], terms)
        for total, value in zip(totals, found, strict=True):
            total.value = value

    def combined(
        self, reduce: Reduce, totals: Sequence[Value], terms: Sequence[Value]
    ) -> list[Value]:
        inner = self.nested({COMBINING: 0})
        for number, (x, value) in enumerate(zip(reduce.terms * 2, [*totals, *terms], strict=True)):
            inner.known[Parameter(x.dtype, number)] = value
        return list(map(inner.value, reduce.combiner))


class VectorScope(NestScope):
    """Where the results are scalars, a CPU's vectors may lie along the terms."""

    def __init__(self, memory: Memory, nest: Nest, target: Target, extents: Extents) -> None:
        super().__init__(memory, nest, extents)
        self._target = target

    def _reduce(self, group: Sequence[Reduce]) -> list[Value]:
        if self.lanes(group[0]) == 1:
            chosen, _ = order.of_reductions(group, self._target, self._extents)
            if chosen.vector:
                return self._along(group, chosen, chosen.vector)
        return super()._reduce(group)

    def _along(self, group: Sequence[Reduce], chosen: Order, vector: Dimension) -> list[Value]:
        """Each lane sums a part of the terms."""
        names = [x for reduce in group for x in expressions.operations_of(reduce) or ()]
        terms, width = [x for reduce in group for x in reduce.terms], chosen.width
        steps = [_operation(name, x.dtype) for name, x in zip(names, terms, strict=True)]
        starts = [self.known[x] for reduce in group for x in reduce.starts]
        # Most floats of 8 bits have no infinity, but an extreme can take its start twice.
        neutral = [
            values.filled(start, start.dtype, width)
            if name in ("maximum", "minimum")
            else _neutral(name, x.dtype, width)
            for name, x, start in zip(names, terms, starts, strict=True)
        ]
        totals, lengths = list(map(Variable, neutral)), list(map(self.length, chosen.dimensions))
        is_long = (
            sum(1 for _ in rewriting.walk(terms, done=self.known)) > choices.LONGEST_COPIED_BODY
        )
        tail = Tail.MASKED if is_long and self._target.has_masks else Tail.APART
        with summation.runs(lengths, sums(group, totals), SUM_BLOCK, width) as (outer, run):
            for span in spans.cover(lengths[-1], width, tail, run):
                inner = self.at(dict(zip(chosen.dimensions, [*outer, span.index], strict=True)))
                inner.count, lanes = span.real, lane_count(span.index)
                for total, term, step, rest in zip(totals, terms, steps, neutral, strict=True):
                    padded = _padded(inner.value(term), lanes, rest, inner.mask(lanes))
                    total.value = step(total.value, padded)
        parts = zip(starts, totals, steps, strict=True)
        return [step(start, shuffles.across(total.value, step)) for start, total, step in parts]


def sums(group: Sequence[Reduce], totals: Sequence[Variable]) -> list[Variable]:
    """The totals that are sums of floats, whose error depends on the order of their terms."""

    def are_sums(reduce: Reduce) -> Iterator[bool]:
        names = expressions.operations_of(reduce) or [""] * len(reduce.terms)
        return (name == "add" and not x.bounds for name, x in zip(names, reduce.terms, strict=True))

    found = (is_sum for reduce in group for is_sum in are_sums(reduce))
    return [total for total, is_sum in zip(totals, found, strict=True) if is_sum]


def _operation(name: str, dtype: DType) -> Callable[..., Any]:
    function = elementwise.function(name, dtype, dtype)
    assert function
    return function


def _neutral(name: str, dtype: DType, lanes: int) -> Value:
    """What an associative operation can take without a change."""
    low, high = nodes.range_of(dtype) or (-np.inf, np.inf)
    ones = high if low == 0 else -1
    number = {"and": ones, "maximum": low, "minimum": high, "multiply": 1}.get(name, 0)
    return values.filled(number, dtypes.computed_as(dtype), lanes)


def _padded(term: Value, lanes: int, neutral: Value, mask: Value | None) -> Any:
    """A vector as wide as `neutral`, with that in the lanes that have no term."""
    term = values.filled(term, term.dtype, lanes)
    if mask is not None:
        return values.where(mask, term, neutral)
    if lanes == neutral.lanes:
        return term
    if lanes == 1:
        return values.where(values.counting(neutral.lanes, np.dtype(np.int32)) < 1, term, neutral)
    return shuffles.part(shuffles.joined(term, neutral), 0, neutral.lanes)


class Running:
    """The total of a scan. Make it before the scan's loop."""

    def __init__(self, scan: Scan, lanes: int) -> None:
        self._scan, self._step = scan, _operation(scan.name, scan.dtype)
        self._total = Variable(_neutral(scan.name, scan.dtype, lanes))
        # Kahan's summation, so that long sums stay as accurate as XLA's tree of them.
        is_compensated = scan.name == "add" and not scan.bounds
        self._lost = Variable(self._total.value) if is_compensated else None

    def add(self, term: Value, lanes: int) -> Value:
        """Takes the terms of so many steps, and gives the total after each."""
        if lanes == 1:
            self._add(term)
            return self._total.value  # type: ignore[no-any-return]
        neutral = _neutral(self._scan.name, self._scan.dtype, lanes)
        term = values.like(neutral, term)
        for distance in (2**n for n in range((lanes - 1).bit_length())):
            term = self._step(
                shuffles.part(shuffles.joined(neutral, term), lanes - distance, lanes), term
            )
        found: Value = self._step(
            self._total.value, term - self._lost.value if self._lost else term
        )
        self._add(shuffles.part(term, lanes - 1, 1))
        return found

    def _add(self, term: Value) -> None:
        before = self._total.value
        if self._lost:
            term -= self._lost.value
        self._total.value = self._step(before, term)
        if self._lost:
            error = self._total.value - before - term
            self._lost.value = values.where(abs(error) < np.inf, error, 0)
