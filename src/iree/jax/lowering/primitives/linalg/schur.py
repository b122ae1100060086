"""The Schur form: Hessenberg form, then QR sweeps, with Francis's double shifts if real."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from iree.jax.compiler.kernels.statements import loop, when
from iree.jax.compiler.kernels.values import (
    Complex,
    Number,
    as_index,
    hypot,
    maximum,
    minimum,
    size,
    sqrt,
    where,
    with_sign,
)
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import common, householder
from iree.jax.lowering.primitives.linalg.common import Matrix, Row
from iree.jax.lowering.primitives.linalg.iteration import BUDGET_LEFT, Block, until_converged


def decompose(a: Array) -> tuple[Array, Array, Array]:
    """For normalized matrices: `T`, `Z` with `a = Z T Z^H`, and whether they converged.

    A real `T` has a block `[[a, b], [c, a]]`, with `b c < 0`, for each complex pair.
    """
    columns, taus = householder.to_hessenberg(a)
    basis = householder.basis(columns, taus, a.shape[-1], offset=1)
    return triangularize(jnp.triu(columns.mT, -1), basis)


def triangularize(h: Array, basis: Array) -> tuple[Array, Array, Array]:
    """As `decompose`, for Hessenberg matrices that are written in the rows of `basis`."""
    t, vectors, budget = call(
        _triangularize, [h, basis], [BUDGET_LEFT], batch=h.shape[:-2], updates=2
    )
    return t, vectors.mT, budget[..., 0] > 0


def shifted_column(h: Array, first: Array, last: Array, stalled: Array) -> Array:
    """The three entries from row `first` on of the column that starts a sweep of a block."""

    def start_sweep(h: Matrix, numbers: Row, column: Row) -> None:
        block = (as_index(numbers[i]) for i in range(3))
        entries = (*_single_shift(h, *block), 0) if h.is_complex else _double_shift(h, *block)
        for i, entry in enumerate(entries):
            column[i] = entry

    numbers = jnp.stack([first, last, stalled], -1)
    return call(start_sweep, [h, numbers], [((3,), h.dtype)], batch=h.shape[:-2])[0]


@dataclass(frozen=True)
class _Similarity:
    """A matrix, and as rows, the basis that it is written in."""

    h: Matrix
    vectors: Matrix

    def rotate(self, k: Number, c: Number, s: Number) -> None:
        """Rotates coordinates `k` and `k + 1`. Outside the bulge, what this skips is zero."""
        h = self.h
        common.rotate_rows(h[k], h[k + 1], c, s, maximum(k - 2, 0))
        with loop(0, minimum(k + 4, h.shape[0])) as i:
            h[i, k], h[i, k + 1] = common.rotated(
                h[i, k], h[i, k + 1], c.conjugate(), s.conjugate()
            )
        common.rotate_rows(self.vectors[k], self.vectors[k + 1], c.conjugate(), s.conjugate())


def _corner(h: Matrix, last: Number) -> tuple[Number, Number, Number, Number]:
    return h[last - 1, last - 1], h[last - 1, last], h[last, last - 1], h[last, last]


def _triangularize(h: Matrix, vectors: Matrix, budget_left: Row) -> None:
    form = _Similarity(h, vectors)

    def splits_after(k: Number) -> Number:
        splits = common.is_negligible(
            size(h[k + 1, k]), size(h[k, k]) + size(h[k + 1, k + 1]), h.dtype
        )
        h[k + 1, k] = where(splits, 0, h[k + 1, k])
        return splits

    with until_converged(h.shape[0], splits_after, budget_left) as block:
        if h.is_complex:
            _single_shift_sweep(form, block)
        else:
            with when(block.last - block.first > 1):
                _double_shift_sweep(form, block)
            with when(block.last - block.first == 1):
                _standardize(form, block.first)
                block.end.value = block.first - 1


def _shift_source(h: Matrix, last: Number, stalled: Number) -> list[Number]:
    """The 2x2 matrix whose eigenvalues are the shifts. Now and then another, to break a cycle."""
    a, b, c, d = _corner(h, last)
    kick = size(c) + size(h[last - 1, maximum(last - 2, 0)])
    others = d + 0.75 * kick, -0.4375 * kick, kick, d + 0.75 * kick
    return [where(stalled % 10 == 0, *pair) for pair in zip(others, (a, b, c, d), strict=True)]


def _single_shift(h: Matrix, first: Number, last: Number, stalled: Number) -> tuple[Number, ...]:
    """The first column of H - shift."""
    a, b, c, d = _shift_source(h, last, stalled)
    scale = size(a - d) + size(b) + size(c)
    half, product = (a - d) / scale / 2, b / scale * (c / scale)
    root = _complex_sqrt(half * half + product)
    far = half + where((half.conjugate() * root).real < 0, -root, root)
    shift = where(far == 0, d, d - product / far * scale)
    return h[first, first] - shift, h[first + 1, first]


def _single_shift_sweep(form: _Similarity, block: Block) -> None:
    column = _single_shift(form.h, block.first, block.last, block.stalled)
    form.rotate(block.first, *common.givens(*column)[:2])
    with loop(block.first + 1, block.last) as k:
        _chase(form, k, k - 1)


def _double_shift(h: Matrix, first: Number, last: Number, stalled: Number) -> tuple[Number, ...]:
    """The first column of (H - shift)(H - other shift), scaled against underflow."""
    a, b, c, d = _shift_source(h, last, stalled)
    p, q, r, s = _corner(h, first + 1)
    scale = abs(p - d) + abs(r) + abs(c)
    x = (p - a) * ((p - d) / scale) - b * (c / scale) + q * (r / scale)
    return x, r / scale * ((p - a) + (s - d)), r / scale * h[first + 2, first + 1]


def _double_shift_sweep(form: _Similarity, block: Block) -> None:
    first = block.first
    x, y, z = _double_shift(form.h, first, block.last, block.stalled)
    cos, sin, y = common.givens(y, z)
    form.rotate(first + 1, cos, sin)
    form.rotate(first, *common.givens(x, y)[:2])
    with loop(first + 1, block.last) as k:
        with when(k + 1 < block.last):
            _chase(form, k + 1, k - 1)
        _chase(form, k, k - 1)


def _chase(form: _Similarity, k: Number, column: Number) -> None:
    """Rotates the bulge below row `k` of a column into that row."""
    form.rotate(k, *common.givens(form.h[k, column], form.h[k + 1, column])[:2])
    form.h[k + 1, column] = 0


def _standardize(form: _Similarity, k: Number) -> None:
    """Gives a real 2x2 block an equal diagonal if its eigenvalues are complex, or splits it."""
    h = form.h

    def discriminant() -> tuple[Number, Number, Number]:
        a, b, c, d = _corner(h, k + 1)
        half, scale = (a - d) / 2, abs(a - d) + abs(b) + abs(c)
        return half, scale, half / scale * (half / scale) + b / scale * (c / scale)

    half, _, found = discriminant()
    with when((found < 0) & (half != 0)):
        both = h[k, k + 1] + h[k + 1, k]
        radius = hypot(both, 2 * half)
        cos = sqrt((1 + abs(both) / radius) / 2)
        form.rotate(k, cos, -with_sign(half / (radius * cos), both))
        h[k, k] = h[k + 1, k + 1] = (h[k, k] + h[k + 1, k + 1]) / 2
    # Again, since rounding may have made the eigenvalues real.
    half, scale, found = discriminant()
    with when(found >= 0):
        form.rotate(k, *common.givens(half + with_sign(scale * sqrt(found), half), h[k + 1, k])[:2])
        h[k + 1, k] = 0


def _complex_sqrt(z: Complex) -> Number:
    """Either root."""
    large = sqrt((abs(z) + abs(z.real)) / 2)
    small = where(large == 0, 0, z.imag / (2 * large))
    return where(z.real < 0, Complex(small, large), Complex(large, small))
