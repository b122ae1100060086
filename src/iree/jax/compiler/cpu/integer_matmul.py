"""Matmuls of quantised weights and activations, which are summed in integers.

Each group of a row gets a scale when the row is quantised, as each group of a weight has one.
"""

import math
import operator
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import costs, elements, indices
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.matmul_kernel import nibbles
from iree.jax.compiler.cpu.prefetching import Prefetcher, Upcoming
from iree.jax.compiler.cpu.quantizing import INT4, INT4_OFFSET
from iree.jax.compiler.cpu.quantizing import SHORT_GROUP as GROUP
from iree.jax.compiler.ir import fingerprints, ops, polynomials
from iree.jax.compiler.kernels import calls, shuffles, statements, values
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.statements import Array, Variable, loop
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.toolchain.machines import Tiles

_FLOAT32, _INT32, _INT16 = map(np.dtype, (np.float32, np.int32, np.int16))
_WORKGROUP_ELEMENTS = 2**14
_FEWEST_ROWS, _UNROLLED = 4, 8


class DotProduct(NamedTuple):
    """A microkernel. It multiplies `terms` pairs in each lane of 32 bits, and sums them.

    It wants `offset` added to each weight. Some `accumulate` into a first operand. One that
    has a `widening` intrinsic sums in 16 bits, which a group of int4 weights cannot overflow.
    """

    feature: str
    lanes: int
    terms: int
    intrinsic: str
    accumulates: bool = False
    offset: int = 0
    widening: str = ""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"i{4 // self.terms}")

    @property
    def steps(self) -> int:
        """In a group."""
        return GROUP // self.terms

    @property
    def record(self) -> int:
        """The words of a quantised group: one for each step, its scale, and its correction."""
        return self.steps + 2

    def start(self, correction: Value) -> Value:
        if self.widening:
            return values.filled(0, _INT16, 2 * self.lanes)
        return values.filled(correction if self.offset else 0, _INT32, self.lanes)

    def add(self, total: Value, weights: Value, word: Value) -> Number:
        """`word` holds one activation for each term."""
        weights, words = (
            values.convert(weights, self.dtype),
            values.filled(word, _INT32, self.lanes),
        )
        if not self.intrinsic:
            return total + weights * words
        pair = weights, values.reinterpreted(words, self.dtype)
        if self.accumulates:
            return values.intrinsic(self.intrinsic, total, total, *pair)
        return total + values.intrinsic(self.intrinsic, total, *pair)

    def finish(self, total: Value, correction: Value) -> Number:
        if not self.widening:
            return total
        wide = values.filled(correction, _INT32, self.lanes)
        return values.intrinsic(self.widening, wide, total, values.like(total, 1)) + wide


_WIDE_PAIRS, _PAIRS = "llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx2.pmadd.wd"
# The best first.
_DOT_PRODUCTS = (
    DotProduct("avx512vnni", 16, 4, "llvm.x86.avx512.vpdpbusd.512", accumulates=True, offset=128),
    DotProduct("avx512bw", 16, 4, "llvm.x86.avx512.pmaddubs.w.512", widening=_WIDE_PAIRS),
    DotProduct("avx512bw", 16, 2, _WIDE_PAIRS),
    DotProduct("avx2", 8, 4, "llvm.x86.avx2.pmadd.ub.sw", widening=_PAIRS),
    DotProduct("avx2", 8, 2, _PAIRS),
    DotProduct("dotprod", 4, 4, "llvm.aarch64.neon.sdot", accumulates=True),
)


def dot_product(features: Container[str], lanes: int, dtype: np.dtype[Any]) -> DotProduct:
    """`dtype` is the weights'."""
    usable = (x for x in _DOT_PRODUCTS if x.feature in features and x.lanes == lanes)
    found = next(
        (x for x in usable if dtype == INT4 or not x.widening), DotProduct("", lanes, 1, "")
    )
    return found._replace(offset=INT4_OFFSET) if dtype == INT4 else found


def tiles_for(tiles: Tiles) -> Tiles:
    """Each accumulator of a group needs another for the sum of the groups."""
    accumulators = tiles.rows * tiles.panel // tiles.lanes // 2
    return Tiles(tiles.lanes, 2 * tiles.lanes, max(accumulators // 2, _FEWEST_ROWS))


def quantize(matrix: ir.Value, dot: DotProduct, kernels: KernelTable) -> ir.Value:
    """A record for each group of each row. Its correction undoes the weights' offset."""
    (rows, depth), given = ops.shape(matrix), elements.sources([matrix])
    groups, each = math.ceil(depth / GROUP), math.ceil(_WORKGROUP_ELEMENTS / depth)
    type_ = ops.array_type([rows, groups, dot.record], ir.IntegerType.get_signless(32))

    def write() -> None:
        stored, records = (
            {value: elements.bind(value) for value in given},
            elements.bind_type(type_),
        )
        first = statements.workgroup() * each
        with loop(first, values.minimum(first + each, rows)) as row:
            for span in indices.cover(depth, GROUP):
                found = values.filled(Reader(stored).read(matrix, (row, span)), _FLOAT32, 2)
                # A short group repeats itself, and the weights there are zero.
                whole, scale = _in_steps(shuffles.shuffled(found, np.arange(GROUP) % found.lanes))
                record = records[row, indices.start_of(span) // GROUP]
                words = values.reinterpreted(values.convert(whole, dot.dtype), _INT32)
                record[Lanes(0, dot.steps)], record[dot.steps] = (
                    words,
                    values.bitcast(scale, _INT32),
                )
                record[dot.steps + 1] = shuffles.across(whole, operator.add) * -dot.offset

    traced, _ = kernels.trace(write, fingerprints.of([matrix], given), dot)
    label, workgroups = calls.label("quantize", [rows, depth]), polynomials.ceil_divide(rows, each)
    call = kernels.call(traced, label, given, [type_], workgroups)
    costs.record(call, costs.of_matmul(0, 3 * rows * depth))
    return call.result


def _in_steps(group: Value) -> tuple[Value, Number]:
    """A NaN or an infinity gives a scale that makes the row's results NaN."""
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
    panel: int
    width: int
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
        dot, groups = self.dot, self.records.shape[1]
        panels = [column // self.panel + span.start // self.panel for span in spans]
        within = [Lanes(span.start % self.panel, dot.lanes) for span in spans]
        tile = [[Variable(self.scales.zero(dot.lanes)) for _ in spans] for _ in rows]
        stride = groups * GROUP * self.width
        prefetcher = Prefetcher(self.weights, stride, self.width * dot.terms, upcoming)
        with loop(0, groups) as group:
            starts = [panel * groups + group for panel in panels]
            records = [self.records[row, group] for row in rows]
            sums = self._sum_group(records, starts, within, prefetcher)
            scales = [self.scales[x + n * self.panel] for x, n in zip(within, starts, strict=True)]
            for record, totals, found in zip(records, tile, sums, strict=True):
                own = values.bitcast(record[dot.steps], _FLOAT32)
                for total, whole, scale in zip(totals, found, scales, strict=True):
                    exact = dot.finish(whole.value, record[dot.steps + 1])
                    scaled = values.convert(exact, _FLOAT32) * scale
                    total.value = values.multiply_add(scaled, own, total.value)
        return [
            [shuffles.part(total.value, 0, x.lanes) for total, x in zip(totals, spans, strict=True)]
            for totals in tile
        ]

    def _sum_group(
        self,
        records: Sequence[Array],
        starts: Sequence[Value],
        within: Sequence[Lanes],
        prefetcher: Prefetcher,
    ) -> list[list[Variable]]:
        dot = self.dot
        sums = [[Variable(dot.start(x[dot.steps + 1])) for _ in starts] for x in records]
        # Unrolled, a step needs no arithmetic on addresses.
        with loop(0, dot.steps, _UNROLLED) as first:
            for step in (first + i for i in range(_UNROLLED)):
                places = [
                    ((start * dot.steps + step) * self.width + lanes.start % self.width) * dot.terms
                    for start, lanes in zip(starts, within, strict=True)
                ]
                prefetcher.step(places[:: self.panel // dot.lanes])
                vectors = [self.weights[Lanes(place, dot.lanes * dot.terms)] for place in places]
                if self.width != self.panel:
                    vectors = [nibbles(*x, self.panel) for x in zip(vectors, within, strict=True)]
                for record, totals in zip(records, sums, strict=True):
                    word = record[step]
                    for total, vector in zip(totals, vectors, strict=True):
                        total.value = dot.add(total.value, vector, word)
        return sums
