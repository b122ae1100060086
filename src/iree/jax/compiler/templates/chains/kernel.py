"""The kernel of a chain, which holds the matrix for only one block of rows at a time.

Vectors lie across the rows, so no reduction combines lanes. A sweep takes a chunk of the columns at
a time through its matmuls, while that chunk is in the first-level cache.
"""

import contextlib
import dataclasses
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.named_axes import Axis, sizes
from iree.jax.compiler.kernels import dtypes, elementwise, indices, shuffles, statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, loop, when
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.templates.chains import sweeps, terms
from iree.jax.compiler.templates.chains.plan import Placement, Plan
from iree.jax.compiler.templates.chains.sweeps import Mask, Sweep
from iree.jax.compiler.templates.chains.terms import Constant, Dot, Given, Iota, Map, Reduce, Term
from iree.jax.compiler.templates.matmul_kernel import accumulate

_INT32 = np.dtype(np.int32)
# The visible columns begin and end at multiples of this, which no tile is higher than.
_GRAIN = 8
# By the size of a float: a score that lies so far below the largest has the power 0.
_NEGLIGIBLE = {4: 110, 8: 750}


class Memory(NamedTuple):
    """Flat arrays. `call` gives the axes of the results."""

    given: Mapping[Term, tuple[Array, Placement]]
    results: Mapping[Term, Array]
    scratch: Array


def write(plan: Plan, memory: Memory) -> None:
    first = statements.workgroup() * (each := values.extent(plan.tasks_per_workgroup))
    with loop(first, values.minimum(first + each, plan.tasks)) as task:
        results = dict(memory.results)
        for sink in filter(plan.sums_rows, plan.sinks):
            results[sink] = _moved(results[sink], task * plan.column.size * plan.width(sink))
            _clear(results[sink], plan.column.size, plan.width(sink), plan.tiles.lanes)
        with loop(task % plan.parts, plan.steps, plan.parts) as step:
            _Block(plan, memory._replace(results=results), task // plan.parts, step).write()


class _Block:
    def __init__(self, plan: Plan, memory: Memory, item: Value, step: Value) -> None:
        self._plan, self._given = plan, memory.given
        group, first = step // plan.blocks, step % plan.blocks * plan.block
        place = (
            *indices.unravel(item, sizes(plan.batch)),
            *indices.unravel(group, sizes(plan.groups)),
        )
        self._index = dict(zip((*plan.batch, *plan.groups, plan.row), (*place, first), strict=True))
        self._count: Number = plan.block
        self._real = None
        if polynomials.divisor(plan.row.size) % plan.block:
            self._count = values.minimum(plan.row.size - first, plan.block)
            self._real = values.counting(plan.block, _INT32) < values.convert(self._count, _INT32)
        row = (item * math.prod(sizes(plan.groups)) + group) * plan.row.size + first
        self._results = dict(memory.results)
        for sink, array in memory.results.items():
            if plan.is_output(sink):
                start = (item * plan.steps + step) * plan.block * plan.column.size
                self._results[sink] = _moved(array, start)
            elif not plan.sums_rows(sink):
                self._results[sink] = _moved(array, row * plan.width(sink))
        own = _moved(memory.scratch, statements.workgroup() * sum(plan.scratch))
        arrays = [_moved(own, x) for x in itertools.accumulate(plan.scratch[:-1], initial=0)]
        self._transposed = {x: arrays.pop() for x in reversed(plan.dots) if x.is_product}
        self._slots, self._chunks = arrays, arrays[::-1]
        self._fixed: dict[Term, Value] = {}

    def write(self) -> None:
        plan, (first, *later) = self._plan, self._plan.sweeps
        for dot in plan.dots:
            if dot.is_product:
                self._transpose(self._operand(dot, plan.row), self._transposed[dot])
            elif not plan.sums_rows(dot):
                _clear(self._results[dot], self._count, plan.width(dot), plan.tiles.lanes)
        bounds: tuple[Number, Number] = 0, plan.column.size
        if mask := sweeps.find_mask(plan.sweeps):
            bounds = self._sweep_visible(first, mask)
            for sink in filter(plan.is_output, plan.sinks):
                _clear(self._results[sink], plan.column.size, plan.block, plan.tiles.lanes)
        for sweep in later if mask else plan.sweeps:
            self._fix(sweep)
            self._fixed |= self._sweep(sweep, *bounds)
        for sink in (x for x in plan.sinks if isinstance(x, Reduce) and not plan.is_output(x)):
            self._results[sink].store(Lanes(0, plan.block), self._fixed[sink], self._real)

    def _sweep_visible(self, sweep: Sweep, mask: Mask) -> tuple[Value, Value]:
        """Makes the first sweep, and returns the bounds of the columns that count.

        Those are the visible ones, or all if some row's largest score is too near a hidden one.
        """
        self._fix(sweep)
        start, stop = map(Variable, self._visible(mask))
        top, is_done = Variable(self._start(mask.top)), Variable(False)
        with loop(0, 2) as attempt, when(~is_done.value):
            start.value = values.where(attempt == 0, start.value, 0)
            stop.value = values.where(attempt == 0, stop.value, self._plan.column.size)
            top.value = self._sweep(sweep, start.value, stop.value)[mask.top]
            lead = top.value - self._fixed[mask.hidden]
            is_whole = stop.value - start.value == self._plan.column.size
            is_done.value = is_whole | ~self._any(~(lead >= _NEGLIGIBLE[lead.dtype.itemsize]))
        self._fixed[mask.top] = top.value
        return start.value, stop.value

    def _visible(self, mask: Mask) -> tuple[Value, Value]:
        size = values.constant(self._plan.column.size)
        start, stop = Variable(size), Variable(0)
        with loop(0, size, 2 * _GRAIN) as first:
            seen = Variable(values.filled(False, values.BOOL, self._plan.block))
            with loop(first, end := values.minimum(first + 2 * _GRAIN, size)) as column:
                seen.value |= self._value(mask.truth, dict(self._fixed), column) == mask.shows
            with when(self._any(seen.value)):
                start.value, stop.value = values.minimum(start.value, first), end
        return start.value, stop.value

    def _any(self, truths: Value) -> Number:
        return shuffles.across(truths if self._real is None else truths & self._real, operator.or_)

    def _fix(self, sweep: Sweep) -> None:
        for term in sweep.fixed:
            self._value(term, self._fixed)

    def _sweep(self, sweep: Sweep, start: Number, stop: Number) -> dict[Term, Value]:
        """Runs a sweep between two columns, and returns its reductions."""
        chunks = dict(zip((*sweep.products, *sweep.consumers), self._chunks, strict=False))
        with statements.scope():
            totals = {x: Variable(self._start(x)) for x in sweep.reductions}
            with loop(start, stop, choices.CHAIN_CHUNK) as first:
                count = values.minimum(stop - first, choices.CHAIN_CHUNK)
                for dot in sweep.products:
                    self._multiply(dot, chunks[dot], first, count)
                # A sum of the chunks' sums loses less than a sum of all terms would.
                partial = {x: Variable(self._start(x)) for x in sweep.reductions}
                with loop(0, count) as place:
                    self._step(sweep, chunks, partial, first, place)
                for reduce, total in totals.items():
                    total.value = _combine(reduce, total.value, partial[reduce].value)
                for dot in sweep.consumers:
                    self._consume(dot, chunks[dot], first, count)
            return {x: dtypes.rounded(total.value, x.dtype) for x, total in totals.items()}

    def _step(
        self,
        sweep: Sweep,
        chunks: Mapping[Dot, Array],
        totals: Mapping[Reduce, Variable],
        first: Value,
        place: Value,
    ) -> None:
        """Computes one column, which lies at `place` in the chunk that begins at `first`."""
        block, column, known = self._plan.block, first + place, dict(self._fixed)
        in_chunk, in_slot = Lanes(place * block, block), Lanes(column * block, block)
        known |= {dot: chunks[dot][in_chunk] for dot in sweep.products}
        for term, slot in sweep.loaded.items():
            known[term] = values.convert(self._slots[slot][in_slot], dtypes.computed_as(term.dtype))
        for reduce, total in totals.items():
            element = self._value(sweeps.matrix_of(reduce), known, column)
            total.value = _combine(reduce, total.value, element)
        for dot in sweep.consumers:
            chunks[dot][in_chunk] = self._value(sweeps.matrix_of(dot), known, column)
        for reduce in sweep.outputs:
            self._results[reduce][in_slot] = self._value(sweeps.matrix_of(reduce), known, column)
        for term, slot in sweep.stored.items():
            self._slots[slot][in_slot] = values.convert(known[term], self._plan.dtype)

    def _start(self, reduce: Reduce) -> Value:
        return values.filled(reduce.start, dtypes.computed_as(reduce.dtype), self._plan.block)

    def _value(self, root: Term, known: dict[Term, Value], column: Number = 0) -> Value:
        for term in terms.walk([root], known.__contains__):
            if term not in known:
                known[term] = self._compute(term, [known[x] for x in term.operands], column)
        return known[root]

    def _compute(self, term: Term, operands: Sequence[Value], column: Number) -> Number:
        plan, index = self._plan, self._index | {self._plan.column: column}
        match term:
            case Constant(dtype, _, number):
                return values.constant(number, dtypes.computed_as(dtype))
            case Iota(dtype, axes):
                first = values.constant(indices.ravel([index[x] for x in axes], sizes(axes)))
                numbers = values.convert(first, _INT32)
                if plan.row in axes:
                    step = values.constant(math.prod(sizes(axes[axes.index(plan.row) + 1 :])))
                    numbers += values.counting(plan.block, _INT32) * values.convert(step, _INT32)
                return dtypes.converted(numbers, dtype)
            case Map(dtype, _, _, name):
                function = elementwise.function(name, term.operands[0].dtype, dtype)
                assert function
                return function(*operands)
        array, (strides, is_blocked) = self._given[term]
        start = _offset(index, strides)
        if is_blocked:
            return array[Lanes(start, plan.block)]
        if plan.row not in term.axes:
            return array[start]
        return array.load(Lanes(start, plan.block, step=strides[plan.row]), self._real)

    def _operand(self, dot: Dot, along: Axis, column: Number = 0) -> "_Matrix":
        """A matmul's given operand that has this axis, from the block's row or a column on."""
        term = next(x for x in dot.operands if isinstance(x, Given) and along in x.axes)
        array, (strides, _) = self._given[term]
        start = _offset(self._index | {self._plan.column: column}, strides)
        return _Matrix(_moved(array, start), strides[along], self._plan.width(term))

    def _transpose(self, source: "_Matrix", target: Array) -> None:
        """Copies the block's rows of an operand so that they lie across vectors."""
        lanes, block = self._plan.tiles.lanes, self._plan.block
        with loop(0, block, lanes) as first, loop(0, source.width, lanes) as step:
            mask = None
            if source.width % lanes:
                mask = values.counting(lanes, _INT32) < values.convert(source.width - step, _INT32)
            rows = _following(first, lanes, None if self._real is None else self._count)
            square = [source.array.load(Lanes(x * source.stride + step, lanes), mask) for x in rows]
            for number, vector in enumerate(shuffles.transposed_square(square)):
                target[Lanes((step + number) * block + first, lanes)] = vector

    def _multiply(self, dot: Dot, chunk: Array, first: Value, count: Value) -> None:
        plan, other = self._plan, self._operand(dot, self._plan.column, first)
        spans, height = (
            indices.split(Lanes(0, plan.block), plan.tiles.lanes),
            self._height(plan.block),
        )
        is_ragged = polynomials.divisor(plan.column.size) % height
        with loop(0, count, height) as top:
            columns = _following(top, height, count if is_ragged else None)
            tile = [[Variable(chunk.zero(plan.tiles.lanes)) for _ in spans] for _ in columns]
            with loop(0, other.width) as step:
                vectors = [self._transposed[dot][span + step * plan.block] for span in spans]
                accumulate(tile, (other.array[x * other.stride + step] for x in columns), vectors)
            for number, totals in enumerate(tile):
                for span, total in zip(spans, totals, strict=True):
                    chunk[span + (top + number) * plan.block] = total.value

    def _consume(self, dot: Dot, chunk: Array, first: Value, count: Value) -> None:
        """Adds a chunk's part of a matmul to its result."""
        plan, result = self._plan, self._results[dot]
        if plan.sums_rows(dot):
            other, result = self._operand(dot, plan.row), _moved(result, first * plan.width(dot))
            axis, outputs, depth, strides = plan.column, count, self._count, (plan.block, 1)
        else:
            other = self._operand(dot, plan.column, first)
            axis, outputs, depth, strides = plan.row, self._count, count, (1, plan.block)
        for panel in indices.cover(other.width, plan.tiles.panel):
            spans, height = (
                indices.split(panel, plan.tiles.lanes),
                self._height(indices.lane_count(panel)),
            )
            is_ragged = polynomials.divisor(axis.size) % height
            with loop(0, outputs, height) as top:
                rows = _following(top, height)
                tile = [[Variable(chunk.zero(indices.lane_count(x))) for x in spans] for _ in rows]
                with loop(0, depth) as step:
                    vectors = [other.array[span + step * other.stride] for span in spans]
                    elements = (chunk[row * strides[0] + step * strides[1]] for row in rows)
                    accumulate(tile, elements, vectors)
                for row, totals in zip(rows, tile, strict=True):
                    with when(row < outputs) if is_ragged else contextlib.nullcontext():
                        for span, total in zip(spans, totals, strict=True):
                            result[span + row * other.width] += total.value

    def _height(self, width: int) -> int:
        """The rows of a tile: a power of two, so that tiles fill a block and a chunk."""
        most = min(self._plan.tiles.narrowed(width).rows, self._plan.block, _GRAIN)
        return math.gcd(1 << most.bit_length() - 1, self._plan.block)


class _Matrix(NamedTuple):
    array: Array
    stride: Number
    width: int


def _following(first: Value, count: int, limit: Number | None = None) -> list[Value]:
    """Adjacent indices. Those from `limit` on stand for the last before it."""
    found = [first + number for number in range(count)]
    return found if limit is None else [values.minimum(x, limit - 1) for x in found]


def _combine(reduce: Reduce, total: Value, element: Value) -> Number:
    held = dtypes.computed_as(reduce.dtype)
    function = elementwise.function(reduce.combiner, held, held)
    assert function
    return function(total, element)


def _clear(array: Array, rows: Number, width: int, lanes: int) -> None:
    with loop(0, rows) as row:
        for span in indices.cover(width, lanes):
            array[span + row * width] = 0


def _offset(index: Mapping[Axis, Number], strides: Mapping[Axis, Number]) -> Number:
    return sum(index[axis] * values.extent(stride) for axis, stride in strides.items())


def _moved(array: Array, offset: Number) -> Array:
    return dataclasses.replace(array, offset=values.extent(offset) + values.extent(array.offset))
