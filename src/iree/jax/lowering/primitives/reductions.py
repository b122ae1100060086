"""Reductions along axes."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from iree.jax.lowering.primitives.long_sums import BLOCK, add_blocks, long_sum, split_into_blocks
from iree.jax.lowering.primitives.registry import (
    Rules,
    at_most,
    is_complex,
    is_float,
    stock,
    widened,
)

rule = Rules()

_NOT_ARITHMETIC = "cond", "optimization_barrier", "scan", "while"
# Rows of up to this length fill no more than two vectors, so vectors had better lie across rows.
_SHORT_ROW = 32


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


@rule("argmax")
def _argmax(x: Array, **params: Any) -> Any:
    return _first_extreme("argmax", jnp.max, x, **params)


@rule("argmin")
def _argmin(x: Array, **params: Any) -> Any:
    return _first_extreme("argmin", jnp.min, x, **params)


def _first_extreme(
    name: str, extreme: Callable[..., Array], x: Array, *, axes: tuple[int], index_dtype: Any
) -> Any:
    """Finds a row's extreme and then its first place, since both take their terms in any order."""
    (axis,), is_narrow = axes, x.dtype.itemsize < 4 or np.dtype(index_dtype).itemsize < 4
    if is_narrow or math.prod(x.shape[axis + 1 :]) != 1 or at_most(x.shape[axis], _SHORT_ROW):
        return stock(name, x, axes=axes, index_dtype=index_dtype)
    # Both passes must see the same bits.
    x = lax.optimization_barrier(x) if is_float(x) else x
    is_extreme = (x == extreme(x, axis, keepdims=True)) | jnp.isnan(x)
    places = lax.broadcasted_iota(index_dtype, x.shape, axis)
    return jnp.where(is_extreme, places, x.shape[axis] - 1).min(axis).astype(index_dtype)


@rule("reduce")
def _reduce(*operands: Array, jaxpr: Any, dimensions: tuple[int, ...], **params: Any) -> Any:
    """A body with branches, loops or arrays runs in a loop, for all results at once."""
    if _is_scalar_arithmetic(jaxpr.jaxpr):
        return stock("reduce", *operands, jaxpr=jaxpr, dimensions=dimensions, **params)
    arrays, starts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    kept = [size for axis, size in enumerate(arrays[0].shape) if axis not in dimensions]
    shape = math.prod(arrays[0].shape[axis] for axis in dimensions), math.prod(kept)
    terms = [jnp.moveaxis(x, dimensions, range(len(dimensions))).reshape(shape) for x in arrays]
    combine = jax.vmap(core.jaxpr_as_fun(jaxpr))
    first = [jnp.broadcast_to(start, shape[1:]) for start in starts]
    totals, _ = lax.scan(lambda old, new: (combine(*old, *new), None), first, terms)
    return [total.reshape(kept) for total in totals]


def _is_scalar_arithmetic(jaxpr: Any) -> bool:
    return all(
        equation.primitive.name not in _NOT_ARITHMETIC
        and not any(x.aval.shape for x in (*equation.invars, *equation.outvars))
        and all(map(_is_scalar_arithmetic, core.jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )
