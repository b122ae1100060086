"""Matmuls and convolutions, brought to the types and forms that IREE gets right."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering.primitives.long_sums import long_sum
from iree.jax.lowering.primitives.reductions import split_into_blocks
from iree.jax.lowering.primitives.registry import (
    Rules,
    Unsupported,
    is_complex,
    is_float,
    stock,
)
from iree.jax.lowering.primitives.sliding import up_to_last_window

rule = Rules()

_LONGEST_CONTRACTION = 2**16
_BLOCK = 4096


def _bilinear(
    primitive: Any, product: Callable[..., Array], a: Array, b: Array, **params: Any
) -> Array:
    """Calls `product` with real operands of one signed type, which is also that of its result."""
    result = jax.eval_shape(functools.partial(primitive.bind, **params), a, b)
    if not (a.size and b.size and result.size):
        return jnp.zeros(result.shape, result.dtype)

    def real_product(x: Array, y: Array) -> Array:
        return product(x, y, **params | {"precision": None, "preferred_element_type": x.dtype})

    common = jnp.result_type(*(_computed_in(x.dtype) for x in (a, b, result)))
    a, b = a.astype(common), b.astype(common)
    if not is_complex(common):
        return real_product(a, b).astype(result.dtype)
    real = real_product(a.real, b.real) - real_product(a.imag, b.imag)
    imag = real_product(a.real, b.imag) + real_product(a.imag, b.real)
    return lax.complex(real, imag).astype(result.dtype)


def _computed_in(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Integer products wrap alike whatever their sign. IREE would sum small floats as such."""
    if is_complex(dtype):
        return dtype
    return np.dtype(f"{'f' if is_float(dtype) else 'i'}{max(dtype.itemsize, 4)}")


@rule("dot_general")
def _dot(a: Array, b: Array, **params: Any) -> Array:
    return _bilinear(lax.dot_general_p, _real_dot, a, b, **params)


def _real_dot(a: Array, b: Array, **params: Any) -> Any:
    """Sums a very long contraction in blocks, since IREE adds one term after another."""
    summed, batch = params["dimension_numbers"]
    length = math.prod(a.shape[axis] for axis in summed[0])
    rank = len(batch[0])

    def split(x: Array, side: int) -> Array:
        x = jnp.moveaxis(
            x, (*batch[side], *summed[side]), (*range(rank), *range(-len(summed[side]), 0))
        )
        x = lax.collapse(x, x.ndim - len(summed[side]))
        return jnp.moveaxis(split_into_blocks(x, x.ndim - 1, _BLOCK), -2, 0)

    def in_blocks() -> Any:
        x, y = split(a, 0), split(b, 1)
        numbers = ((x.ndim - 1,), (y.ndim - 1,)), (tuple(range(rank + 1)),) * 2
        partial = lax.optimization_barrier(lax.dot_general(x, y, numbers))
        return stock("reduce_sum", partial, axes=(0,), out_sharding=None)

    at_once = functools.partial(stock, "dot_general", a, b, **params)
    return long_sum(length if is_float(a) else 0, _LONGEST_CONTRACTION, at_once, in_blocks)


@rule("conv_general_dilated")
def _convolution(x: Array, kernel: Array, **params: Any) -> Array:
    return _bilinear(lax.conv_general_dilated_p, _real_convolution, x, kernel, **params)


def _real_convolution(x: Array, kernel: Array, **params: Any) -> Array:
    """One with channels last, and neither padding nor a dilated input."""
    numbers, spatial = params["dimension_numbers"], x.ndim - 2
    batch, feature, *space = numbers.lhs_spec
    outputs, inputs, *window = numbers.rhs_spec
    x, kernel = x.transpose(batch, *space, feature), kernel.transpose(*window, inputs, outputs)
    pads = [
        (low, high, d - 1)
        for (low, high), d in zip(params["padding"], params["lhs_dilation"], strict=True)
    ]
    x = lax.pad(x, x.dtype.type(0), [(0, 0, 0), *pads, (0, 0, 0)])
    groups = params["feature_group_count"]
    if (batch_groups := params["batch_group_count"]) > 1:
        # Groups of the batch become groups of features.
        x = jnp.moveaxis(x.reshape(batch_groups, x.shape[0] // batch_groups, *x.shape[1:]), 0, -2)
        x, groups = lax.collapse(x, x.ndim - 2), batch_groups
    y = _convolve(x, kernel, params["window_strides"], params["rhs_dilation"], groups)
    return jnp.transpose(y, [_channels_last(spatial)[i] for i in np.argsort(numbers.out_spec)])


def _channels_last(spatial: int) -> tuple[int, ...]:
    return 0, spatial + 1, *range(1, spatial + 1)


def _convolve(x: Array, kernel: Array, strides: Any, dilations: Any, groups: int) -> Any:
    if any(map(jax.export.is_symbolic_dim, (*strides, *dilations, groups))):
        raise Unsupported("its strides, dilations and groups must be static")
    spatial = x.ndim - 2
    x = up_to_last_window(x, range(1, spatial + 1), kernel.shape[:-2], strides, dilations)
    last = _channels_last(spatial)
    return stock(
        "conv_general_dilated",
        x,
        kernel,
        window_strides=strides,
        padding=((0, 0),) * spatial,
        lhs_dilation=(1,) * spatial,
        rhs_dilation=dilations,
        dimension_numbers=lax.ConvDimensionNumbers(
            last, (spatial + 1, spatial, *range(spatial)), last
        ),
        feature_group_count=groups,
        batch_group_count=1,
        precision=None,
        preferred_element_type=x.dtype,
        out_sharding=None,
    )
