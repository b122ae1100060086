"""Matmuls and convolutions, brought to the types and forms that IREE gets right."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering.primitives import phases
from iree.jax.lowering.primitives.long_sums import (
    BLOCK,
    LONGEST_SUM,
    add_blocks,
    long_sum,
    split_into_blocks,
)
from iree.jax.lowering.primitives.registry import (
    Rules,
    Unsupported,
    at_most,
    is_complex,
    is_float,
    stock,
)
from iree.jax.lowering.primitives.sliding import up_to_last_window

rule = Rules()

# A matmul stores a whole result for each block, so one with more terms takes longer blocks.
_MANY_TERMS = 2**16
_MOST_CONVOLUTION_BLOCKS = 64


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
    summed, batch = params["dimension_numbers"]
    length = math.prod(a.shape[axis] for axis in summed[0])
    block = BLOCK if at_most(length, _MANY_TERMS) else LONGEST_SUM

    def split(x: Array, side: int) -> tuple[Array, tuple[int], tuple[int, ...]]:
        """The operand in blocks, its summed axis, and its batch axes after that of the blocks."""
        first = min(summed[side])
        kept = [axis for axis in range(x.ndim) if axis not in summed[side]]
        moved = [kept.index(axis) + 2 * (axis > first) for axis in batch[side]]
        return split_into_blocks(x, summed[side], block), (first + 1,), (first, *moved)

    def in_blocks() -> Any:
        operands, depths, batches = zip(split(a, 0), split(b, 1), strict=True)
        numbers = {"dimension_numbers": (depths, batches)}
        return add_blocks(stock("dot_general", *operands, **params | numbers), 0)

    at_once = functools.partial(stock, "dot_general", a, b, **params)
    return long_sum(length if is_float(a) else 0, at_once, in_blocks)


@rule("conv_general_dilated")
def _convolution(x: Array, kernel: Array, **params: Any) -> Array:
    return _bilinear(lax.conv_general_dilated_p, _real_convolution, x, kernel, **params)


def _real_convolution(x: Array, kernel: Array, **params: Any) -> Array:
    numbers, spatial = params["dimension_numbers"], x.ndim - 2
    batch, feature, *space = numbers.lhs_spec
    outputs, inputs, *window = numbers.rhs_spec
    x, kernel = x.transpose(batch, *space, feature), kernel.transpose(*window, inputs, outputs)
    groups = params["feature_group_count"]
    if (batch_groups := params["batch_group_count"]) > 1:
        # Groups of the batch become groups of features.
        x = jnp.moveaxis(x.reshape(batch_groups, x.shape[0] // batch_groups, *x.shape[1:]), 0, -2)
        x, groups = lax.collapse(x, x.ndim - 2), batch_groups
    steps = [params[name] for name in ("window_strides", "rhs_dilation", "lhs_dilation")]
    if any(map(jax.export.is_symbolic_dim, (*steps[0], *steps[1], groups))):
        raise Unsupported("its strides, dilations and groups must be static")
    padding = zip(*params["padding"], strict=True)
    axes = list(map(phases.Axis, x.shape[1:-1], kernel.shape[:-2], *padding, *steps))

    def plain(x: Array, kernel: Array, strides: Sequence[int], dilations: Sequence[int]) -> Array:
        convolution = _Convolution(tuple(strides), tuple(dilations), groups)
        at_once = functools.partial(convolution.at_once, x, kernel)
        in_blocks = functools.partial(convolution.in_blocks, x, kernel)
        return long_sum(math.prod(kernel.shape[:-1]) if is_float(x) else 0, at_once, in_blocks)

    y = phases.convolve(plain, x, kernel, axes, groups)
    return jnp.transpose(y, [_channels_last(spatial)[i] for i in np.argsort(numbers.out_spec)])


def _channels_last(spatial: int) -> tuple[int, ...]:
    return 0, spatial + 1, *range(1, spatial + 1)


class _Convolution(NamedTuple):
    """One with channels last, and neither padding nor a dilated input."""

    strides: Sequence[int]
    dilations: Sequence[int]
    groups: int

    def at_once(self, x: Array, kernel: Array) -> Any:
        spatial, window = x.ndim - 2, kernel.shape[:-2]
        x = up_to_last_window(x, range(1, spatial + 1), window, self.strides, self.dilations)
        last = _channels_last(spatial)
        return stock(
            "conv_general_dilated",
            x,
            kernel,
            window_strides=self.strides,
            padding=((0, 0),) * spatial,
            lhs_dilation=(1,) * spatial,
            rhs_dilation=self.dilations,
            dimension_numbers=lax.ConvDimensionNumbers(
                last, (spatial + 1, spatial, *range(spatial)), last
            ),
            feature_group_count=self.groups,
            batch_group_count=1,
            precision=None,
            preferred_element_type=x.dtype,
            out_sharding=None,
        )

    def in_blocks(self, x: Array, kernel: Array) -> Any:
        """Loops over parts of the kernel, since blocks of the windows would copy every window."""
        static = {axis: n for axis, n in enumerate(kernel.shape[:-1]) if isinstance(n, int)}
        if (length := math.prod(static.values())) <= BLOCK:
            return self.at_once(x, kernel)
        axis = max(static, key=static.__getitem__)
        each = -(-static[axis] // min(-(-length // BLOCK), _MOST_CONVOLUTION_BLOCKS))
        count, rest = divmod(static[axis], each)

        def add_block(number: Array, total: Array) -> Any:
            return total + self.in_blocks(*self._part(x, kernel, axis, number * each, each))

        if rest:
            first = self.in_blocks(*self._part(x, kernel, axis, count * each, rest))
        else:
            first = jnp.zeros_like(jax.eval_shape(self.at_once, x, kernel))
        return lax.fori_loop(np.int32(0), np.int32(count), add_block, first)

    def _part(
        self, x: Array, kernel: Array, axis: int, start: Any, size: int
    ) -> tuple[Array, Array]:
        """A slice of the kernel along a summed axis, after what it meets of the input."""
        if axis == kernel.ndim - 2:
            grouped = x.reshape(*x.shape[:-1], self.groups, kernel.shape[axis])
            x = lax.collapse(lax.dynamic_slice_in_dim(grouped, start, size, x.ndim), x.ndim - 1)
        else:
            step = self.dilations[axis]
            reach = x.shape[axis + 1] - (kernel.shape[axis] - size) * step
            x = lax.dynamic_slice_in_dim(x, start * step, jax.core.max_dim(reach, 0), axis + 1)
        return x, lax.dynamic_slice_in_dim(kernel, start, size, axis)
