"""The code of a sort's kernels: one sorts blocks of rows, and one merges pairs of blocks."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from iree.jax.compiler.kernels import indices, shuffles, statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, each, loop, when, while_
from iree.jax.compiler.kernels.values import Number, Value, constant, maximum, minimum
from iree.jax.compiler.templates import sort_runs
from iree.jax.compiler.templates.sort_layout import Layout
from iree.jax.compiler.templates.sort_words import Encoding, Floats


class Sort(NamedTuple):
    layout: Layout
    encoding: Encoding


def sort_blocks(sort: Sort, given: Array, result: Array, sides: Array, tiles: Array) -> Value:
    """Sorts a workgroup's blocks. A whole row goes to `result`, and a part stays on side 0.

    Returns whether it has met ties that are out of order now.
    """
    layout, own = sort.layout, statements.workgroup()
    lanes, block, tile = layout.lanes, layout.block, tiles[own]
    sort_runs.fill(tile.reshape(1), layout.run * lanes, tile.shape[0] * lanes, lanes)
    merges, has_ties = _count_merges(layout.runs), Variable(False)

    def words(side: Number, number: Number) -> Array:
        return _part(sides[side, own], number * block, block)

    start = own * (layout.tasks * layout.blocks_of_task)
    stop = minimum(start + layout.tasks * layout.blocks_of_task, layout.rows * layout.blocks)
    with loop(start, stop, layout.blocks_of_task) as first:
        count = minimum(stop - first, layout.blocks_of_task)
        with loop(0, count) as i:
            has_ties.value |= _encode(sort, given, first + i, words(merges % 2, i))
        alternate = None if layout.runs == 1 else merges > 0
        with loop(0, count * layout.runs, lanes) as run:
            runs = _part(words(merges % 2, 0), run * layout.run, lanes, layout.run)
            sort_runs.sort_runs(runs, tile, layout.radix, alternate)
        with loop(0, count) as i:
            if layout.runs != 1:
                is_odd = (first + i) % layout.blocks % 2 == 1
                with loop(0, merges) as level:
                    side = (merges - level) % 2
                    is_falling = is_odd & (level == merges - 1)
                    _merge_runs(layout, words(side, i), words(1 - side, i), level, is_falling)
            if not isinstance(layout.blocks, int) or layout.blocks == 1:
                with when(constant(layout.blocks) == 1):
                    _decode(sort, words(0, i), result, first + i)
    found: Value = has_ties.value
    return found


def merge_blocks(sort: Sort, result: Array, sides: Array, level: Value) -> None:
    """Merges pairs of runs of `2**level` blocks. Each workgroup finds the words of one block."""
    layout, own = sort.layout, statements.workgroup()
    block, blocks = layout.block, _doubled(2, level)
    hill, target = (
        _part(sides[side % 2, own - own % blocks], 0, blocks * block) for side in (level, level + 1)
    )
    rank, is_falling = own % blocks * block, own % layout.blocks // blocks % 2 == 1
    sort_runs.merge_part(hill, target, layout.lanes, is_falling, rank, rank + block)
    with when(blocks == layout.blocks):
        _decode(sort, _part(target, rank, block), result, own)


def _merge_runs(
    layout: Layout, source: Array, target: Array, level: Value, is_falling: Value
) -> None:
    """Merges each pair of a block's runs. `is_falling` says how the first result runs."""
    length = _doubled(2 * layout.run, level)
    with statements.scope():
        falls = Variable(is_falling)
        with loop(0, layout.block, length) as start:
            count = minimum(length, layout.block - start)
            hill, merged = (_part(words, start, count) for words in (source, target))
            sort_runs.merge(hill, merged, layout.lanes, falls.value)
            falls.value = ~falls.value


def _encode(sort: Sort, given: Array, number: Value, words: Array) -> Number:
    """Fills the words of the block with this number. Returns whether it has odd ties."""
    (layout, encoding), (row, start, count) = sort, _locate(sort.layout, number)
    sort_runs.fill(words, count // layout.lanes * layout.lanes, layout.block, layout.lanes)
    with statements.scope():
        has_ties = Variable(False)
        for place in _cover(count, layout.lanes):
            x = given[row, place + start]
            words[place,] = encoding.encode(x, place + start)
            if isinstance(encoding, Floats):
                has_ties.value |= shuffles.any_lane(encoding.is_odd_tie(x))
    return has_ties.value


def _decode(sort: Sort, words: Array, result: Array, number: Value) -> None:
    row, start, count = _locate(sort.layout, number)
    for place in _cover(count, sort.layout.lanes):
        result[row, place + start] = sort.encoding.decode(words[place,])


def _cover(count: Number, lanes: int) -> Iterator[Number]:
    return indices.cover(count, lanes) if isinstance(count, int) else each(0, count, (lanes,))


def _locate(layout: Layout, number: Value) -> tuple[Number, Number, Number]:
    """A block's row, the position of its first element there, and how many elements it has."""
    if layout.blocks == 1:
        return number, 0, values.extent(layout.length)
    start = number % layout.blocks * layout.block
    return number // layout.blocks, start, maximum(minimum(layout.length - start, layout.block), 0)


def _count_merges(runs: Number) -> Number:
    with statements.scope():
        count = Variable(0)
        with while_(lambda: _doubled(1, count.value) < runs):
            count.value += 1
    return count.value


def _doubled(number: Number, times: Value) -> Value:
    return values.apply("shift_left", constant(number), times)


def _part(words: Array, start: Number, *shape: Number) -> Array:
    return dataclasses.replace(words, shape=shape, offset=words.offset + start)
