"""Solving with tridiagonal matrices."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from iree.jax.compiler.kernels.statements import each, loop, when
from iree.jax.compiler.kernels.values import Number, constant, minimum, size, where, with_sign
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.linalg.common import (
    Matrix,
    Row,
    or_nan,
    subtract_multiple,
    swap_rows,
)
from iree.jax.lowering.primitives.registry import Rules, widened

rule = Rules()


def add_rule(rules: Rules, solve: Callable[..., tuple[Array, Array]]) -> None:
    """`solve` takes the arrays that `eliminate` does, and gives the solutions and the pivots."""
    rules("tridiagonal_solve")(functools.partial(_tridiagonal_solve, solve))


def _tridiagonal_solve(
    solve: Callable[..., tuple[Array, Array]],
    dl: Array,
    d: Array,
    du: Array,
    b: Array,
    *,
    perturb_singular: bool = False,
) -> Any:
    if not b.size:
        return b
    dl, d, du = map(widened, (dl.at[..., 0].set(0), d, du.at[..., -1].set(0)))
    # To perturb is to give each pivot at least this size.
    norm = jnp.abs(jnp.stack([dl, d, du], -1)).max((-2, -1))[..., None]
    info = np.finfo(d.dtype)
    floor = jnp.maximum(norm * info.eps, info.tiny) if perturb_singular else jnp.zeros_like(norm)
    x, pivots = solve(widened(b), d, du, dl, floor)
    return or_nan((pivots != 0).all(-1), x.astype(b.dtype))


def _solve(b: Array, *bands: Array) -> tuple[Array, Array]:
    def tridiagonal(x: Matrix, *rows: Row) -> None:
        for kernel in (eliminate, substitute):
            kernel(x, *rows, 0, x.shape[0])  # type: ignore[call-arg]

    x, pivots, *_ = call(tridiagonal, [b, *bands], batch=b.shape[:-2], updates=4)
    return x, pivots


def eliminate(
    x: Matrix, diagonal: Row, above: Row, below: Row, floor: Row, start: Number, stop: Number
) -> None:
    """Gaussian elimination of some rows, with swaps. `below` ends as the second diagonal above."""
    n, width = x.shape

    def lifted(pivot: Number) -> Number:
        return where(size(pivot) < floor[0], with_sign(floor[0], pivot.real), pivot)

    with loop(start, minimum(stop, n - 1)) as i:
        upper, lower = (
            (diagonal[i], above[i], x.zero()),
            (below[i + 1], diagonal[i + 1], above[i + 1]),
        )
        swaps = size(lower[0]) > size(upper[0])
        with when(swaps):
            swap_rows(x[i], x[i + 1])
        pivot = [where(swaps, b, a) for a, b in zip(upper, lower, strict=True)]
        other = [where(swaps, a, b) for a, b in zip(upper, lower, strict=True)]
        diagonal[i], above[i], below[i] = lifted(pivot[0]), pivot[1], pivot[2]
        factor = other[0] / diagonal[i]
        diagonal[i + 1], above[i + 1] = other[1] - factor * pivot[1], other[2] - factor * pivot[2]
        subtract_multiple(x[i + 1], factor, x[i], 0, width)
    with when(constant(stop) == n):
        diagonal[n - 1] = lifted(diagonal[n - 1])


def substitute(
    x: Matrix, diagonal: Row, above: Row, below: Row, floor: Row, start: Number, stop: Number
) -> None:
    """Solves for some rows, once `eliminate` is done and the later rows are solved."""
    n, width = x.shape
    with loop(start, stop, reverse=True) as i:
        for distance, coefficients in ((1, above), (2, below)):
            with when(i + distance < n):
                subtract_multiple(x[i], coefficients[i], x[i + distance], 0, width)
        for j in each(0, width):
            x[i, j] /= diagonal[i]


add_rule(rule, _solve)
