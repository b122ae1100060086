"""Matmuls of quantised weights and activations, which are summed in integers.

Each group of a row gets a scale when the row is quantised, as each group of a weight has one.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import fingerprints, ops, polynomials
from iree.jax.compiler.kernels import calls, dtypes, indices, shuffles, statements, values
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.statements import Array, Variable, loop
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.machines import Tiles
from iree.jax.compiler.schedule import formulas
from iree.jax.compiler.schedule.formulas import Formulas
from iree.jax.compiler.templates.dot_products import WORD, DotProduct, interleave
from iree.jax.compiler.templates.matmul_kernel import nibbles
from iree.jax.compiler.templates.prefetching import Prefetcher, Upcoming
from iree.jax.compiler.templates.quantizing import SHORT_GROUP as GROUP

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_FEWEST_ACCUMULATORS, _STEPS = 8, GROUP // WORD
# The number of each step through a group, and its weights for each span.
_Steps = Iterator[tuple[Number, list[Value]]]


def tiles_for(tiles: Tiles) -> Tiles:
    """The tiles of an integer matmul, given those for float32.

    They are smaller, since each accumulator of a group needs another for the sum of the groups.
    """
    accumulators = max(tiles.rows * tiles.panel // tiles.lanes // 2, _FEWEST_ACCUMULATORS)
    panel = max(2 * tiles.lanes, tiles.weight_panel)
    return Tiles(tiles.lanes, panel, accumulators * tiles.lanes // panel, tiles.weight_panel)


def quantize(matrix: ir.Value, dot: DotProduct, kernels: KernelTable) -> ir.Value:
    """Inserts the kernel that quantises a matrix of activations, and returns its records.

    The record of each group of each row has its words, its scale, and the term that undoes the
    weights' offset.
    """
    (rows, depth), given = ops.shape(matrix), formulas.sources([matrix])
    groups, each = math.ceil(depth / GROUP), math.ceil(choices.QUANTIZED_PER_WORKGROUP / depth)
    shape = rows, groups, dot.words + 2
    type_ = ops.array_type(shape, ir.IntegerType.get_signless(32))

    def write() -> None:
        source, records = Formulas(given), dtypes.bind(_INT32, shape)
        first = statements.workgroup() * each
        with loop(first, values.minimum(first + each, rows)) as row:
            for span in indices.cover(depth, GROUP):
                found = values.filled(source.read(matrix, (row, span)), _FLOAT32, 2)
                # A short group repeats itself, and the weights there are zero.
                whole, scale = _in_steps(
                    shuffles.shuffled(found, np.array(dot.order) % found.lanes)
                )
                record = records[row, indices.start_of(span) // GROUP]
                words = values.reinterpreted(values.convert(whole, dot.dtype), _INT32)
                record[Lanes(0, dot.words)], record[dot.words] = (
                    words,
                    values.bitcast(scale, _INT32),
                )
                record[dot.words + 1] = shuffles.across(whole, operator.add) * -dot.offset

    traced, _ = kernels.trace(write, fingerprints.of([matrix], given), dot)
    label, workgroups = calls.label("quantize", [rows, depth]), polynomials.ceil_divide(rows, each)
    call = kernels.call(traced, label, given, [type_], workgroups)
    estimates.record(call, estimates.of_matmul(0, 3 * rows * depth))
    return call.result


def _in_steps(group: Value) -> tuple[Value, Number]:
    """Rounds a group to integers, and returns them with their scale.

    A NaN or an infinity gives a scale that makes the row's results NaN.
    """
    # Magnitudes are ordered as their bits are, with NaN above all.
    top = shuffles.across(values.bitcast(abs(group), _INT32), values.maximum)
    scale = values.maximum(values.bitcast(top, _FLOAT32) / 127, np.finfo(np.float32).tiny)
    steps = values.where(scale < np.inf, group * (1 / scale), 0)
    return values.convert(values.apply("round_half_even", steps), _INT32), scale


@dataclass(frozen=True)
class Operands:
    """What `quantize` has made, and a weight's flat panels with their scales.

    A panel is stored `width` columns wide, which for int4 is half of them.
    """

    dot: DotProduct
    tiles: Tiles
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
        dot, groups, panel = self.dot, self.records.shape[1], self.tiles.packed_panel
        panels = [column // panel + span.start // panel for span in spans]
        within = [Lanes(span.start % panel, dot.lanes) for span in spans]
        tile = [[Variable(self.scales.zero(dot.lanes)) for _ in spans] for _ in rows]
        stride, step, streams = groups * GROUP * self.width, self.width * WORD, self.tiles.streams
        prefetcher = Prefetcher(self.weights, stride, step, streams, upcoming, 0, self.are_cached)
        with loop(0, groups) as group:
            starts = [number * groups + group for number in panels]
            records = [self.records[row, group] for row in rows]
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
            prefetcher.step(firsts[:: self.tiles.packed_panel // self.dot.lanes])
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

        panel = self.tiles.packed_panel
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
