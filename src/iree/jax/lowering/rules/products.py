"""Matrix products and convolutions, brought to the types and forms that IREE gets right."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering.rules.registry import Rules, is_complex, is_float, stock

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
    if length <= _LONGEST_CONTRACTION or not is_float(a):
        return stock("dot_general", a, b, **params)

    def in_blocks(x: Array, side: int) -> Array:
        x = jnp.moveaxis(
            x, (*batch[side], *summed[side]), (*range(rank), *range(-len(summed[side]), 0))
        )
        x = lax.collapse(x, x.ndim - len(summed[side]))
        x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -length % _BLOCK)])
        return jnp.moveaxis(x.reshape(*x.shape[:-1], -1, _BLOCK), -2, 0)

    rank = len(batch[0])
    a, b = in_blocks(a, 0), in_blocks(b, 1)
    numbers = ((a.ndim - 1,), (b.ndim - 1,)), (tuple(range(rank + 1)),) * 2
    return lax.optimization_barrier(lax.dot_general(a, b, numbers)).sum(0)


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
    # IREE can reject an input that reaches past the last window.
    sizes = zip(
        x.shape[1:-1], kernel.shape, params["rhs_dilation"], params["window_strides"], strict=False
    )
    x = x[:, *(slice(n - (n - (k - 1) * d - 1) % stride) for n, k, d, stride in sizes)]
    groups = params["feature_group_count"]
    if (batch_groups := params["batch_group_count"]) > 1:
        # Groups of the batch become groups of features.
        x = jnp.moveaxis(x.reshape(batch_groups, -1, *x.shape[1:]), 0, -2)
        x, groups = x.reshape(*x.shape[:-2], -1), batch_groups
    last = (0, spatial + 1, *range(1, spatial + 1))
    params |= {
        "dimension_numbers": lax.ConvDimensionNumbers(
            last, (spatial + 1, spatial, *range(spatial)), last
        ),
        "padding": ((0, 0),) * spatial,
        "lhs_dilation": (1,) * spatial,
        "feature_group_count": groups,
        "batch_group_count": 1,
    }
    y = stock("conv_general_dilated", x, kernel, **params)
    return jnp.transpose(y, [last[i] for i in np.argsort(numbers.out_spec)])
