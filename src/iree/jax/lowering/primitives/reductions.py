"""Sums and products along axes."""

import math
from typing import Any

from jax import Array, lax

from iree.jax.lowering.primitives.long_sums import BLOCK, add_blocks, long_sum, split_into_blocks
from iree.jax.lowering.primitives.registry import (
    Rules,
    is_complex,
    is_float,
    stock,
    widened,
)

rule = Rules()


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
        return add_blocks(split_into_blocks(wide, axes, BLOCK).sum(min(axes) + 1), min(axes))

    return long_sum(length if x.size else 0, at_once, in_blocks).astype(x.dtype)


@rule("reduce_prod")
def _product(x: Array, **params: Any) -> Any:
    return stock("reduce_prod", widened(x), **params).astype(x.dtype)
