"""Sums and products along axes."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from iree.jax.lowering.primitives.long_sums import long_sum
from iree.jax.lowering.primitives.registry import (
    Rules,
    is_complex,
    is_float,
    stock,
    widened,
)

rule = Rules()

# IREE adds one term after another, so its rounding error grows with the length of a sum.
_LONGEST_SUM = 4096
_BLOCK = 1024


@rule("reduce_sum")
def _sum(x: Array, *, axes: tuple[int, ...], **params: Any) -> Any:
    if is_complex(x):
        return lax.complex(x.real.sum(axes), x.imag.sum(axes))
    if not is_float(x):
        return stock("reduce_sum", x, axes=axes, **params)
    wide, length = widened(x), math.prod(x.shape[axis] for axis in axes)

    def at_once() -> Any:
        return stock("reduce_sum", wide, axes=axes, **params)

    def in_blocks() -> Any:
        first = min(axes)
        terms = jnp.moveaxis(wide, axes, range(first, first + len(axes)))
        blocks = split_into_blocks(lax.collapse(terms, first, first + len(axes)), first, _BLOCK)
        # The barrier keeps IREE from merging the two sums again.
        partial = lax.optimization_barrier(blocks.sum(first + 1))
        if isinstance(length, int):
            return partial.sum(first)
        return stock("reduce_sum", partial, axes=(first,), **params)

    return long_sum(length if x.size else 0, _LONGEST_SUM, at_once, in_blocks).astype(x.dtype)


def split_into_blocks(x: Array, axis: int, block: int) -> Array:
    """Makes two axes of one, the second of size `block`, after padding it with zeros."""
    count = (x.shape[axis] + block - 1) // block
    pads = [(0, count * block - size if a == axis else 0, 0) for a, size in enumerate(x.shape)]
    padded = lax.pad(x, x.dtype.type(0), pads)
    return padded.reshape(*x.shape[:axis], count, block, *x.shape[axis + 1 :])


@rule("reduce_prod")
def _product(x: Array, **params: Any) -> Any:
    return stock("reduce_prod", widened(x), **params).astype(x.dtype)
