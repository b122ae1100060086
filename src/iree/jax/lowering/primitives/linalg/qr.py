"""The QR factorization of a large matrix, and products with its Q, by blocks of reflections.

A block has the reflections of one panel. Applying it takes two matmuls, and between them a
triangular solve with the inner products of its vectors.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler import choices
from iree.jax.compiler.choices import PANEL_COLUMNS
from iree.jax.compiler.kernels.statements import loop, when
from iree.jax.compiler.kernels.values import Number, as_index, minimum, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg import common, panels, vectors
from iree.jax.lowering.primitives.linalg.common import Matrix, Row
from iree.jax.lowering.primitives.linalg.panels import Factors, Panels

_SQUARE = PANEL_COLUMNS, PANEL_COLUMNS
_ALL = 0, PANEL_COLUMNS


def is_large(rows: int, columns: int) -> bool:
    """Whether blocks of reflections are faster than single ones."""
    is_static_and_wide = panels.is_large(rows, columns, choices.FEWEST_BLOCKED_REFLECTIONS - 1)
    return is_static_and_wide and rows * columns > choices.MOST_UNBLOCKED_QR_ELEMENTS


def factor(a: Array) -> tuple[Array, Array]:
    """The columns of R as rows, each followed by its reflection, and the reflections' `tau`.

    In a step, each panel takes in the block of the step before, and the next one is then factored.
    """
    layout, (*batch, m, n) = Panels.of(a), a.shape
    rank, length = min(m, n), vectors.padded_length(m, a.dtype)

    def factor_qr(
        x: Matrix,
        columns: Matrix,
        gram: Matrix,
        a: Matrix,
        block: Matrix,
        block_gram: Matrix,
        step: Row,
        work: Matrix,
        v: Row,
    ) -> None:
        (item, first), top = layout.own(), as_index(step[0]) * PANEL_COLUMNS
        with when(top == 0):
            panels.fill(x, a[item], first, m)
        with when((top > 0) & (first >= top)):
            _reflect(x, block[item], block_gram[item], top - PANEL_COLUMNS, work, is_adjoint=True)
        with when((first == top) | ((first > top) & (top >= rank))):
            panels.transpose(columns, x, 0, m)
            count, width = (minimum(size - top, PANEL_COLUMNS) for size in (rank, n))
            _factor_panel(columns, gram, top, count, width, v)
            _write_block(x, columns, 0, top, top)

    def advance(step: Array, state: list[Array]) -> list[Array]:
        block, gram = (panels.before(step, x) for x in state[::2])
        given = [layout.stacked(a), block, gram, step[None]]
        scratch = [(_SQUARE, a.dtype), ((length,), a.dtype)]
        return call(factor_qr, state, scratch, batch=layout.batch, updates=3, shared=given)[:3]

    # Panels beyond the last reflection need one more step.
    steps = min(-(-rank // PANEL_COLUMNS) + 1, layout.per_matrix)
    shapes = (m, PANEL_COLUMNS), (PANEL_COLUMNS, length), _SQUARE
    state = [jnp.zeros((*layout.batch, *shape), a.dtype) for shape in shapes]
    _, columns, grams = lax.fori_loop(np.int32(0), np.int32(steps), advance, state)
    width = layout.per_matrix * PANEL_COLUMNS
    taus = common.diagonal(grams).reshape(*batch, width)
    return columns.reshape(*batch, width, length)[..., :n, :m], taus[..., :rank]


def _factor_panel(
    columns: Matrix, gram: Matrix, top: Number, count: Number, width: Number, v: Row
) -> None:
    """Eliminates `count` of `width` columns below `top`, and writes the lower half of `gram`."""
    height = vectors.group_rows(columns.is_complex)
    with loop(0, count) as k:
        start = top + k
        tau, beta = vectors.make_reflection(columns[k], start, v)
        with loop(0, width, height) as first:
            numbers = [first + i for i in range(height)]
            group = [columns[i] for i in numbers]
            dots = vectors.sums_of_products(
                v, start, height, lambda j: [(v[j].conjugate(), x[j]) for x in group]
            )
            for i, dot in zip(numbers, dots, strict=True):
                gram[k, i] = dot
            with when(numbers[-1] > k):
                factors = [where(i > k, -tau.conjugate() * gram[k, i], 0) for i in numbers]
                for j in vectors.along(v, start):
                    part = v[j]
                    for x, factor in zip(group, factors, strict=True):
                        x[j] = vectors.add_product(x[j], factor, part)
        for j in vectors.along(v, start):
            columns[k, j] = where(vectors.places(j) > start, v[j], columns[k, j])
        columns[k, start], gram[k, k] = beta, tau


def multiply(reflections: Array, taus: Array, x: Array) -> Array:
    """`Q @ x`, where row `k` of `reflections` holds the `v` of Q's factor from `k` on."""
    layout = Panels.of(x)
    return layout.joined(multiply_panels(reflections, taus, layout.split(x))).reshape(x.shape)


def first_columns(reflections: Array, taus: Array, count: int, offset: int) -> Array:
    """The first columns of the Q of `multiply_panels`."""
    *batch, _, m = reflections.shape
    layout = Panels(math.prod(batch), count)
    identity = layout.identity(m, reflections.dtype)
    product = multiply_panels(reflections, taus, identity, offset, is_upper=True)
    return layout.joined(product).reshape(*batch, m, count)


def multiply_panels(
    reflections: Array, taus: Array, x: Array, offset: int = 0, is_upper: bool = False
) -> Array:
    """Multiplies a matrix's panels by Q, whose `v` begin `offset` places after the diagonal.

    The matrix `is_upper` if it is zero below its diagonal.
    """
    m, layout = reflections.shape[-1], Panels(x.shape[0], x.shape[1] * PANEL_COLUMNS)
    blocked = Panels(layout.count, taus.shape[-1])
    count = blocked.per_matrix

    def write_blocks(reflections: Matrix, taus: Matrix, block: Matrix, gram: Matrix) -> None:
        item, top = blocked.own()
        # A block that is not full repeats its last `v`, with a `tau` of zero.
        _write_block(block, reflections[item].reshape(blocked.columns, m), top, top, top + offset)
        vectors.clear(gram.reshape(PANEL_COLUMNS**2))
        panels.subtract_products(gram, _ALL, Factors.adjoint(block), block, (top, m), is_deep=True)
        with loop(*_ALL) as i:
            for j in vectors.along(gram):
                gram[i, j] = -gram[i, j]
            gram[i, i] = 0
            with when(top + i < blocked.columns):
                gram[i, i] = taus[item, top + i]

    def multiply_by_q(panel: Matrix, blocks: Matrix, grams: Matrix, work: Matrix) -> None:
        item, first = layout.own()
        # Later blocks would meet only zeros.
        stop = minimum(first // PANEL_COLUMNS + 1, count) if is_upper else count
        with loop(0, stop, reverse=True) as k:
            _reflect(panel, blocks[item, k], grams[item, k], k * PANEL_COLUMNS, work)

    square = [(_SQUARE, x.dtype)]
    given = [blocked.stacked(reflections), taus.reshape(blocked.count, blocked.columns)]
    outputs = [((m, PANEL_COLUMNS), x.dtype), *square]
    blocks, grams = call(write_blocks, [], outputs, batch=blocked.batch, shared=given)
    return call(multiply_by_q, [x], square, batch=x.shape[:2], updates=1, shared=[blocks, grams])[0]


def _write_block(
    block: Matrix, reflections: Matrix, first: Number, top: Number, start: Number
) -> None:
    """Writes the `v` from row `first` on as columns, which are whole from the row `top` on.

    The first of them has its 1 in the row `start`.
    """
    panels.transpose(block, reflections, first, PANEL_COLUMNS)
    with loop(top, minimum(start + PANEL_COLUMNS, block.shape[0])) as i:
        for j in vectors.along(block):
            one = vectors.places(j) + start
            block[i, j] = where(one < i, block[i, j], where(one == i, 1, block.zero()))


def _reflect(
    x: Matrix, block: Matrix, gram: Matrix, top: Number, work: Matrix, is_adjoint: bool = False
) -> None:
    """Multiplies a panel by a block, which is zero above `top`.

    `gram` has the inner products of the block's columns, and each one's `tau` on its diagonal.
    """
    rows = top, x.shape[0]
    vectors.clear(work.reshape(PANEL_COLUMNS**2))
    panels.subtract_products(work, _ALL, Factors.adjoint(block), x, rows, is_deep=True)
    with loop(*_ALL, reverse=not is_adjoint) as i:
        tau = gram[i, i].conjugate() if is_adjoint else gram[i, i]
        earlier = (0, i) if is_adjoint else (i + 1, PANEL_COLUMNS)
        panels.combine_rows(work, i, earlier, lambda k: gram[i, k], lambda total: -tau * total)
    panels.subtract_products(x, rows, Factors(block), work, _ALL, is_deep=False)
