"""The two ways in which the attention kernel computes a block of scores, and their weights."""

import operator
from collections.abc import Iterator

from iree.jax.compiler.kernels import indices, shuffles, statements, values
from iree.jax.compiler.kernels.statements import Variable, loop
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.templates.attention_kernel import Mask, Writer
from iree.jax.compiler.templates.matmul_kernel import accumulate


class AcrossQueries(Writer):
    """Lays vectors across the queries, as suits a prompt.

    Keys may lie anywhere in memory, and the softmax never combines lanes.
    """

    def _place(self, row: Number, height: int, query: Number) -> Number:
        return query + row * self._plan.block

    def _sees_any(self, mask: Mask, start: Value, count: Value) -> Number:
        with statements.scope():
            seen = Variable(values.filled(False, values.BOOL, self._plan.tiles.lanes))
            for span in self._spans():
                index = self._index(span)
                with loop(start, start + count) as key:
                    seen.value |= mask.is_visible((*index, key))
            return shuffles.across(seen.value, operator.or_)

    def _multiply_keys(self, start: Value, count: Value) -> None:
        plan, lanes = self._plan, self._plan.tiles.lanes
        spans = [Lanes(first, lanes) for first in range(0, plan.block, lanes)]
        with self._tiles(count, plan.tiles.narrowed(plan.block).rows) as keys:
            rows = [self._offset("key") + (start + key) * plan.keys.key for key in keys]
            tile = [[Variable(self._scores.zero(lanes)) for _ in spans] for _ in keys]
            with loop(0, plan.depth.size) as step:
                elements = (self._memory.key[row + step * plan.depth.key] for row in rows)
                vectors = [self._queries[self._place(step, plan.depth.size, x)] for x in spans]
                accumulate(tile, elements, vectors)
            for key, totals in zip(keys, tile, strict=True):
                for span, total in zip(spans, totals, strict=True):
                    self._scores[self._score_place(key, span)] = total.value

    def _weigh(self, start: Value, count: Value) -> None:
        for span in self._spans():
            index, top = self._index(span), Variable(self._top[span])
            with loop(0, count) as key:
                place = self._score_place(key, span)
                score = self._score((*index, start + key), self._scores[place])
                self._scores[place], top.value = score, _larger(score, top.value)
            shift, total = self._raise_top(span, top.value), Variable(self._scores.zero(span.lanes))
            with loop(0, count) as key:
                place = self._score_place(key, span)
                power = self._power(self._scores[place], shift)
                self._scores[place] = power
                total.value += power
            self._add_to_total(span, total.value)

    def _places(self, count: Value) -> Iterator[tuple[Number, Number]]:
        for span in self._spans():
            with loop(0, count) as key:
                yield span, self._score_place(key, span)

    def _spans(self) -> Iterator[Lanes]:
        with loop(0, self._count, self._plan.tiles.lanes) as first:
            yield Lanes(first, self._plan.tiles.lanes)


class AcrossKeys(Writer):
    """Lays vectors across the keys, as suits the few queries of a token that is decoded.

    Each key must lie in adjacent memory.
    """

    def _place(self, row: Number, height: int, query: Number) -> Number:
        return row + query * height

    def _sees_any(self, mask: Mask, start: Value, count: Value) -> Number:
        with statements.scope():
            seen = Variable(values.filled(False, values.BOOL, self._plan.tiles.lanes))
            with loop(0, self._count) as query:
                index = self._index(query)
                for keys in self._spans(count):
                    seen.value |= mask.is_visible((*index, keys + start))
            return shuffles.across(seen.value, operator.or_)

    def _multiply_keys(self, start: Value, count: Value) -> None:
        plan, depth = self._plan, self._plan.depth.size
        spans = indices.split(Lanes(0, depth), plan.tiles.lanes)
        with loop(0, count) as key:
            row = self._offset("key") + (start + key) * plan.keys.key
            vectors = [self._memory.key[span + row] for span in spans]
            for query in range(plan.block):
                sums: dict[int, Value] = {}
                for span, vector in zip(spans, vectors, strict=True):
                    product = vector * self._queries[self._place(span, depth, query)]
                    earlier = sums.get(product.lanes)
                    sums[product.lanes] = product if earlier is None else earlier + product
                first, *rest = (shuffles.across(x, operator.add) for x in sums.values())
                self._scores[self._score_place(key, query)] = sum(rest, first)
            # Values are read next, and a page holds too few for the CPU's own prefetcher.
            row = self._offset("value") + (start + key) * plan.keys.value
            for offset in range(0, plan.columns.size, self._memory.value.per_cache_line):
                self._memory.value.prefetch(row + offset)

    def _weigh(self, start: Value, count: Value) -> None:
        lanes = self._plan.tiles.lanes
        with loop(0, self._count) as query:
            index = self._index(query)
            top = Variable(values.like(self._scores.zero(lanes), self._top[query]))
            for keys in self._spans(count):
                place = self._score_place(keys, query)
                score = self._score((*index, keys + start), self._scores[place])
                self._scores[place], top.value = score, _larger(score, top.value)
            shift = self._raise_top(query, shuffles.across(top.value, _larger))
            totals = {width: Variable(self._scores.zero(width)) for width in (lanes, 1)}
            for keys in self._spans(count):
                place = self._score_place(keys, query)
                power = self._power(self._scores[place], shift)
                self._scores[place] = power
                totals[power.lanes].value += power
            whole = shuffles.across(totals[lanes].value, operator.add)
            self._add_to_total(query, whole + totals[1].value)

    def _places(self, count: Value) -> Iterator[tuple[Number, Number]]:
        with loop(0, self._count) as query:
            yield from ((query, self._score_place(keys, query)) for keys in self._spans(count))

    def _spans(self, count: Value) -> Iterator[Number]:
        """Covers a block's keys with vectors, and its last keys one at a time."""
        lanes = self._plan.tiles.lanes
        with loop(0, whole := count // lanes * lanes, lanes) as first:
            yield Lanes(first, lanes, lanes)
        if not isinstance(size := self._plan.keys.size, int) or size % lanes:
            with loop(whole, count) as key:
                yield key


def _larger(score: Value, top: Value) -> Number:
    """The larger of the two. A NaN score is passed over, and reaches the result by its weight."""
    return values.where(score > top, score, top)
