"""Cholesky and LU factors.

A large matrix is factored in steps, each of which is one launch. In a step, every panel takes in
the one that the step before has finished, and the next panel is then finished beside the others.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import min_dim
from jax.export import is_symbolic_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels.statements import Variable, each, loop, when
from iree.jax.compiler.kernels.values import Number, as_index, listed, minimum, size, sqrt, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import common, panels
from iree.jax.lowering.primitives.linalg.common import Matrix, Row, or_nan, swap_rows
from iree.jax.lowering.primitives.linalg.panels import Panels
from iree.jax.lowering.primitives.linalg.substitution import solve_rows
from iree.jax.lowering.primitives.registry import Rules, widened

rule = Rules()


@rule("cholesky")
def _cholesky(a: Array) -> Any:
    columns = widened(a).mT
    if _is_large(a):
        columns = _cholesky_in_panels(columns)
    else:
        (columns,) = call(_factor_cholesky, [columns], batch=a.shape[:-2], updates=1)
    is_definite = (common.diagonal(columns).real > 0).all(-1)
    return or_nan(is_definite, columns.mT.astype(a.dtype))


def _factor_cholesky(a: Matrix, rows: Number = None) -> None:
    """Turns the upper triangle of the first rows, or of all, into that of the factor."""
    n = a.shape[1]
    with loop(0, n if rows is None else rows) as i:
        for j in each(i, n):
            rest = Variable(a[i, j])
            with loop(0, i) as k:
                rest.value -= a[k, i].conjugate() * a[k, j]
            a[i, j] = rest.value
        pivot = sqrt(a[i, i].real)
        for j in each(i, n):
            a[i, j] /= pivot
        a[i, i] = pivot


def _cholesky_in_panels(a: Array) -> Array:
    """The upper factor. Its columns are solutions of a system with the columns before them."""
    layout, n = Panels.of(a), a.shape[-1]

    def factor_cholesky(x: Matrix, a: Matrix, finished: Matrix, step: Row) -> None:
        (item, first), stop = layout.own(), as_index(step[0]) * choices.PANEL_COLUMNS
        start, end = stop - choices.PANEL_COLUMNS, minimum(first + choices.PANEL_COLUMNS, n)
        with when(stop == 0):
            panels.fill(x, a[item], first, n)
        with when((stop > 0) & (first >= stop)):
            solve_rows(x, (start, stop), lambda i, k: finished[item, k, i - start].conjugate())
        with when(first == stop):
            for tile in panels.tiles(x, first, end):
                panels.subtract_products(
                    x, tile, lambda i, k: x[k, i - first].conjugate(), (0, first)
                )
            _factor_cholesky(
                x[first].reshape(choices.PANEL_COLUMNS, choices.PANEL_COLUMNS), end - first
            )
            # As in LAPACK, the other triangle is left as it was.
            with loop(first, end) as i, loop(first, i) as j:
                x[i, j - first] = a[item, i, j]

    def advance(step: Array, x: Array) -> Array:
        given = [layout.stacked(a), _before(step, x), step[None]]
        return call(factor_cholesky, [x], batch=layout.batch, updates=1, shared=given)[0]

    steps = np.int32(layout.per_matrix)
    x = lax.fori_loop(np.int32(0), steps, advance, layout.zeros(n, a.dtype))
    return layout.joined(x).reshape(a.shape)


@rule("lu")
def _lu(a: Array) -> list[Array]:
    *batch, m, n = a.shape
    order = ((m,), np.int32)
    if _is_large(a):
        lu, pivots = _lu_in_panels(widened(a))
        return [lu.astype(a.dtype), pivots, *call(_permute, [pivots], [order], batch=batch)]

    def factor_lu(a: Matrix, pivots: Row, order: Row) -> None:
        _eliminate(a, pivots, 0, pivots.shape[0])
        _permute(pivots, order)

    indices = [((min_dim(m, n),), np.int32), order]
    lu, *permutation = call(factor_lu, [widened(a)], indices, batch=batch, updates=1)
    return [lu.astype(a.dtype), *permutation]


def _eliminate(a: Matrix, pivots: Row, top: Number, count: Number) -> None:
    """Gaussian elimination of the first columns, in the rows from `top` on."""
    (m, n), line = a.shape, a.per_cache_line
    with loop(0, count) as k:
        row = top + k
        best, largest = Variable(row), Variable(size(a[row, k]))
        with loop(row + 1, m) as i, when(size(a[i, k]) > largest.value):
            best.value, largest.value = i, size(a[i, k])
        pivots[k] = best.value
        swap_rows(a[row], a[best.value])
        with when(a[row, k] != 0), loop(row + 1, m) as i:
            factor = a[i, k] / a[row, k]
            # Whole vectors, with a choice in each lane, are faster than a ragged end.
            for j in each(k // line * line, n, [line]):
                column, old = listed(j) if j.lanes > 1 else j.start, a[i, j]
                rest = where(column > k, old - factor * a[row, j], old)
                a[i, j] = where(column == k, factor, rest)


def _permute(pivots: Row, order: Row) -> None:
    """The order of the rows after each has been swapped with its pivot."""
    with loop(0, order.shape[0]) as i:
        order[i] = i
    with loop(0, pivots.shape[0]) as k:
        other = as_index(pivots[k])
        order[k], order[other] = order[other], order[k]


def _lu_in_panels(a: Array) -> tuple[Array, Array]:
    """The factors and the pivots."""
    layout, m, rank = Panels.of(a), a.shape[-2], min(a.shape[-2:])

    def factor_lu(
        x: Matrix, pivots: Row, a: Matrix, finished: Matrix, swaps: Matrix, step: Row
    ) -> None:
        (item, first), top = layout.own(), as_index(step[0]) * choices.PANEL_COLUMNS
        start, stop = top - choices.PANEL_COLUMNS, minimum(top, rank)

        def lower(i: Number, k: Number) -> Number:
            return finished[item, i, k - start]

        with when(top == 0):
            panels.fill(x, a[item], first, m)
        with when((top > 0) & (first != start)), loop(start, stop) as i:
            swap_rows(x[i], x[as_index(swaps[item, i - start])])
        with when((top > 0) & (first >= top)):
            solve_rows(x, (start, stop), lower, unit_diagonal=True, first_solved=start)
            for tile in panels.tiles(x, stop, m):
                panels.subtract_products(x, tile, lower, (start, stop))
        with when(first == top):
            _eliminate(x, pivots, top, minimum(rank - top, choices.PANEL_COLUMNS))

    def advance(step: Array, state: list[Array]) -> list[Array]:
        given = [layout.stacked(a), *(_before(step, x) for x in state), step[None]]
        return call(factor_lu, state, batch=layout.batch, updates=2, shared=given)

    # One more step hands the last panel's swaps to the others.
    steps = np.int32(-(-rank // choices.PANEL_COLUMNS) + 1)
    state = [layout.zeros(m, a.dtype), jnp.zeros((*layout.batch, choices.PANEL_COLUMNS), np.int32)]
    x, pivots = lax.fori_loop(np.int32(0), steps, advance, state)
    pivots = pivots.reshape(*a.shape[:-2], layout.per_matrix * choices.PANEL_COLUMNS)[..., :rank]
    return layout.joined(x).reshape(a.shape), pivots


def _is_large(a: Array) -> bool:
    sizes = a.shape[-2:]
    return not any(map(is_symbolic_dim, sizes)) and min(sizes) > choices.LARGEST_FACTORED_WHOLE


def _before(step: Array, x: Array) -> Array:
    """A copy of what the step before has finished, of each matrix. The first step ignores it."""
    panel: Array = lax.dynamic_index_in_dim(x, jnp.maximum(step - 1, 0), 1, keepdims=False)
    return panel
