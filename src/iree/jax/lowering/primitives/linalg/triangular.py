"""Cholesky and LU factors, and solving with triangular and tridiagonal matrices."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import min_dim

from iree.jax.compiler.kernels.statements import Variable, each, loop, when
from iree.jax.compiler.kernels.values import Number, size, sqrt, where, with_sign
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import common
from iree.jax.lowering.primitives.linalg.common import (
    Matrix,
    Row,
    or_nan,
    subtract_multiple,
    swap_rows,
)
from iree.jax.lowering.primitives.registry import Rules, widened

rule = Rules()


@rule("cholesky")
def _cholesky(a: Array) -> Any:
    (columns,) = call(_factor_cholesky, [widened(a).mT], batch=a.shape[:-2], updates=1)
    is_definite = (common.diagonal(columns).real > 0).all(-1)
    return or_nan(is_definite, columns.mT.astype(a.dtype))


def _factor_cholesky(a: Matrix) -> None:
    n = a.shape[0]
    with loop(0, n) as i:
        for j in each(i, n):
            rest = Variable(a[i, j])
            with loop(0, i) as k:
                rest.value -= a[k, i].conjugate() * a[k, j]
            a[i, j] = rest.value
        pivot = sqrt(a[i, i].real)
        for j in each(i, n):
            a[i, j] /= pivot
        a[i, i] = pivot


@rule("lu")
def _lu(a: Array) -> list[Array]:
    *batch, m, n = a.shape
    indices = [((min_dim(m, n),), np.int32), ((m,), np.int32)]
    lu, *permutation = call(_factor_lu, [widened(a)], indices, batch=batch, updates=1)
    return [lu.astype(a.dtype), *permutation]


def _factor_lu(a: Matrix, pivots: Row, order: Row) -> None:
    m, n = a.shape
    with loop(0, m) as i:
        order[i] = i
    with loop(0, pivots.shape[0]) as k:
        best, largest = Variable(k), Variable(size(a[k, k]))
        with loop(k + 1, m) as i, when(size(a[i, k]) > largest.value):
            best.value, largest.value = i, size(a[i, k])
        pivots[k] = best.value
        order[k], order[best.value] = order[best.value], order[k]
        swap_rows(a[k], a[best.value])
        with when(a[k, k] != 0), loop(k + 1, m) as i:
            a[i, k] = factor = a[i, k] / a[k, k]
            subtract_multiple(a[i], factor, a[k], k + 1, n)


@rule("triangular_solve")
def _triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    a = a.conj() if conjugate_a else a
    if transpose_a == left_side:
        a, lower = a.mT, not lower

    def substitute(x: Matrix, a: Matrix) -> None:
        n, width = x.shape
        with loop(0, n, reverse=not lower) as i:
            for j in each(0, width):
                rest = Variable(x[i, j])
                with loop(*((0, i) if lower else (i + 1, n))) as k:
                    rest.value -= a[i, k] * x[k, j]
                x[i, j] = rest.value if unit_diagonal else rest.value / a[i, i]

    (x,) = call(
        substitute, [widened(b if left_side else b.mT), widened(a)], batch=a.shape[:-2], updates=1
    )
    return (x if left_side else x.mT).astype(b.dtype)


@rule("tridiagonal_solve")
def _tridiagonal_solve(
    dl: Array, d: Array, du: Array, b: Array, *, perturb_singular: bool = False
) -> Any:
    if not b.size:
        return b
    dl, d, du = map(widened, (dl.at[..., 0].set(0), d, du.at[..., -1].set(0)))
    # To perturb is to give each pivot at least this size.
    norm = jnp.abs(jnp.stack([dl, d, du], -1)).max((-2, -1))[..., None]
    info = np.finfo(d.dtype)
    floor = jnp.maximum(norm * info.eps, info.tiny) if perturb_singular else jnp.zeros_like(norm)
    x, pivots, *_ = call(_eliminate, [widened(b), d, du, dl, floor], batch=d.shape[:-1], updates=4)
    return or_nan((pivots != 0).all(-1), x.astype(b.dtype))


def _eliminate(x: Matrix, diagonal: Row, above: Row, below: Row, floor: Row) -> None:
    """Gaussian elimination with row swaps. `below` ends as the second diagonal above."""
    n, width = x.shape

    def lifted(pivot: Number) -> Number:
        return where(size(pivot) < floor[0], with_sign(floor[0], pivot.real), pivot)

    with loop(0, n - 1) as i:
        upper, lower = (
            (diagonal[i], above[i], x.zero()),
            (below[i + 1], diagonal[i + 1], above[i + 1]),
        )
        swaps = size(lower[0]) > size(upper[0])
        with when(swaps):
            swap_rows(x[i], x[i + 1])
        pivot = [where(swaps, b, a) for a, b in zip(upper, lower, strict=True)]
        other = [where(swaps, a, b) for a, b in zip(upper, lower, strict=True)]
        diagonal[i], above[i], below[i] = lifted(pivot[0]), pivot[1], pivot[2]
        factor = other[0] / diagonal[i]
        diagonal[i + 1], above[i + 1] = other[1] - factor * pivot[1], other[2] - factor * pivot[2]
        subtract_multiple(x[i + 1], factor, x[i], 0, width)
    diagonal[n - 1] = lifted(diagonal[n - 1])
    with loop(0, n, reverse=True) as i:
        for distance, coefficients in ((1, above), (2, below)):
            with when(i + distance < n):
                subtract_multiple(x[i], coefficients[i], x[i + distance], 0, width)
        for j in each(0, width):
            x[i, j] /= diagonal[i]
