"""The tile of a matmul that is summed in its result's dtype, however its weights are stored."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from iree.jax.compiler.ir.polynomials import Size, ceil_divide
from iree.jax.compiler.kernels import indices, shuffles, statements, summation, values
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS, Array, Variable, loop
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.templates import views
from iree.jax.compiler.templates.matmul_kernel import Plan, accumulate, nibbles
from iree.jax.compiler.templates.prefetching import Prefetcher, Upcoming
from iree.jax.compiler.templates.quantizing import INT4_OFFSET
from iree.jax.compiler.templates.views import Axis

# The terms in a block of a sum. Between two blocks, the whole tile passes through memory.
BLOCK = 256


class Panels(NamedTuple):
    """How the right operand lies. Each step of a sum has `width` elements of a panel.

    With int4, that is half a panel's columns. Integers have a scale for each `group`.
    """

    stride: Size
    width: int
    group: int = 0
    # Whether they stay in the caches between calls, where looking ahead only costs time.
    are_cached: bool = False


class FloatTile:
    """Sums one tile of a matmul. Its arrays are flat, and are read as the dtype of the sum."""

    def __init__(self, plan: Plan, panels: Panels, arrays: Sequence[Array], item: Value) -> None:
        self._plan, self._panels, self._item = plan, panels, item
        self._elements, self._weights, *scales = arrays
        self._scales = scales[0] if scales else None
        self._left, self._right = (offset_of(item, axes) for axes in plan.batch)

    def __call__(
        self,
        rows: Sequence[Value],
        column: Number,
        spans: Sequence[Lanes],
        upcoming: Upcoming | None,
    ) -> list[list[Value]]:
        plan, (stride, width, _, are_cached) = self._plan, self._panels
        starts = [self._left + offset_of(row, plan.rows) for row in rows]
        tile = [[Variable(self._weights.zero(span.lanes)) for span in spans] for _ in rows]
        panel, paired = plan.tiles.packed_panel, self._count_paired(spans)
        firsts = [self._first(column, span, stride) + self._right for span in spans]
        prefetcher = Prefetcher(
            self._weights, stride, width, plan.tiles.streams, upcoming, self._right, are_cached
        )
        with self._summing(tile, column, spans) as (left, right, scales):
            prefetcher.step([first + right for first in firsts[:: panel // plan.tiles.lanes]])
            places = [(first + right, span) for first, span in zip(firsts, spans, strict=True)]
            vectors = [v for place in places[:paired:2] for v in self._read_alternate(*place)]
            vectors += [self._read(*place) for place in places[paired:]]
            if scales:
                vectors = [v * scale for v, scale in zip(vectors, scales, strict=True)]
            accumulate(tile, (self._elements[start + left] for start in starts), vectors)
        return [_interleaved([total.value for total in totals], paired) for totals in tile]

    def _count_paired(self, spans: Sequence[Lanes]) -> int:
        """How many of the first spans are read in twos, which halves the widening of bfloat16."""
        lanes, panel = self._plan.tiles.lanes, self._plan.tiles.packed_panel
        if self._weights.stored_dtype != BFLOAT16_BITS or panel % (2 * lanes):
            return 0
        return sum(span.lanes == lanes for span in spans) // 2 * 2

    def _read_alternate(self, first: Number, span: Lanes) -> list[Value]:
        """The even and the odd columns of this span and the next."""
        halves = dataclasses.replace(self._weights, dtype=BFLOAT16_BITS)
        place = Lanes(first + span.start % self._plan.tiles.packed_panel, 2 * span.lanes)
        words = values.reinterpreted(halves[place], np.dtype(np.uint32))
        return [values.bitcast(x, self._weights.dtype) for x in (words * 2**16, words & 0xFFFF0000)]

    def _read(self, first: Number, span: Lanes) -> Number:
        panel = self._plan.tiles.packed_panel
        if self._panels.width == panel:
            return self._weights[Lanes(first + span.start % panel, span.lanes)]
        pairs = dataclasses.replace(self._weights, dtype=np.dtype(np.int32))
        steps = nibbles(lambda lanes: pairs[lanes + first], span, panel, 0x0F) - INT4_OFFSET
        return values.convert(steps, self._weights.dtype)

    def _first(self, column: Number, span: Lanes, stride: Size) -> Number:
        """Where the panel of a span begins."""
        panel = self._plan.tiles.packed_panel
        return (column // panel + span.start // panel) * stride

    @contextlib.contextmanager
    def _summing(
        self, tile: Sequence[Sequence[Variable]], column: Number, spans: Sequence[Lanes]
    ) -> Iterator[tuple[Number, Number, list[Value]]]:
        """Loops over the summed axes. Gives the offsets in the operands, and the scales."""
        plan, group, panel = self._plan, self._panels.group, self._plan.tiles.packed_panel
        *outer, run = shape = [axis.size for axis in plan.depth[0]]
        if not self._scales:
            with summation.loops(shape, [x for row in tile for x in row], BLOCK) as index:
                yield offset_at(index, plan.depth[0]), offset_at(index, plan.depth[1]), []
            return
        # Blocks would gain nothing beside the error of quantised weights.
        with statements.loops(outer) as index, loop(0, run, group) as start:
            groups = views.row_major([*outer, ceil_divide(run, group)], panel)
            stride = groups[0].size * groups[0].stride
            first = self._item * ceil_divide(plan.columns, panel) * stride
            first += offset_at([*index, start // group], groups)
            starts = (first + self._first(column, x, stride) + x.start % panel for x in spans)
            scales = [self._scales[Lanes(n, x.lanes)] for n, x in zip(starts, spans, strict=True)]
            with loop(start, values.minimum(start + group, run)) as step:
                index.append(step)
                yield offset_at(index, plan.depth[0]), offset_at(index, plan.depth[1]), scales


def _interleaved(totals: list[Value], paired: int) -> list[Value]:
    """Puts the even and the odd columns of the first vectors back in their order."""
    for index in range(0, paired, 2):
        both, lanes = shuffles.joined(*totals[index : index + 2]), totals[index].lanes
        order = np.arange(2 * lanes).reshape(2, lanes).T.reshape(2, lanes)
        totals[index : index + 2] = (shuffles.shuffled(both, half) for half in order)
    return totals


def offset_of(position: Number, axes: Sequence[Axis]) -> Number:
    return offset_at(indices.unravel(position, [axis.size for axis in axes]), axes)


def offset_at(index: Sequence[Number], axes: Sequence[Axis]) -> Number:
    return sum(i * axis.stride for i, axis in zip(index, axes, strict=True))
