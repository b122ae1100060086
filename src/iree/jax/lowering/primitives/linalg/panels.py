"""Large matrices as panels of adjacent columns, each of which belongs to one workgroup.

Nearly all the work on a panel is `subtract_products`, which keeps a tile of it in registers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.export import is_symbolic_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import shuffles, statements, values
from iree.jax.compiler.kernels.statements import Variable, each, loop
from iree.jax.compiler.kernels.values import Lanes, Number
from iree.jax.lowering.primitives.linalg import vectors
from iree.jax.lowering.primitives.linalg.common import Matrix, Row, padded, planes

# A tile has so many real rows. With two vectors in each, it takes 12 of AVX's 16 registers, and
# with the most vectors, 24 of AVX-512's 32.
_TILE_ROWS, _TILE_VECTORS = 6, 4
# The terms that are added up before they are subtracted. That bounds the rounding error, which for
# equal terms grows with their number, and keeps their rows in the first-level cache.
_DEPTH = choices.PANEL_COLUMNS
# After so many terms, a tile asks for a few cache lines that later tiles will read.
_PREFETCHING_TERMS = 8
# The side of the squares that are transposed in registers.
_LARGEST_SQUARE = 8

# A start and a stop.
Range = tuple[Number, Number]


@dataclass(frozen=True)
class Factors:
    """A matrix that is read one element at a time."""

    stored: Matrix
    is_transposed: bool = False
    is_conjugated: bool = False

    @classmethod
    def adjoint(cls, stored: Matrix) -> "Factors":
        return cls(stored, is_transposed=True, is_conjugated=True)

    def __getitem__(self, index: tuple[Number, Number]) -> Number:
        element = self.stored[index[::-1] if self.is_transposed else index]
        return element.conjugate() if self.is_conjugated else element

    def prefetch(self, top: Number, height: int, term: Number) -> None:
        """Asks for the next elements that lie in other cache lines than those of this tile."""
        for plane in planes(self.stored):
            if self.is_transposed:
                for k in range(_PREFETCHING_TERMS):
                    plane.prefetch(term + _DEPTH + k, top, cache_level=2)
            else:
                for i in range(height):
                    plane.prefetch(top + height + i, term, cache_level=1)


@dataclass(frozen=True)
class Panels:
    """How a stack of `count` matrices is divided. A kernel's batch is `(count, per_matrix)`."""

    count: Any
    columns: Any
    width: int = choices.PANEL_COLUMNS

    @classmethod
    def of(cls, a: Array) -> "Panels":
        return cls(math.prod(a.shape[:-2]), a.shape[-1])

    @classmethod
    def narrowest(cls, a: Array) -> "Panels":
        """As many as `of` gives, with as little padding as whole cache lines allow."""
        wide, line = cls.of(a), vectors.per_cache_line(a.dtype)
        if is_symbolic_dim(wide.columns):
            return wide
        return cls(wide.count, wide.columns, -(-wide.columns // (wide.per_matrix * line)) * line)

    @property
    def per_matrix(self) -> Any:
        return (self.columns + self.width - 1) // self.width

    @property
    def batch(self) -> tuple[Any, Any]:
        return self.count, self.per_matrix

    def stacked(self, a: Array) -> Array:
        """Matrices with one axis of batch."""
        return a.reshape(self.count, *a.shape[-2:])

    def zeros(self, rows: int, dtype: Any) -> Array:
        return jnp.zeros((*self.batch, rows, self.width), dtype)

    def identity(self, rows: int, dtype: Any) -> Array:
        shape = *self.batch, rows, self.width
        panel, row, column = (lax.broadcasted_iota("int32", shape, axis) for axis in (1, 2, 3))
        return (row == panel * self.width + column).astype(dtype)

    def split(self, a: Array) -> Array:
        """The panels of matrices. Zeros stand in for missing columns."""
        whole = padded(self.stacked(a), self.per_matrix * self.width)
        return whole.reshape(self.count, a.shape[-2], self.per_matrix, self.width).swapaxes(1, 2)

    def joined(self, x: Array) -> Array:
        """The stack of matrices whose panels these are."""
        whole = x.swapaxes(1, 2).reshape(self.count, x.shape[2], self.per_matrix * self.width)
        # A slice would need a proof that symbolic columns fit.
        return padded(whole, self.columns)

    def own(self) -> tuple[Number, Number]:
        """In a kernel, the number of its matrix and the first column of its panel."""
        workgroup, per_matrix = statements.workgroup(), values.extent(self.per_matrix)
        return workgroup // per_matrix, workgroup % per_matrix * self.width


def fill(panel: Matrix, source: Matrix, first: Number, rows: Number) -> None:
    """Copies the first rows of the columns from `first` on. Zeros stand in for missing columns."""
    present = values.minimum(source.shape[1] - first, panel.shape[1])
    with loop(0, rows) as i:
        vectors.clear(panel[i], present)
        for j in each(0, present, [panel.per_cache_line]):
            panel[i, j] = source[i, j + first]


def transpose(target: Matrix, source: Matrix, first: Number, count: int) -> None:
    """Copies `count` rows from `first` on into columns. The last row stands in for missing ones."""
    last, length = source.shape[0] - 1, min(source.shape[1], target.shape[0])
    for lanes in vectors.lanes(source):
        side = min(lanes, _LARGEST_SQUARE)
        with loop(0, count, side) as down, loop(0, length, side) as across:
            # The last squares overlap those before.
            top, left = values.minimum(down, count - side), values.minimum(across, length - side)
            rows = [values.minimum(first + top + i, last) for i in range(side)]
            for old, new in zip(planes(source), planes(target), strict=True):
                square = shuffles.transposed_square([old[i, Lanes(left, side)] for i in rows])
                for j, column in enumerate(square):
                    new[left + j, Lanes(top, side)] = column


def tile_rows(x: Matrix) -> int:
    return _TILE_ROWS // len(x.planes)


def spans(x: Matrix) -> Iterator[list[Lanes]]:
    """Loops over a panel's columns, in as many vectors as a row of a tile has."""
    for lanes in vectors.lanes(x):
        width, most = x.shape[1], _TILE_VECTORS if lanes == x.per_cache_line else 2
        span = lanes * max(n for n in range(1, most + 1) if width % (n * lanes) == 0)
        with loop(0, width, span) as left:
            yield [Lanes(left + j, lanes) for j in range(0, span, lanes)]


def combine_rows(
    x: Matrix,
    row: Number,
    terms: Range,
    factor: Callable[[Number], Number],
    finish: Callable[[Number], Number],
) -> None:
    """`x[row] = finish(x[row] + sum(factor(k) * x[k] for k in terms))`, as in a substitution."""
    for columns in spans(x):
        totals = [Variable(x[row, j]) for j in columns]
        with loop(*terms) as k:
            multiple = factor(k)
            for j, total in zip(columns, totals, strict=True):
                total.value = vectors.add_product(total.value, multiple, x[k, j])
        for j, total in zip(columns, totals, strict=True):
            x[row, j] = finish(total.value)


def subtract_products(
    target: Matrix, rows: Range, factors: Factors, source: Matrix, terms: Range, *, is_deep: bool
) -> None:
    """`target[i] -= factors[i, k] * source[k]`, for each i of `rows` and each k of `terms`.

    If it `is_deep`, it has few rows and many terms, and otherwise the reverse.
    """
    height = tile_rows(target)
    with loop(*terms, _DEPTH) as start, loop(*rows, height) as top:
        # A short tile repeats its last row.
        tile = [values.minimum(top + i, rows[1] - 1) for i in range(height)]
        stop = values.minimum(start + _DEPTH, terms[1])
        for columns in spans(target):
            sums = [[Variable(target.zero(j.lanes)) for j in columns] for _ in tile]
            with loop(start, stop, _PREFETCHING_TERMS) as first:
                if columns[0].lanes > 1:
                    step = (first - start) // _PREFETCHING_TERMS
                    factors.prefetch(top, height, first)
                    if is_deep:
                        share = (top - rows[0]) // height * (_DEPTH // _PREFETCHING_TERMS)
                        _prefetch(source[start + _DEPTH + share + step], columns, 2)
                    else:
                        _prefetch(target[top + height + step], columns, 1)
                with loop(first, values.minimum(first + _PREFETCHING_TERMS, stop)) as k:
                    parts = [source[k, j] for j in columns]
                    for i, totals in zip(tile, sums, strict=True):
                        factor = factors[i, k]
                        for part, total in zip(parts, totals, strict=True):
                            total.value = vectors.add_product(total.value, factor, part)
            lines = [target[i] for i in tile]
            for j, column in zip(columns, zip(*sums, strict=True), strict=True):
                rests = [line[j] - total.value for line, total in zip(lines, column, strict=True)]
                for line, rest in zip(lines, rests, strict=True):
                    line[j] = rest


def _prefetch(row: Row, columns: Sequence[Lanes], cache_level: int) -> None:
    for plane in planes(row):
        for j in columns[:: row.per_cache_line // columns[0].lanes]:
            plane.prefetch(j.start, cache_level=cache_level)


def before(step: Array, x: Array) -> Array:
    """A copy of what the step before has finished, of each matrix. The first step ignores it."""
    panel: Array = lax.dynamic_index_in_dim(x, jnp.maximum(step - 1, 0), 1, keepdims=False)
    return panel


def is_large(rows: int, columns: int, limit: int = choices.LARGEST_FACTORED_WHOLE) -> bool:
    """Whether both sizes are static and above the limit."""
    return not any(map(is_symbolic_dim, (rows, columns))) and min(rows, columns) > limit
