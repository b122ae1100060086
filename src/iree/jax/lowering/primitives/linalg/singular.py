"""The singular value decomposition: bidiagonal form, then divide and conquer or QR sweeps."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from iree.jax.compiler import choices
from iree.jax.compiler.kernels.statements import Variable, loop, when
from iree.jax.compiler.kernels.values import Number, squared, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.indexing import take_along
from iree.jax.lowering.primitives.linalg import common, householder, merging, panels, qr, reductions
from iree.jax.lowering.primitives.linalg.common import Matrix, Row
from iree.jax.lowering.primitives.linalg.iteration import BUDGET_LEFT, Block, until_converged
from iree.jax.lowering.primitives.registry import Rules

rule = Rules()


class Decomposition(NamedTuple):
    """Descending singular values, and their vectors as rows."""

    values: Array
    left: Array
    right: Array
    converged: Array


# Takes a tall, normalized matrix, the number of left vectors, and whether any vectors are needed.
Method = Callable[[Array, int, bool], Decomposition]


def add_svd(rules: Rules, method: Method) -> None:
    rules("svd")(functools.partial(_svd, method))


def _svd(
    method: Method,
    a: Array,
    *,
    full_matrices: bool,
    compute_uv: bool,
    subset_by_index: Any,
    **_: Any,
) -> Any:
    m, n = a.shape[-2:]
    # Both are held with the singular vectors as rows.
    if m >= n:
        values, left, right = _decompose_tall(method, a, m if full_matrices else n, compute_uv)
    else:
        values, right, left = _decompose_tall(
            method, a.mT.conj(), n if full_matrices else m, compute_uv
        )
    if subset_by_index not in (None, (0, n if m >= n else m)):
        kept = slice(*subset_by_index)
        values, left, right = values[..., kept], left[..., kept, :], right[..., kept, :]
    return (values, left.mT, right.conj()) if compute_uv else values


def _decompose_tall(method: Method, a: Array, left_count: int, compute_uv: bool) -> list[Array]:
    *batch, m, n = a.shape
    if not a.size:
        values = jnp.zeros((*batch, n), a.real.dtype)
        return [values, common.identity_like(a, left_count, m), common.identity_like(a, n, n)]
    a, scale, is_finite = common.normalized(a)
    values, left, right, converged = method(a, left_count, compute_uv)
    return common.or_nan(is_finite & converged, values * scale[..., None], left, right)


def _decompose_normalized(a: Array, left_count: int, compute_uv: bool) -> Decomposition:
    m, n = a.shape[-2:]
    if qr.is_large(m, n) and m >= choices.TALL_RATIO * n:
        columns, taus = qr.factor(a)
        found = _decompose_normalized(jnp.triu(columns[..., :n].mT), n, compute_uv)
        if not compute_uv:
            return found
        left = qr.multiply(columns, taus, _extended(found.left.mT, m, left_count))
        return found._replace(left=left.mT)
    if panels.is_large(m, n, choices.LARGEST_SWEPT):
        return _by_merging(a, left_count)
    return _by_sweeps(a, left_count, compute_uv)


add_svd(rule, _decompose_normalized)


def _by_merging(a: Array, left_count: int) -> Decomposition:
    d, e, from_left, from_right = reductions.to_bidiagonal(a)
    values, left, right = merging.of_bidiagonal(d, e)
    left = qr.multiply(*from_left, _extended(left.astype(a.dtype), a.shape[-2], left_count))
    right = qr.multiply(*from_right, right.astype(a.dtype))
    return Decomposition(values, left.mT, right.mT, jnp.isfinite(values).all(-1))


def _extended(square: Array, rows: int, columns: int) -> Array:
    """The identity, with a square matrix in its corner."""
    n = square.shape[-1]
    padded = common.padded(square, rows, columns)
    return jnp.where(jnp.arange(columns) < n, padded, jnp.eye(rows, columns, dtype=square.dtype))


def _by_sweeps(a: Array, left_count: int, compute_uv: bool) -> Decomposition:
    *batch, m, n = a.shape
    outputs = [((n,), a.dtype), ((n - 1,), a.dtype), ((m,), a.dtype)]
    inputs = [a.mT, jnp.zeros((*batch, n, n), a.dtype)]
    columns, rows, left_taus, right_taus, _ = call(
        _bidiagonalize, inputs, outputs, batch=batch, updates=2
    )
    if compute_uv:
        left = householder.basis(columns, left_taus, left_count)
        right = householder.basis(rows, right_taus, n, offset=1)
    else:
        left = right = jnp.zeros((*batch, n, 0), a.dtype)
    inputs = [householder.diagonals(columns)[0], householder.diagonals(rows)[1], left, right]
    values, _, left, right, budget = call(
        _diagonalize, inputs, [BUDGET_LEFT], batch=batch, updates=4
    )

    right = jnp.where(values[..., None] < 0, -right, right)
    order = jnp.argsort(-abs(values))
    rest = jnp.broadcast_to(
        jnp.arange(n, left.shape[-2], dtype=order.dtype), (*batch, left.shape[-2] - n)
    )
    return Decomposition(
        take_along(abs(values), order, -1),
        take_along(left, jnp.concatenate([order, rest], -1)[..., None], -2),
        take_along(right, order[..., None], -2),
        budget[..., 0] > 0,
    )


def _bidiagonalize(
    columns: Matrix, rows: Matrix, left_taus: Row, right_taus: Row, work: Row
) -> None:
    """Leaves the diagonal and left reflections in `columns`, and the rest in `rows`."""
    n = columns.shape[0]
    with loop(0, n) as k:
        left_taus[k] = householder.eliminate_column(columns, k, k)
        with when(k + 1 < n):
            with loop(k + 1, n) as j:
                rows[k, j] = columns[j, k].conjugate()
            right_taus[k], beta = householder.make_reflection(rows[k], k + 1)
            householder.reflect_across(columns, k + 1, rows[k], right_taus[k], k + 1, work)
            rows[k, k + 1] = beta


def _diagonalize(d: Row, e: Row, left: Matrix, right: Matrix, budget_left: Row) -> None:
    """`d` is the diagonal, and `e` the one above it."""

    def splits_after(k: Number) -> Number:
        return common.is_negligible(abs(e[k]), abs(d[k]) + abs(d[k + 1]), d.dtype)

    with until_converged(d.shape[0], splits_after, budget_left) as block:
        zero = Variable(-1)
        with loop(block.first, block.last) as k:
            zero.value = where(abs(d[k]) <= np.finfo(d.dtype).eps / 2, k, zero.value)
        with when(zero.value >= 0):
            _clear_row(d, e, left, zero.value, block.last)
        with when(zero.value < 0):
            _sweep(d, e, left, right, block)


def _clear_row(d: Row, e: Row, left: Matrix, row: Number, last: Number) -> None:
    """A sweep cannot pass a zero on the diagonal. Rotating its row away splits the block there."""
    bulge = Variable(e[row])
    d[row] = e[row] = 0
    with loop(row + 1, last + 1) as k:
        c, s, d[k] = common.givens(d[k], bulge.value)
        with when(k < last):
            bulge.value = -s * e[k]
            e[k] *= c
        common.rotate_rows(left[k], left[row], c, s)


def _sweep(d: Row, e: Row, left: Matrix, right: Matrix, block: Block) -> None:
    first, last = block.first, block.last
    before = Variable(d.zero())
    with when(last - 1 > first):
        before.value = e[last - 2]
    shift = common.wilkinson_shift(
        squared(d[last - 1]) + squared(before.value),
        d[last - 1] * e[last - 1],
        squared(d[last]) + squared(e[last - 1]),
    )
    x, bulge = Variable(squared(d[first]) - shift), Variable(d[first] * e[first])
    with loop(first, last) as k:
        c, s, r = common.givens(x.value, bulge.value)
        with when(k > first):
            e[k - 1] = r
        common.rotate_rows(right[k], right[k + 1], c, s)
        corner, beside = common.rotated(d[k], e[k], c, s)
        below, next_corner = s * d[k + 1], c * d[k + 1]
        c, s, d[k] = common.givens(corner, below)
        common.rotate_rows(left[k], left[k + 1], c, s)
        x.value, d[k + 1] = common.rotated(beside, next_corner, c, s)
        e[k] = x.value
        with when(k + 1 < last):
            bulge.value = s * e[k + 1]
            e[k + 1] *= c
