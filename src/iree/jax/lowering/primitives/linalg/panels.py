"""Large matrices as panels of adjacent columns, each of which belongs to one workgroup.

Nearly all the work on a panel is `subtract_products`, which keeps a tile of it in registers.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Variable, each, loop
from iree.jax.compiler.kernels.values import Complex, Number, multiply_add
from iree.jax.lowering.primitives.linalg.common import Matrix

# A tile has one cache line of so many real rows. It takes 12 of AVX's 16 registers.
_TILE_ROWS = 6
# The terms of a sum that are added up before they are subtracted, which bounds the rounding error.
_DEPTH = 128
_CACHE_LINE = 64

# Gives the element of a matrix at a row and a column.
Elements = Callable[[Number, Number], Number]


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
        wide, line = cls.of(a), _CACHE_LINE // np.finfo(a.dtype).dtype.itemsize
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

    def joined(self, x: Array) -> Array:
        """The stack of matrices whose panels these are."""
        padded = self.per_matrix * self.width
        whole = x.swapaxes(1, 2).reshape(self.count, x.shape[2], padded)
        # A slice would need a proof that symbolic columns fit.
        margins = [(0, 0, 0), (0, 0, 0), (0, self.columns - padded, 0)]
        return lax.pad(whole, np.zeros((), x.dtype), margins)

    def own(self) -> tuple[Number, Number]:
        """In a kernel, the number of its matrix and the first column of its panel."""
        workgroup, per_matrix = statements.workgroup(), values.extent(self.per_matrix)
        return workgroup // per_matrix, workgroup % per_matrix * self.width


def fill(panel: Matrix, source: Matrix, first: Number, rows: Number) -> None:
    """Copies the first rows of the columns from `first` on. Zeros stand in for missing columns."""
    width, widths = panel.shape[1], [panel.per_cache_line]
    present = values.minimum(source.shape[1] - first, width)
    with loop(0, rows) as i:
        for j in each(0, width, widths):
            panel[i, j] = 0
        for j in each(0, present, widths):
            panel[i, j] = source[i, j + first]


def tiles(x: Matrix, start: Number, stop: Number, reverse: bool = False) -> Iterator[Any]:
    """Loops over some rows, and gives the start and the stop of each tile's."""
    height = _height(x)
    with loop(0, (values.constant(stop - start) + (height - 1)) // height, reverse=reverse) as tile:
        top = start + tile * height
        yield top, values.minimum(top + height, stop)


def subtract_products(
    x: Matrix, rows: tuple[Number, Number], factors: Elements, terms: tuple[Number, Number]
) -> None:
    """`x[i] -= factors(i, k) * x[k]`, for each row i of one of `tiles` and each k of a range."""
    # A short tile repeats its last row.
    targets = [values.minimum(rows[0] + i, rows[1] - 1) for i in range(_height(x))]
    with loop(*terms, _DEPTH) as start:
        for j in each(0, x.shape[1], [x.per_cache_line]):
            sums = [Variable(x.zero(j.lanes)) for _ in targets]
            with loop(start, values.minimum(start + _DEPTH, terms[1])) as k:
                term = x[k, j]
                for i, total in zip(targets, sums, strict=True):
                    total.value = _add_product(total.value, factors(i, k), term)
            rests = [x[i, j] - total.value for i, total in zip(targets, sums, strict=True)]
            for i, rest in zip(targets, rests, strict=True):
                x[i, j] = rest


def _height(x: Matrix) -> int:
    return _TILE_ROWS // len(x.planes)


def _add_product(total: Number, a: Number, b: Number) -> Number:
    if not isinstance(total, Complex):
        return multiply_add(a, b, total)
    return Complex(
        multiply_add(a.real, b.real, multiply_add(-a.imag, b.imag, total.real)),
        multiply_add(a.real, b.imag, multiply_add(a.imag, b.real, total.imag)),
    )
