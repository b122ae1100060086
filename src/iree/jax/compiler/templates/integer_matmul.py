"""Matmuls and convolutions of quantised weights and activations, which are summed in integers.

Each group of a row gets a scale when the row is quantised, as each group of a weight has one.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import indices, shuffles, statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, loop
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.machines import Tiles
from iree.jax.compiler.templates import activations, arranging, dot_products, matmul_call, views
from iree.jax.compiler.templates.dot_products import WORD, DotProduct, interleave
from iree.jax.compiler.templates.float_matmul import offset_at, offset_of
from iree.jax.compiler.templates.matmul_call import Epilogue
from iree.jax.compiler.templates.matmul_kernel import Plan, Stages, in_one_stage, nibbles
from iree.jax.compiler.templates.matmul_operands import Operand, in_memory_order
from iree.jax.compiler.templates.packing import Weights
from iree.jax.compiler.templates.prefetching import Prefetcher, Upcoming
from iree.jax.compiler.templates.quantizing import INT8
from iree.jax.compiler.templates.quantizing import SHORT_GROUP as GROUP
from iree.jax.compiler.templates.views import Axis
from iree.jax.compiler.unit import Unit

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_FEWEST_ACCUMULATORS, _STEPS = 8, GROUP // WORD
# The number of each step through a group, and its weights for each span.
_Steps = Iterator[tuple[Number, list[Value]]]


def takes(left: Operand) -> bool:
    """Whether a matmul of this operand and a quantised weight gains from integers."""
    if left.size(left.batch) != 1:
        return False
    if not left.is_windows:
        return True
    channels = left.shape(left.depth)[-1]
    return bool(channels >= choices.LEAST_FILLED_GROUPS * GROUP * math.ceil(channels / GROUP))


def multiply(
    unit: Unit, weights: Weights, tiles: Tiles, left: Operand, right: Operand, epilogue: Epilogue
) -> ir.Operation:
    """Inserts the kernels that quantise `left` and multiply it by a weight. Returns the second."""
    weight, tiles = weights.find(right.view.base), _tiles_for(tiles)
    assert weight and unit.machine
    features, dtype = unit.machine.features, weights.dtype_for(weight)
    dot = dot_products.choose(features, tiles.lanes, dtype, left.is_unsigned)
    if not left.is_windows:
        left, right = in_memory_order(left, right)
    records = activations.quantize(left, dot, unit.kernels)
    layout = arranging.layout_of(right, tiles.packed_panel, records.run)
    panels, scales, _ = weights.pack(right.view, layout._replace(terms=WORD, offset=dot.offset))
    assert scales
    stacked = (arranging.in_stack(x, right.view.choices, []) for x in (panels, scales))
    one, along = (views.merged([]),) * 2, ((Axis(left.size(left.depth), 1),),) * 2
    plan = Plan(tiles, right.size(right.free), records.rows, one, along)

    def stages_of(arrays: Sequence[Array], _: Value) -> Stages:
        words, packed, steps = arrays
        dtype, shape = ops.dtype(records.array), (-1, dot.words + 2)
        operands = _Operands(
            dot,
            plan,
            records.groups,
            panels.type.shape[-1],
            weights.are_cached,
            dataclasses.replace(words, dtype=dtype, shape=shape),
            dataclasses.replace(packed, dtype=INT8),
            steps,
        )
        return in_one_stage(operands.tile)

    given, kind = [views.whole(records.array), *stacked], (dot, records.groups)
    return matmul_call.insert(unit.kernels, plan, given, stages_of, epilogue, kind)


def _tiles_for(tiles: Tiles) -> Tiles:
    """The tiles of an integer matmul, given those for float32.

    They are smaller, since each accumulator of a group needs another for the sum of the groups.
    """
    accumulators = max(tiles.rows * tiles.panel // tiles.lanes // 2, _FEWEST_ACCUMULATORS)
    panel = max(2 * tiles.lanes, tiles.weight_panel)
    return Tiles(tiles.lanes, panel, accumulators * tiles.lanes // panel, tiles.weight_panel)


@dataclass(frozen=True)
class _Operands:
    """The records of the activations, and a weight's flat panels with their scales.

    A sum runs through the records along `groups`. A panel is stored `width` columns wide, which for
    int4 is half of them.
    """

    dot: DotProduct
    plan: Plan
    groups: tuple[Axis, ...]
    width: int
    are_cached: bool
    records: Array
    weights: Array
    scales: Array

    def tile(
        self,
        rows: Sequence[Value],
        column: Number,
        spans: Sequence[Lanes],
        upcoming: Upcoming | None,
    ) -> Any:
        dot, tiles, shape = self.dot, self.plan.tiles, [axis.size for axis in self.groups]
        groups, panel = math.prod(shape), tiles.packed_panel
        firsts = [offset_of(row, self.plan.rows) for row in rows]
        panels = [column // panel + span.start // panel for span in spans]
        within = [Lanes(span.start % panel, dot.lanes) for span in spans]
        tile = [[Variable(self.scales.zero(dot.lanes)) for _ in spans] for _ in rows]
        stride, step, streams = groups * GROUP * self.width, self.width * WORD, tiles.streams
        prefetcher = Prefetcher(self.weights, stride, step, streams, upcoming, 0, self.are_cached)
        with statements.loops(shape) as index:
            starts = [number * groups + indices.ravel(index, shape) for number in panels]
            records = [self.records[first + offset_at(index, self.groups)] for first in firsts]
            sums = self._sum_group(records, self._steps(starts, within, prefetcher), len(spans))
            scales = [self.scales[x + n * panel] for x, n in zip(within, starts, strict=True)]
            for record, totals, found in zip(records, tile, sums, strict=True):
                own = values.bitcast(record[dot.words], _FLOAT32)
                for total, whole, scale in zip(totals, found, scales, strict=True):
                    exact = dot.finish(whole, record[dot.words + 1])
                    scaled = values.convert(exact, _FLOAT32) * scale
                    total.value = values.multiply_add(scaled, own, total.value)
        return [
            [shuffles.part(total.value, 0, x.lanes) for total, x in zip(totals, spans, strict=True)]
            for totals in tile
        ]

    def _steps(
        self, starts: Sequence[Value], within: Sequence[Lanes], prefetcher: Prefetcher
    ) -> _Steps:
        for step in self._step_numbers():
            firsts = [(start * _STEPS + step) * self.width * WORD for start in starts]
            prefetcher.step(firsts[:: self.plan.tiles.packed_panel // self.dot.lanes])
            yield (
                step,
                [self._read(first, span) for first, span in zip(firsts, within, strict=True)],
            )

    def _step_numbers(self) -> Iterator[Number]:
        """Loops over the steps through a group, unrolled wholly or in part.

        Unrolled, a step needs no arithmetic on addresses. But LLVM reorders a long run of plain
        additions, and then runs out of registers.
        """
        if self.dot.accumulates:
            yield from range(_STEPS)
            return
        with loop(0, _STEPS, choices.UNROLLED_INTEGER_STEPS) as first:
            yield from (first + step for step in range(choices.UNROLLED_INTEGER_STEPS))

    def _read(self, first: Number, span: Lanes) -> Number:
        def read(lanes: Lanes) -> Value:
            place = Lanes(first + lanes.start * WORD, lanes.lanes * WORD)
            return values.reinterpreted(self.weights[place], _INT32)

        panel = self.plan.tiles.packed_panel
        return read(span) if self.width == panel else nibbles(read, span, panel, 0x0F0F0F0F)

    def _sum_group(self, records: Sequence[Array], steps: _Steps, spans: int) -> list[list[Value]]:
        dot = self.dot
        sums = [[dot.start(record[dot.words + 1])] * spans for record in records]
        if dot.matrix and (count := len(records)) > 1:
            # An odd row is paired with itself.
            rows = [min(row, count - 1) for row in range(count + count % 2)]
            paired = [records[row] for row in rows], steps, [sums[row] for row in rows]
            return self._sum_matrices(*paired)[:count]
        totals = [list(map(Variable, row)) for row in sums]
        for step, vectors in steps:
            for part, operands in enumerate(zip(*map(dot.split, vectors), strict=True)):
                for record, row in zip(records, totals, strict=True):
                    word = record[step * dot.parts + part]
                    for total, weights in zip(row, operands, strict=True):
                        total.value = dot.add(total.value, weights, word)
        return [[total.value for total in row] for row in totals]

    def _sum_matrices(
        self, records: Sequence[Array], steps: _Steps, starts: list[list[Value]]
    ) -> list[list[Value]]:
        uppers = range(0, len(records), 2)
        sums = [list(map(interleave, starts[row], starts[row + 1])) for row in uppers]
        for (step, first), (_, second) in zip(steps, steps, strict=True):
            weights = list(zip(first, second, strict=True))
            for row, totals in zip(uppers, sums, strict=True):
                words = shuffles.joined(*(x[Lanes(step, 2)] for x in records[row : row + 2]))
                pairs = zip(totals, weights, strict=True)
                totals[:] = [self.dot.add_matrices(*pair, words) for pair in pairs]
        by_rows = ([interleave(*matrices) for matrices in totals] for totals in sums)
        return [list(row) for pairs in by_rows for row in zip(*pairs, strict=True)]
