"""Reductions by Householder reflections: to triangular, Hessenberg and tridiagonal form.

A reflection is `I - tau v v^H`, where `v` starts with a 1 that is not stored.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import max_dim, min_dim

from iree.jax.compiler.kernels.statements import Variable, each, loop, total, when
from iree.jax.compiler.kernels.values import (
    Number,
    hypot,
    maximum,
    size,
    sqrt,
    squared,
    where,
    with_sign,
)
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import common, panels, qr, reductions
from iree.jax.lowering.primitives.linalg.common import (
    Matrix,
    Row,
    dot,
    identity_like,
    subtract_multiple,
    swap_rows,
)
from iree.jax.lowering.primitives.registry import Rules, at_most

rule = Rules()


def make_reflection(x: Row, start: Number) -> tuple[Number, Number]:
    """Turns `x[start:]` into `v`. Returns `tau`, and the real number that it reflects to."""
    stop, first = x.shape[0], x[start]
    rest = _norm(x, start + 1)
    is_needed = (rest != 0) | (first.imag != 0)
    beta = where(is_needed, -with_sign(hypot(abs(first), rest), first.real), first.real)
    with when(is_needed):
        for j in each(start + 1, stop):
            x[j] /= first - beta
    x[start] = 1
    return where(is_needed, (beta - first) / beta, 0), beta


def _norm(x: Row, start: Number) -> Number:
    largest = Variable(x.zero().real)
    with loop(start, x.shape[0]) as j:
        largest.value = maximum(largest.value, size(x[j]))
    scale = where(largest.value == 0, 1, largest.value)
    return scale * sqrt(total(start, x.shape[0], x.zero().real, lambda j: squared(x[j] / scale)))


def reflect_each(rows: Matrix, first_row: Number, v: Row, tau: Number, start: Number) -> None:
    """Reflects `row[start:]`, for each row from `first_row` on."""
    count, stop = rows.shape
    with when(tau != 0), loop(first_row, count) as i:
        subtract_multiple(rows[i], tau * dot(v, rows[i], start, stop), v, start, stop)


def reflect_across(
    rows: Matrix, first_row: Number, v: Row, tau: Number, start: Number, work: Row
) -> None:
    """Multiplies by a reflection from the right, the matrix whose columns are `rows[:, start:]`."""
    count, stop = rows.shape
    with when(tau != 0):
        for j in each(start, stop):
            work[j] = 0
        with loop(first_row, count) as i:
            subtract_multiple(work, -v[i], rows[i], start, stop)
        with loop(first_row, count) as i:
            subtract_multiple(rows[i], tau * v[i].conjugate(), work, start, stop)


def eliminate_column(columns: Matrix, k: Number, start: Number) -> Number:
    """Reflects column `k` to zero below `start`, and the later columns with it. Returns `tau`."""
    tau, beta = make_reflection(columns[k], start)
    reflect_each(columns, k + 1, columns[k], tau.conjugate(), start)
    columns[k, start] = beta
    return tau


@rule("geqrf")
def _qr(a: Array) -> tuple[Array, Array]:
    def factor_qr(columns: Matrix, taus: Row) -> None:
        with loop(0, taus.shape[0]) as k:
            taus[k] = eliminate_column(columns, k, k)

    if qr.is_large(*a.shape[-2:]):
        columns, taus = qr.factor(a)
    else:
        outputs = [((min_dim(*a.shape[-2:]),), a.dtype)]
        columns, taus = call(factor_qr, [a.mT], outputs, batch=a.shape[:-2], updates=1)
    return columns.mT, taus


@rule("geqp3")
def _pivoted_qr(a: Array, _fixed: Array, **_: Any) -> tuple[Array, Array, Array]:
    """JAX never fixes a column in place, so `_fixed` is all zeros."""
    *batch, m, n = a.shape

    def factor_pivoted_qr(columns: Matrix, order: Row, taus: Row) -> None:
        with loop(0, n) as j:
            order[j] = j + 1
        with loop(0, taus.shape[0]) as k:
            best, largest = Variable(k), Variable(columns.zero().real)
            with loop(k, n) as i:
                norm = _norm(columns[i], k)
                with when(norm > largest.value):
                    best.value, largest.value = i, norm
            order[k], order[best.value] = order[best.value], order[k]
            swap_rows(columns[k], columns[best.value])
            taus[k] = eliminate_column(columns, k, k)

    outputs = [((n,), np.int32), ((min_dim(m, n),), a.dtype)]
    columns, order, taus = call(factor_pivoted_qr, [a.mT], outputs, batch=batch, updates=1)
    return columns.mT, order, taus


@rule("householder_product")
def _householder_product(a: Array, taus: Array) -> Array:
    return basis(a.mT, taus, a.shape[-1]).mT


def basis(reflections: Array, taus: Array, count: int, offset: int = 0) -> Array:
    """The first `count` columns of a product of reflections, as rows.

    Row `k` of `reflections` holds its `v` from `k + offset` on.
    """

    def accumulate(rows: Matrix, vs: Matrix, taus: Row) -> None:
        with loop(0, taus.shape[0], reverse=True) as k:
            reflect_each(rows, k + offset, vs[k], taus[k], k + offset)

    *_, stored, length = reflections.shape
    if qr.is_large(length, taus.shape[-1]) and at_most(1, count):
        return qr.first_columns(reflections, taus, count, offset).mT
    vs = jnp.where(jnp.eye(stored, length, offset, dtype=bool), 1, reflections)
    start = identity_like(vs, count, length)
    return call(accumulate, [start, vs, taus], batch=vs.shape[:-2], updates=1)[0]


def to_hessenberg(a: Array, is_hermitian: bool = False) -> tuple[Array, Array]:
    """The columns of the reduced matrix with the reflections below, and their `tau`."""
    *batch, n, _ = a.shape

    def reduce_to_hessenberg(columns: Matrix, taus: Row, work: Row) -> None:
        with loop(0, n - 1) as k:
            taus[k] = tau = eliminate_column(columns, k, k + 1)
            beta, columns[k, k + 1] = columns[k, k + 1], 1
            # The rows above mirror finished columns in a Hermitian matrix, and are not read again.
            reflect_across(columns, k + 1, columns[k], tau, k + 1 if is_hermitian else 0, work)
            columns[k, k + 1] = beta

    outputs = [((max_dim(n - 1, 0),), a.dtype), ((n,), a.dtype)]
    columns, taus, _ = call(reduce_to_hessenberg, [a.mT], outputs, batch=batch, updates=1)
    return columns, taus


@rule("hessenberg")
def _hessenberg(a: Array) -> tuple[Array, Array]:
    columns, taus = to_hessenberg(a)
    return columns.mT, taus


def hermitian_from_lower(a: Array) -> Array:
    below = jnp.tril(a, -1)
    return below + below.mT.conj() + jnp.where(jnp.eye(a.shape[-1], dtype=bool), a.real, 0)


def diagonals(columns: Array) -> tuple[Array, Array]:
    """The real diagonal of a matrix that is held as columns, and the one below it."""
    return common.diagonal(columns).real, common.diagonal(columns, 1).real


@rule("tridiagonal")
def _tridiagonal(a: Array, *, lower: bool) -> list[Array]:
    if not lower:
        reduced, *vectors = _tridiagonal(jnp.flip(a, (-2, -1)), lower=True)
        return [jnp.flip(reduced, (-2, -1)), *(jnp.flip(vector, -1) for vector in vectors)]
    if panels.is_large(*a.shape[-2:]):
        d, e, (vs, taus) = reductions.to_tridiagonal(hermitian_from_lower(a))
        n = a.shape[-1]
        columns = jnp.where(jnp.eye(n, k=1, dtype=bool), common.padded(e, n)[..., None], vs)
        columns = jnp.where(jnp.eye(n, dtype=bool), d[..., None], columns)
    else:
        columns, taus = to_hessenberg(hermitian_from_lower(a), is_hermitian=True)
    return [jnp.tril(columns.mT) + jnp.triu(a, 1), *diagonals(columns), taus]
