"""Solving with triangular matrices."""

import contextlib
from collections.abc import Iterator

from jax import Array
from jax.export import is_symbolic_dim

from iree.jax.compiler import choices
from iree.jax.compiler.kernels.statements import Variable, each, loop
from iree.jax.compiler.kernels.values import Number, constant, minimum, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import panels
from iree.jax.lowering.primitives.linalg.common import Matrix
from iree.jax.lowering.primitives.linalg.panels import Factors, Panels, Range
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
        with loop(0, x.shape[0], reverse=not options["lower"]) as i:
            for j in each(0, x.shape[1]):
                rest = Variable(x[i, j])
                with loop(*_solved((0, x.shape[0]), i, options["lower"])) as k:
                    rest.value -= a[i, k] * x[k, j]
                x[i, j] = rest.value if unit_diagonal else rest.value / a[i, i]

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
        solve_rows(x, (0, n), Factors(a[item], is_transposed), **options)

    panel, given = ((n, layout.width), b.dtype), [layout.stacked(x) for x in (a, b)]
    (x,) = call(substitute, [], [panel], batch=layout.batch, shared=given)
    return layout.joined(x).reshape(b.shape)


def solve_rows(
    x: Matrix,
    rows: Range,
    a: Factors,
    *,
    lower: bool = True,
    unit_diagonal: bool = False,
    first_solved: Number = 0,
) -> None:
    """Solves for a range of a panel's rows. With `lower`, those from `first_solved` are done."""
    with (
        _parts(rows, choices.PANEL_COLUMNS, lower) as block,
        _parts(block, panels.tile_rows(x), lower) as tile,
    ):
        # Before a block's first tile, all its rows take in those that other blocks have solved.
        is_first = tile[0] == block[0] if lower else tile[1] == block[1]
        outside = (first_solved, block[0]) if lower else (block[1], rows[1])
        inside = (block[0], tile[0]) if lower else (tile[1], block[1])
        targets, terms = (
            (where(is_first, first[0], later[0]), where(is_first, first[1], later[1]))
            for first, later in ((block, tile), (outside, inside))
        )
        panels.subtract_products(x, targets, a, x, terms, is_deep=True)
        with loop(*tile, reverse=not lower) as i:
            panels.combine_rows(
                x,
                i,
                _solved(tile, i, lower),
                lambda k: -a[i, k],
                lambda rest: rest if unit_diagonal else rest / a[i, i],
            )


def _solved(rows: Range, row: Number, lower: bool) -> Range:
    """Those of the rows that are solved before this one."""
    return (rows[0], row) if lower else (row + 1, rows[1])


@contextlib.contextmanager
def _parts(rows: Range, length: int, is_forward: bool) -> Iterator[Range]:
    """Loops over the parts of a range, of which the last may be shorter."""
    count = (constant(rows[1] - rows[0]) + (length - 1)) // length
    with loop(0, count, reverse=not is_forward) as part:
        start = rows[0] + part * length
        yield start, minimum(start + length, rows[1])
