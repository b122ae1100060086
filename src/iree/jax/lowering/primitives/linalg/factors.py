"""Cholesky and LU factors.

A large matrix is factored in steps, each of which is one launch. In a step, every panel takes in
the one that the step before has finished, and the next panel is then finished beside the others.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import min_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels.statements import Variable, each, loop, when
from iree.jax.compiler.kernels.values import Lanes, Number, as_index, minimum, size, sqrt, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import common, panels, vectors
from iree.jax.lowering.primitives.linalg.common import Matrix, Row, or_nan, shifted, swap_rows
from iree.jax.lowering.primitives.linalg.panels import Factors, Panels
from iree.jax.lowering.primitives.linalg.substitution import solve_rows
from iree.jax.lowering.primitives.registry import Rules, widened

rule = Rules()


@rule("cholesky")
def _cholesky(a: Array) -> Any:
    if panels.is_large(*a.shape[-2:]):
        columns = _cholesky_in_panels(widened(a))
    else:
        (columns,) = call(_factor_cholesky, [widened(a).mT], batch=a.shape[:-2], updates=1)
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
    """The transposed factor. Its columns are solutions of a system with the columns before them."""
    layout, n = Panels.of(a), a.shape[-1]

    def factor_cholesky(x: Matrix, a: Matrix, finished: Matrix, step: Row, corner: Matrix) -> None:
        (item, first), stop = layout.own(), as_index(step[0]) * choices.PANEL_COLUMNS
        start, count = stop - choices.PANEL_COLUMNS, minimum(n - first, choices.PANEL_COLUMNS)
        with when(stop == 0):
            panels.transpose(x, a[item], first, layout.width)
        with when((stop > 0) & (first >= stop)):
            solve_rows(x, (start, stop), Factors.adjoint(shifted(finished[item], -start)))
        with when(first == stop):
            with loop(0, count) as i:
                vectors.copy(corner[i], x[first + i])
            panels.subtract_products(
                corner, (0, count), Factors.adjoint(x), x, (0, first), is_deep=True
            )
            _factor_cholesky(corner, count)
            # As in LAPACK, the other triangle is left as it was.
            with loop(0, count) as i:
                for j in vectors.along(corner[i], i):
                    x[first + i, j] = where(vectors.places(j) < i, x[first + i, j], corner[i, j])

    def advance(step: Array, x: Array) -> Array:
        given = [layout.stacked(a), panels.before(step, x), step[None]]
        corner = (layout.width, layout.width), x.dtype
        return call(factor_cholesky, [x], [corner], batch=layout.batch, updates=1, shared=given)[0]

    x = lax.fori_loop(np.int32(0), np.int32(layout.per_matrix), advance, layout.zeros(n, a.dtype))
    return layout.joined(x).reshape(a.shape)


@rule("lu")
def _lu(a: Array) -> list[Array]:
    *batch, m, n = a.shape
    order = ((m,), np.int32)
    if panels.is_large(*a.shape[-2:]):
        lu, pivots = _lu_in_panels(widened(a))
        return [lu.astype(a.dtype), pivots, *call(_permute, [pivots], [order], batch=batch)]

    def factor_lu(a: Matrix, pivots: Row, order: Row) -> None:
        _eliminate(a, pivots)
        _permute(pivots, order)

    indices = [((min_dim(m, n),), np.int32), order]
    lu, *permutation = call(factor_lu, [widened(a)], indices, batch=batch, updates=1)
    return [lu.astype(a.dtype), *permutation]


def _eliminate(a: Matrix, pivots: Row) -> None:
    """Gaussian elimination with row swaps."""
    (m, n), line = a.shape, a.per_cache_line
    with loop(0, pivots.shape[0]) as k:
        pivots[k] = best = _find_pivot(a, k, k)
        swap_rows(a[k], a[best])
        with when(a[k, k] != 0), loop(k + 1, m) as i:
            factor = a[i, k] / a[k, k]
            # Whole vectors, with a choice in each lane, are faster than a ragged end.
            for j in each(k // line * line, n, [line]):
                column, old = vectors.places(j), a[i, j]
                rest = where(column > k, old - factor * a[k, j], old)
                a[i, j] = where(column == k, factor, rest)


def _find_pivot(a: Matrix, top: Number, column: Number) -> Number:
    best, largest = Variable(top), Variable(size(a[top, column]))
    with loop(top + 1, a.shape[0]) as i, when(size(a[i, column]) > largest.value):
        best.value, largest.value = i, size(a[i, column])
    return best.value


def _eliminate_panel(x: Matrix, pivots: Row, top: Number, count: Number) -> None:
    """Eliminates the first columns in the rows from `top` on, a cache line of columns at a time."""
    m, line = x.shape[0], x.per_cache_line
    with loop(0, count, line) as left:
        right = minimum(left + line, count)
        with loop(left, right) as k:
            row = top + k
            pivots[k] = best = _find_pivot(x, row, k)
            vectors.swap(x[row], x[best])
            pivot = x[row, k]
            with when(pivot != 0):
                for lanes in vectors.lanes(x):
                    columns = [Lanes(left + j, lanes) for j in range(0, line, lanes)]
                    parts = [x[row, j] for j in columns]
                    with loop(row + 1, m) as i:
                        factor = x[i, k] / pivot
                        for j, part in zip(columns, parts, strict=True):
                            column, old = vectors.places(j), x[i, j]
                            rest = where(column > k, old - factor * part, old)
                            x[i, j] = where(column == k, factor, rest)
        with loop(top + left + 1, m) as i:
            for j in vectors.along(x, left + line):
                rest = Variable(x[i, j])
                with loop(left, minimum(right, i - top)) as k:
                    rest.value = vectors.add_product(rest.value, -x[i, k], x[top + k, j])
                x[i, j] = rest.value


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
        lower = Factors(shifted(finished[item], -start))
        with when(top == 0):
            panels.fill(x, a[item], first, m)
        with when((top > 0) & (first != start)), loop(start, stop) as i:
            vectors.swap(x[i], x[as_index(swaps[item, i - start])])
        with when((top > 0) & (first >= top)):
            solve_rows(x, (start, stop), lower, unit_diagonal=True, first_solved=start)
            panels.subtract_products(x, (stop, m), lower, x, (start, stop), is_deep=False)
        with when(first == top):
            _eliminate_panel(x, pivots, top, minimum(rank - top, choices.PANEL_COLUMNS))

    def advance(step: Array, state: list[Array]) -> list[Array]:
        given = [layout.stacked(a), *(panels.before(step, x) for x in state), step[None]]
        return call(factor_lu, state, batch=layout.batch, updates=2, shared=given)

    # One more step hands the last panel's swaps to the others.
    steps = np.int32(-(-rank // choices.PANEL_COLUMNS) + 1)
    state = [layout.zeros(m, a.dtype), jnp.zeros((*layout.batch, choices.PANEL_COLUMNS), np.int32)]
    x, pivots = lax.fori_loop(np.int32(0), steps, advance, state)
    pivots = pivots.reshape(*a.shape[:-2], layout.per_matrix * choices.PANEL_COLUMNS)[..., :rank]
    return layout.joined(x).reshape(a.shape), pivots
