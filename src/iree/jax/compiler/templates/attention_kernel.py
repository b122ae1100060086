"""The kernel of attention, which holds the scores of only a few queries and keys at a time.

It is FlashAttention's method: each query keeps its largest score and its sum of weights so far,
and its result is rescaled when the largest grows. `attention_scores` has the two ways in which a
block of scores is computed.
"""

import abc
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import dtypes, indices, shuffles, statements, values
from iree.jax.compiler.kernels.functions.exponentials import exp_of_negative
from iree.jax.compiler.kernels.indices import Index
from iree.jax.compiler.kernels.statements import Array, Variable, loop, when
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.machines import Tiles
from iree.jax.compiler.templates.matmul_kernel import accumulate

LONGEST_HEAD = 256
# A block of queries must fit the stack beside its scores.
_MOST_QUERIES, _QUERY_ELEMENTS = 32, 2**12
_KEYS, _KEYS_OF_LONG_HEADS = 128, 96
# A score that lies so far below the largest has the weight 0 in float32.
_NEGLIGIBLE = 110
_FLOAT32 = np.dtype(np.float32)


class Strides(NamedTuple):
    """An axis, and its stride in each array."""

    size: Size
    query: Size = 0
    key: Size = 0
    value: Size = 0
    result: Size = 0


@dataclass(frozen=True)
class Plan:
    """The axes and tiles of one attention, in which all `queries` share their keys and values.

    Scores are summed over `depth`. Each step of the softmax is rounded to `softmax_dtype`, and its
    result to `weight_dtype`.
    """

    tiles: Tiles
    batch: tuple[Strides, ...]
    queries: tuple[Strides, ...]
    keys: Strides
    depth: Strides
    columns: Strides
    softmax_dtype: np.dtype[Any]
    weight_dtype: np.dtype[Any]

    @property
    def rounds_weights(self) -> bool:
        return self.weight_dtype != _FLOAT32

    @property
    def query_count(self) -> Size:
        return math.prod(axis.size for axis in self.queries)

    @property
    def has_few_queries(self) -> bool:
        return isinstance(self.query_count, int) and self.query_count < choices.MANY_QUERIES

    @property
    def block(self) -> int:
        """The queries of a workgroup."""
        if self.has_few_queries:
            return int(self.query_count)
        fitting = _QUERY_ELEMENTS // self.depth.size
        most = min(fitting, _MOST_QUERIES, self.tiles.panel, polynomials.typical(self.query_count))
        return int(max(most // self.tiles.lanes, 1) * self.tiles.lanes)

    @property
    def key_block(self) -> int:
        leaves_room = self.depth.size * self.block < _QUERY_ELEMENTS * 3 / 4
        return _KEYS if leaves_room else _KEYS_OF_LONG_HEADS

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
    """The kernel's operands and its result, as flat arrays."""

    query: Array
    key: Array
    value: Array
    result: Array


class Writer(abc.ABC):
    """Writes the attention kernel's body. A subclass decides along which axis vectors lie.

    `score` turns a product into its score. An index has the batch, the queries and the key. A block
    of keys is given by its `start` and `count`. Places in it, and queries, count from 0.
    """

    def __init__(self, plan: Plan, memory: Memory, score: Callable[[Index, Value], Value]) -> None:
        self._plan, self._memory, self._score = plan, memory, score
        item = statements.workgroup() // plan.blocks
        self._batch = indices.unravel(item, [axis.size for axis in plan.batch])
        self._first = statements.workgroup() % plan.blocks * plan.block
        self._count = values.minimum(plan.query_count - self._first, plan.block)
        heights = plan.depth.size, plan.key_block, 1, 1, 1
        self._queries, self._scores, self._top, self._total, self._rescale = (
            dtypes.on_stack(_FLOAT32, height * plan.block) for height in heights
        )
        self._is_last = values.constant(True, values.BOOL)

    @abc.abstractmethod
    def _place(self, row: Number, height: int, query: Number) -> Number:
        """Where on the stack a query's element or score number `row` lies, of `height` in all."""

    @abc.abstractmethod
    def _sees_any(self, mask: Mask, start: Value, count: Value) -> Number: ...

    @abc.abstractmethod
    def _multiply_keys(self, start: Value, count: Value) -> None:
        """Stores the products in place of the scores."""

    @abc.abstractmethod
    def _weigh(self, start: Value, count: Value) -> None:
        """Turns the products into powers, with `_raise_top`, `_power` and `_add_to_total`."""

    @abc.abstractmethod
    def _places(self, count: Value) -> Iterator[tuple[Number, Number]]:
        """Covers the scores, and gives the queries that are at each place."""

    def write(self, mask: Mask | None) -> None:
        self._begin()
        with contextlib.ExitStack() as stack:
            if self._plan.rounds_weights:
                # Only a second sweep over the keys knows the sum, and can round as JAX does.
                self._is_last = stack.enter_context(loop(0, 2)) == 1
            start, count = stack.enter_context(self._blocks_of_keys(mask))
            with when(self._lacks_powers(count)):
                self._multiply_keys(start, count)
                self._weigh(start, count)
            with when(self._is_last):
                if self._plan.rounds_weights:
                    self._normalize(count)
                for columns in indices.cover(self._plan.columns.size, self._plan.tiles.panel):
                    self._add_values(columns, start, count)
        if not self._plan.rounds_weights:
            for query, place in self._results():
                self._memory.result[place,] /= self._total[query]

    def _begin(self) -> None:
        plan, depth = self._plan, self._plan.depth
        # Without keys, the result is 0.
        total = values.convert(values.constant(plan.keys.size) == 0, self._total.dtype)
        with loop(0, plan.block) as query:
            start = self._offset("query", query)
            for steps in indices.cover(
                depth.size, min(plan.tiles.lanes, choices.QUERY_ELEMENTS_AT_ONCE)
            ):
                elements = self._memory.query[steps * depth.query + start,]
                self._queries[self._place(steps, depth.size, query),] = elements
            self._top[query], self._total[query] = -np.inf, total
        for _, place in self._results():
            self._memory.result[place,] = 0

    @contextlib.contextmanager
    def _blocks_of_keys(self, mask: Mask | None) -> Iterator[tuple[Value, Value]]:
        """Loops over the blocks of keys, and gives the start and the count of each.

        Blocks that a mask hides come last, and only if some query has seen nothing larger.
        """
        with contextlib.ExitStack() as stack:
            if mask:
                takes_visible = stack.enter_context(loop(0, 2)) == 0
                stack.enter_context(when(takes_visible | self._may_count(mask.hidden)))
            start = stack.enter_context(loop(0, self._plan.keys.size, self._plan.key_block))
            count = values.minimum(self._plan.keys.size - start, self._plan.key_block)
            if mask:
                stack.enter_context(when(self._is_visible(mask, start, count) == takes_visible))
            yield start, count

    def _is_visible(self, mask: Mask, start: Value, count: Value) -> Number:
        """Whether any query sees a key of a block.

        Its first few keys are tried first, since they mostly settle it.
        """
        with statements.scope():
            seen = Variable(False)
            with loop(0, 2) as attempt, when(~seen.value):
                few = values.minimum(count, self._plan.tiles.lanes)
                seen.value = self._sees_any(mask, start, values.where(attempt == 0, few, count))
            return seen.value

    def _lacks_powers(self, count: Value) -> Number:
        """Whether this sweep must compute a block's powers.

        If there is only one block, the second sweep finds those of the first still there.
        """
        if not self._plan.rounds_weights:
            return values.constant(True, values.BOOL)
        return ~self._is_last | (count < self._plan.keys.size)

    def _may_count(self, score: Value) -> Number:
        lowest = shuffles.across(self._top[Lanes.of(0, self._plan.block)], values.minimum)
        return ~(lowest - score >= _NEGLIGIBLE)

    def _raise_top(self, query: Number, top: Value) -> Value:
        """Records a query's new largest score, and returns what to subtract from its scores."""
        shift: Value = values.where(top == -np.inf, 0, top)
        self._rescale[query] = exp_of_negative(self._top[query] - shift)
        self._top[query] = top
        return shift

    def _power(self, score: Value, shift: Value) -> Value:
        rounded = functools.partial(dtypes.converted, dtype=self._plan.softmax_dtype)
        return rounded(exp_of_negative(rounded(score - shift)))

    def _add_to_total(self, query: Number, powers: Value) -> None:
        with when(~self._is_last) if self._plan.rounds_weights else contextlib.nullcontext():
            self._total[query] = self._total[query] * self._rescale[query] + powers

    def _normalize(self, count: Value) -> None:
        plan = self._plan
        for query, place in self._places(count):
            total = dtypes.converted(self._total[query], plan.softmax_dtype)
            self._scores[place] = dtypes.converted(self._scores[place] / total, plan.weight_dtype)

    def _add_values(self, columns: Number, start: Value, count: Value) -> None:
        plan, memory = self._plan, self._memory
        spans = indices.split(columns, plan.tiles.lanes)
        rows = min(plan.tiles.narrowed(indices.lane_count(columns)).rows, plan.block)
        with self._tiles(self._count, rows) as queries:
            widths = list(map(indices.lane_count, spans))
            tile = [[Variable(self._scores.zero(width)) for width in widths] for _ in queries]
            with loop(0, count) as key:
                row = self._offset("value") + (start + key) * plan.keys.value
                vectors = [memory.value[span * plan.columns.value + row,] for span in spans]
                weights = (self._scores[self._score_place(key, query)] for query in queries)
                accumulate(tile, weights, vectors)
            updated = []
            for query, totals in zip(queries, tile, strict=True):
                row, rescale = self._offset("result", query), self._rescale[query]
                for span, total in zip(spans, totals, strict=True):
                    place = span * plan.columns.result + row
                    updated.append((place, memory.result[place,] * rescale + total.value))
            # The last query may come more than once, so all are read before any is written.
            for place, total in updated:
                memory.result[place,] = total

    def _score_place(self, key: Number, query: Number) -> Number:
        return self._place(key, self._plan.key_block, query)

    @contextlib.contextmanager
    def _tiles(self, count: Value, rows: int) -> Iterator[list[Value]]:
        with loop(0, count, rows) as first:
            yield [values.minimum(first + row, count - 1) for row in range(rows)]

    def _results(self) -> Iterator[tuple[Value, Number]]:
        with loop(0, self._count) as query:
            row = self._offset("result", query)
            for span in indices.cover(self._plan.columns.size, self._plan.tiles.lanes):
                yield query, span * self._plan.columns.result + row

    def _index(self, query: Number) -> Index:
        """The index of a query of this block. Places past the last query stand for that one."""
        plan = self._plan
        position = values.minimum(values.listed(query + self._first), plan.query_count - 1)
        return *self._batch, *indices.unravel(position, [axis.size for axis in plan.queries])

    def _offset(self, array: str, query: Number | None = None) -> Number:
        index = self._batch if query is None else self._index(query)
        axes = *self._plan.batch, *self._plan.queries
        return sum(i * getattr(axis, array) for i, axis in zip(index, axes, strict=False))
