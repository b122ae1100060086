"""The sliding windows of an array, which pools are made from."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend import core
from jaxlib.mlir import ir

from iree.jax.compiler.ir.ops import WINDOWS
from iree.jax.lowering import internals
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.primitives.registry import Unsupported, at_most, is_complex

windows_p = core.Primitive("iree_jax_windows")
windows_p.def_abstract_eval(lambda x, *, shape, **_: jax.core.ShapedArray(shape, x.dtype))


def is_dynamic(*arrays: Array) -> bool:
    return any(jax.export.is_symbolic_dim(size) for x in arrays for size in x.shape)


def up_to_last_window(
    x: Array,
    axes: Iterable[int],
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """Drops what no window reaches. IREE would take a single window for the whole axis."""
    for axis, size, stride, dilation in zip(axes, window, strides, dilations, strict=True):
        rest = (x.shape[axis] - (span := (size - 1) * dilation + 1)) % stride
        if not jax.export.is_symbolic_dim(rest) and rest and at_most(span, x.shape[axis]):
            x = lax.slice_in_dim(x, 0, x.shape[axis] - rest, axis=axis)
    return x


def sliding_windows(
    x: Array,
    axes: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """An array whose `axes` count windows, with a further last axis through each window."""
    if any(map(jax.export.is_symbolic_dim, (*strides, *dilations))):
        raise Unsupported("its strides and dilations must be static")
    if is_complex(x):
        parts = (sliding_windows(p, axes, window, strides, dilations) for p in (x.real, x.imag))
        return lax.complex(*parts)
    shape = list(x.shape)
    for axis, size, stride, dilation in zip(axes, window, strides, dilations, strict=True):
        span = (size - 1) * dilation + 1
        shape[axis] = jax.core.max_dim(0, (shape[axis] - span) // stride + 1)
    steps = {"axes": tuple(axes), "strides": tuple(strides), "dilations": tuple(dilations)}
    x = up_to_last_window(x, axes, window, strides, dilations)
    result: Array = windows_p.bind(x, shape=(*shape, *window), **steps)
    return result


def lower(ctx: Any, x: Any, *, shape: Sequence[int], **steps: Sequence[int]) -> Any:
    attributes = {name: ir.DenseI64ArrayAttr.get(numbers) for name, numbers in steps.items()}
    return custom_call(ctx, WINDOWS, [x, internals.sizes_as_array(ctx, shape)], attributes)
