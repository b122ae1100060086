"""Cholesky and LU factors, and triangular solves, a column or a row at a time."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import min_dim

from iree.jax.lowering.primitives.gpu.steps import (
    MatrixRules,
    counting,
    line,
    outer,
    repeat,
    swapping,
    with_line,
)
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.linalg import common
from iree.jax.lowering.primitives.registry import widened

rule = MatrixRules()


@rule("cholesky")
def _cholesky(a: Array) -> list[Array]:
    given, n = widened(a), a.shape[-1]

    def add_column(k: Array, factor: Array) -> Array:
        rest = line(given, k) - (factor * line(factor, k, -2)[..., None, :].conj()).sum(-1)
        pivot = jnp.sqrt(line(rest, k).real)[..., None]
        column = jnp.where(counting(n) > k, rest / pivot, jnp.where(counting(n) == k, pivot, 0))
        return with_line(factor, k, column)

    factor = repeat(n, add_column, jnp.zeros_like(given))
    whole = jnp.where(counting(n)[:, None] >= counting(n), factor.astype(a.dtype), a)
    return common.or_nan((common.diagonal(factor).real > 0).all(-1), whole)


@rule("lu")
def _lu(a: Array) -> list[Array]:
    *batch, m, n = a.shape
    rows, columns = counting(m), counting(n)

    def eliminate(k: Array, state: list[Array]) -> list[Array]:
        lu, pivots, order = state
        column = line(lu, k)
        sizes = jnp.where(rows >= k, abs(column.real) + abs(column.imag), -1)
        best = lax.argmax(sizes, len(batch), np.int32)
        swapped = swapping(m, k, best)
        lu, column = take_along(lu, swapped[..., None], -2), take_along(column, swapped, -1)
        pivot = line(column, k)[..., None]
        factors = jnp.where(pivot == 0, column, column / pivot)
        rest = jnp.where(columns > k, lu - outer(factors, line(lu, k, -2)), lu)
        lu = jnp.where(rows[:, None] > k, jnp.where(columns == k, factors[..., None], rest), lu)
        return [lu, with_line(pivots, k, best), take_along(order, swapped, -1)]

    count = min_dim(m, n)
    start = [widened(a), jnp.zeros((*batch, count), np.int32), jnp.broadcast_to(rows, (*batch, m))]
    lu, *permutation = repeat(count, eliminate, start)
    return [lu.astype(a.dtype), *permutation]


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
    a, given = widened(a.conj() if conjugate_a else a), widened(b if left_side else b.mT)
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    n = a.shape[-1]

    def solve_row(step: Array, x: Array) -> Array:
        i = step if lower else n - 1 - step
        row = line(a, i, -2)
        known = jnp.where(counting(n) < i if lower else counting(n) > i, row, 0)
        rest = line(given, i, -2) - (known[..., None] * x).sum(-2)
        return with_line(x, i, rest if unit_diagonal else rest / line(row, i)[..., None], -2)

    x = repeat(n, solve_row, jnp.zeros_like(given))
    return (x if left_side else x.mT).astype(b.dtype)
