"""Makes the packed and quantised forms of a weight, from a description that can be stored.

A weight that multiplies as `[N, K]` is stored as `[N / panel, K, panel]`, so the kernel streams
through it once, straight from the mapped file.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from iree.jax.compiler.cpu.views import Axis
from iree.jax.compiler.kernels.statements import BFLOAT16_BITS
from iree.jax.compiler.link.globals import Global
from iree.jax.errors import CompileError
from iree.jax.format.arrays import Array, ArraySpec, Deferred, is_frozen

# How many int8 weights along the summed axis share a scale.
GROUP = 64


class Layout(NamedTuple):
    """A view's axes, merged. No group of scales crosses a `run` of the innermost summed axis.

    For sums in integers, a column has `terms` adjacent weights, and `offset` is added to each.
    """

    batch: tuple[Axis, ...]
    free: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    panel: int
    run: int
    terms: int = 0
    offset: int = 0


class Joined(NamedTuple):
    """A concatenation. Each piece is a source, and the offset and axes of a view of it."""

    axis: int
    pieces: tuple[tuple["Source", int, tuple[Axis, ...]], ...]


# A string is the symbol of a global.
Source = str | Joined


class Packing(NamedTuple):
    """The matrices of `source` that `layout` finds from `offset` on, stored as `dtype`."""

    source: Source
    offset: int
    layout: Layout
    dtype: np.dtype[Any]


def first_global(source: Source) -> str:
    return source if isinstance(source, str) else first_global(source.pieces[0][0])


def pack(packing: Packing, declared: Mapping[str, Global]) -> Sequence[Array | Deferred]:
    """The panels, and for int8 their scales."""
    data, layout = _data(packing.source, declared), packing.layout
    make = functools.partial(_in_panels, data, packing.offset, layout)
    if packing.dtype == data.dtype == np.float32 and is_frozen(data):
        return [Deferred(ArraySpec(_panels_shape(layout), data.dtype), make)]
    path = declared[first_global(packing.source)].path
    stored = _as_stored(make(), packing.dtype, layout.run, path)
    return [_interleaved(stored[0], layout), stored[1]] if layout.terms else stored


def _data(source: Source, declared: Mapping[str, Global]) -> Array:
    if isinstance(source, str):
        return declared[source].data
    pieces = [_strided(_data(x, declared), offset, axes) for x, offset, axes in source.pieces]
    return np.concatenate(pieces, source.axis)


def _strided(data: Array, offset: int, axes: Sequence[Axis]) -> Array:
    flat = np.ascontiguousarray(data).reshape(-1).view(f"u{data.itemsize}")
    shape, strides = [axis.size for axis in axes], [axis.stride * data.itemsize for axis in axes]
    return np.ndarray(shape, flat.dtype, flat, offset * data.itemsize, strides).view(data.dtype)


def _panels_shape(layout: Layout) -> tuple[int, ...]:
    count, n, k = (math.prod(axis.size for axis in axes) for axes in layout[:3])
    return count, math.ceil(n / layout.panel), k, layout.panel


def _in_panels(data: Array, offset: int, layout: Layout) -> Array:
    packed = np.zeros(_panels_shape(layout), data.dtype)
    count, _, k, panel = packed.shape
    matrices = _strided(data, offset, [*layout.batch, *layout.free, *layout.depth])
    matrices = matrices.reshape(count, -1, k)
    whole, rest = divmod(n := matrices.shape[1], panel)
    packed[:, :whole] = matrices[:, : n - rest].reshape(count, whole, panel, k).swapaxes(2, 3)
    packed[:, whole:, :, :rest] = matrices[:, None, n - rest :].swapaxes(2, 3)
    return packed


def _as_stored(panels: Array, dtype: np.dtype[Any], run: int, path: str) -> list[Array]:
    """The panels as they are stored, and for int8 their scales."""
    if dtype == np.int8:
        stored = _quantized(panels, run) if np.isfinite(panels).all() else None
    elif dtype == panels.dtype:
        stored = [panels]
    else:
        with np.errstate(over="ignore"):
            rounded = panels.astype(dtype)
        stored = [rounded] if np.array_equal(np.isinf(rounded), np.isinf(panels)) else None
    if stored is None:
        raise CompileError(
            f"The weight {path} reaches {float(np.abs(panels).max()):g}, which "
            f"{dtype.name} cannot hold. Export it with weight_dtype='float32'."
        )
    for array in stored:
        array.flags.writeable = False
    return [x.view(BFLOAT16_BITS) if x.dtype.name == "bfloat16" else x for x in stored]


def _interleaved(panels: Array, layout: Layout) -> Array:
    """In whole groups."""
    padded = np.pad(panels, [(0, 0), (0, 0), (0, -panels.shape[2] % GROUP), (0, 0)])
    split = padded.reshape(*padded.shape[:2], -1, layout.terms, layout.panel).swapaxes(3, 4)
    stored = (split.reshape(padded.shape).view(np.uint8) + np.uint8(layout.offset)).view(np.int8)
    stored.flags.writeable = False
    return stored


def _quantized(panels: Array, run: int) -> list[Array]:
    k = panels.shape[2]
    starts = np.add.outer(np.arange(0, k, run), np.arange(0, run, GROUP)).ravel()
    wide = panels.astype(np.float32, copy=False)
    scales = np.maximum.reduceat(np.abs(wide), starts, 2) / np.float32(127)
    # A CPU may flush a scale that is smaller to zero.
    scales = np.maximum(scales, np.finfo(np.float32).tiny)
    steps = np.repeat(scales, np.diff(starts, append=k), 2)
    return [np.rint(wide / steps).astype(np.int8), scales]
