"""`spsolve`, by Gaussian elimination with partial pivoting. A singular matrix gives NaN."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, each, loop, when
from iree.jax.compiler.kernels.values import Number, as_index, minimum, size, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.registry import Rules, Unsupported, at_most, widened
from iree.jax.lowering.primitives.sparse import fronts
from iree.jax.lowering.primitives.sparse.fronts import PANEL, Front, Tables
from iree.jax.lowering.primitives.sparse.product_kernels import add_product
from iree.jax.lowering.primitives.sparse.products import as_indices, rows_of_entries

rule = Rules()

# In float64, the dense matrix then takes 512 MB.
MOST_DENSE_UNKNOWNS = 8192


@rule("spsolve")
def _solve_densely(data: jax.Array, columns: Any, starts: Any, b: jax.Array, **_: Any) -> jax.Array:
    (n,) = _checked(b).shape
    if not at_most(n, MOST_DENSE_UNKNOWNS):
        raise Unsupported(
            "on a GPU, or if its pattern is not known at export, it is solved as a dense matrix. "
            f"That is done for up to {MOST_DENSE_UNKNOWNS:,} unknowns, and it has {n}. For a CPU, "
            "have the exported function close over `indices` and `indptr`. Or use "
            "jax.scipy.sparse.linalg"
        )
    if at_most(n, 0):
        return b
    columns, rows = as_indices(columns), rows_of_entries(as_indices(starts), data.shape[0])
    matrix = jnp.zeros((n, n), widened(b).dtype).at[rows, columns].add(widened(data), mode="drop")
    lu, pivots = jax.scipy.linalg.lu_factor(matrix)
    x = jax.scipy.linalg.lu_solve((lu, pivots), widened(b))
    is_outside = (rows < 0) | ((rows < n) & ((columns < 0) | (columns >= n)))
    steps = lax.iota(np.int32, n)
    has_failed = is_outside.any() | (lu.at[steps, steps].get(mode="clip") == 0).any()
    return jnp.where(has_failed, np.nan, x).astype(b.dtype)


def with_known_pattern(data: Any, columns: Any, starts: Any, b: Any, **_: Any) -> Any:
    if not isinstance(columns, np.ndarray) or not isinstance(starts, np.ndarray) or not b.size:
        return None
    (n,) = _checked(b).shape
    lengths: Any = np.diff(starts.astype(np.int64))
    if starts[0] or (lengths < 0).any() or starts[-1] > len(columns):
        raise Unsupported("`indptr` must rise from 0 to at most the number of entries")
    columns = columns[: starts[-1]].astype(np.int64)
    if ((columns < 0) | (columns >= n)).any():
        raise Unsupported(f"`indices` has a column outside the matrix of {n} unknowns")
    plan = fronts.plan(np.repeat(np.arange(n), lengths), columns, n)

    def sparse_solve(data: jax.Array, _: Any, __: Any, b: jax.Array) -> jax.Array:
        if plan is None:
            return jnp.full_like(b, np.nan)
        given = widened(jnp.concatenate([data[: len(columns)], b]))
        types = [((x,), given.dtype) for x in (n + 1, plan.factor_size, plan.stack_size)]
        time = (plan.multiplications + choices.FRONT_COST * n) * choices.MULTIPLICATION
        x = call(_eliminate, [given, *plan.tables], types, time=time)[0]
        return jnp.where(x[n] == 0, np.nan, x[:n]).astype(b.dtype)

    return sparse_solve


def _checked(b: Any) -> Any:
    if not jnp.issubdtype(b.dtype, jnp.inexact):
        raise Unsupported(f"it takes floats or complex numbers, and not {b.dtype}")
    return b


def _eliminate(given: Array, *arrays: Array) -> None:
    """Writes the unknowns, followed by a zero if the matrix is singular."""
    *listed, x, factor, stack = arrays
    tables = Tables(*listed)
    count = tables.fronts.shape[0] - 1

    def front_at(number: Number) -> Front:
        return Front(*(as_index(tables.fronts[number, i]) for i in range(len(Front._fields))))

    def matrix_of(front: Front) -> Array:
        return _view(factor, front.place, front.rows, fronts.padded(front.width))

    def left_by(front: Front) -> Array:
        return _view(stack, front.waiting, front.rows - front.pivots, front.width - front.pivots)

    with loop(0, count) as number:
        front, following = front_at(number), front_at(number + 1)
        a = matrix_of(front)
        flat = a.reshape(a.shape[0] * a.shape[1])
        for i in each(0, flat.shape[0], [PANEL]):
            flat[i] = 0
        with loop(front.entries, following.entries) as entry:
            flat[as_index(tables.targets[entry])] += given[as_index(tables.sources[entry])]
        with statements.scope():
            top = Variable(front.own_rows)
            with loop(front.children, following.children) as i:
                child = front_at(as_index(tables.children[i]))
                rows = left_by(child)
                with loop(0, rows.shape[0]) as row, loop(0, rows.shape[1]) as j:
                    column = as_index(tables.in_parent[child.columns + child.pivots + j])
                    a[top.value + row, column] = rows[row, j]
                top.value += rows.shape[0]
        with loop(0, front.pivots, PANEL) as first:
            _factor_panel(a, first, stop := minimum(first + PANEL, front.pivots))
            _update_rest(a, first, stop)
        rows = left_by(front)
        with loop(0, rows.shape[0]) as row:
            for j in each(0, rows.shape[1], [PANEL]):
                rows[row, j] = a[front.pivots + row, j + front.pivots]

    # With -1 as the unknown of the right-hand side, each row of U times the unknowns is zero.
    last, is_singular = x.shape[0] - 1, Variable(False)
    x[last] = -1
    with loop(0, count, reverse=True) as number:
        front = front_at(number)
        is_singular.value |= _substitute(
            matrix_of(front), front, x, lambda j: as_index(tables.columns[front.columns + j])
        )
    with when(is_singular.value):
        x[last] = 0


def _factor_panel(a: Array, first: Number, stop: Number) -> None:
    """Eliminates some columns within their panel, and leaves the multipliers in their place."""
    with loop(first, stop) as k:
        best, largest = Variable(k), Variable(size(a[k, k]))
        with loop(k + 1, a.shape[0]) as i:
            is_larger = (candidate := size(a[i, k])) > largest.value
            best.value = where(is_larger, i, best.value)
            largest.value = where(is_larger, candidate, largest.value)
        for j in each(first, a.shape[1], [PANEL]):
            a[k, j], a[best.value, j] = a[best.value, j], a[k, j]
        pivot = a[k, k]
        with loop(k + 1, a.shape[0]) as i:
            multiplier = a[i, k] / pivot
            for step in each(0, PANEL, [PANEL]):
                j = step + first
                column, old = values.listed(j) if j.lanes > 1 else j.start, a[i, j]
                rest = where(column > k, add_product(old, -multiplier, a[k, j]), old)
                a[i, j] = where(column == k, multiplier, rest)


def _update_rest(a: Array, first: Number, stop: Number) -> None:
    """Applies a factored panel to the columns after it."""
    with loop(first + 1, a.shape[0]) as i:
        # A pivot's row takes in only those above it. A term too many has a multiplier of zero.
        end = minimum(i, stop)
        above = [minimum(first + k, end - 1) for k in range(PANEL)]
        multipliers = [where(first + k < end, -a[i, first + k], 0) for k in range(PANEL)]
        # The plan allows for any pivots, so many rows turn out to have nothing in these columns.
        weight: Number = sum(map(size, multipliers))
        with when(weight != 0):
            for j in each(first + PANEL, a.shape[1], [PANEL]):
                total = a[i, j]
                for row, multiplier in zip(above, multipliers, strict=True):
                    total = add_product(total, multiplier, a[row, j])
                a[i, j] = total


def _substitute(u: Array, front: Front, x: Array, unknown: Callable[[Number], Number]) -> Number:
    """Solves for the unknowns of a front's pivots. Returns whether one of those is zero."""
    # The row after a front's pivots belongs to the next front, whose work is done, or to none.
    known, is_singular = u[front.pivots], Variable(False)
    with loop(front.pivots, front.width) as j:
        known[j] = x[unknown(j)]
    with loop(0, front.pivots, reverse=True) as k:
        total = statements.total(k + 1, front.width, u.zero(), lambda j: u[k, j] * known[j])
        x[unknown(k)] = known[k] = -total / u[k, k]
        is_singular.value |= u[k, k] == 0
    return is_singular.value


def _view(flat: Array, start: Number, *shape: Number) -> Array:
    return Array(flat.planes, flat.dtype, shape, flat.offset + start)
