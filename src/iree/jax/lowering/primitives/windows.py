"""Pooling and its gradient."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Variable, each, loops
from iree.jax.compiler.kernels.values import Number, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.registry import Rules, at_most, is_complex, is_float, widened
from iree.jax.lowering.primitives.sliding import sliding_windows

rule = Rules()

_POOLS = {"reduce_window_max": lax.max, "reduce_window_min": lax.min, "reduce_window_sum": lax.add}


def _extreme(dtype: Any, lowest: bool) -> Any:
    if dtype == np.bool_:
        return np.array(not lowest)
    if is_float(dtype) or is_complex(dtype):
        return np.array(-np.inf if lowest else np.inf, dtype)
    return np.array(np.iinfo(dtype).min if lowest else np.iinfo(dtype).max, dtype)


def _pool(name: str, operands: Sequence[Array], starts: Sequence[Any], **params: Any) -> Any:
    pads = [
        (*pad, d - 1) for pad, d in zip(params["padding"], params["base_dilation"], strict=True)
    ]
    operands = [lax.pad(x, start, pads) for x, start in zip(operands, starts, strict=True)]
    steps = zip(
        *(params[f"window_{p}"] for p in ("dimensions", "strides", "dilation")), strict=True
    )
    moving = [(axis, *step) for axis, step in enumerate(steps) if step[:2] != (1, 1)]
    if moving:
        operands = [sliding_windows(x, *zip(*moving, strict=True)) for x in operands]
    within = range(operands[0].ndim - len(moving), operands[0].ndim)

    def combine(old: Sequence[Array], new: Sequence[Array]) -> Any:
        return jax.core.eval_jaxpr(params["jaxpr"], params["consts"], *old, *new)

    if name in _POOLS:
        return lax.reduce(operands[0], starts[0], _POOLS[name], within)
    return lax.reduce(list(operands), list(starts), combine, within)


@rule("reduce_window")
def _window(*operands: Array, **params: Any) -> Any:
    count = len(operands) // 2
    return _pool("reduce_window", operands[:count], operands[count:], **params)


@rule("reduce_window_max")
def _window_max(x: Array, **params: Any) -> Any:
    return _pool("reduce_window_max", [x], [_extreme(x.dtype, lowest=True)], **params)


@rule("reduce_window_min")
def _window_min(x: Array, **params: Any) -> Any:
    return _pool("reduce_window_min", [x], [_extreme(x.dtype, lowest=False)], **params)


@rule("reduce_window_sum")
def _window_sum(x: Array, **params: Any) -> Any:
    if is_complex(x):
        return lax.complex(*(_window_sum(part, **params) for part in (x.real, x.imag)))
    wide = widened(x)
    return _pool("reduce_window_sum", [wide], [np.zeros((), wide.dtype)], **params).astype(x.dtype)


@rule("select_and_gather_add")
def _gather_selected(
    tangents: Array,
    x: Array,
    *,
    select_prim: Any,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Any,
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> Array:
    """The tangent at each window's extreme. JAX packs pairs into integers, and rounds wide ones."""

    def pick(old: Any, new: Any) -> Any:
        keeps = select_prim.bind(old[0], new[0])
        return tuple(jnp.where(keeps, a, b) for a, b in zip(old, new, strict=True))

    start = _extreme(x.dtype, select_prim is lax.ge_p), np.zeros((), x.dtype)
    geometry = window_dimensions, window_strides, padding, base_dilation, window_dilation
    selected: Array = lax.reduce_window((x, tangents), start, pick, *geometry)[1]
    return selected


def add_scatter_to_selected(rules: Rules, method: Callable[..., Array]) -> None:
    """`method` takes what `_add_at_extremes` does."""
    rules("select_and_scatter_add")(functools.partial(_scatter_to_selected, method))


def _scatter_to_selected(
    method: Callable[..., Array],
    source: Array,
    x: Array,
    *,
    select_prim: Any,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
) -> Array:
    """Adds each element of `source` at the first extreme of its window."""
    if not source.size:
        return jnp.zeros_like(x)
    if not x.ndim:
        return source
    is_max = select_prim is lax.ge_p
    padded = lax.pad(x, _extreme(x.dtype, is_max), [(low, high, 0) for low, high in padding])
    result = method(widened(source), widened(padded), window_dimensions, window_strides, is_max)
    crop = [(-low, -high, 0) for low, high in padding]
    return lax.pad(result, result.dtype.type(0), crop).astype(x.dtype)


def _add_at_extremes(
    source: Array,
    x: Array,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    is_max: bool,
) -> Array:
    skipped = int(x.ndim > 1 and window_dimensions[0] == window_strides[0] == 1)
    # The last axes that windows do not span are channels, across which vectors lie.
    end = x.ndim
    while end > skipped + 1 and window_dimensions[end - 1] == window_strides[end - 1] == 1:
        end -= 1
    window, strides = window_dimensions[skipped:end], window_strides[skipped:end]
    places = [math.prod(x.shape[axis + 1 :]) for axis in range(skipped, end)]

    def scatter_to_selected(*arrays: statements.Array) -> None:
        result, x = arrays[0].reshape(-1), arrays[2].reshape(-1)
        source = arrays[1].reshape(*arrays[1].shape[: len(window)], values.extent(places[-1]))

        def add_at(place: Number, new: Number) -> None:
            result[place] = result[place] | new if is_bool else result[place] + new

        with loops(source.shape[:-1]) as item:
            corner = sum(i * (s * p) for i, s, p in zip(item, strides, places, strict=True))
            for channels in [0] if places[-1] == 1 else each(0, source.shape[-1], (16, 4)):
                with statements.scope():
                    best = first_extreme(x, channels + corner, window, places, is_max)
                new = source[*item, channels]
                if best.lanes == 1:
                    add_at(channels + corner + values.as_index(best), new)
                    continue
                with loops(window) as steps:
                    offset = _offset(steps, places)
                    is_best = best == values.convert(offset, best.dtype)
                    add_at(channels + corner + offset, where(is_best, new, 0))

    is_bool = x.dtype == bool
    operands = [jnp.zeros_like(x), source, x]
    (result,) = call(scatter_to_selected, operands, batch=x.shape[:skipped], updates=1)
    return result


add_scatter_to_selected(rule, _add_at_extremes)


def first_extreme(
    x: statements.Array, corner: Number, window: Sequence[int], places: Sequence[Any], is_max: bool
) -> Number:
    """How far from a window's corner its first extreme lies, in each lane."""
    is_near = at_most(window[0] * places[0], 2**31 - 1)
    dtype, top = np.dtype(np.int32) if is_near else values.INDEX, Variable(x[corner])
    best = Variable(values.filled(0, dtype, top.value.lanes))
    with loops(window) as steps:
        new = x[corner + (offset := _offset(steps, places))]
        keeps = top.value >= new if is_max else top.value <= new
        top.value = where(keeps, top.value, new)
        best.value = where(keeps, best.value, values.convert(offset, dtype))
    return best.value


def _offset(steps: Sequence[Number], places: Sequence[Any]) -> Number:
    return sum(i * p for i, p in zip(steps, places, strict=True))
