"""The kernel of matmuls and convolutions. `float_matmul` and `integer_matmul` have its tiles.

It keeps a tile of accumulators in registers. Each step broadcasts one element of some rows of the
left operand, which may lie anywhere, against adjacent columns of the right one. A workgroup takes a
block of rows through a few strips of columns, so that a strip is reused while it is in the cache.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iree.jax.compiler import choices
from iree.jax.compiler.ir.polynomials import Size, ceil_divide, divisor, typical
from iree.jax.compiler.kernels import indices, shuffles, statements, values
from iree.jax.compiler.kernels.indices import Index
from iree.jax.compiler.kernels.statements import Array, Variable, loop, when
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.machines import Tiles
from iree.jax.compiler.templates.prefetching import Upcoming
from iree.jax.compiler.templates.views import Axis


@dataclass(frozen=True)
class Plan:
    """The sizes, strides and tiles of one matmul, whose result is [batch, rows, columns].

    The result is row-major, and the axes are those of the two operands. If the number of columns is
    dynamic, they fill whole panels.
    """

    tiles: Tiles
    columns: Size
    rows: tuple[Axis, ...]
    batch: tuple[tuple[Axis, ...], ...]
    depth: tuple[tuple[Axis, ...], ...]
    # Whether the kernel packs the right operand itself, once for all rows.
    is_staged: bool = False

    @property
    def row_count(self) -> Size:
        return math.prod(axis.size for axis in self.rows)

    @property
    def batch_size(self) -> Size:
        return math.prod(axis.size for axis in self.batch[0])

    @property
    def depth_size(self) -> Size:
        return math.prod(axis.size for axis in self.depth[0])

    @property
    def workgroups(self) -> Size:
        return self.batch_size * ceil_divide(self.row_count, self.block_rows) * self.column_blocks

    @property
    def tile_rows(self) -> int:
        return _evenly(
            self._expected_rows,
            self.tiles.narrowed(
                self.columns if isinstance(self.columns, int) else self.tiles.panel
            ).rows,
        )

    @property
    def short_tile_rows(self) -> int:
        """The rows of a shorter last tile, or zero if it saves too little to be worth its code."""
        rows, count = self.tile_rows, self.row_count
        if not isinstance(count, int):
            return rows // 2 if divisor(count) % rows else 0
        return count % rows if count % rows <= rows // 2 and count < choices.MANY_MATMUL_ROWS else 0

    @functools.cached_property
    def strip(self) -> int:
        """The number of columns that a tile spans.

        Few rows leave registers for several panels, and memory serves several streams faster.
        """
        if not isinstance(self.columns, int):
            return self.tiles.panel
        panels = _ceil(self.columns, self.tiles.panel)

        def time(count: int) -> float:
            rounds = _ceil(_ceil(panels, count), choices.MATMUL_THREADS)
            return float(rounds * count / choices.BANDWIDTH_OF_STREAMS[count * self.tiles.streams])

        most = min(
            self.tiles.rows // self.tile_rows,
            len(choices.BANDWIDTH_OF_STREAMS) // self.tiles.streams,
        )
        return self.tiles.panel * min(range(1, most + 1), key=time, default=1)

    @property
    def block_rows(self) -> int:
        if self.is_staged:
            return int(self.tile_rows * _ceil(self.row_count, self.tile_rows))
        most = max(
            choices.ROW_BLOCK_ELEMENTS // typical(self.depth_size), choices.FEWEST_BLOCK_ROWS
        )
        enough = max(
            choices.WORKGROUP_MULTIPLICATIONS // (typical(self.depth_size) * self.strip),
            2 * choices.FEWEST_BLOCK_ROWS,
        )
        tiles = _ceil(self._expected_rows, self.tile_rows)
        return self.tile_rows * _evenly(tiles, _ceil(min(most, enough), self.tile_rows))

    @property
    def block_strips(self) -> int:
        each = max(self.block_rows, choices.ROWS_PER_READ) * typical(self.depth_size) * self.strip
        return _evenly(
            _ceil(typical(self.columns), self.strip), _ceil(choices.WORKGROUP_MULTIPLICATIONS, each)
        )

    @property
    def column_blocks(self) -> Size:
        return ceil_divide(self.columns, self.strip * self.block_strips)

    @property
    def _expected_rows(self) -> int:
        if isinstance(self.row_count, int):
            return self.row_count
        return self.tiles.rows * choices.FEWEST_BLOCK_ROWS


# The accumulators for some rows, and for spans of the columns from a first one on.
Tile = Callable[[Sequence[Value], Number, Sequence[Lanes], Upcoming | None], list[list[Value]]]


class Stage(NamedTuple):
    """A tile that sums over a part of the depth. Where it `continues`, earlier ones have too."""

    tile: Tile
    continues: Value | None = None


# Gives the stages of a strip, from its first column and its width.
Stages = Callable[[Number, int], Iterable[Stage]]


def in_one_stage(tile: Tile) -> Stages:
    return lambda *_: [Stage(tile)]


@dataclass(frozen=True)
class Results:
    """The matrices that the kernel writes. `finish` turns `accumulators` into `result`."""

    accumulators: Array
    result: Array
    finish: Callable[[Index, Value], Value] | None


def write(plan: Plan, memory: Results, stages_of: Callable[[Value], Stages]) -> None:
    """Writes the kernel's body. `stages_of` gives the stages for an item of the batch."""
    rows = values.extent(plan.row_count)
    row_blocks, rest = _ceil(rows, plan.block_rows), statements.workgroup() // plan.column_blocks
    first_strip = statements.workgroup() % plan.column_blocks * plan.block_strips
    first_row = rest % row_blocks * plan.block_rows
    block = _Block(plan, memory, stages_of(rest // row_blocks), rest // row_blocks, first_row)
    ragged = plan.columns - (whole := plan.columns // plan.strip) * plan.strip
    # The epilogue has its own loop, or LLVM would hold its constants in the tile's registers.
    for write_strip in (block.multiply, block.finish) if memory.finish else (block.multiply,):
        if whole:
            with loop(first_strip, values.minimum(first_strip + plan.block_strips, whole)) as strip:
                write_strip(strip * plan.strip, plan.strip)
        if ragged:
            with when(first_strip + plan.block_strips > whole):
                write_strip(whole * plan.strip, ragged)


class _Block:
    def __init__(
        self, plan: Plan, memory: Results, stages: Stages, item: Value, first_row: Value
    ) -> None:
        self._plan, self._memory, self._stages, self._item = plan, memory, stages, item
        self._rows = values.extent(plan.row_count)
        self._first_row = first_row
        self._end_row = values.minimum(first_row + plan.block_rows, self._rows)

    def multiply(self, column: Number, width: int) -> None:
        memory, lanes = self._memory, self._plan.tiles.lanes
        spans = [Lanes(start, min(lanes, width - start)) for start in range(0, width, lanes)]
        for tile, continues in self._stages(column, width):
            for first, rows in self._tiles():
                found = tile(rows, column, spans, self._upcoming(column, first))
                places = [
                    (self._item * self._rows + row, x + column) for row in rows for x in spans
                ]
                totals = [total for row in found for total in row]
                if continues is not None:
                    # The last row may come more than once, so all are read before any is written.
                    earlier = [values.where(continues, memory.accumulators[x], 0) for x in places]
                    totals = list(map(operator.add, totals, earlier))
                for place, total in zip(places, totals, strict=True):
                    memory.accumulators[place] = total

    def _upcoming(self, column: Number, row: Value) -> Upcoming | None:
        """The strip that is worth prefetching, if a block has enough tiles to share that.

        It assumes that threads take workgroups in turn, so that each skips the others' strips.
        """
        plan, strip = self._plan, values.constant(column // self._plan.strip)
        if plan.block_rows <= 2 * plan.tile_rows:
            return None
        is_last = (strip + 1) % plan.block_strips == 0
        skipped = values.where(is_last, (choices.MATMUL_THREADS - 1) * plan.block_strips, 0)
        following = (strip + 1 + skipped) % (plan.column_blocks * plan.block_strips)
        tiles = _ceil(self._end_row - self._first_row, plan.tile_rows)
        return Upcoming(following, (row - self._first_row) // plan.tile_rows, tiles)

    def _tiles(self) -> Iterator[tuple[Value, list[Value]]]:
        """Loops over the block's tiles, and gives the first row and all rows of each.

        A tile that reaches past the end computes the last row more than once.
        """
        plan, end, short = self._plan, self._end_row, self._plan.short_tile_rows
        # Unless they are clamped, the rows need only one register for their addresses.
        fit = not divisor(plan.row_count - short) % plan.tile_rows

        def rows_from(first: Value, count: int) -> list[Value]:
            return [first + i if fit else values.minimum(first + i, end - 1) for i in range(count)]

        with loop(self._first_row, end - short, plan.tile_rows) as first:
            yield first, rows_from(first, plan.tile_rows)
        if short:
            rest = end % plan.tile_rows
            with when((rest > 0) & (rest <= short)):
                yield end - rest, rows_from(end - rest, short)

    def finish(self, column: Number, width: int) -> None:
        # Several vectors at once hide the latency of a long formula.
        memory, lanes = self._memory, self._plan.tiles.lanes * choices.EPILOGUE_VECTORS
        assert memory.finish is not None
        with loop(self._first_row, self._end_row) as row:
            row += self._item * self._rows
            for span in indices.cover(width, lanes):
                place = row, indices.moved(span, column, math.gcd(lanes, self._plan.strip))
                memory.result[place] = memory.finish(place, memory.accumulators[place])


def accumulate(
    tile: Sequence[Sequence[Variable]], elements: Iterable[Value], vectors: Sequence[Value]
) -> None:
    """Adds an outer product: an element for each row of the tile, and a vector for each column."""
    for totals, element in zip(tile, elements, strict=True):
        for total, vector in zip(totals, vectors, strict=True):
            total.value = values.multiply_add(element, vector, total.value)


def nibbles(read: Callable[[Lanes], Value], span: Lanes, panel: int, mask: int) -> Number:
    """The int4 weights of a span of a panel's columns, with their offset, in lanes of int32.

    `read` gives lanes whose bytes a column shares with the one that lies half a panel further.
    """
    half, start = panel // 2, span.start % panel
    if start < half < start + span.lanes:
        pairs = shuffles.shuffled(read(Lanes(0, half)), (i % half for i in range(span.lanes)))
        shift = values.where(
            values.counting(span.lanes, pairs.dtype) < half, 0, values.like(pairs, 4)
        )
        return values.apply("shift_right_logical", pairs, shift) & mask
    pairs = read(Lanes(start % half, span.lanes))
    if start >= half:
        pairs = values.apply("shift_right_logical", pairs, values.like(pairs, 4))
    return pairs & mask


def _ceil(a: Number, b: int) -> Number:
    return (a + (b - 1)) // b


def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal parts of `count` that are no larger than `most`."""
    return int(_ceil(count, _ceil(count, most)))
