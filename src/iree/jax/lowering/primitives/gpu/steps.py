"""What the decompositions share. Each is a loop whose steps work on all of a matrix at once."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler import choices
from iree.jax.lowering import internals
from iree.jax.lowering.primitives import RULES
from iree.jax.lowering.primitives.registry import Function, Rules, at_most
from iree.jax.lowering.primitives.sizes import as_int32

State = TypeVar("State")


class MatrixRules(Rules):
    """They leave small or empty matrices to the usual rule, which has a thread for each."""

    def __call__(self, *names: str) -> Callable[[Function], Function]:
        def register(rule: Function) -> Function:
            Rules.__call__(self, *names)(rule)
            for name in names:
                self.by_name[name] = functools.partial(_by_size, self.by_name[name])
            return rule

        return register


def _by_size(large: internals.Rule, ctx: Any, /, *args: Any, **params: Any) -> Any:
    sides = [size for x in ctx.avals_in for size in x.shape[-2:] if x.ndim == ctx.avals_in[0].ndim]
    is_small = all(at_most(size, choices.GPU_LARGEST_SERIAL_MATRIX) for size in sides)
    is_empty = any(at_most(x.size, 0) for x in ctx.avals_in)
    return (RULES[ctx.primitive] if is_small or is_empty else large)(ctx, *args, **params)


def repeat(count: Any, step: Callable[[Array, State], State], state: State) -> State:
    result: State = lax.fori_loop(np.int32(0), as_int32(count), step, state)
    return result


def counting(size: Any) -> Array:
    return lax.iota(np.int32, size)


def line(a: Array, number: Array, axis: int = -1) -> Any:
    """A column, a row or an element of each item."""
    return lax.dynamic_index_in_dim(a, number, axis % a.ndim, False, allow_negative_indices=False)


def with_line(a: Array, number: Array, new: Array, axis: int = -1) -> Array:
    result: Array = lax.dynamic_update_index_in_dim(
        a, new, number, axis % a.ndim, allow_negative_indices=False
    )
    return result


def swapping(size: Any, first: Array, seconds: Array) -> Array:
    """For each item, the order of lines in which two have changed places."""
    places, seconds = counting(size), seconds[..., None]
    return jnp.where(places == first, seconds, jnp.where(places == seconds, first, places))


def outer(column: Array, row: Array) -> Array:
    return column[..., :, None] * row[..., None, :]


def squares(x: Array) -> Array:
    return (x * x.conj()).real
