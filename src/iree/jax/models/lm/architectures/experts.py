"""Runs each token through the experts that were chosen for it, and reads no other's weights."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

# From an expert's number and rows [count, width] to rows of the same shape.
Expert = Callable[[Array, Array], Array]

# A prompt's tokens pass through an expert so many at a time. More would mostly be padding.
_ROWS = 16


def matmul(stack: Array, number: Array, x: Array) -> Array:
    """Multiplies by one matrix of a stack [experts, out, in]. The kernel reads it in place."""
    matrix: Array = lax.dynamic_index_in_dim(stack, number, keepdims=False)
    return x @ matrix.T.astype(x.dtype)


def outputs(expert: Expert, x: Array, chosen: Array) -> Array:
    """What the `chosen` experts [tokens, k] give for `x` [tokens, width], as [tokens, k, width]."""
    if x.shape[0] == 1:
        one_token: Array = lax.map(lambda number: expert(number, x)[0], chosen[0])
        return one_token[None]
    order = jnp.argsort(chosen.ravel())
    numbers = jnp.pad(chosen.ravel()[order], (0, _ROWS), constant_values=-1)
    tokens = jnp.pad(order // chosen.shape[1], (0, _ROWS))

    def run_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Rows that belong to a later expert are computed too, and the next block replaces them."""
        start, found = state
        own, rows = (lax.dynamic_slice_in_dim(each, start, _ROWS) for each in (numbers, tokens))
        found = lax.dynamic_update_slice_in_dim(found, expert(own[0], x[rows]), start, 0)
        return start + (own == own[0]).sum(dtype=start.dtype), found

    first = jnp.int32(0), jnp.zeros((numbers.size, x.shape[1]), x.dtype)
    _, found = lax.while_loop(lambda state: state[0] < order.size, run_block, first)
    return found[jnp.argsort(order)].reshape(*chosen.shape, x.shape[1])
