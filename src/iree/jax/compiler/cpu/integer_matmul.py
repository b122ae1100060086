"""Matmuls of quantised weights and activations, which are summed in integers.

Each group of a row gets a scale when the row is quantised, as each group of a weight has one.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import costs, elements, indices
from iree.jax.compiler.cpu.elements import Reader
from iree.jax.compiler.cpu.layouts import GROUP
from iree.jax.compiler.cpu.prefetching import Prefetcher, Upcoming
from iree.jax.compiler.ir import ops, polynomials
from iree.jax.compiler.kernels import builder, calls, statements, values
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.statements import Array, Variable, loop
from iree.jax.compiler.kernels.values import Lanes, Number, Value
from iree.jax.compiler.toolchain.machines import Tiles

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_WORKGROUP_ELEMENTS = 2**14
_FEWEST_ROWS = 4


class DotProduct(NamedTuple):
    """A microkernel. It multiplies `terms` pairs in each lane of 32 bits, and sums them.

    It wants `offset` added to each weight. Some `accumulate` into a first operand.
    """

    feature: str
    lanes: int
    terms: int
    intrinsic: str
    accumulates: bool = False
    offset: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"i{4 // self.terms}")

    def add(self, total: Value, weights: Value, word: Value) -> Number:
        """`word` holds one activation for each term."""
        if not self.intrinsic:
            return total + weights * word
        pair = weights, values.reinterpreted(values.like(total, word), self.dtype)
        if self.accumulates:
            return values.intrinsic(self.intrinsic, total, total, *pair)
        return total + values.intrinsic(self.intrinsic, total, *pair)


# The best first. `vpmaddubsw` is not among them, since it saturates.
_DOT_PRODUCTS = (
    DotProduct("avx512vnni", 16, 4, "llvm.x86.avx512.vpdpbusd.512", accumulates=True, offset=128),
    DotProduct("avx512bw", 16, 2, "llvm.x86.avx512.pmaddw.d.512"),
    DotProduct("avx2", 8, 2, "llvm.x86.avx2.pmadd.wd"),
    DotProduct("dotprod", 4, 4, "llvm.aarch64.neon.sdot", accumulates=True),
)


def dot_product(features: Container[str], lanes: int) -> DotProduct:
    usable = (x for x in _DOT_PRODUCTS if x.feature in features and x.lanes == lanes)
    return next(usable, DotProduct("", lanes, 1, ""))


def tiles_for(tiles: Tiles) -> Tiles:
    """Each accumulator of a group needs another for the sum of the groups."""
    accumulators = tiles.rows * tiles.panel // tiles.lanes // 2
    return Tiles(tiles.lanes, 2 * tiles.lanes, max(accumulators // 2, _FEWEST_ROWS))


def quantize(matrix: ir.Value, dot: DotProduct, kernels: KernelTable) -> list[ir.Value]:
    """Its rows in words of 32 bits, and each group's scale and the sum that `offset` adds."""
    (rows, depth), given = ops.shape(matrix), elements.sources([matrix])
    groups, each = math.ceil(depth / GROUP), math.ceil(_WORKGROUP_ELEMENTS / depth)
    integers = ir.IntegerType.get_signless(32)
    types = [
        ops.array_type([rows, groups * GROUP // dot.terms], integers),
        ops.reshaped_type(matrix, [rows, groups]),
        ops.array_type([rows, groups], integers),
    ]
    with builder.building() as traced:
        stored = {value: elements.bind(value) for value in given}
        words, scales, excess = map(elements.bind_type, types)
        first = statements.workgroup() * each
        with loop(first, values.minimum(first + each, rows)) as row:
            for span in indices.cover(depth, GROUP):
                found = values.filled(Reader(stored).read(matrix, (row, span)), _FLOAT32, 2)
                # A short group repeats itself, and the weights there are zero.
                whole, scale = _in_steps(values.shuffled(found, np.arange(GROUP) % found.lanes))
                place = row, indices.start_of(span) // GROUP
                packed = values.reinterpreted(values.convert(whole, dot.dtype), _INT32)
                words[row, Lanes(place[1] * packed.lanes, packed.lanes)] = packed
                scales[place] = scale
                excess[place] = values.across(whole, lambda a, b: a + b) * dot.offset
    label, workgroups = calls.label("quantize", [rows, depth]), polynomials.ceil_divide(rows, each)
    call = kernels.call(traced, label, given, types, workgroups)
    costs.record(call, costs.of_matmul(0, 3 * rows * depth))
    return list(call.results)


def _in_steps(group: Value) -> tuple[Value, Number]:
    """A NaN or an infinity gives a scale that makes the row's results NaN."""
    # Magnitudes are ordered as their bits are, with NaN above all.
    top = values.across(values.bitcast(abs(group), _INT32), values.maximum)
    scale = values.maximum(values.bitcast(top, _FLOAT32) / 127, np.finfo(np.float32).tiny)
    steps = values.where(scale < np.inf, group * (1 / scale), 0)
    return values.convert(values.apply("round_half_even", steps), _INT32), scale


@dataclass(frozen=True)
class Operands:
    """What `quantize` has made, and a weight's flat panels with their scales."""

    dot: DotProduct
    panel: int
    words: Array
    row_scales: Array
    excess: Array
    weights: Array
    scales: Array

    def tile(
        self,
        rows: Sequence[Value],
        column: Number,
        spans: Sequence[Lanes],
        upcoming: Upcoming | None,
    ) -> Any:
        dot, groups = self.dot, self.row_scales.shape[1]
        panels = [column // self.panel + span.start // self.panel for span in spans]
        within = [Lanes(span.start % self.panel, dot.lanes) for span in spans]
        tile = [[Variable(self.scales.zero(dot.lanes)) for _ in spans] for _ in rows]
        width = self.panel * dot.terms
        prefetcher = Prefetcher(self.weights, groups * GROUP * self.panel, width, upcoming)
        with loop(0, groups) as group:
            starts = [(panel * groups + group) * self.panel for panel in panels]
            sums = self._sum_group(rows, group, starts, within, prefetcher)
            scales = [self.scales[a + b] for a, b in zip(within, starts, strict=True)]
            for row, totals, found in zip(rows, tile, sums, strict=True):
                for total, whole, scale in zip(totals, found, scales, strict=True):
                    scaled = values.convert(whole.value, _FLOAT32) * scale
                    total.value = values.multiply_add(
                        scaled, self.row_scales[row, group], total.value
                    )
        return [
            [values.part(total.value, 0, x.lanes) for total, x in zip(totals, spans, strict=True)]
            for totals in tile
        ]

    def _sum_group(
        self,
        rows: Sequence[Value],
        group: Value,
        starts: Sequence[Value],
        within: Sequence[Lanes],
        prefetcher: Prefetcher,
    ) -> list[list[Variable]]:
        dot, count = self.dot, GROUP // self.dot.terms
        first = (-self.excess[row, group] if dot.offset else 0 for row in rows)
        sums = [[Variable(values.filled(x, _INT32, dot.lanes)) for _ in starts] for x in first]
        with loop(0, count) as step:
            places = [
                (start * count + step * self.panel + lanes.start) * dot.terms
                for start, lanes in zip(starts, within, strict=True)
            ]
            prefetcher.step(places[:: self.panel // dot.lanes])
            vectors = [self.weights[Lanes(place, dot.lanes * dot.terms)] for place in places]
            for row, totals in zip(rows, sums, strict=True):
                word = self.words[row, group * count + step]
                for total, vector in zip(totals, vectors, strict=True):
                    total.value = dot.add(total.value, vector, word)
        return sums
