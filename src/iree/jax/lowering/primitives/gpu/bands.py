"""Tridiagonal systems. Pivoting makes each one serial, so it takes a launch for each few rows."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from iree.jax.compiler.kernels.values import as_index
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.gpu.steps import counting, repeat
from iree.jax.lowering.primitives.linalg import tridiagonal
from iree.jax.lowering.primitives.linalg.common import Row
from iree.jax.lowering.primitives.registry import Rules
from iree.jax.lowering.primitives.sizes import as_int32

rule = Rules()

# A driver may end a launch that runs for long.
_ROWS_AT_ONCE = 2**10


def _solve(b: Array, *given: Array) -> tuple[Array, Array]:
    """Each right-hand side has a thread, with its own copy of the matrix."""
    *batch, n, width = b.shape
    *bands, floor = (jnp.broadcast_to(x[..., None, :], (*batch, width, x.shape[-1])) for x in given)
    count, state = (n + _ROWS_AT_ONCE - 1) // _ROWS_AT_ONCE, [b.mT[..., None], *bands]

    def run(kernel: Callable[..., None], part: Array, state: list[Array]) -> list[Array]:
        def on_rows(*arrays: Row) -> None:
            *system, ends = arrays
            kernel(*system, as_index(ends[0]), as_index(ends[1]))

        ends = jnp.minimum((part + counting(2)) * _ROWS_AT_ONCE, as_int32(n))
        return call(on_rows, [*state, floor], batch=(*batch, width), updates=4, shared=[ends])

    state = repeat(count, functools.partial(run, tridiagonal.eliminate), state)
    last = as_int32(count) - 1
    x, pivots, *_ = repeat(count, lambda i, x: run(tridiagonal.substitute, last - i, x), state)
    return x[..., 0].mT, pivots[..., 0, :]


tridiagonal.add_rule(rule, _solve)
