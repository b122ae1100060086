"""Solving with triangular matrices."""

from collections.abc import Sequence

from jax import Array
from jax.export import is_symbolic_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels.statements import Variable, each, loop
from iree.jax.compiler.kernels.values import Number
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import panels
from iree.jax.lowering.primitives.linalg.common import Matrix
from iree.jax.lowering.primitives.linalg.panels import Elements, Panels
from iree.jax.lowering.primitives.registry import Rules, at_most, widened

rule = Rules()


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
    a, x = widened(a.conj() if conjugate_a else a), widened(b if left_side else b.mT)
    is_transposed = transpose_a == left_side
    options = {"lower": lower != is_transposed, "unit_diagonal": unit_diagonal}

    def substitute(x: Matrix, a: Matrix) -> None:
        _substitute(x, (0, x.shape[0]), lambda i, k: a[i, k], (32, 8), **options)

    if _is_large(*x.shape[-2:]):
        x = _solve_in_panels(a, x, is_transposed, **options)
    else:
        (x,) = call(substitute, [x, a.mT if is_transposed else a], batch=a.shape[:-2], updates=1)
    return (x if left_side else x.mT).astype(b.dtype)


def _is_large(rows: int, columns: int) -> bool:
    if is_symbolic_dim(rows) or at_most(columns, 0):
        return False
    is_wide = (
        not is_symbolic_dim(columns) and rows**2 * columns // 2 > choices.MOST_PLAIN_SOLVE_PRODUCTS
    )
    return rows > choices.MOST_PLAIN_SOLVE_ROWS or is_wide


def _solve_in_panels(a: Array, b: Array, is_transposed: bool, **options: bool) -> Array:
    layout, n = Panels.narrowest(b), b.shape[-2]
    # A single panel reads the matrix once, which takes less time than transposing it.
    if is_transposed and not at_most(layout.per_matrix, 1):
        a, is_transposed = a.mT, False

    def substitute(a: Matrix, b: Matrix, x: Matrix) -> None:
        item, first = layout.own()
        panels.fill(x, b[item], first, n)
        solve_rows(x, (0, n), lambda i, k: a[item][(k, i) if is_transposed else (i, k)], **options)

    panel, given = ((n, layout.width), b.dtype), [layout.stacked(x) for x in (a, b)]
    (x,) = call(substitute, [], [panel], batch=layout.batch, shared=given)
    return layout.joined(x).reshape(b.shape)


def solve_rows(
    x: Matrix,
    rows: tuple[Number, Number],
    a: Elements,
    *,
    lower: bool = True,
    unit_diagonal: bool = False,
    first_solved: Number = 0,
) -> None:
    """Solves for a range of a panel's rows. With `lower`, those from `first_solved` are done."""
    for tile in panels.tiles(x, *rows, reverse=not lower):
        solved = (first_solved, tile[0]) if lower else (tile[1], rows[1])
        panels.subtract_products(x, tile, a, solved)
        _substitute(x, tile, a, [x.per_cache_line], lower=lower, unit_diagonal=unit_diagonal)


def _substitute(
    x: Matrix,
    rows: tuple[Number, Number],
    a: Elements,
    widths: Sequence[int],
    *,
    lower: bool,
    unit_diagonal: bool,
) -> None:
    """Solves with the square of `a` that a range of rows has on the diagonal."""
    with loop(*rows, reverse=not lower) as i:
        for j in each(0, x.shape[1], widths):
            rest = Variable(x[i, j])
            with loop(*((rows[0], i) if lower else (i + 1, rows[1]))) as k:
                rest.value -= a(i, k) * x[k, j]
            x[i, j] = rest.value if unit_diagonal else rest.value / a(i, i)
