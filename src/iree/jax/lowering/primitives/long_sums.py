"""A sum that may be long, in two forms, of which the compiler keeps the one for its target."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from iree.jax.compiler.graph.long_sums import LONG_SUM_CALL
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.primitives.registry import at_most, stock
from iree.jax.lowering.primitives.sizes import as_int32

# IREE adds one term after another, so its rounding error grows with the length of a sum.
LONGEST_SUM, BLOCK = 4096, 1024

long_sum_p = core.Primitive("iree_jax_long_sum")
long_sum_p.def_abstract_eval(lambda plain, _: plain)


def long_sum(length: Any, at_once: Callable[[], Array], in_blocks: Callable[[], Array]) -> Array:
    """Gives both forms of a sum, unless it is short. For a symbolic length, each call chooses."""
    if at_most(length, LONGEST_SUM):
        return at_once()
    if at_most(LONGEST_SUM + 1, length):
        careful = in_blocks()
    else:
        is_short = as_int32(jax.core.min_dim(length, LONGEST_SUM + 1)) <= LONGEST_SUM
        careful = lax.cond(is_short, at_once, in_blocks)
    result: Array = long_sum_p.bind(at_once(), careful)
    return result


def split_into_blocks(x: Array, axes: Sequence[int], block: int) -> Array:
    """Replaces `axes` by two, where the lowest was: one counts blocks, and one runs through each.

    A block is shorter than `block` if that saves padding the last one with zeros.
    """
    first, length = min(axes), math.prod(x.shape[axis] for axis in axes)
    if isinstance(length, int):
        block = next((n for n in range(block, block // 2, -1) if not length % n), block)
    x = lax.collapse(
        jnp.moveaxis(x, axes, range(first, first + len(axes))), first, first + len(axes)
    )
    count = (length + block - 1) // block
    pads = [(0, count * block - length if axis == first else 0, 0) for axis in range(x.ndim)]
    padded = lax.pad(x, x.dtype.type(0), pads)
    return padded.reshape(*x.shape[:first], count, block, *x.shape[first + 1 :])


def add_blocks(sums: Array, axis: int) -> Any:
    """Adds up the sums of the blocks."""
    # The barrier keeps IREE from merging the two sums again.
    sums = lax.optimization_barrier(sums)
    if isinstance(sums.shape[axis], int):
        return sums.sum(axis)
    return stock("reduce_sum", sums, axes=(axis,), out_sharding=None)


def lower(ctx: Any, *forms: Any) -> Any:
    return custom_call(ctx, LONG_SUM_CALL, list(forms), {})
