"""The kernel of attention, which holds the scores of only a few queries and keys at a time.

It is FlashAttention's method: each query keeps its largest score and its sum of weights so far,
and its result is rescaled when the largest grows. Vectors of scores lie across queries, so keys
may lie anywhere and the softmax never combines lanes.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iree.jax.compiler.cpu import indices
from iree.jax.compiler.cpu.buffers import Buffers
from iree.jax.compiler.cpu.indices import Index
from iree.jax.compiler.cpu.matmul_kernel import accumulate
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, loop, when
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.toolchain.machines import Tiles

_KEYS = 96
# A block of queries must fit the stack beside its scores.
_QUERY_ELEMENTS = 2**12
WIDEST_BLOCK, LONGEST_HEAD = 32, 256
# A score that lies so far below the largest has the weight 0 in float32.
_NEGLIGIBLE = 110


class Strides(NamedTuple):
    """An axis, and its stride in each array."""

    size: Size
    query: Size = 0
    key: Size = 0
    value: Size = 0
    result: Size = 0


@dataclass(frozen=True)
class Plan:
    """All `queries` share their keys and values. Scores are summed over `depth`."""

    tiles: Tiles
    batch: tuple[Strides, ...]
    queries: tuple[Strides, ...]
    keys: Strides
    depth: Strides
    columns: Strides

    @property
    def query_count(self) -> Size:
        return math.prod(axis.size for axis in self.queries)

    @property
    def block(self) -> int:
        """The queries of a workgroup."""
        most = min(_QUERY_ELEMENTS // self.depth.size, polynomials.typical(self.query_count))
        lanes = self.tiles.lanes
        return int(min(self.tiles.panel, max(most // lanes, 1) * lanes))

    @property
    def blocks(self) -> Size:
        return polynomials.ceil_divide(self.query_count, self.block)

    @property
    def workgroups(self) -> Size:
        return math.prod(axis.size for axis in self.batch) * self.blocks


class Mask(NamedTuple):
    """Where `is_visible` is false, the score is `hidden`."""

    is_visible: Callable[[Index], Value]
    hidden: Value


class Memory(NamedTuple):
    """Flat arrays."""

    query: Array
    key: Array
    value: Array
    result: Array


class Writer:
    """`score` turns a product into its score. An index has the batch, the queries and the key."""

    def __init__(self, plan: Plan, memory: Memory, score: Callable[[Index, Value], Value]) -> None:
        self._plan, self._memory, self._score = plan, memory, score
        item = statements.workgroup() // plan.blocks
        self._batch = indices.unravel(item, [axis.size for axis in plan.batch])
        self._first = statements.workgroup() % plan.blocks * plan.block
        self._count = values.minimum(plan.query_count - self._first, plan.block)
        buffers, heights = Buffers(), (plan.depth.size, _KEYS, 3)
        queries, scores, running = (
            buffers.on_stack(np.dtype(np.float32), (height, plan.block)) for height in heights
        )
        assert queries and scores and running
        self._queries, self._scores = queries, scores
        self._top, self._total, self._rescale = (running[row] for row in range(3))

    def write(self, mask: Mask | None) -> None:
        self._begin()
        with self._blocks_of_keys(mask) as (start, count):
            self._multiply_keys(start, count)
            for span in self._spans():
                self._weigh(span, start, count)
            for columns in indices.cover(self._plan.columns.size, self._plan.tiles.panel):
                self._add_values(columns, start, count)
        for query, place in self._results():
            self._memory.result[place,] /= self._total[query]

    def _begin(self) -> None:
        plan = self._plan
        # Without keys, the result is 0.
        total = values.convert(values.constant(plan.keys.size) == 0, self._total.dtype)
        with loop(0, plan.block) as query:
            start = self._offset("query", query)
            with loop(0, plan.depth.size) as step:
                self._queries[step, query] = self._memory.query[start + step * plan.depth.query]
            self._top[query], self._total[query] = -np.inf, total
        for _, place in self._results():
            self._memory.result[place,] = 0

    @contextlib.contextmanager
    def _blocks_of_keys(self, mask: Mask | None) -> Iterator[tuple[Value, Value]]:
        """Blocks that a mask hides come last, and only if some query has seen nothing larger."""
        with contextlib.ExitStack() as stack:
            if mask:
                takes_visible = stack.enter_context(loop(0, 2)) == 0
                stack.enter_context(when(takes_visible | self._may_count(mask.hidden)))
            start = stack.enter_context(loop(0, self._plan.keys.size, _KEYS))
            count = values.minimum(self._plan.keys.size - start, _KEYS)
            if mask:
                stack.enter_context(when(self._sees_any(mask, start, count) == takes_visible))
            yield start, count

    def _may_count(self, score: Value) -> Number:
        lowest = values.across(self._top[Lanes(0, self._plan.block)], values.minimum)
        return ~(lowest - score >= _NEGLIGIBLE)

    def _sees_any(self, mask: Mask, start: Value, count: Value) -> Number:
        with statements.scope():
            seen = Variable(values.filled(False, values.BOOL, self._plan.tiles.lanes))
            for span in self._spans():
                index = self._index(span)
                with loop(start, start + count) as key:
                    seen.value |= mask.is_visible((*index, key))
            return values.across(seen.value, operator.or_)

    def _multiply_keys(self, start: Value, count: Value) -> None:
        plan, lanes = self._plan, self._plan.tiles.lanes
        spans = [Lanes(first, lanes) for first in range(0, plan.block, lanes)]
        with self._tiles(count) as keys:
            rows = [self._offset("key") + (start + key) * plan.keys.key for key in keys]
            tile = [[Variable(self._scores.zero(lanes)) for _ in spans] for _ in keys]
            with loop(0, plan.depth.size) as step:
                elements = (self._memory.key[row + step * plan.depth.key] for row in rows)
                accumulate(tile, elements, [self._queries[step, span] for span in spans])
            for key, totals in zip(keys, tile, strict=True):
                for span, total in zip(spans, totals, strict=True):
                    self._scores[key, span] = total.value

    def _weigh(self, span: Lanes, start: Value, count: Value) -> None:
        """Turns products into weights."""
        index, before = self._index(span), self._top[span]
        top = Variable(before)
        with loop(0, count) as key:
            score = self._score((*index, start + key), self._scores[key, span])
            self._scores[key, span] = score
            top.value = values.where(score > top.value, score, top.value)
        self._top[span] = top.value
        shift = values.where(top.value == -np.inf, 0, top.value)
        self._rescale[span] = rescale = values.apply("exp", before - shift)
        total = Variable(self._scores.zero(span.lanes))
        with loop(0, count) as key:
            self._scores[key, span] = weight = values.apply("exp", self._scores[key, span] - shift)
            total.value += weight
        self._total[span] = self._total[span] * rescale + total.value

    def _add_values(self, columns: Number, start: Value, count: Value) -> None:
        plan, memory = self._plan, self._memory
        spans = indices.split(columns, plan.tiles.lanes)
        with self._tiles(self._count) as queries:
            widths = list(map(indices.lane_count, spans))
            tile = [[Variable(self._scores.zero(width)) for width in widths] for _ in queries]
            with loop(0, count) as key:
                row = self._offset("value") + (start + key) * plan.keys.value
                vectors = [memory.value[span * plan.columns.value + row,] for span in spans]
                accumulate(tile, (self._scores[key, query] for query in queries), vectors)
            updated = []
            for query, totals in zip(queries, tile, strict=True):
                row, rescale = self._offset("result", query), self._rescale[query]
                for span, total in zip(spans, totals, strict=True):
                    place = span * plan.columns.result + row
                    updated.append((place, memory.result[place,] * rescale + total.value))
            # The last query may come more than once, so all are read before any is written.
            for place, total in updated:
                memory.result[place,] = total

    @contextlib.contextmanager
    def _tiles(self, count: Value) -> Iterator[list[Value]]:
        rows = self._plan.tiles.rows
        with loop(0, count, rows) as first:
            yield [values.minimum(first + row, count - 1) for row in range(rows)]

    def _spans(self) -> Iterator[Lanes]:
        with loop(0, self._count, self._plan.tiles.lanes) as first:
            yield Lanes(first, self._plan.tiles.lanes)

    def _results(self) -> Iterator[tuple[Value, Number]]:
        with loop(0, self._count) as query:
            row = self._offset("result", query)
            for span in indices.cover(self._plan.columns.size, self._plan.tiles.lanes):
                yield query, span * self._plan.columns.result + row

    def _index(self, query: Number) -> Index:
        """Places past the last query stand for that one."""
        plan = self._plan
        position = values.minimum(values.listed(query + self._first), plan.query_count - 1)
        return *self._batch, *indices.unravel(position, [axis.size for axis in plan.queries])

    def _offset(self, array: str, query: Number | None = None) -> Number:
        index = self._batch if query is None else self._index(query)
        axes = *self._plan.batch, *self._plan.queries
        return sum(i * getattr(axis, array) for i, axis in zip(index, axes, strict=False))
