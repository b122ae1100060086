"""Eigenvalues of Hermitian matrices: tridiagonal form, then divide and conquer or QR sweeps."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from iree.jax.compiler import choices
from iree.jax.compiler.kernels.statements import Variable, loop, when
from iree.jax.compiler.kernels.values import Number
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.linalg import common, householder, merging, panels, qr, reductions
from iree.jax.lowering.primitives.linalg.common import Matrix, Row
from iree.jax.lowering.primitives.linalg.iteration import BUDGET_LEFT, until_converged
from iree.jax.lowering.primitives.registry import Rules

rule = Rules()


def add_eigh(rules: Rules, solve: Callable[[Array], tuple[Array, Array, Array]]) -> None:
    """`solve` gives the eigenvectors, the ascending eigenvalues, and whether they converged."""
    rules("eigh")(functools.partial(_eigh, solve))


def _eigh(
    solve: Callable[[Array], Any],
    a: Array,
    *,
    lower: bool,
    subset_by_index: tuple[int, int] | None,
    **_ignored: Any,
) -> Any:
    *batch, n, _ = a.shape
    if not a.size:
        return a, jnp.zeros((*batch, n), a.real.dtype)
    a, scale, is_finite = common.normalized(
        householder.hermitian_from_lower(a if lower else a.mT.conj())
    )
    vectors, values, converged = solve(a)
    kept = slice(*subset_by_index) if subset_by_index else slice(None)
    values = values[..., kept] * scale[..., None]
    return common.or_nan(is_finite & converged, vectors[..., kept], values)


def _solve(a: Array) -> tuple[Array, Array, Array]:
    n = a.shape[-1]
    return _by_merging(a) if panels.is_large(n, n, choices.LARGEST_SWEPT) else _by_sweeps(a)


add_eigh(rule, _solve)


def _by_merging(a: Array) -> tuple[Array, Array, Array]:
    d, e, reflections = reductions.to_tridiagonal(a)
    values, vectors = merging.of_tridiagonal(d, e)
    vectors = qr.multiply_panels(*reflections, vectors.astype(a.dtype), offset=1)
    return (
        panels.Panels.of(a).joined(vectors).reshape(a.shape),
        values,
        jnp.isfinite(values).all(-1),
    )


def _by_sweeps(a: Array) -> tuple[Array, Array, Array]:
    *batch, n, _ = a.shape
    columns, taus = householder.to_hessenberg(a, is_hermitian=True)
    vectors = householder.basis(columns, taus, n, offset=1)
    inputs = [*householder.diagonals(columns), vectors]
    values, _, vectors, budget = call(_diagonalize, inputs, [BUDGET_LEFT], batch=batch, updates=3)
    order = jnp.argsort(values)
    vectors = take_along(vectors, order[..., None], -2)
    return vectors.mT, take_along(values, order, -1), budget[..., 0] > 0


def _diagonalize(d: Row, e: Row, vectors: Matrix, budget_left: Row) -> None:
    """`d` is the diagonal, and `e` the one beside it."""

    def splits_after(k: Number) -> Number:
        return common.is_negligible(abs(e[k]), abs(d[k]) + abs(d[k + 1]), d.dtype)

    with until_converged(d.shape[0], splits_after, budget_left) as block:
        first, last = block.first, block.last
        shift = common.wilkinson_shift(d[last - 1], e[last - 1], d[last])
        x, bulge = Variable(d[first] - shift), Variable(e[first])
        with loop(first, last) as k:
            c, s, r = common.givens(x.value, bulge.value)
            with when(k > first):
                e[k - 1] = r
            moved = s * (d[k + 1] - d[k]) + 2 * c * e[k]
            d[k] += s * moved
            d[k + 1] -= s * moved
            e[k] = x.value = c * moved - e[k]
            with when(k + 1 < last):
                bulge.value = s * e[k + 1]
                e[k + 1] *= c
            common.rotate_rows(vectors[k], vectors[k + 1], c, s)
