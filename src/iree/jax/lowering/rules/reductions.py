"""Sums and products along axes."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from iree.jax.lowering.rules.registry import Rules, is_complex, is_float, stock, widened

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
    length = math.prod(x.shape[axis] for axis in axes)
    if length <= _LONGEST_SUM or not x.size:
        return stock("reduce_sum", widened(x), axes=axes, **params).astype(x.dtype)
    first = min(axes)
    terms = jnp.moveaxis(widened(x), axes, range(first, first + len(axes)))
    terms = lax.collapse(terms, first, first + len(axes))
    whole = length // _BLOCK * _BLOCK
    blocks, rest = lax.split(terms, (whole, length - whole), first)
    blocks = blocks.reshape(*terms.shape[:first], -1, _BLOCK, *terms.shape[first + 1 :])
    # The barrier keeps IREE from merging the two sums again.
    partial = lax.optimization_barrier(blocks.sum(first + 1))
    return (partial.sum(first) + rest.sum(first)).astype(x.dtype)


@rule("reduce_prod")
def _product(x: Array, **params: Any) -> Any:
    return stock("reduce_prod", widened(x), **params).astype(x.dtype)
